"""Define the tagging task."""

from functools import cached_property

import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import quote_names
from testonce.core.outputs import Sample
from testonce.core.types import Ints
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.base import Metric
from testonce.metrics.tagging import TaggingPredictions, tagging_metrics
from testonce.runtime.system import Model
from testonce.sealing.table import MaskedTable
from testonce.tasks.adapter import ModelAdapter
from testonce.tasks.base import MetricFamilies, Predictor, TaskTraits, prediction_column
from testonce.tasks.llm.base import SKIPPED_CHECKS
from testonce.tasks.protocols import Fittable
from testonce.tasks.tagging import analyses
from testonce.tasks.tagging.io import normalise_cells, read_tagged_source
from testonce.tasks.tagging.learner import TaggerAdapter, TaggingLearner
from testonce.tasks.tagging.monitoring import TaggingMonitoring
from testonce.tasks.tagging.problem import TaggingProblem, count_malformed
from testonce.training.learner import Learner

_NOT_FITTED = "It looks for what a fit could exploit, and a tagger is not fitted here."


def _list_metric_families() -> MetricFamilies:
    return {"Tagged entities": tagging_metrics(["TYPE"]).values()}


class Tagging(Fittable[TaggingPredictions]):
    """The task of marking entities in sentences. It scores tags, or runs a trained tagger."""

    traits = TaskTraits(
        skipped_checks=dict.fromkeys(SKIPPED_CHECKS, _NOT_FITTED),
        metric_families=_list_metric_families,
    )
    keys_fixed_by_run = ("tagging.names", "tagging.resample")
    problem_type = TaggingProblem
    problem: TaggingProblem
    analyses = {
        "performance": analyses.analyse_types,
        "unseen_entities": analyses.analyse_unseen_entities,
        "errors": analyses.analyse_tagging_errors,
    }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read CoNLL files, or a table with lists of tokens and tags."""
        return read_tagged_source(config, frame, scoring=scoring)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Return each sentence's tags as one text."""
        return Target(normalise_cells(table.frame[name]))

    @classmethod
    def adapt(cls, model: Model) -> ModelAdapter:
        """Return the adapter that compares tags, where others compare scores."""
        return TaggerAdapter(model)

    @property
    def fits_one_at_a_time(self) -> bool:
        """Whether the tagger is a network, which takes the whole machine."""
        return self.config.model.name is not None

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[TaggingPredictions]]:
        return tagging_metrics(self.problem.types)

    def default_primary(self) -> tuple[str, str]:
        return "f1", "It counts whole entities, as the shared tasks of CoNLL and WNUT do."

    @property
    def context(self) -> dict[str, str]:
        mode = "as conlleval reads them, so an I- tag may open one"
        if self.config.tagging.strict:
            mode = f"only those that are well formed in {self.problem.scheme}"
        return {"Entities": mode, "Types": str(len(self.problem.types))}

    @property
    def subgroup_metrics(self) -> list[str]:
        return ["f1", "precision", "recall"]

    def warnings(self, payload: TaggingPredictions, sample: Sample) -> list[str]:
        """Warn of types that the references lack, and of tags on which the two modes differ."""
        found, known, scheme = [], len(payload.types), self.problem.scheme
        hits, misses, alarms = payload.counts.sum(axis=0)[:, known:]
        others = list(zip(payload.all_types[known:], hits + misses, alarms, strict=False))
        if foreign := {name: int(count) for name, true, count in others if not true}:
            found.append(
                f"The references have no {quote_names(foreign)}, so such entities count as wrong "
                f"({sum(foreign.values()):,} here). tagging.rename.{next(iter(foreign))}=TYPE maps "
                "a type, and =O drops it."
            )
        in_truth, predicted = (
            count_malformed(s, scheme) for s in (payload.target, payload.prediction)
        )
        if self.config.tagging.strict and (in_truth or predicted):
            found.append(
                f"tagging.strict leaves out {predicted:,} predicted and {in_truth:,} true entities "
                f"that are not well formed in {scheme}."
            )
        elif predicted and not in_truth:
            found.append(
                f"Predicted entities that are not well formed in {scheme}: {predicted:,}. They "
                "count, as in conlleval; tagging.strict=true leaves them out."
            )
        return found

    def learner(self, table: MaskedTable) -> Learner[TaggingPredictions]:
        return TaggingLearner(self, self.problem, table)

    def monitoring_adapter(self) -> TaggingMonitoring:
        """Return the adapter that watches each type."""
        return TaggingMonitoring(self, tuple(self.problem.types))

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[TaggingPredictions]:
        """Read a system's tags."""
        name, target = prediction_column(system), self.problem.target
        tags = normalise_cells(external.table.frame[name].iloc[positions])
        external.require(tags.notna().to_numpy(), positions, f"{name!r} is empty")
        return lambda rows: self.problem.payload(self.config, rows[target], tags, external.table)

    def restore(self, stored: pd.DataFrame) -> TaggingPredictions:
        target, prediction = (normalise_cells(stored[name]) for name in ("target", "prediction"))
        return self.problem.payload(self.config, target, prediction)
