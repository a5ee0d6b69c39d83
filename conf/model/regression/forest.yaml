# For a median or another quantile, a quantile regression forest takes its place.
kind: forest
_target_: sklearn.ensemble.RandomForestRegressor
params:
  n_estimators: 150
  min_samples_leaf: 3
  max_features: 0.5
search:
  min_samples_leaf: [1, 3, 10, 30]
