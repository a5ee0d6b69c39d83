"""Fit and tune the model and its baselines on the development rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.config.model import TuneSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.format import format_count
from testonce.core.outputs import Sample
from testonce.core.section import Section
from testonce.data.rows import Rows
from testonce.inspection.context import Probe
from testonce.recording.fingerprint import describe_system
from testonce.recording.persistence import REFERENCE_ROWS
from testonce.recording.predictions import gather_outputs, make_predictor, make_sample
from testonce.recording.values import Candidate, PredictedRows, RunRequest
from testonce.splitting.base import VALIDATION
from testonce.splitting.folds import make_naive_holdout
from testonce.stages.check import check_model
from testonce.stages.evaluate import Analyses, run_analyses, start_analysis
from testonce.stages.own_models import complete_candidate, describe_seeds
from testonce.stages.split import SplitData
from testonce.stats.estimates import estimate
from testonce.stats.selection import SelectionBootstrap
from testonce.tasks.backtested import Backtested
from testonce.tasks.protocols import as_fittable
from testonce.training.diagnostics import Diagnostics, require_searched_values
from testonce.training.fitted_models import FittedModels
from testonce.training.model_selection import (
    FitPlan,
    FittedSystems,
    build_nested_section,
    fit_systems,
    nested_cross_validate,
)
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel
from testonce.training.trainer import Trainer, open_workers
from testonce.training.tuning import build_tuning_section
from testonce.training.validation import ValidationScheme, build_holdout_scheme, choose_scheme
from testonce.training.workers import Workers

_MAX_DIAGNOSTIC_FOLDS = 10
_MIN_DUPLICATE_SHARE = 0.01
MODEL = "model"
_MAX_CELLS_TO_COPY = 20_000_000
_MAX_PROBED_FOLDS = 20


def fit_candidate(request: RunRequest, split: SplitData) -> Candidate:
    """Fit, tune and cross-validate the model and its baselines, for each seed."""
    threaded = (
        as_fittable(split.task).fits_one_at_a_time
        or split.development.frame.size > _MAX_CELLS_TO_COPY
    )
    with open_workers(request.config.compute, request.progress, threaded=threaded) as workers:
        job = _FitJob.plan(request, split, workers)
        metric = job.trainer.learner.primary_metric.name
        fits = format_count(job.fit_count(), "fit")
        request.progress.stage("fit", f"{job.spec.description}; {fits}")
        request.progress.note(f"validated by {job.scheme.description}; primary metric {metric}")
        candidate = job.fit()
        if isinstance(request.model, FittedModels):
            fold = job.scheme.folds[0]
            return complete_candidate(candidate, request.model, split, job.trainer, fold)
        return candidate


@dataclass(frozen=True)
class _FitJob:
    """The fits of one run, planned first so that their number can be announced."""

    config: Config
    split: SplitData
    trainer: Trainer[Any]
    scheme: ValidationScheme
    train: Rows
    """The rows that the frozen system is fitted on."""
    plans: dict[str, FitPlan]
    """The model's, then each baseline's."""

    @classmethod
    def plan(cls, request: RunRequest, split: SplitData, workers: Workers) -> Self:
        """Choose the validation scheme, and what to fit under it."""
        config, rows = request.config, split.development
        learner = as_fittable(split.task).learner(split.development_table)
        trainer = Trainer(rows, split.components, split.kind, config.split, learner, workers)
        if learner.is_prefit(request.model):
            # It may have seen the training rows, so only the validation rows can judge it.
            scheme, seeds = build_holdout_scheme(split.partition), config.seeds[:1]
        else:
            scheme, seeds = _validation_scheme(config, split, trainer), config.seeds
        has_train = len(scheme.folds[0].fit) > 0
        train = rows.take(scheme.folds[0].fit) if has_train and not scheme.refit else rows
        if isinstance(own := request.model, FittedModels):
            seeds = list(own.by_seed)
            specs = learner.model_specs(train, own.by_seed[seeds[0]])
            specs[MODEL] = describe_seeds(learner, train, own)
        else:
            specs = learner.model_specs(train, own)
        spec = specs[MODEL]
        if not spec.is_prefit and config.diagnostics.validation_curve:
            require_searched_values(spec, config.diagnostics.validation_curve)
        plans = {name: FitPlan(r, seeds[:1], TuneSettings(trials=0)) for name, r in specs.items()}
        plans[MODEL] = FitPlan(spec, seeds, config.tune, config.resample)
        return cls(config, split, trainer, scheme, train, plans)

    @property
    def spec(self) -> PipelineSpec | PrefitModel:
        return self.plans[MODEL].spec

    def fit_count(self) -> int:
        """Count the fits of the model, without those of baselines and diagnostics."""
        plan, scheme = self.plans[MODEL], self.scheme
        count = plan.fit_count(len(scheme.folds), len(scheme.first_repeat), scheme.refit)
        if inner := scheme.inner_folds:
            count += len(scheme.folds) * plan.fit_count(inner, inner, refit=True)
        return count

    def fit(self) -> Candidate:
        """Carry out the plans, and then the diagnostics and checks that need the fitted model."""
        config, trainer, scheme = self.config, self.trainer, self.scheme
        fitted, left_out = self._fit_all()
        model, metric = fitted[MODEL], trainer.learner.primary_metric
        validation = self._join_held_out(VALIDATION, {n: d.payloads for n, d in fitted.items()})
        sample = validation.outputs.sample
        sections = {
            "tuning": build_tuning_section(
                model.search, metric.title, bool(metric.higher_is_better)
            )
        }
        if model.first.section is not None:
            sections["decision_rule"] = model.first.section(sample)
        nested = None
        if scheme.inner_folds is not None:
            nested, sections["nested"] = self._cross_validate_nested(list(fitted))
        if not self.spec.is_prefit:
            sections |= _run_diagnostics(config, trainer, self.spec, model, scheme, sample)
        split = self.split
        development, rows = split.facts.fingerprints["development"], split.development.frame
        adapter = as_fittable(split.task).adapt(model.deployed.model)
        latency = adapter.measure_latency(model.deployed.head, rows)
        facts = describe_system(config, development, latency, self.spec, scheme, model)
        baselines = {name: self.plans[name].spec.description for name in fitted if name != MODEL}
        facts = facts.model_copy(update={"baselines": baselines})
        usage = adapter.summarise_usage([fit.response for fit in model.fits])
        return Candidate(
            systems={name: each.systems for name, each in fitted.items()},
            facts=facts.model_copy(update={"usage": usage}),
            validation=replace(validation, probe=self._make_probe(model)),
            reference_rows=rows.iloc[:REFERENCE_ROWS],
            nested=nested,
            sections=sections,
            checks=check_model(split, adapter, validation.rows, is_prefit=self.spec.is_prefit),
            warnings=[*model.warnings, *left_out, *self._warn_of_absent_classes()],
            search_scores=model.resampled,
        )

    def _fit_all(self) -> tuple[dict[str, FittedSystems[Any]], list[str]]:
        """Fit each plan. Return the results by name, and a warning for each failed baseline."""
        fitted, left_out = {}, []
        held = np.concatenate([fold.held for fold in self.scheme.first_repeat])
        sample = make_sample(self.split.task, self.trainer.rows.take(held))
        bootstrap = SelectionBootstrap(self.trainer.learner.primary_metric, sample)
        for name, plan in self.plans.items():
            try:
                if name == MODEL or len(self.scheme.folds[0].fit):
                    fitted[name] = fit_systems(
                        self.trainer, plan, self.scheme, bootstrap if name == MODEL else None
                    )
                else:
                    fitted[name] = self._cross_fit_baseline(plan)
            except InputError as error:
                if name == MODEL:
                    raise
                left_out.append(f"The baseline {name} is left out. {error}")
        return fitted, left_out

    def _cross_fit_baseline(self, plan: FitPlan) -> FittedSystems[Any]:
        """Fit a baseline on the validation rows, for a split that has no train rows.

        Each row is predicted by a fold that did not see it. Only the earliest rows of a split by
        time have no such fold, which favours the baseline.
        """
        trainer = self.trainer
        folds = trainer.folds(self.config.validation.folds)
        fitted = fit_systems(trainer, plan, ValidationScheme("", folds, refit=True))
        heads = {}
        for seed, head in fitted.heads.items():
            predict = make_predictor(trainer.learner, fitted.unseen_by[seed], head.head)
            heads[seed] = replace(head, payload=predict(trainer.rows.frame))
        return replace(fitted, heads=heads)

    def _cross_validate_nested(self, names: list[str]) -> tuple[PredictedRows, Section]:
        outer = {
            name: nested_cross_validate(self.trainer, self.plans[name], self.scheme)
            for name in names
        }
        nested = self._join_held_out(
            "nested", {name: each.payloads for name, each in outer.items()}
        )
        metric, outputs = self.trainer.learner.primary_metric, nested.outputs
        headline = estimate({"": metric}, outputs.seeds, outputs.sample, self.config.metrics)[""]
        return nested, build_nested_section(outer[MODEL], headline, metric.title)

    def _join_held_out(self, partition: str, payloads: dict[str, dict[int, Any]]) -> PredictedRows:
        """Join payloads to the rows that the folds held out, one fold after another."""
        folds, split = self.scheme.folds, self.split
        rows = split.development.take(np.concatenate([fold.held for fold in folds]))
        numbers = np.repeat(np.arange(len(folds)), [len(fold.held) for fold in folds])
        outputs = gather_outputs(
            split.task,
            partition,
            rows,
            payloads,
            reference=split.development,
            returning=split.returning,
            folds=None if self.scheme.is_holdout or self.scheme.is_backtest else numbers,
        )
        return PredictedRows(outputs, rows)

    def _make_probe(self, model: FittedSystems[Any]) -> Probe[Any] | None:
        if len(self.scheme.first_repeat) > _MAX_PROBED_FOLDS:
            return None
        predict = {
            seed: make_predictor(
                self.trainer.learner, model.unseen_by[seed], model.systems[seed].head
            )
            for seed in list(model.systems)[: 1 if model.deterministic else None]
        }
        return Probe(predict, self.train, self.split.sealed.content)

    def _warn_of_absent_classes(self) -> list[str]:
        strata = self.trainer.learner.strata(self.trainer.rows)
        if strata is None or strata.ndim == 2 or not len(self.scheme.folds[0].fit):
            return []
        codes, labels = pd.factorize(strata)
        seen = [np.bincount(codes[fold.fit], minlength=len(labels)) for fold in self.scheme.folds]
        absent = sorted(labels[np.min(seen, axis=0) == 0])
        warning = f"Some folds have no training row of {quote_names(absent)}, and score it 0."
        return [warning] if absent else []


def _validation_scheme(config: Config, split: SplitData, trainer: Trainer[Any]) -> ValidationScheme:
    if isinstance(split.task, Backtested):
        return split.task.plan_backtest(split.development)
    given = split.development.given
    return choose_scheme(
        trainer,
        split.partition,
        config.validation,
        keep_holdout=given is not None and VALIDATION in given,
        small=split.is_small,
        has_test=len(split.sealed) > 0,
    )


def _run_diagnostics(
    config: Config,
    trainer: Trainer[Any],
    spec: PipelineSpec,
    model: FittedSystems[Any],
    scheme: ValidationScheme,
    sample: Sample,
) -> dict[str, Section]:
    """Run the diagnostics that need further fits, such as the learning curve."""
    settings, metric = config.diagnostics, trainer.learner.primary_metric
    own = estimate({"": metric}, [model.first.payload], sample, config.metrics)[""]
    noise = (own.ci[1] - own.ci[0]) / 2 if own.ci else 0.0

    def diagnostics() -> Diagnostics[Any]:
        folds, fits = scheme.first_repeat, model.fits
        if len(folds) > _MAX_DIAGNOSTIC_FOLDS:
            folds, fits = trainer.folds(config.validation.folds), []
        params, seed = model.search.best.params, config.seeds[0]
        return Diagnostics(trainer, spec, params, folds, seed, noise, fits)

    wanted: Analyses = {}
    started: Analyses = {}
    if (
        settings.price_of_leakage
        and own.value is not None
        and (ignored := _respected_structure(trainer))
    ):
        price = partial(_price_leakage, config, scheme, ignored, own.value)
        wanted["price_of_leakage"] = lambda: price(diagnostics())
        if scheme.is_holdout and trainer.workers.has_early_worker:  # one fit cannot be shared
            alone = replace(diagnostics(), trainer=trainer.alone())
            started = start_analysis("price_of_leakage", partial(price, alone))
    if settings.learning_curve:
        wanted["learning_curve"] = lambda: diagnostics().learning_curve()
    if (name := settings.validation_curve) is not None:
        wanted["validation_curve"] = lambda: diagnostics().validation_curve(name)
    if settings.bias_variance:
        wanted["bias_variance"] = lambda: diagnostics().bias_variance()
    return run_analyses(wanted, started)


def _price_leakage(
    config: Config,
    scheme: ValidationScheme,
    ignored: str,
    honest: float,
    diagnostics: Diagnostics[Any],
) -> Section:
    """Compare the `honest` score with that of folds which ignore the rows' structure."""
    trainer = diagnostics.trainer
    if scheme.is_holdout:
        share = len(scheme.folds[0].held) / len(trainer.rows)
        strata = trainer.learner.strata(trainer.rows)
        naive = [make_naive_holdout(trainer.rows, strata, share, config.split.seed)]
    else:
        naive = trainer.ignoring_structure().folds(config.validation.folds)
    return diagnostics.price_of_leakage(naive, honest, ignored)


def _respected_structure(trainer: Trainer[Any]) -> str:
    """Say what the split respects and a random one would not. Empty if there is nothing."""
    rows = trainer.rows
    declared = {"groups": rows.groups, "time": rows.times}
    parts = (
        []
        if trainer.kind in ("random", "stratified")
        else [n for n, v in declared.items() if v is not None]
    )
    repeats = 1 - len(np.unique(trainer.components)) / len(rows)
    return " and ".join(parts) or ("duplicates" if repeats >= _MIN_DUPLICATE_SHARE else "")
