"""Developing a model and its baselines on the development rows."""

import inspect
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testonce.analyses.context import Probe
from testonce.config.model import TuneSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.finding import Finding
from testonce.core.record import SystemFacts
from testonce.leakage.batch_dependence import batch_dependence
from testonce.leakage.checks import apply_allow
from testonce.runtime.system import System
from testonce.splitting.split import VALIDATION
from testonce.stages.candidate import Candidate, Predicted, fingerprint
from testonce.stages.diagnosing import diagnose
from testonce.stages.freezing import WITNESS_ROWS
from testonce.stages.predicting import gather, predictor
from testonce.stages.request import Request
from testonce.stages.splitting import Prepared
from testonce.stats.estimates import estimate
from testonce.training.develop import Developed, Plan, develop
from testonce.training.diagnostics import searched_span
from testonce.training.nested import nest, nested_section
from testonce.training.recipe import Params, Ready, Recipe
from testonce.training.scheme import Scheme, choose_scheme, holdout
from testonce.training.trainer import Trainer
from testonce.training.tuning import plain, tuning_section
from testonce.training.workers import Workers, open_workers

_CELLS_TO_COPY = 20_000_000
_MOST_PROBED_FOLDS = 20
_SHAPING = {"preprocess", "decision", "calibration", "costs", "seeds", "resample"}


def develop_model(request: Request, prepared: Prepared) -> Candidate:
    threaded = prepared.development.frame.size > _CELLS_TO_COPY
    with open_workers(request.config.compute, request.progress, threaded=threaded) as workers:
        return _develop(request, prepared, workers)


def _develop(request: Request, prepared: Prepared, workers: Workers) -> Candidate:
    config, task, rows = request.config, prepared.task, prepared.development
    learner = task.learner(prepared.table)
    metric = learner.primary_metric
    trainer = Trainer(rows, prepared.clusters, prepared.kind, config.split, learner, workers)
    scheme = _scheme(config, prepared, trainer)
    train = rows if scheme.refit else rows.take(scheme.folds[0].fit)
    recipes = learner.recipes(train, request.model)
    recipe = recipes.pop("model")
    plan = Plan(recipe, config.seeds, config.tune, config.resample)
    if isinstance(recipe, Ready):
        # It may have seen the training rows, so only the validation rows can judge it.
        scheme, plan = holdout(prepared.partition), replace(plan, seeds=config.seeds[:1])
    elif config.diagnostics.validation_curve is not None:
        searched_span(recipe, config.diagnostics.validation_curve)
    request.progress.stage("fit", f"{recipe.description}; {_fit_count(plan, scheme):,} fits")
    request.progress.note(f"validated by {scheme.description}; primary metric {metric.name}")

    plans = {"model": plan}
    plans |= {n: Plan(r, plan.seeds[:1], TuneSettings(trials=0)) for n, r in recipes.items()}
    developed, warnings = {"model": develop(trainer, plan, scheme)}, []
    for name in recipes:
        try:
            developed[name] = develop(trainer, plans[name], scheme)
        except InputError as error:
            warnings.append(f"The baseline {name} is left out. {error}")
    model = developed["model"]

    held = rows.take(np.concatenate([fold.held for fold in scheme.folds]))
    numbers = np.repeat(np.arange(len(scheme.folds)), [len(fold.held) for fold in scheme.folds])

    def outputs(partition: str, payloads: dict[str, dict[int, Any]]) -> Any:
        folds = None if scheme.is_holdout else numbers
        return gather(
            task,
            partition,
            held,
            payloads,
            reference=rows,
            returning=prepared.returning,
            folds=folds,
        )

    payloads = {name: each.payloads for name, each in developed.items()}
    validation = Predicted(
        outputs(VALIDATION, payloads), held, _probe(prepared, trainer, model, scheme, train)
    )
    sample = validation.outputs.sample
    sections = {"tuning": tuning_section(model.search, metric.title, bool(metric.higher_is_better))}
    if model.first.section is not None:
        sections["decision_rule"] = model.first.section(sample)
    nested = None
    if scheme.inner_folds is not None:
        outer = {name: nest(trainer, plans[name], scheme) for name in developed}
        nested = Predicted(outputs("nested", {name: o.payloads for name, o in outer.items()}), held)
        headline = estimate({"": metric}, nested.outputs.seeds, sample, config.metrics)[""]
        sections["nested"] = nested_section(outer["model"], headline, metric.title)
    if isinstance(recipe, Recipe):
        sections |= diagnose(config, trainer, recipe, model, scheme, sample)

    deployed = next(iter(model.systems.values()))
    params = _parameters(recipe, model.search.best.params)
    facts = SystemFacts(
        fingerprint=fingerprint(
            _shape(config, deployed, recipe, params, scheme),
            prepared.facts.fingerprints["development"],
            list(model.payloads.values()),
        ),
        model=recipe.description,
        params=params,
        seeds=list(plan.seeds),
        deterministic=model.deterministic,
        validation=scheme.description,
        systems_tried=max(len(model.search.trials), 1),
        calibration=model.first.calibration,
        decision=model.first.decision,
        threshold=model.first.threshold,
        latency_ms=_latency(deployed, held.frame),
    )
    found = batch_dependence(deployed.model.respond, held.features)
    checks = {"batch_dependence": apply_allow("batch_dependence", found, config.leakage)}
    if isinstance(recipe, Ready):
        checks["fitted_elsewhere"] = apply_allow(
            "fitted_elsewhere", _unknown_training(prepared), config.leakage
        )
    systems = {name: each.systems for name, each in developed.items()}
    witness = rows.frame.iloc[:WITNESS_ROWS]
    return Candidate(
        systems, facts, validation, witness, nested, sections, checks, [*model.warnings, *warnings]
    )


