# Pointwise: it predicts each grade.
kind: forest
_target_: sklearn.ensemble.RandomForestRegressor
params:
  n_estimators: 150
  min_samples_leaf: 10
  max_features: 0.33
search:
  min_samples_leaf: [3, 10, 30]
