kind: ets
_target_: statsforecast.models.AutoETS
