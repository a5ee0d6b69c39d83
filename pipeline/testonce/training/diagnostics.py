"""Diagnose underfitting, overfitting and leakage by further fits of the tuned model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
import pandas as pd
from scipy.special import bdtr

from testonce.config.model import Range
from testonce.core.errors import InputError, suggest_name
from testonce.core.outputs import P
from testonce.core.section import Highlight, Line, LineChart, ResultTable, Section
from testonce.core.types import Ints
from testonce.runtime.system import Model
from testonce.splitting.base import Fold, count_held_rows
from testonce.splitting.codes import ClassCodes
from testonce.stats.estimates import MIN_UNITS
from testonce.stats.intervals import ALPHA
from testonce.training.fitting import FitResult
from testonce.training.learner import HeldOutScores
from testonce.training.pipeline_spec import Params, PipelineSpec
from testonce.training.trainer import FoldJob, Trainer
from testonce.training.tuning import to_json_value

_TRAINING_SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
_MAX_TRAINING_ROWS_SCORED = 3000
_RESAMPLES = 10
_CURVE_POINTS = 6


@dataclass(frozen=True)
class CurvePoint:
    """The primary metric on training rows and on validation rows, at one point of a curve."""

    train: float
    validation: float


@dataclass(frozen=True)
class Diagnostics(Generic[P]):
    """The diagnostics of one model, with its tuned parameters, folds and seed."""

    trainer: Trainer[P]
    spec: PipelineSpec
    params: Params
    folds: Sequence[Fold]
    seed: int
    noise: float
    """Half the width of the validation interval. Smaller differences mean little."""
    fits: Sequence[FitResult] = ()
    """The fits with these parameters and this seed on these folds, if they exist already."""

    def learning_curve(self) -> Section:
        """Score the model on growing shares of the training rows, and say whether more help."""
        sizes = [
            [Fold(self._subsample(fold.fit, share), fold.held) for fold in self.folds]
            for share in _TRAINING_SHARES
        ]
        unfitted = sizes[:-1] if self.fits else sizes
        fits = [*self._fit_points([(folds, self.params) for folds in unfitted]), self.fits]
        points = {
            float(np.mean([len(fold.fit) for fold in folds])): point
            for folds, results in zip(sizes, fits, strict=False)
            if (point := self._score_point(folds, results))
        }
        if len(points) < 2:
            reason = "The model could not be fitted and scored on fewer rows."
            return Section(title="Learning curve", status="not_applicable", text=[reason])
        *_, half, full = points.values()
        gain, gap = self._advantage(full.validation, half.validation), self._gap(full)
        verdicts = []
        if self._overfits(full):
            verdicts.append("Overfitting: the model does clearly better on rows that it has seen.")
        if gain > self.noise / 2:
            verdicts.append("More data would help: the validation score is still improving.")
        elif not verdicts:
            verdicts.append(
                "Underfitting, or at the limit of these features: training and validation scores "
                "have met and levelled off, so more rows would change little."
            )
        evidence = (
            f"Training rows score {full.train:.3f} and validation rows {full.validation:.3f}, a "
            f"gap of {gap:.3f}. The last doubling of the rows gained {gain:+.3f}."
        )
        chart = self._chart("Learning curve", "Training rows", points, log_x=True)
        return Section(title="Learning curve", text=[" ".join(verdicts), evidence], charts=[chart])

    def validation_curve(self, name: str) -> Section:
        """Score the model across the values of one searched parameter, with the rest as tuned."""
        span = require_searched_values(self.spec, name)
        values = span if isinstance(span, list) else _grid_over(span)
        fits = self._fit_points([(self.folds, {**self.params, name: v}) for v in values])
        scored = [(v, self._score_point(self.folds, f)) for v, f in zip(values, fits, strict=True)]
        points = [(value, point) for value, point in scored if point]
        best_value, best = max(points, key=lambda pair: self._advantage(pair[1].validation, 0))
        rows, numeric = [], {}
        for value, point in points:
            if self._advantage(best.validation, point.validation) <= self.noise:
                verdict = "as good as the best"
            else:
                verdict = "overfitting" if self._gap(point) > self._gap(best) else "underfitting"
            rows.append([to_json_value(value), point.train, point.validation, verdict])
            if isinstance(value, int | float) and not isinstance(value, bool):
                numeric[float(value)] = point
        log_x = isinstance(span, Range) and span.log
        columns = [name, "Training rows", "Validation rows", "Verdict"]
        return Section(
            title="Validation curve",
            text=[f"With the other parameters as tuned, {name}={best_value} does best."],
            charts=[self._chart("Validation curve", name, numeric, log_x)] if numeric else [],
            tables=[
                ResultTable(name="values", title=self._metric_title, columns=columns, rows=rows)
            ],
        )

    def bias_variance(self) -> Section:
        """Split the squared error into variance and the rest, by refitting on bootstrap samples.

        For the decomposition into bias and variance, see Geman et al. (1992).
        """
        fold = self.folds[0]
        jobs = [
            FoldJob(fold, self.params, self.seed + i, resampled=True) for i in range(_RESAMPLES)
        ]
        held, learner = self.trainer.rows.take(fold.held), self.trainer.learner
        pairs = [
            learner.loss_vectors(fit.model, fit.response, held)
            for fit in self.trainer.fit(self.spec, jobs)
        ]
        predictions, truth = np.array([pair[0] for pair in pairs]), pairs[0][1]
        total = float(((predictions - truth) ** 2).sum(axis=2).mean())
        variance = float(predictions.var(axis=0, ddof=1).sum(axis=1).mean())
        share = min(variance / total, 1.0) if total else 0.0
        verdict = (
            "Overfitting matters here: regularise, average several models, or add rows."
            if share > 0.25
            else "The rest is bias and noise: better features or a richer model could lower it."
        )
        return Section(
            title="Bias and variance",
            text=[
                f"{share:.0%} of the squared error is variance: it changes with the training rows "
                f"that were drawn. {verdict}"
            ],
            tables=[
                ResultTable(
                    name="parts",
                    title="Squared error on validation rows",
                    columns=["Total", "Variance", "Squared bias and noise"],
                    rows=[[total, variance, max(total - variance, 0.0)]],
                    note=f"From {_RESAMPLES} bootstrap resamples of the training rows.",
                )
            ],
        )

    def price_of_leakage(self, naive: Sequence[Fold], actual: float, ignored: str) -> Section:
        """Compare the validation score with the one that a random split would have given.

        `naive` are folds drawn as if all rows were independent, `actual` is the score under the
        run's own split, and `ignored` names what the naive folds ignore.
        """
        title = "The price of leakage"
        naive_trainer = self.trainer.ignoring_structure()
        fits = naive_trainer.fit(
            self.spec, [FoldJob(fold, self.params, self.seed) for fold in naive]
        )
        held = naive_trainer.held(naive, fits)
        naive_score = naive_trainer.learner.primary_score(fits[0].model, held, self._held_rows)
        if naive_score is None:
            return Section(title=title, status="not_applicable", text=["The metric is undefined."])
        text = (
            f"A random split would have claimed {self._metric_title} {naive_score:.3f}. With "
            f"{ignored} respected, the same model scores {actual:.3f} on validation."
        )
        advantage = self._advantage(naive_score, actual)
        is_optimistic = advantage > self.noise or (
            advantage > 0 and self._wins_by_group(fits[0].model, held)
        )
        table = ResultTable(
            name="scores",
            title=f"{self._metric_title}, first seed, on development rows",
            columns=["Split", self._metric_title],
            rows=[["random", naive_score], ["this run's", actual]],
        )
        return Section(
            title=title,
            text=[
                text if is_optimistic else f"{text} The random split does not clearly flatter it."
            ],
            highlights=[Highlight(text=text, level="note")] if is_optimistic else [],
            tables=[table],
        )

    def _wins_by_group(self, model: Model, naive: HeldOutScores) -> bool:
        """Test by signs whether the naive split has the lower loss in most groups.

        It uses the rows that both splits held out, and serves where few groups make intervals wide.
        """
        trainer = self.trainer
        if (groups := trainer.rows.groups) is None:
            return False
        if len({name for fold in self.folds for name in groups[fold.held]}) >= MIN_UNITS:
            return False
        jobs = [FoldJob(fold, self.params, self.seed) for fold in self.folds]
        fits = self.fits or trainer.fit(self.spec, jobs)
        losses = []
        for held in (trainer.held(self.folds, fits), naive):
            try:
                predicted, truth = trainer.learner.loss_vectors(model, held.response, held.rows)
            except InputError:  # the task has no loss by row
                return False
            losses.append(pd.Series(((predicted - truth) ** 2).sum(axis=1), held.rows.positions))
        excess = (losses[0] - losses[1]).dropna()
        by_group = excess.groupby(pd.Series(groups, trainer.rows.positions)).mean()
        return bool(bdtr(int((by_group <= 0).sum()), len(by_group), 0.5) < ALPHA / 2)

    @property
    def _held_rows(self) -> int:
        return count_held_rows(self.folds)

    @property
    def _metric_title(self) -> str:
        return self.trainer.learner.primary_metric.title

    def _advantage(self, a: float, b: float) -> float:
        """Return by how much the score `a` is better than `b`."""
        return a - b if self.trainer.learner.primary_metric.higher_is_better else b - a

    def _gap(self, point: CurvePoint) -> float:
        return self._advantage(point.train, point.validation)

    def _overfits(self, point: CurvePoint) -> bool:
        return self._gap(point) > max(2 * self.noise, 0.03 * abs(point.validation))

    def _subsample(self, positions: Ints, share: float) -> Ints:
        """Draw a share of the rows that keeps every class, and contains every smaller share."""
        if self.spec.lists is not None:  # a part of a list is easier to rank than the whole
            codes = self.spec.lists(self.trainer.rows.take(positions))
            order = np.random.default_rng(0).permutation(codes.max() + 1)
            return positions[order[codes] < share * len(order)]
        strata = self.trainer.learner.strata(self.trainer.rows.take(positions))
        draws = pd.Series(np.random.default_rng(0).random(len(positions)))
        classes = draws.groupby(ClassCodes.of(strata, len(positions)).codes)
        return positions[(classes.rank() - 1 < share * classes.transform("size")).to_numpy()]

    def _fit_points(
        self, points: Sequence[tuple[Sequence[Fold], Params]]
    ) -> list[Sequence[FitResult | InputError]]:
        """Fit each point of a curve on its folds, all in one batch, so that workers share them."""
        jobs = [FoldJob(fold, params, self.seed) for folds, params in points for fold in folds]
        results = iter(self.trainer.try_fit(self.spec, jobs))
        return [[next(results) for _ in folds] for folds, _ in points]

    def _score_point(
        self, folds: Sequence[Fold], results: Sequence[FitResult | InputError]
    ) -> CurvePoint | None:
        """Score one point on training and validation rows. None if a fit or the metric fails."""
        trainer = self.trainer
        fits = [result for result in results if not isinstance(result, InputError)]
        if len(fits) < len(results):
            return None
        share = min(1.0, _MAX_TRAINING_ROWS_SCORED / len(folds[0].fit))
        seen = self._subsample(folds[0].fit, share)
        rows, model = trainer.rows.take(seen), fits[0].model
        fitted_on = HeldOutScores(rows, trainer.components[seen], model.respond(rows.frame))
        train, validation = (
            trainer.learner.primary_score(model, each, self._held_rows)
            for each in (fitted_on, trainer.held(folds, fits))
        )
        return None if train is None or validation is None else CurvePoint(train, validation)

    def _chart(
        self, title: str, x_label: str, points: dict[float, CurvePoint], log_x: bool
    ) -> LineChart:
        x = sorted(points)
        lines = [
            Line(label=label, x=x, y=[getattr(points[at], label) for at in x], style="marked")
            for label in ("validation", "train")
        ]
        return LineChart(
            name="curve",
            title=title,
            x_label=x_label,
            y_label=self._metric_title,
            lines=lines,
            log_x=log_x,
        )


def require_searched_values(spec: PipelineSpec, name: str) -> Range | list[object]:
    """Return the range or list that is searched for a parameter, or raise InputError."""
    if name not in spec.search:
        hint = suggest_name(name, spec.search) if spec.search else "Add it there."
        raise InputError(f"diagnostics.validation_curve: {name!r} is not in model.search. {hint}")
    return spec.search[name]


def _grid_over(span: Range) -> list[object]:
    values = (np.geomspace if span.log else np.linspace)(span.low, span.high, _CURVE_POINTS)
    whole = isinstance(span.low, int) and isinstance(span.high, int)
    return list(dict.fromkeys(round(v) if whole else float(f"{v:.3g}") for v in values.tolist()))
