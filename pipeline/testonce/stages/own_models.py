"""Take the models of a user's own training loop in place of those that testonce fits."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from testonce.config.compose import load_built_in_model
from testonce.config.model import ModelSettings
from testonce.core.errors import InputError
from testonce.core.finding import Finding
from testonce.core.section import TRAINING
from testonce.core.types import Floats
from testonce.data.rows import Rows
from testonce.leakage.base import crashed, not_applicable
from testonce.leakage.checks import apply_allow
from testonce.leakage.training_rows import check_errors, check_row_counts
from testonce.recording.distributions import subsample
from testonce.recording.values import Candidate
from testonce.runtime.own_models import OwnModel
from testonce.runtime.system import Model
from testonce.splitting.base import Fold
from testonce.stages.split import SplitData
from testonce.tasks.protocols import as_fittable
from testonce.training.fitted_models import FittedModels, build_training_section
from testonce.training.learner import Learner
from testonce.training.pipeline_spec import PrefitModel
from testonce.training.trainer import FoldJob, Trainer

_SAMPLED_ROWS = 1000


def require_handed_out_rows(model: Any, split: SplitData) -> None:
    """Raise InputError if the models were fitted on a split with other development rows."""
    if (
        isinstance(model, FittedModels)
        and model.development != split.facts.fingerprints["development"]
    ):
        raise InputError(
            "These are no longer the rows that split.train and split.validation hold: the data, "
            "the store or a setting of the split has changed. Undo that, or call testonce.split "
            "and train again."
        )


def describe_seeds(learner: Learner[Any], train: Rows, models: FittedModels) -> PrefitModel:
    """Wrap each seed's model as the task does any that comes fitted."""
    specs = {}
    for seed, model in models.by_seed.items():
        spec = next(iter(learner.model_specs(train, model).values()))
        assert isinstance(spec, PrefitModel)
        specs[seed] = spec
    first = next(iter(specs.values()))
    if len({getattr(each.model, "kind", None) for each in specs.values()}) > 1:
        raise InputError(
            "The seeds' models give different kinds of output, such as labels and probabilities. "
            "Make them alike, or freeze them one by one."
        )
    return replace(first, by_seed={seed: each.model for seed, each in specs.items()})


def complete_candidate(
    candidate: Candidate, models: FittedModels, split: SplitData, trainer: Trainer[Any], fold: Fold
) -> Candidate:
    """Add the user's hyperparameters and curves, and what shows on which rows they fitted."""
    own = {
        seed: model.unwrap() if isinstance(model, OwnModel) else model
        for seed, model in models.by_seed.items()
    }
    deployed = next(iter(next(iter(candidate.systems.values())).values())).model
    try:
        finding = check_row_counts(own, split.facts.rows)
        if finding is None or finding.status == "passed":
            # As many rows may still be other rows, and not every part records its own.
            by_errors = _ErrorCounter(split, trainer, fold).check(deployed)
            finding = by_errors if finding is None or by_errors.status == "warning" else finding
    except Exception as error:  # the user's model may raise anything
        finding = crashed(error)
    name = "fitted_elsewhere"
    sections = {TRAINING: build_training_section(models.curves)} if models.curves else {}
    return replace(
        candidate,
        facts=candidate.facts.model_copy(update={"params": dict(models.params)}),
        checks=candidate.checks | {name: apply_allow(name, finding, split.config.leakage)},
        sections=sections | candidate.sections,
    )


@dataclass(frozen=True)
class _ErrorCounter:
    """The rows on which a model's errors show whether it has seen the validation labels."""

    split: SplitData
    trainer: Trainer[Any]
    fold: Fold

    def check(self, model: Model) -> Finding:
        train, held = (
            self.trainer.rows.take(part[subsample(len(part), _SAMPLED_ROWS)])
            for part in (self.fold.fit, self.fold.held)
        )
        try:
            rate = self._count(model, model.respond(train.frame), train) / len(train)
        except InputError:  # the task has no loss for a single row
            return not_applicable(
                "The model was fitted in your own code, on rows that are unknown."
            )
        errors = self._count(model, model.respond(held.frame), held)
        has_texts = bool(held.roles.named("text"))
        return check_errors(
            rate, errors, len(held), lambda: self._count_fewest(held), has_texts=has_texts
        )

    def _count(self, model: Model, response: Floats, rows: Rows) -> int:
        """Count the rows whose class gets half of the probability at most, or a wrong number."""
        predicted, truth = self.trainer.learner.loss_vectors(model, response, rows)
        if truth.shape[1] == 1:
            return int(np.sum(~np.isclose(predicted, truth)))
        return int(np.sum(np.abs(predicted - truth).max(axis=1) >= 0.5))

    def _count_fewest(self, held: Rows) -> int:
        """Fit the default model and the linear one, and count the errors of the better."""
        task, train, counts = self.split.task, self.trainer.rows.take(self.fold.fit), []
        for kind in (None, "linear"):
            with suppress(InputError):
                settings = load_built_in_model(task.config.task, kind) if kind else ModelSettings()
                plain = type(task)(task.config.model_copy(update={"model": settings}), task.problem)
                learner = as_fittable(plain).learner(self.split.development_table)
                spec = next(iter(learner.model_specs(train, None).values()))
                [fit] = self.trainer.fit(spec, [FoldJob(self.fold, {}, seed=0)])
                counts.append(self._count(fit.model, fit.model.respond(held.frame), held))
        return min(counts, default=0)
