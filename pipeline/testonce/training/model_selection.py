"""Tune and fit a system for every seed, alone or within nested cross-validation.

Nested cross-validation keeps the search out of the folds that score it (Varma and Simon, 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

import numpy as np
import pandas as pd

from testonce.config.model import TuneSettings
from testonce.core.estimate import Estimate
from testonce.core.outputs import P, stack
from testonce.core.section import ResultTable, Section
from testonce.core.types import Floats
from testonce.metrics.row_columns import attach_columns
from testonce.runtime.system import Model, System
from testonce.splitting.base import Fold, count_held_rows
from testonce.stats.selection import ResampledScores, SelectionBootstrap
from testonce.training.fitting import FitResult
from testonce.training.learner import FittedHead
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel
from testonce.training.trainer import FoldJob, Trainer
from testonce.training.tuning import SearchResult, count_trials, tune
from testonce.training.validation import ValidationScheme


@dataclass(frozen=True)
class FitPlan:
    """What to fit, with which seeds and how large a search."""

    spec: PipelineSpec | PrefitModel
    seeds: Sequence[int]
    tune: TuneSettings
    resample: bool = False
    """Whether each seed but the first fits on a bootstrap sample of the training rows."""

    def fit_count(self, folds: int, tuning_folds: int, refit: bool) -> int:
        """Count the fits that the plan takes on this many folds."""
        if self.spec.is_prefit:
            return 0
        other_trials = max(count_trials(self.spec, self.tune) - 1, 0)
        return other_trials * tuning_folds + len(self.seeds) * (folds + refit)


@dataclass(frozen=True)
class OutOfFoldModel:
    """A model that scores each row by the fit that did not see it, and others by the last fit."""

    fold_of_row: pd.Series
    models: list[Model]
    final: Model

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return the raw scores of these rows, in their order."""
        folds = self.fold_of_row.reindex(rows.index, fill_value=-1).to_numpy()
        models = [*self.models, self.final]
        parts = [models[fold].respond(rows[folds == fold]) for fold in np.unique(folds)]
        return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]


@dataclass(frozen=True)
class FittedSystems(Generic[P]):
    """The systems of one plan by seed, with what their search and validation found."""

    systems: dict[int, System]
    heads: dict[int, FittedHead[P]]
    unseen_by: dict[int, Model]
    """For each seed, a model that has not seen the validation rows that it scores."""
    search: SearchResult
    fits: list[FitResult]
    """The first seed's fits, on the first repeat's folds."""
    deterministic: bool
    """Whether there are several seeds, and all gave the same response."""
    warnings: list[str]
    resampled: list[ResampledScores]
    """The resampled scores of the candidates, the winner's first."""

    @property
    def payloads(self) -> dict[int, P]:
        """Each seed's validation predictions, in the order of the scheme's folds."""
        return {seed: head.payload for seed, head in self.heads.items()}

    @property
    def deployed(self) -> System:
        """The first seed's system, which is the one to deploy."""
        return next(iter(self.systems.values()))

    @property
    def first(self) -> FittedHead[P]:
        """The fitted head of the system to deploy."""
        return next(iter(self.heads.values()))


