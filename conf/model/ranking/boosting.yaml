# Pointwise: it predicts each grade, and stops early on whole queries.
kind: boosting
_target_: sklearn.ensemble.HistGradientBoostingRegressor
params:
  learning_rate: 0.1
  max_iter: 500
  max_leaf_nodes: 16
  min_samples_leaf: 20
  l2_regularization: 1.0
  max_features: 0.6  # each split sees a random share of the features, so seeds matter
  early_stopping: true
search:
  learning_rate: {low: 0.06, high: 0.3, log: true}
  max_leaf_nodes: {low: 6, high: 48, log: true}
  min_samples_leaf: {low: 5, high: 60, log: true}
  l2_regularization: {low: 0.01, high: 10.0, log: true}
