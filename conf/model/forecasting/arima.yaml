kind: arima
_target_: statsforecast.models.AutoARIMA