def fit_systems(
    trainer: Trainer[P],
    plan: FitPlan,
    scheme: ValidationScheme,
    bootstrap: SelectionBootstrap[P] | None = None,
) -> FittedSystems[P]:
    """Tune once, fit the best candidate with every seed, and fit each head on held-out rows.

    `bootstrap` resamples the first repeat's held-out rows. It scores each candidate of the search,
    so that the winner's score can be corrected for selection.
    """
    spec, learner = plan.spec, trainer.learner
    search = tune(trainer, spec, scheme.first_repeat, plan.tune, plan.seeds[0], bootstrap)
    all_rows = Fold(np.arange(len(trainer.rows)), np.empty(0, dtype=np.intp))
    folds = [*scheme.folds, all_rows] if scheme.refit else scheme.folds
    jobs = [
        FoldJob(fold, search.best.params, seed, plan.resample and seed != plan.seeds[0])
        for seed in plan.seeds
        for fold in folds
    ]
    # The search has already fitted its winner with the first seed.
    all_fits = [*search.fits, *trainer.fit(spec, jobs[len(search.fits) :])]

    positions = trainer.rows.positions
    fold_of_row = pd.concat(
        pd.Series(number, positions[fold.held]) for number, fold in enumerate(scheme.first_repeat)
    )
    by_seed = [all_fits[i : i + len(folds)] for i in range(0, len(all_fits), len(folds))]
    models = [fits[-1].model for fits in by_seed]
    held = [trainer.held(scheme.folds, fits[: len(scheme.folds)]) for fits in by_seed]
    if spec.is_prefit and (head := spec.head) is not None:
        heads = [FittedHead(head, learner.payload(head, h.response, h.rows.frame)) for h in held]
    else:
        heads = learner.fit_heads(models, held)
    heads = [
        replace(head, payload=attach_columns(head.payload, [learner.primary_metric], h.rows.frame))
        for head, h in zip(heads, held, strict=True)
    ]
    head_by_seed = dict(zip(plan.seeds, heads, strict=True))
    systems, unseen_by = {}, {}
    for seed, model, fits in zip(plan.seeds, models, by_seed, strict=True):
        systems[seed] = System(trainer.rows.roles.features, model, head_by_seed[seed].head)
        fold_models = [fit.model for fit in fits[: len(scheme.first_repeat)]]
        unseen_by[seed] = OutOfFoldModel(fold_of_row, fold_models, model) if scheme.refit else model

    deterministic = len(held) > 1 and all(
        np.array_equal(each.response, held[0].response) for each in held
    )
    warnings = list(dict.fromkeys(warning for fit in all_fits for warning in fit.warnings))
    first_fits = all_fits[: len(scheme.first_repeat)]
    resampled = search.resampled
    is_calibrated = heads[0].calibration not in (None, "none")
    if bootstrap and not resampled and is_calibrated and bootstrap.metric.needs == {"scores"}:
        # A sweep's correction needs the model's own order of the rows, which is not stored.
        payload = learner.quick_payload(models[0], trainer.held(scheme.first_repeat, first_fits))
        resampled = [bootstrap.score([payload])]
    return FittedSystems(
        systems, head_by_seed, unseen_by, search, first_fits, deterministic, warnings, resampled
    )


@dataclass(frozen=True)
class NestedResult(Generic[P]):
    """The outer folds' predictions and scores from nested cross-validation."""

    payloads: dict[int, P]
    """Each seed's predictions, in the order of the outer folds."""
    inner: list[float | None]
    """Each outer fold's winning inner score."""
    outer: list[float | None]
    """Each outer fold's score, for the first seed."""


def nested_cross_validate(
    trainer: Trainer[P], plan: FitPlan, scheme: ValidationScheme
) -> NestedResult[P]:
    """Repeat all of `fit_systems` inside each outer fold, and predict that fold's held-out rows."""
    learner, metric = trainer.learner, trainer.learner.primary_metric
    pieces: dict[int, list[P]] = {seed: [] for seed in plan.seeds}
    inner_scores, outer_scores = [], []
    score = partial(metric.value, for_rows=count_held_rows(scheme.folds))
    for fold in scheme.folds:
        inner, held = trainer.within(fold.fit), trainer.rows.take(fold.held)
        folds = inner.folds(scheme.inner_folds)
        fitted = fit_systems(inner, plan, ValidationScheme("", folds, refit=True))
        for seed, system in fitted.systems.items():
            response = system.model.respond(held.frame)
            payload = learner.payload(system.head, response, held.frame)
            pieces[seed].append(attach_columns(payload, [metric], held.frame))
        inner_rows = inner.rows.take(np.concatenate([part.held for part in folds]))
        inner_scores.append(score(fitted.first.payload, learner.weights(inner_rows)))
        outer_scores.append(score(pieces[plan.seeds[0]][-1], learner.weights(held)))
    payloads = {seed: stack(parts) for seed, parts in pieces.items()}
    return NestedResult(payloads, inner_scores, outer_scores)


def build_nested_section(nested: NestedResult[P], estimate: Estimate, title: str) -> Section:
    """Build the report's section that compares the inner scores with the outer ones."""
    inner = [score for score in nested.inner if score is not None]
    text = []
    if inner and estimate.value is not None:
        text.append(
            f"Nested cross-validation estimates {title} at {estimate.value:.3f}. The inner folds, "
            f"which chose each system and so tend to flatter it, claimed {np.mean(inner):.3f}."
        )
    scores = zip(nested.inner, nested.outer, strict=True)
    table = ResultTable(
        name="folds",
        title=f"{title} by outer fold, first seed",
        columns=["Outer fold", "Inner, used for selection", "Outer"],
        rows=[[number, *pair] for number, pair in enumerate(scores, 1)],
    )
    return Section(title="Nested cross-validation", text=text, tables=[table])
