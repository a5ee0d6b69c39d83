"""Choose the sections of a report, their order, and the names of their files."""

from dataclasses import dataclass

from testonce.core.estimate import Estimate
from testonce.core.record import Evaluation, Record
from testonce.core.section import ResultTable, Section
from testonce.report import tables, wording
from testonce.report.leaderboard import build_leaderboard, rank_run_systems

MAX_INLINE_ROWS = 100
PREVIEW_ROWS = 20


@dataclass(frozen=True)
class PlacedSection:
    """A section with its key, and its source: a partition, or `development`."""

    source: str
    key: str
    section: Section

    @property
    def anchor(self) -> str:
        """The section's id in the report."""
        return f"{self.source}-{self.key}"

    def file_stem(self, name: str) -> str:
        """Return the file name, without a suffix, of one of the section's charts or tables."""
        return f"{self.source}_{self.key}_{name}"

    def csv_path(self, table: ResultTable) -> str | None:
        """Return the path of a sheet or of a table too long to show whole, and None for others."""
        if table.sheet or len(table.rows) > MAX_INLINE_ROWS:
            return f"tables/{self.file_stem(table.name)}.csv"
        return None


def as_deployed(record: Record) -> Record:
    """Return the record with the deployed model's values in place of the means over seeds.

    Predictions that came with no split have no model to deploy, so their scores stay means.
    """

    def to_deployed(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
        return {name: estimate.of_deployed() for name, estimate in estimates.items()}

    def convert(evaluation: Evaluation) -> Evaluation:
        subgroups = {
            column: {group: to_deployed(found) for group, found in groups.items()}
            for column, groups in evaluation.subgroups.items()
        }
        scores = {
            "metrics": to_deployed(evaluation.metrics),
            "systems": {name: to_deployed(found) for name, found in evaluation.systems.items()},
            "comparisons": [found.deployed or found for found in evaluation.comparisons],
        }
        return evaluation.model_copy(
            update={"subgroups": subgroups, **(scores if record.system else {})}
        )

    evaluation = {partition: convert(found) for partition, found in record.evidence.items()}
    return record.model_copy(update={"evidence": evaluation})


def find_analysed_partition(record: Record) -> str | None:
    """Return the most trustworthy partition with sections. A nested estimate may have none."""
    analysed = {name: found for name, found in record.evidence.items() if found.sections}
    return record.model_copy(update={"evidence": analysed}).partition


def get_analysed_sections(record: Record) -> dict[str, Section]:
    """Return the sections of the most trustworthy partition that has any, by key."""
    partition = find_analysed_partition(record)
    return {} if partition is None else record.evidence[partition].sections


def list_score_sections(record: Record) -> list[PlacedSection]:
    """Return the leaderboard, the metrics and the baselines, as sections like any other."""
    partition = record.partition
    if partition is None:
        return []
    evaluation = record.evidence[partition]
    measured = [
        tables.tabulate_metrics(record, partition),
        tables.tabulate_classes(record, evaluation),
    ]
    compared = [
        tables.tabulate_comparisons(record, evaluation),
        tables.tabulate_systems(record, evaluation),
    ]
    if record.command == "score" and len(evaluation.systems) == 1:
        compared = []  # they would repeat the metrics
    baselines = [f"“{n}” is {words}." for n, words in wording.describe_baselines(record).items()]
    sections = {
        "metrics": Section(
            title="Metrics",
            text=explain_metrics(record, partition),
            tables=[table for table in measured if table is not None],
        ),
        "systems": Section(
            title="Baselines" if record.system and record.command == "run" else "Systems",
            text=[" ".join(baselines)] if baselines else [],
            tables=[table for table in compared if table is not None],
        ),
    }
    if standings := rank_run_systems(record):
        sections = {"leaderboard": build_leaderboard(standings)} | sections
    return [
        PlacedSection(partition, key, section)
        for key, section in sections.items()
        if section.tables
    ]


def explain_metrics(record: Record, partition: str) -> list[str]:
    """Return paragraphs that say what was measured, on which rows, and by which primary metric."""
    systems = wording.list_scored_systems(record)
    subject = f"{systems[0]}, measured" if len(systems) > 1 else "Measured"
    measured = [f"{subject} on {wording.describe_rows(record, partition)}."]
    measured += [wording.end_sentence(f"{title}: {text}") for title, text in record.context.items()]
    if "validation" in record.evidence:
        measured.append(wording.describe_selection_bias(record))
    if record.primary is None:
        return [" ".join(measured)]
    primary = [f"The primary metric is {wording.get_metric_title(record, record.primary)}."]
    if record.primary_reason:
        primary.append(wording.end_sentence(wording.capitalise(record.primary_reason)))
    evaluation = record.evidence[partition]
    estimate = evaluation.metrics.get(record.primary)
    if estimate is not None and estimate.ci is not None and estimate.method:
        units = f"{evaluation.unit}s" if evaluation.lists is None else evaluation.lists.many
        sampled = units + ", not seeds" * wording.has_model(record)
        primary.append(f"The interval ({estimate.method}) reflects the sampling of {sampled}.")
    return [" ".join(measured), " ".join(primary)]


def list_analysis_sections(record: Record, partition: str | None) -> list[PlacedSection]:
    """Return the sections of a partition's analyses."""
    if partition is None:
        return []
    return [PlacedSection(partition, *item) for item in record.evidence[partition].sections.items()]


def list_development_sections(record: Record) -> list[PlacedSection]:
    """Return the sections from fitting, such as tuning and the learning curve."""
    return [PlacedSection("development", *item) for item in record.development.items()]