def _scheme(config: Config, prepared: Prepared, trainer: Trainer[Any]) -> Scheme:
    given = prepared.development.given
    return choose_scheme(
        trainer,
        prepared.partition,
        config.validation,
        keep_holdout=given is not None and VALIDATION in given,
        small=prepared.is_small,
        has_test=len(prepared.sealed) > 0,
    )


def _fit_count(plan: Plan, scheme: Scheme) -> int:
    count = plan.fit_count(len(scheme.folds), len(scheme.first_repeat), scheme.refit)
    if inner := scheme.inner_folds:
        count += len(scheme.folds) * plan.fit_count(inner, inner, refit=True)
    return count


def _probe(
    prepared: Prepared, trainer: Trainer[Any], model: Developed[Any], scheme: Scheme, train: Any
) -> Probe[Any] | None:
    if len(scheme.first_repeat) > _MOST_PROBED_FOLDS:
        return None
    seeds = list(model.systems)[: 1 if model.deterministic else None]
    predict = {
        s: predictor(trainer.learner, model.unseen_by[s], model.systems[s].head) for s in seeds
    }
    return Probe(predict, train, prepared.sealed.content)


def _parameters(recipe: Recipe | Ready, tuned: Params) -> dict[str, Any]:
    """The estimator's plain parameters that are not its defaults, and all that were tuned."""
    if isinstance(recipe, Ready):
        return {}
    defaults = inspect.signature(type(recipe.estimator)).parameters
    own = {
        name: value
        for name, value in recipe.estimator.get_params(deep=False).items()
        if isinstance(value, bool | int | float | str) and name != "random_state"
        if name not in defaults or repr(value) != repr(defaults[name].default)
    }
    return {name: plain(value) for name, value in (own | dict(tuned)).items()}


def _shape(
    config: Config, system: System, recipe: Recipe | Ready, params: Params, scheme: Scheme
) -> object:
    """What shapes the fit, however the config came to it."""
    return {
        "columns": [[column.name, column.kind] for column in system.columns],
        "estimator": type(recipe.estimator).__name__ if isinstance(recipe, Recipe) else None,
        "params": params,
        "class_weight": config.model.class_weight,
        "refit": scheme.refit,
        **config.model_dump(mode="json", include=_SHAPING, exclude_defaults=True),
    }


def _latency(system: System, rows: pd.DataFrame) -> dict[str, float]:
    def milliseconds(count: int) -> float:
        start = time.perf_counter()
        system.head(system.model.respond(rows.iloc[:count]))
        return 1000 * (time.perf_counter() - start)

    batch = min(len(rows), 500)
    single = float(np.median([milliseconds(1) for _ in range(3)]))
    return {"single": single, "batched": milliseconds(batch) / batch}


def _unknown_training(prepared: Prepared) -> Finding:
    if prepared.kind == "given":
        message = (
            "The model was fitted elsewhere. That it saw training rows only cannot be checked."
        )
        return Finding(status="not_applicable", message=message)
    return Finding(
        status="warning",
        message="The model was fitted elsewhere, and may have seen the validation and test rows.",
        remedy="Fit it on the training rows of stop_after=split, or give its own split in "
        "data.partition. If it saw none of them, set leakage.allow=[fitted_elsewhere].",
    )
