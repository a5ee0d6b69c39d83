"""Search for hyperparameters with Optuna, scoring candidates on validation rows only."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from testonce.config.model import Range, TuneSettings
from testonce.core.errors import InputError
from testonce.core.outputs import P
from testonce.core.section import (
    BEST_SO_FAR,
    CANDIDATE_SCORES,
    SEARCH_HISTORY,
    Line,
    LineChart,
    ResultTable,
    Section,
)
from testonce.metrics.custom import check_functions
from testonce.metrics.row_columns import attach_columns
from testonce.splitting.base import Fold
from testonce.stats.selection import ResampledScores, SelectionBootstrap
from testonce.training.fitting import FitResult
from testonce.training.pipeline_spec import Params, PipelineSpec, PrefitModel
from testonce.training.trainer import FoldJob, Trainer

SearchSpace = Mapping[str, Range | list[Any]]

# Candidates are proposed a fixed number at a time, so the core count cannot change the search.
_BATCH_SIZE = 4


@dataclass(frozen=True)
class TuningTrial:
    """One candidate's parameters and validation score, or why it has no score."""

    params: Params
    score: float | None
    failure: str | None = None
    resampled: ResampledScores | None = field(default=None, compare=False)
    leaves_out_too_many: bool = False


@dataclass(frozen=True)
class SearchResult:
    """The trials of a search, and the best of them."""

    trials: list[TuningTrial]
    best: TuningTrial
    sampler: str = "none"
    fits: Sequence[FitResult] = ()
    """The best candidate's fits, one for each fold."""

    @property
    def resampled(self) -> list[ResampledScores]:
        """The resampled scores of the candidates that could have won, the winner's first."""
        eligible = [
            t for t in self.trials if t.leaves_out_too_many == self.best.leaves_out_too_many
        ]
        ranked = sorted(eligible, key=lambda trial: trial is not self.best)
        return [trial.resampled for trial in ranked if trial.resampled is not None]


def count_trials(spec: PipelineSpec | PrefitModel, settings: TuneSettings) -> int:
    """Return how many candidates a search will try: 0 if there is nothing to search."""
    if spec.is_prefit or not spec.search:
        return 0
    return min(settings.trials, _grid_size(spec.search) or settings.trials)


def tune(
    trainer: Trainer[P],
    spec: PipelineSpec | PrefitModel,
    folds: Sequence[Fold],
    settings: TuneSettings,
    seed: int,
    bootstrap: SelectionBootstrap[P] | None = None,
) -> SearchResult:
    """Find the parameters with the best primary metric on the folds' held-out rows.

    With `bootstrap`, each trial also keeps its resampled scores. Raises InputError if no candidate
    can be scored.
    """
    count = count_trials(spec, settings)
    if spec.is_prefit or not count:
        return SearchResult([], TuningTrial({}, None))
    higher = bool(trainer.learner.primary_metric.higher_is_better)
    study = _OptunaStudy(spec, settings, count, seed, maximise=higher)
    deadline = time.monotonic() + (settings.timeout or math.inf)
    trials: list[TuningTrial] = []
    best: TuningTrial | None = None
    best_fits: list[FitResult] = []
    while len(trials) < count and (not trials or time.monotonic() < deadline):
        size = 1 if settings.timeout else min(_BATCH_SIZE, count - len(trials))
        candidates = [study.ask() for _ in range(size)]
        jobs = [FoldJob(fold, params, seed) for params in candidates for fold in folds]
        results = iter(trainer.try_fit(spec, jobs))
        for params in candidates:
            trial, fits = _score_trial(
                trainer, params, folds, [next(results) for _ in folds], bootstrap
            )
            trials.append(trial)
            study.tell(None if trial.leaves_out_too_many else trial.score)
            if _is_better(trial, best, higher):
                best, best_fits = trial, fits
    if best is None:
        raise InputError(f"No candidate could be scored. {trials[0].failure}")
    return SearchResult(trials, best, study.sampler, best_fits)


def build_tuning_section(search: SearchResult, title: str, higher_is_better: bool) -> Section:
    """Build the report's section on a search, with its history and a table of candidates."""
    if not search.trials:
        text = (
            "The given hyperparameters were kept. A search needs tune.trials above 0, and "
            "parameters to try under model.search."
        )
        return Section(title="Tuning", status="off", text=[text])
    names = list(search.best.params)
    scored = [(n, t.score) for n, t in enumerate(search.trials, 1) if t.score is not None]
    numbers, scores = [float(n) for n, _ in scored], [score for _, score in scored]
    best = list(itertools.accumulate(scores, max if higher_is_better else min))
    failed = len(search.trials) - len(scored)
    passed_over = sum(
        t.leaves_out_too_many > search.best.leaves_out_too_many for t in search.trials
    )
    return Section(
        title="Tuning",
        text=[
            f"Candidate {search.trials.index(search.best) + 1} of {len(search.trials)} won a "
            f"{search.sampler} search by {title} on validation rows."
            + (f" {failed} could not be scored." if failed else "")
            + (f" {passed_over} left too many rows unscored to win." if passed_over else "")
        ],
        charts=[
            LineChart(
                name=SEARCH_HISTORY,
                title="Search history",
                x_label="Candidate",
                y_label=title,
                lines=[
                    Line(label=CANDIDATE_SCORES, x=numbers, y=scores, style="points"),
                    Line(label=BEST_SO_FAR, x=numbers, y=best),
                ],
            )
        ],
        tables=[
            ResultTable(
                name="trials",
                title="Candidates",
                columns=["Candidate", title, *names, *(["Failure"] if failed else [])],
                rows=[
                    [number, trial.score, *(to_json_value(trial.params[name]) for name in names)]
                    + ([trial.failure or ""] if failed else [])
                    for number, trial in enumerate(search.trials, 1)
                ],
            )
        ],
    )


