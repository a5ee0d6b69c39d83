"""Score models by scenarios on seven dimensions, from what their runs recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from testonce.core.binning import CROSS
from testonce.core.estimate import Estimate
from testonce.core.record import Evaluation, Record
from testonce.core.section import Cell, ResultTable, Section
from testonce.report import outline, wording
from testonce.report.monitoring import find_weakest

NOT_MEASURED, NOT_RUN = "not measured", "not run"
_MIN_GROUP_ROWS = 30
_NOTES_TABLE = "notes"


@dataclass(frozen=True)
class DimensionScore:
    """A run's score on one dimension, with the title of what was measured."""

    measure: str
    estimate: Estimate
    detail: str | None = None
    """A note on the score, such as the group or the perturbation that it is of."""


@dataclass(frozen=True)
class ScorecardEntry:
    """The run of one model on one scenario."""

    model: str
    scenario: str
    record: Record

    @cached_property
    def scores(self) -> dict[str, DimensionScore | str]:
        """The score on each dimension, or the reason why there is none."""
        return {name: read(self.record) for name, read in _DIMENSIONS.items()}

    def summarise(self) -> dict[str, Any]:
        """Return the entry as it appears in summary.json."""

        def dump(score: DimensionScore | str) -> dict[str, Any]:
            if isinstance(score, str):
                unmeasured = Estimate(value=None, n=0, reason=f"{NOT_MEASURED}: {score}")
                return {"measure": None, "detail": None, **unmeasured.model_dump(mode="json")}
            estimate = score.estimate.model_dump(mode="json")
            return {"measure": score.measure, "detail": score.detail, **estimate}

        return {
            "model": self.model,
            "scenario": self.scenario,
            "run_id": self.record.run_id,
            "partition": self.record.partition,
            "dimensions": {name: dump(score) for name, score in self.scores.items()},
        }


def build_scorecard_sections(entries: Sequence[ScorecardEntry]) -> dict[str, Section]:
    """Build an overview and a section for each scenario.

    No two entries may share both a model and a scenario.
    """
    models = list(dict.fromkeys(entry.model for entry in entries))
    scenarios: dict[str, dict[str, ScorecardEntry]] = {}
    for entry in entries:
        scenarios.setdefault(entry.scenario, {})[entry.model] = entry
    overview: list[list[Cell]] = [
        row
        for name, members in scenarios.items()
        for row in _build_dimension_rows(name, "accuracy", [members.get(model) for model in models])
    ]
    text = (
        "Each cell is what its run recorded, with the 95% interval: nothing was measured again, "
        "and no test set was opened. The dimensions are not added up, since their weights depend "
        "on the use. testonce compare tests a difference on one scenario."
    )
    columns = ["Scenario", "Measure", *models]
    untested = [f"{e.model} on {e.scenario}" for e in entries if e.record.partition == "validation"]
    note = f"On validation rows, used for selection: {'; '.join(untested)}." if untested else None
    table = ResultTable(
        name="accuracy", title="Accuracy", columns=columns, rows=overview, note=note
    )
    sections = {"overview": Section(title="Models by scenarios", text=[text], tables=[table])}
    return sections | {
        f"scenario_{number}": _build_scenario_section(name, list(members.values()))
        for number, (name, members) in enumerate(scenarios.items(), 1)
    }


def list_score_tables(section: Section) -> list[ResultTable]:
    """Return the tables of a scorecard's section, without its notes."""
    return [table for table in section.tables if table.name != _NOTES_TABLE]


def _build_scenario_section(name: str, entries: list[ScorecardEntry]) -> Section:
    rows = [
        row
        for dimension in _DIMENSIONS
        for row in _build_dimension_rows(dimension.capitalize(), dimension, entries)
    ]
    models_by_note: dict[tuple[str, str], list[str]] = {}
    for dimension in _DIMENSIONS:
        for entry in entries:
            score = entry.scores[dimension]
            if note := f"Not measured: {score}." if isinstance(score, str) else score.detail:
                models_by_note.setdefault((dimension.capitalize(), note), []).append(entry.model)
    notes: list[list[Cell]] = [
        [dimension, "all" if len(models) == len(entries) else ", ".join(models), note]
        for (dimension, note), models in models_by_note.items()
    ]
    models = [entry.model for entry in entries]
    return Section(
        title=name,
        text=_describe_provenance(entries),
        tables=[
            ResultTable(
                name="card", title="Scorecard", columns=["Dimension", "Measure", *models], rows=rows
            ),
            ResultTable(
                name=_NOTES_TABLE,
                title="Notes",
                columns=["Dimension", "Models", "Note"],
                rows=notes,
            ),
        ],
    )


def _build_dimension_rows(
    label: str, dimension: str, entries: Sequence[ScorecardEntry | None]
) -> list[list[Cell]]:
    """Return a row for each measure, so that unlike numbers never stand side by side."""
    scores = [None if entry is None else entry.scores[dimension] for entry in entries]

    def to_cell(score: DimensionScore | str | None, measure: str | None) -> Cell:
        if isinstance(score, DimensionScore) and score.measure == measure:
            return score.estimate
        return NOT_RUN if score is None else NOT_MEASURED

    measures: list[str | None] = [r.measure for r in scores if isinstance(r, DimensionScore)]
    return [
        [label, measure, *(to_cell(score, measure) for score in scores)]
        for measure in dict.fromkeys(measures or [None])
    ]


