kind: croston
_target_: statsforecast.models.CrostonSBA
