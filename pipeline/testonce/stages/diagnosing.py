"""The diagnostics that need further fits: curves, bias and variance, the price of leakage."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from testonce.config.schema import Config
from testonce.core.outputs import Sample
from testonce.core.section import Section
from testonce.splitting.folds import naive_holdout
from testonce.stages.evaluating import guarded
from testonce.stats.estimates import estimate
from testonce.training.develop import Developed
from testonce.training.diagnostics import Diagnostics
from testonce.training.recipe import Recipe
from testonce.training.scheme import Scheme
from testonce.training.trainer import Trainer

_MOST_FOLDS = 10
_DUPLICATES_THAT_MATTER = 0.01


def diagnose(
    config: Config,
    trainer: Trainer[Any],
    recipe: Recipe,
    model: Developed[Any],
    scheme: Scheme,
    sample: Sample,
) -> dict[str, Section]:
    settings, metric = config.diagnostics, trainer.learner.primary_metric
    own = estimate({"": metric}, [model.first.payload], sample, config.metrics)[""]
    noise = (own.ci[1] - own.ci[0]) / 2 if own.ci else 0.0

    def diagnostics() -> Diagnostics[Any]:
        folds, fits = scheme.first_repeat, model.fits
        if len(folds) > _MOST_FOLDS:
            folds, fits = trainer.folds(config.validation.folds), []
        params, seed = model.search.best.params, config.seeds[0]
        return Diagnostics(trainer, recipe, params, folds, seed, noise, fits)

    def price(ignored: str, honest: float) -> Section:
        if scheme.is_holdout:
            share = len(scheme.folds[0].held) / len(trainer.rows)
            strata = trainer.learner.strata(trainer.rows)
            naive = [naive_holdout(trainer.rows, strata, share, config.split.seed)]
        else:
            naive = trainer.blind().folds(config.validation.folds)
        return diagnostics().price_of_leakage(naive, honest, ignored)

    wanted: dict[str, Callable[[], Section]] = {}
    if settings.price_of_leakage and own.value is not None and (ignored := _respected(trainer)):
        wanted["price_of_leakage"] = partial(price, ignored, own.value)
    if settings.learning_curve:
        wanted["learning_curve"] = lambda: diagnostics().learning_curve()
    if (name := settings.validation_curve) is not None:
        wanted["validation_curve"] = lambda: diagnostics().validation_curve(name)
    if settings.bias_variance:
        wanted["bias_variance"] = lambda: diagnostics().bias_variance()
    return {key: guarded(key, analysis) for key, analysis in wanted.items()}


def _respected(trainer: Trainer[Any]) -> str:
    """What the split respects and a random one would not, in words."""
    rows = trainer.rows
    declared = {"groups": rows.groups, "time": rows.times}
    parts = (
        []
        if trainer.kind in ("random", "stratified")
        else [n for n, v in declared.items() if v is not None]
    )
    repeats = 1 - len(np.unique(trainer.clusters)) / len(rows)
    return " and ".join(parts) or ("duplicates" if repeats >= _DUPLICATES_THAT_MATTER else "")