def to_json_value(value: Any) -> bool | int | float | str | None:
    """Return a parameter's value if JSON can hold it, and otherwise its repr."""
    finite = isinstance(value, int | float) and math.isfinite(value)
    return value if finite or value is None or isinstance(value, str) else repr(value)


def _score_trial(
    trainer: Trainer[P],
    params: Params,
    folds: Sequence[Fold],
    results: list[FitResult | InputError],
    bootstrap: SelectionBootstrap[P] | None,
) -> tuple[TuningTrial, list[FitResult]]:
    fits = [result for result in results if isinstance(result, FitResult)]
    if len(fits) < len(results):
        return TuningTrial(
            params, None, next(str(r) for r in results if isinstance(r, InputError))
        ), []
    learner, held = trainer.learner, trainer.held(folds, fits)
    metric, weights = learner.primary_metric, learner.weights(held.rows)
    payload = attach_columns(learner.quick_payload(fits[0].model, held), [metric], held.rows.frame)
    if (score := metric.value(payload, weights)) is None:
        check_functions([metric], payload, weights)
        undefined = "The primary metric is undefined on the validation rows; choose another."
        return TuningTrial(params, None, undefined), fits
    resampled = bootstrap.score([payload]) if bootstrap else None
    return TuningTrial(params, score, None, resampled, learner.leaves_out_too_many(payload)), fits


def _is_better(trial: TuningTrial, best: TuningTrial | None, higher_is_better: bool) -> bool:
    """Return whether a trial beats the best so far. Leaving too many rows out ranks it lower."""
    if trial.score is None or best is None or best.score is None:
        return trial.score is not None
    if trial.leaves_out_too_many != best.leaves_out_too_many:
        return best.leaves_out_too_many
    return trial.score > best.score if higher_is_better else trial.score < best.score


def _grid_size(space: SearchSpace) -> int | None:
    """Count the combinations of a space of lists. None if the space has a range."""
    lists = [values for values in space.values() if isinstance(values, list)]
    return math.prod(map(len, lists)) if len(lists) == len(space) else None


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Let Optuna log only errors during a block, since the run reports each candidate itself."""
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


class _OptunaStudy:
    """An Optuna study, driven by ask and tell.

    Lists are searched by position, so they may hold any value.
    """

    @silence_optuna()
    def __init__(
        self, spec: PipelineSpec, settings: TuneSettings, count: int, seed: int, *, maximise: bool
    ) -> None:
        import optuna

        self._space = spec.search
        self._pending: list[Any] = []
        size = _grid_size(self._space)
        if settings.sampler == "grid" and size != count:
            raise InputError(
                "tune.sampler=grid needs a list of values for each entry of model.search"
                + (f", and tune.trials={size} to try them all." if size else ".")
            )
        self.sampler = "grid" if size == count else settings.sampler.replace("tpe", "TPE")
        sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(_BATCH_SIZE, count // 4))
            if self.sampler == "TPE"
            else optuna.samplers.RandomSampler(seed=seed)
        )
        self._study = optuna.create_study(
            direction="maximize" if maximise else "minimize", sampler=sampler
        )
        if self.sampler == "grid":
            spans = [range(len(v)) for v in self._space.values() if isinstance(v, list)]
            for point in itertools.product(*spans):
                self._study.enqueue_trial(dict(zip(self._space, point, strict=True)))
        else:
            self._study.enqueue_trial(self._starting_point(spec.defaults()))

    @silence_optuna()
    def ask(self) -> Params:
        """Propose the next candidate's parameters."""
        trial = self._study.ask()
        self._pending.append(trial)
        params: dict[str, Any] = {}
        for name, span in self._space.items():
            if isinstance(span, list):
                params[name] = span[trial.suggest_categorical(name, range(len(span)))]
            elif isinstance(span.low, int) and isinstance(span.high, int):
                params[name] = trial.suggest_int(name, span.low, span.high, log=span.log)
            else:
                value = trial.suggest_float(name, span.low, span.high, log=span.log)
                params[name] = float(f"{value:.4g}")
        return params

    @silence_optuna()
    def tell(self, score: float | None) -> None:
        """Report the score of the oldest pending candidate, or None if it failed."""
        from optuna.trial import TrialState

        state = TrialState.FAIL if score is None else TrialState.COMPLETE
        self._study.tell(self._pending.pop(0), score, state)

    def _starting_point(self, defaults: Params) -> dict[str, Any]:
        """Return those defaults that lie in the space, so that the search tries them first."""
        point: dict[str, Any] = {}
        for name, span in self._space.items():
            value = defaults[name]
            if isinstance(span, list):
                if value in span:
                    point[name] = span.index(value)
            elif isinstance(value, int | float) and span.low <= value <= span.high:
                point[name] = value
        return point