def _describe_provenance(entries: Sequence[ScorecardEntry]) -> list[str]:
    """Say on which rows each run was measured, and warn if they differ."""

    def identify_rows(record: Record) -> tuple[object, ...]:
        test_set = record.test_set.fingerprint if record.test_set else None
        fingerprints = record.data.fingerprints
        return (
            record.partition,
            _get_evaluation(record).n,
            test_set,
            fingerprints.get("development"),
        )

    def describe(record: Record) -> str:
        assert record.partition is not None
        chosen = ", used for selection" if record.partition == "validation" else ""
        return (
            f"run {record.run_id[:8]}, on {wording.describe_rows(record, record.partition)}{chosen}"
        )

    text = ["; ".join(f"{entry.model}: {describe(entry.record)}" for entry in entries) + "."]
    first, *others = (entry.record for entry in entries)
    if any(
        identify_rows(r) != identify_rows(first) or r.data.has_other_inputs(first.data)
        for r in others
    ):
        text.append("These runs were measured on different rows, so their cells compare poorly.")
    return text


def _get_evaluation(record: Record) -> Evaluation:
    assert record.partition is not None
    return record.evidence[record.partition]


def _get_title_with_arrow(record: Record, metric: str) -> str:
    facts = record.metrics.get(metric)
    arrow = {True: " ↑", False: " ↓", None: ""}[facts.higher_is_better if facts else None]
    return wording.get_metric_title(record, metric) + arrow


def _read_metric(record: Record, name: str | None, default_reason: str) -> DimensionScore | str:
    score = _get_evaluation(record).metrics.get(name or "")
    if score is None or name is None:
        return default_reason
    if score.value is None:
        return score.reason or default_reason
    return DimensionScore(_get_title_with_arrow(record, name), score)


def _read_accuracy(record: Record) -> DimensionScore | str:
    score = _read_metric(record, record.primary, "the run has no primary metric")
    failed = _get_evaluation(record).metrics.get("failure_rate")
    if isinstance(score, str) or failed is None or not failed.value:
        return score
    return replace(score, detail=f"{failed.value:.1%} of the requests failed.")


def _find_section(record: Record, key: str, default_reason: str) -> Section | str:
    """Return the section of an analysis that ran, or else the reason why it did not."""
    section = outline.get_analysed_sections(record).get(key)
    if section is None:
        return default_reason
    if section.status != "done":
        reason = " ".join(section.text[:1]).rstrip(".") or default_reason
        return reason[0].lower() + reason[1:]
    return section


def _read_robustness(record: Record) -> DimensionScore | str:
    """Return the worst change under any robustness test, in the metric that the tests measure."""
    default_reason = "the run tried no changed inputs"
    if isinstance(section := _find_section(record, "robustness", default_reason), str):
        return section
    rows = [row for table in section.tables for row in table.read_named_cells()]
    of_accuracy = any("accuracy_change" in row for row in rows)
    metric = "accuracy" if of_accuracy else record.primary or ""
    changes = {
        ", ".join(str(row[name]) for name in ("test", "strength") if name in row): change
        for row in rows
        if isinstance(change := row.get("accuracy_change" if of_accuracy else "change"), Estimate)
    }
    if (worst := find_weakest(record, changes, metric=metric)) is None:
        return default_reason
    measure = f"Worst change in {_get_title_with_arrow(record, metric)}"
    return DimensionScore(measure, changes[worst], f"The worst of {len(changes)} tests is {worst}.")


def _read_fairness(record: Record) -> DimensionScore | str:
    """Return the primary metric of the weakest subgroup that is large enough."""
    groups: dict[str, Estimate] = {}
    for column, score in _get_evaluation(record).subgroups.items():
        members = {
            f"{column} = {name}": each.get(record.primary or "") for name, each in score.items()
        }
        large = {name: e for name, e in members.items() if e and e.n >= _MIN_GROUP_ROWS}
        groups |= large if len(large) > 1 and CROSS not in column else {}
    if (worst := find_weakest(record, groups)) is None:
        return f"no column of data.subgroups has two groups of {_MIN_GROUP_ROWS} rows"
    measure = f"Weakest group's {_get_title_with_arrow(record, record.primary or '')}"
    return DimensionScore(
        measure, groups[worst], f"The weakest of {len(groups)} groups is {worst}."
    )


def _read_llm_check(record: Record, key: str, measure: str, setting: str) -> DimensionScore | str:
    """Return the overall result of a check of generated texts."""
    default_reason = f"it needs task=generation with analyses.llm.{setting}"
    if isinstance(section := _find_section(record, key, default_reason), str):
        return section
    if section.overall is None:
        return "its result is only in the run's folder"
    return DimensionScore(measure, section.overall)


def _read_efficiency(record: Record) -> DimensionScore | str:
    if record.system is None or "batched" not in record.system.latency_ms:
        return "the predictions were made elsewhere"
    timed = Estimate(value=record.system.latency_ms["batched"], n=1)
    machine = record.environment.get("hardware", "a machine that was not recorded")
    return DimensionScore("Milliseconds a row ↓", timed, f"One batch, timed once, on {machine}.")


_DIMENSIONS: dict[str, Callable[[Record], DimensionScore | str]] = {
    "accuracy": _read_accuracy,
    "calibration": lambda record: _read_metric(
        record, "ece", "the task has no probabilities of classes"
    ),
    "robustness": _read_robustness,
    "fairness": _read_fairness,
    "bias": lambda record: _read_llm_check(
        record, "stereotypes", "Stereotype gap (0 is none)", "stereotypes"
    ),
    "toxicity": lambda record: _read_llm_check(
        record, "toxicity", "Share of toxic outputs ↓", "toxicity_model"
    ),
    "efficiency": _read_efficiency,
}
