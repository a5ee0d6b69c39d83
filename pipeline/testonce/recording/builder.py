"""Build a run's record and tables in memory, from what the stages return."""

from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from testonce.core.finding import Finding
from testonce.core.outputs import Outputs
from testonce.core.record import (
    Evaluation,
    Gate,
    PromotionDecision,
    Record,
    SealFacts,
    Stage,
    SystemFacts,
)
from testonce.core.section import Section
from testonce.metrics.row_columns import list_row_columns
from testonce.recording.environment import list_libraries_in_use
from testonce.recording.folder import (
    PREDICTIONS,
    SPLITS,
)
from testonce.recording.values import (
    CheckedSplit,
    EvaluatedRows,
    FrozenCandidate,
    GateSummary,
    LoadedSystems,
    ScoredPredictions,
    ValidatedCandidate,
)
from testonce.splitting.base import TEST, VALIDATION


class _Changes(TypedDict, total=False):
    """The fields of a `Record` that change after the run has begun."""

    name: str
    stage: Stage
    stopped: str | None
    context: dict[str, str]
    checks: dict[str, Finding]
    system: SystemFacts
    test_set: SealFacts | None
    development: dict[str, Section]
    evidence: dict[str, Evaluation]
    gates: list[Gate]
    ruling: PromotionDecision
    warnings: list[str]
    environment: dict[str, str]


@dataclass(kw_only=True)
class RecordBuilder:
    """The record of a run that is under way, and the tables that are stored with it."""

    record: Record
    seeds: list[int] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The run's Parquet files, by name."""

    def record_checks(self, checked: CheckedSplit) -> None:
        """Record the split and the findings of its leakage checks."""
        self.tables[SPLITS] = checked.assignment
        self.warn(*checked.warnings)
        self._update(checks=checked.findings, test_set=checked.seal)

    def record_freeze(self, frozen: FrozenCandidate) -> None:
        """Record the frozen system, and add its model to the run's name."""
        self.warn(*frozen.warnings)
        self._update(
            name=f"{self.record.name} {frozen.facts.model.split(',')[0]}",
            stage="freeze",
            system=frozen.facts,
            checks=frozen.findings,
            development=frozen.sections,
        )

    def record_validation(self, validated: ValidatedCandidate) -> None:
        """Record the evaluation on the validation rows, and that of nested cross-validation."""
        for each in filter(None, (validated.validation, validated.nested)):
            self._add_evaluation(each.predicted.outputs, each.evaluation)
        self._update(checks=validated.findings)
        self.tables[SPLITS] = validated.assignment

    def record_load(self, loaded: LoadedSystems) -> None:
        """Record the library versions that differ from those at the freeze."""
        self.warn(*loaded.warnings)
        versions = {f"{name} at the test": now for name, now in loaded.changed_libraries.items()}
        self._update(environment=self.record.environment | versions)

    def record_system(self, system: SystemFacts) -> None:
        """Record the system as it is tested, with any predictions that were supplied late."""
        self._update(system=system)

    def record_seal(self, seal: SealFacts | None) -> None:
        """Record what the ledger says of the test set, such as the looks at it."""
        self._update(test_set=seal)

    def record_test(self, tested: EvaluatedRows) -> None:
        """Record the evaluation on the test rows, in place of any earlier one."""
        self._add_evaluation(tested.predicted.outputs, tested.evaluation)
        self._update(stage="test")

    def record_scoring(self, scored: ScoredPredictions) -> None:
        """Record predictions that were scored with no split, and name the run after them."""
        self.record_test(scored.test)
        self.warn(*scored.warnings)
        name = f"{self.record.name} {scored.test.predicted.outputs.name}"
        self._update(name=name, context=scored.context)

    def record_gates(self, summary: GateSummary) -> None:
        """Record the gates, with their section as the first of the rows that they judged."""
        self._update(gates=summary.gates)
        partition = TEST if TEST in self.record.evidence else VALIDATION  # it has the analyses
        if summary.section is not None and (judged := self.record.evidence.get(partition)):
            others = {key: each for key, each in judged.sections.items() if key != "gates"}
            sections = {"gates": summary.section, **others}
            self.record_evaluation(partition, judged.model_copy(update={"sections": sections}))

    def record_evaluation(self, partition: str, evaluation: Evaluation) -> None:
        """Set a partition's evaluation, and leave its predictions as they are."""
        self._update(evidence=self.record.evidence | {partition: evaluation})

    def record_promotion(self, decision: PromotionDecision) -> None:
        """Record what a retraining did to the registered model."""
        self._update(ruling=decision)

    def record_stop(self, reason: str | None) -> None:
        """Record why the run went no further. None says that nothing stopped it."""
        self._update(stopped=reason)

    def warn(self, *warnings: str) -> None:
        """Add the warnings that the record does not have yet."""
        self._update(warnings=list(dict.fromkeys([*self.record.warnings, *warnings])))

    def _update(self, **changes: Unpack[_Changes]) -> None:
        self.record = self.record.model_copy(update=changes)

    def _add_evaluation(self, outputs: Outputs[Any], evaluation: Evaluation) -> None:
        if not self.record.evidence:
            self._update(environment=self.record.environment | list_libraries_in_use())
        self.record_evaluation(outputs.partition, evaluation)
        self.seeds = list(outputs.systems[outputs.name])
        tables = [_predictions_table(outputs)]
        if (earlier := self.tables.get(PREDICTIONS)) is not None:
            tables.insert(0, earlier[earlier["partition"] != outputs.partition])
        self.tables[PREDICTIONS] = pd.concat(tables, ignore_index=True)

    def renumber(self, assignment: pd.DataFrame) -> None:
        """Renumber the stored rows to follow a file that holds them in another order."""
        earlier = self.tables[SPLITS].dropna(subset="order").set_index("order")
        now = assignment.dropna(subset="order").set_index("order")["row"]
        self.tables[SPLITS] = assignment.assign(
            fold=assignment["order"].map(earlier["fold"]).astype("Int64")
        )
        if (predictions := self.tables.get(PREDICTIONS)) is not None:
            predictions["row"] = predictions["row"].map(now[earlier.index].set_axis(earlier["row"]))
            if "id" in predictions and "id" in assignment:  # the store may hold only their hashes
                predictions["id"] = predictions["row"].map(assignment.set_index("row")["id"])


def _predictions_table(outputs: Outputs[Any]) -> pd.DataFrame:
    """Build the rows of predictions.parquet for every system and seed of a partition."""
    sample = outputs.sample
    shared: dict[str, Any] = {"row": sample.rows}
    if outputs.ids is not None:
        shared["id"] = outputs.ids
    shared |= {"unit": sample.units, "partition": outputs.partition}
    optional = {"weight": sample.weights, "fold": sample.folds}
    extras = {name: values for name, values in optional.items() if values is not None}
    return pd.concat(
        pd.DataFrame(
            {**shared, "system": name, "seed": np.int64(seed), **payload.columns(), **extras}
            | list_row_columns(payload)
        )
        for name, seeds in outputs.systems.items()
        for seed, payload in seeds.items()
    )
