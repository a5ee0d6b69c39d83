kind: boosting
_target_: sklearn.ensemble.HistGradientBoostingClassifier
params:
  learning_rate: 0.08
  max_iter: 100
  max_leaf_nodes: 12
  min_samples_leaf: 20
  l2_regularization: 1.0
  max_features: 0.6
  early_stopping: false  # a rare label has too few rows to stop on
search:
  learning_rate: {low: 0.02, high: 0.2, log: true}
  max_leaf_nodes: {low: 4, high: 32, log: true}
