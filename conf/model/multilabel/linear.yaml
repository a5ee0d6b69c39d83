kind: linear
_target_: sklearn.linear_model.LogisticRegression
params:
  C: 1.0
  solver: liblinear  # the quickest on sparse text, which counts with a fit for each label
  max_iter: 1000
search:
  C: {low: 0.1, high: 30.0, log: true}
