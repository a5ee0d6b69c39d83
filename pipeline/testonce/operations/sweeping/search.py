"""The adaptive search: Optuna proposes jobs from the validation scores so far."""

import json
from collections.abc import Callable, Sequence

from testonce.config.model import Range
from testonce.operations.sweeping.running import Ended
from testonce.operations.sweeping.space import Point, Space

# Jobs are proposed a fixed number at a time, so the launcher cannot change the search.
_BATCH = 4


def search(space: Space, trials: int, run: Callable[[Sequence[Point]], list[Ended]]) -> list[Ended]:
    """The sampler is seeded, so a second search retraces the first and can reuse its jobs."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=0, n_startup_trials=max(_BATCH, trials // 4), constant_liar=True
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)

    def suggest(trial: optuna.Trial, key: str, values: list[str] | Range) -> str:
        if isinstance(values, list):
            return str(trial.suggest_categorical(key, values))
        if isinstance(values.low, int) and isinstance(values.high, int):
            return str(trial.suggest_int(key, values.low, values.high, log=values.log))
        value = trial.suggest_float(key, values.low, values.high, log=values.log)
        return str(min(max(float(f"{value:.4g}"), values.low), values.high))

    ended: dict[str, Ended] = {}
    for done in range(0, trials, _BATCH):
        asked = [study.ask() for _ in range(min(_BATCH, trials - done))]
        points = [{k: suggest(trial, k, v) for k, v in space.axes.items()} for trial in asked]
        new = {name: point for point in points if (name := json.dumps(point)) not in ended}
        ended.update(zip(new, run(list(new.values())), strict=True))
        for trial, point in zip(asked, points, strict=True):
            merit = ended[json.dumps(point)].merit
            study.tell(trial, merit, optuna.trial.TrialState.FAIL if merit is None else None)
    return list(ended.values())
