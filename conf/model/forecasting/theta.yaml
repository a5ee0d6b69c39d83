kind: theta
_target_: statsforecast.models.AutoTheta
