# For a median or another quantile, the same model is fitted under the pinball loss.
kind: linear
_target_: sklearn.linear_model.Ridge
params:
  alpha: 1.0
search:
  alpha: {low: 0.01, high: 1000.0, log: true}
