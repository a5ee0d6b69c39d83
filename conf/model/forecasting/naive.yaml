kind: naive
_target_: testonce.runtime.forecasting.estimators.Naive
