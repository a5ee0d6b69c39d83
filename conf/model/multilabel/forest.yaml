kind: forest
_target_: sklearn.ensemble.RandomForestClassifier
params:
  n_estimators: 150
  min_samples_leaf: 3
  max_features: sqrt
search:
  min_samples_leaf: [1, 3, 10, 30]
