kind: factorisation
_target_: testonce.runtime.catalogue_models.Factorisation
params:
  factors: 24
  damping: 0.1
search:
  factors: {low: 4, high: 96, log: true}
  damping: {low: 0.0, high: 0.5}
