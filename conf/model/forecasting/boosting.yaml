kind: boosting
_target_: testonce.runtime.forecasting.boosting.LagBoosting
