"""Define the multilabel task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.evaluation import DecisionSettings
from testonce.config.rules import refuse_unused_keys
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.outputs import Sample
from testonce.core.types import Array, Floats, Ints
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.inspection.explanations.analysis import explain_model
from testonce.inspection.robustness.analysis import analyse_robustness
from testonce.inspection.shift import analyse_shift
from testonce.metrics.base import Metric
from testonce.metrics.classification.predictions import PROBABILITY_TOLERANCE
from testonce.metrics.functions import FunctionInputs
from testonce.metrics.multilabel import (
    MultilabelPredictions,
    multilabel_metrics,
)
from testonce.runtime.columns import Column
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.multilabel import LabelHead, LabelScoreColumns
from testonce.runtime.system import System
from testonce.sealing.table import MaskedTable
from testonce.tasks.base import EmptyTarget, MetricFamilies, Predictor, TaskTraits
from testonce.tasks.learner import uses_builtin_encoding
from testonce.tasks.multilabel import analyses
from testonce.tasks.multilabel.io import encode_cells, read_label_source
from testonce.tasks.multilabel.learner import MultilabelLearner
from testonce.tasks.multilabel.monitoring import MultilabelMonitoring
from testonce.tasks.multilabel.postprocessing import LabelHeadFitter
from testonce.tasks.multilabel.problem import MultilabelProblem, apply_head
from testonce.tasks.multilabel.reader import MultilabelReader
from testonce.tasks.protocols import Fittable, Postprocessable, PostprocessedSystem
from testonce.training.learner import HeldOutScores, Learner

_READER = MultilabelReader()
_DECISION_KEYS = ("metric", "threshold", "min_recall", "min_precision")
_BY_SUBGROUP = ("f1_micro", "precision_micro", "recall_micro", "subset_accuracy", "hamming_loss")


def _list_metric_families() -> MetricFamilies:
    return {"Several labels a row": multilabel_metrics(["LABEL"]).values()}


class Multilabel(Fittable[MultilabelPredictions], Postprocessable[MultilabelPredictions]):
    """Classification in which a row has any number of labels."""

    traits = TaskTraits(
        has_classes=True,
        has_label_sets=True,
        empty_target=EmptyTarget("multilabel.empty", "none", "a row to which no label applies"),
        structure_search="measured",
        decision_reader=_READER,
        metric_families=_list_metric_families,
    )
    problem_type = MultilabelProblem
    problem: MultilabelProblem
    analyses = {
        "performance": analyses.analyse_labels,
        "calibration": analyses.analyse_label_calibration,
        "slices": analyses.analyse_label_slices,
        "errors": analyses.analyse_label_errors,
        "robustness": partial(analyse_robustness, reader=_READER),
        "shift": partial(analyse_shift, reader=_READER),
        "explanations": partial(explain_model, reader=_READER),
    }

    @classmethod
    def resolve_config(cls, config: Config) -> Config:
        """Refuse the keys of `decision` that are about one class a row."""
        others = [key for key in DecisionSettings.model_fields if key not in _DECISION_KEYS]
        reason = "each label is decided by its own threshold"
        refuse_unused_keys(config, {f"decision.{key}": reason for key in others})
        return config

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the table, and merge 0/1 columns into one column of label sets."""
        if config.data.references or config.data.systems:
            return super().read_source(config, frame, scoring=scoring)
        return read_label_source(config, frame)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Return the sets that `read_source` made."""
        return Target(encode_cells(table.frame[name]).astype("str"), holds_sets=True)

    @classmethod
    def uses_calendar(cls, config: Config, user_model: Any) -> bool:
        return uses_builtin_encoding(config, user_model)

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[MultilabelPredictions]]:
        return multilabel_metrics(self.problem.labels)

    def function_inputs(self, payload: MultilabelPredictions) -> FunctionInputs:
        """Offer the labels as the file has them: in lists, or in a 0/1 column each."""
        width = len(payload.all_labels if payload.scores is None else payload.labels)
        truth, predicted = (1 * mask[:, :width] for mask in (payload.truth, payload.predicted))
        matrices = FunctionInputs(truth, predicted, payload.scores)
        if isinstance(target := self.config.data.target, list) and len(target) > 1:
            return matrices
        return replace(FunctionInputs.from_columns(payload), matrices=matrices)

    def default_primary(self) -> tuple[str, str]:
        return "f1_micro", (
            "It counts every missed and wrong label alike. metric=f1_macro weighs rare labels as "
            "much as common ones."
        )

    @property
    def context(self) -> dict[str, str]:
        return {"Labels": str(len(self.problem.labels))}

    @property
    def subgroup_metrics(self) -> list[str]:
        return list(_BY_SUBGROUP)

    def warnings(self, payload: MultilabelPredictions, sample: Sample) -> list[str]:
        """Warn of labels that only these rows have, and of predicted ones that are never true."""
        true, predicted = payload.truth.sum(axis=0) > 0, payload.predicted.sum(axis=0) > 0
        names, known, found = np.array(payload.all_labels, object), len(payload.labels), []
        if len(new := names[known:][true[known:]]):
            found.append(
                f"Only these rows have {quote_names(new)}, so the system could not know of that. "
                "It counts as missed."
            )
        if len(never := names[predicted & ~true]):
            found.append(
                f"Predicted, but true for none of these rows: {quote_names(never)}. Each counts "
                "with an F1 of 0 in the macro average."
            )
        return found

    @cached_property
    def _fitter(self) -> LabelHeadFitter:
        return LabelHeadFitter(self.config, self.problem.labels, self.primary.name)

    def learner(self, table: MaskedTable) -> Learner[MultilabelPredictions]:
        for key in _DECISION_KEYS[1:]:  # so that a misspelt label costs no fit
            self._fitter.read_by_label(key)
        return MultilabelLearner(self, self.problem, table, self._fitter)

    def monitoring_adapter(self) -> MultilabelMonitoring:
        """Return the adapter that watches each label."""
        return MultilabelMonitoring(self, self.problem.labels)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[MultilabelPredictions]:
        """Read a system's sets, scores or both. Scores alone are cut by the default rule."""
        labels, target, sets = self.problem.labels, self.problem.target, None
        if system.prediction is not None:
            cells = encode_cells(external.table.frame[system.prediction].iloc[positions])
            external.require(cells.notna().to_numpy(), positions, f"{system.prediction!r} is empty")
            sets = cells.to_numpy(dtype=object)
        if not (columns := self.problem.find_score_columns(system)):
            assert sets is not None
            return lambda rows: MultilabelPredictions(labels, rows[target].to_numpy(object), sets)
        scores = np.column_stack([external.numbers(name, positions) for name in columns])
        head = self._fitter.untuned_head(_infer_score_kind(scores))

        def join_truth(rows: pd.DataFrame) -> MultilabelPredictions:
            payload = apply_head(head, scores, rows[target])
            return payload if sets is None else replace(payload, prediction=sets, thresholds=())

        return join_truth

    def restore(self, stored: pd.DataFrame) -> MultilabelPredictions:
        target, sets = (encode_cells(stored[n]).to_numpy(object) for n in ("target", "prediction"))
        payload = MultilabelPredictions(self.problem.labels, target, sets)
        columns = stored.reindex(columns=[f"score_{label}" for label in self.problem.labels])
        if columns.empty or columns.isna().all(axis=None):
            return payload
        # A model from before a label was added ranks it last.
        scores = columns.fillna(min(columns.min().min(), 0.0)).to_numpy(dtype=np.float64)
        are_probabilities = _infer_score_kind(scores) == "probabilities"
        return replace(payload, scores=scores, probabilistic=are_probabilities)

    def fit_postprocessor(
        self,
        system: SystemColumns,
        payloads: Sequence[MultilabelPredictions],
        rows: Rows,
        components: Ints,
    ) -> list[PostprocessedSystem[MultilabelPredictions]]:
        """Fit each label's calibration and threshold, unless the system gives its own sets."""
        if system.prediction is not None:
            return []
        held = [HeldOutScores(rows, components, p.scores) for p in payloads if p.scores is not None]
        kind: ScoreKind = "probabilities" if all(p.probabilistic for p in payloads) else "margins"
        names = self.problem.find_score_columns(system)
        columns = tuple(Column(name, "number", percent=True) for name in names)
        return [
            PostprocessedSystem(System(columns, LabelScoreColumns(names), each.head), each)
            for each in self._fitter.fit(kind, held)
        ]

    def check_score_kind(self, system: System, external: PredictionTable, positions: Ints) -> None:
        """Raise InputError if scores that were probabilities on validation leave 0 to 1."""
        assert isinstance(system.head, LabelHead)
        for column in system.columns if system.head.kind == "probabilities" else ():
            inside = _flag_probabilities(external.numbers(column.name, positions))
            fault = f"{column.name!r} is outside 0 to 1, unlike on the validation rows"
            external.require(inside, positions, fault)

    def apply_postprocessor(
        self, system: System, payload: MultilabelPredictions
    ) -> MultilabelPredictions:
        assert isinstance(system.head, LabelHead) and payload.scores is not None
        return apply_head(system.head, payload.scores, pd.Series(payload.target))

    def describe_default_rule(self) -> str | None:
        """Describe the rule without validation rows, and refuse the settings that need some."""
        decision, is_given = self.config.decision, bool(self.config.data.prediction)
        is_calibrated = self.config.calibration.method not in ("auto", "none")
        if decision.constrained or decision.metric or is_calibrated:
            raise InputError(
                "Calibration, and thresholds from a goal, are fitted on validation scores. Give "
                "data.partition and data.score alone, or a fixed decision.threshold."
            )
        if is_given and decision.threshold is not None:
            raise InputError("decision.threshold cuts scores. Remove it, or data.prediction.")
        if is_given:
            return "as given in data.prediction"
        if isinstance(decision.threshold, float):
            return f"each label from a score of {decision.threshold:g}"
        usual = "each label from a score of 0.5, or from 0 if scores are no probabilities"
        return usual + (", but for those in decision.threshold" if decision.threshold else "")


def _flag_probabilities(scores: Floats) -> Array:
    return np.asarray(np.abs(scores - 0.5) <= 0.5 + PROBABILITY_TOLERANCE)


def _infer_score_kind(scores: Floats) -> ScoreKind:
    return "probabilities" if _flag_probabilities(scores).all() else "margins"
