kind: seasonal_naive
_target_: testonce.runtime.forecasting.estimators.Naive
params:
  seasonal: true
