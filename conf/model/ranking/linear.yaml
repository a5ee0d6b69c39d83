# Pairwise: it fits the differences between the items of a query.
kind: linear
_target_: testonce.runtime.rankers.PairwiseRidge
params:
  alpha: 1.0
search:
  alpha: {low: 0.01, high: 1000.0, log: true}
