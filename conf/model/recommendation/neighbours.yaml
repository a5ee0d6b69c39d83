kind: neighbours
_target_: testonce.runtime.catalogue_models.ItemNeighbours
params:
  neighbours: 100
  shrinkage: 10.0
search:
  neighbours: {low: 10, high: 500, log: true}
  shrinkage: {low: 0.5, high: 200.0, log: true}
