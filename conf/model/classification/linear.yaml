kind: linear
_target_: sklearn.linear_model.LogisticRegression
params:
  C: 1.0
  max_iter: 1000
search:
  C: {low: 0.01, high: 100.0, log: true}
