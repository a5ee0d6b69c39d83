"""Format tables, and build those that come from the record itself rather than an analysis."""

from collections.abc import Iterable, Mapping
from itertools import takewhile

from testonce.core.estimate import Comparison, Estimate
from testonce.core.format import (
    UNDEFINED,
    format_estimate,
    format_interval,
    format_number,
    format_signed,
)
from testonce.core.record import Evaluation, Record
from testonce.core.section import Cell, MarkedText, ResultTable
from testonce.report.wording import (
    format_time,
    get_metric_title,
    get_partition_title,
    mean_over_seeds,
    seeds_matter,
    shows_deployed,
)

_MAX_METRIC_COLUMNS = 5
_TINY_P = "<\N{NO-BREAK SPACE}0.0001"
_ARROWS = {True: "\N{NO-BREAK SPACE}↑", False: "\N{NO-BREAK SPACE}↓", None: ""}


def format_cell(cell: Cell) -> str:
    """Format a cell as text. Why an estimate is undefined is left to `list_footnotes`."""
    if isinstance(cell, Estimate):
        return UNDEFINED if cell.value is None else format_estimate(cell)
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if cell is None:
        return "–"
    return str(cell) if isinstance(cell, str | MarkedText) else format_number(cell)


def list_footnotes(table: ResultTable) -> list[str]:
    """Return why values or intervals are missing: each reason once, in the order of the cells."""
    cells = (cell for row in table.rows for cell in row)
    return list(dict.fromkeys(c.reason for c in cells if isinstance(c, Estimate) and c.reason))


def flag_numeric_columns(table: ResultTable) -> list[bool]:
    """Return, for each column, whether it holds numbers and so is aligned to the right."""
    return [
        any(
            (isinstance(row[at], Estimate | int | float) and not isinstance(row[at], bool))
            or row[at] == _TINY_P
            for row in table.rows
        )
        for at in range(len(table.columns))
    ]


def drop_empty_columns(table: ResultTable) -> ResultTable:
    """Return the table without the columns in which no row has a value."""
    kept = [
        at
        for at in range(len(table.columns))
        if not at or any(row[at] not in (None, "") for row in table.rows)
    ]
    if len(kept) == len(table.columns) or not table.rows:
        return table
    rows = [[row[at] for at in kept] for row in table.rows]
    return table.model_copy(update={"columns": [table.columns[at] for at in kept], "rows": rows})


def order_columns_for_phone(table: ResultTable, primary: str | None = None) -> list[int]:
    """Order the columns for a narrow screen: those that name the row, then those that matter most.

    What matters is the measured change, or else the column titled `primary`, or else the first
    estimate; and the verdict. In a table that quotes rows, it is the longest text.
    """
    places, numeric = range(len(table.columns)), flag_numeric_columns(table)
    # Where the first column repeats, the text column that tells the rows apart best goes with it.
    labels = [0, *takewhile(lambda at: not numeric[at], places[1:])]
    names = [0, max(labels, key=lambda at: len({(str(r[0]), str(r[at])) for r in table.rows}))]
    titles = [table.named_columns.get(name) for name in ("change", "accuracy_change")]
    scores = [at for title in (*titles, primary) for at in places if table.columns[at] == title]
    scores += [at for at in places if any(isinstance(row[at], Estimate) for row in table.rows)]
    if table.quotes_rows:
        scores = [max(places, key=lambda at: sum(len(format_cell(row[at])) for row in table.rows))]
    verdicts = [at for at in places if table.columns[at] == "Verdict"]
    return list(dict.fromkeys([*names, *scores[:1], *verdicts, *places]))


def select_overall_metrics(record: Record, names: Iterable[str]) -> list[str]:
    """Return the names of the metrics that are not per class, the primary one first."""
    kept = [name for name in dict.fromkeys(names) if "/" not in name or name == record.primary]
    return sorted(kept, key=lambda name: name != record.primary)


def get_title_with_direction(record: Record, name: str) -> str:
    """Return a metric's title, with an arrow that points the better way."""
    facts = record.metrics.get(name)
    return get_metric_title(record, name) + _ARROWS[facts.higher_is_better if facts else None]


def tabulate_metrics(record: Record, partition: str) -> ResultTable:
    """Tabulate every overall metric, with the other partitions' values beside it."""
    metrics = record.evidence[partition].metrics
    others = [other for other in record.evidence if other != partition]
    varies = seeds_matter(metrics.values())
    deployed = varies and any(shows_deployed(record, each) for each in metrics.values())
    rows: list[list[Cell]] = []
    names = select_overall_metrics(record, metrics)
    repeats = [name for name in names if name != record.primary and equals_accuracy(name, metrics)]
    for name in (name for name in names if name not in repeats):
        rows.append(
            [
                get_title_with_direction(record, name),
                metrics[name],
                *([mean_over_seeds(metrics[name])] if deployed else []),
                *([metrics[name].sd] if varies else []),
                *(record.evidence[other].metrics.get(name) for other in others),
            ]
        )
    columns = [
        "Metric",
        get_partition_title(record, partition),
        *(["Mean over seeds"] if deployed else []),
        *(["sd over seeds"] if varies else []),
        *(get_partition_title(record, other) for other in others),
    ]
    note = "↑ higher is better, ↓ lower is better. In brackets is the 95% interval."
    if deployed:
        found = (each for other in others for each in record.evidence[other].metrics.values())
        which = "Values with an interval" if all(e.deployed for e in found) else "The first values"
        note += f" {which} are those of the model to deploy."
    if repeats:
        note += (
            f" Equal to accuracy: {'; '.join(get_metric_title(record, name) for name in repeats)}."
        )
    return ResultTable(name="overall", title="All metrics", columns=columns, rows=rows, note=note)


def equals_accuracy(name: str, metrics: Mapping[str, Estimate]) -> bool:
    """Return whether a metric is an average that equals accuracy, given one label a row."""
    return "accuracy" in metrics and (name.endswith("_micro") or name == "recall_weighted")


def tabulate_classes(record: Record, evaluation: Evaluation) -> ResultTable | None:
    """Tabulate the per-class metrics, if there are any."""
    by_class: dict[str, dict[str, Estimate]] = {}
    for name, estimate in evaluation.metrics.items():
        metric, slash, label = name.partition("/")
        if slash:
            by_class.setdefault(label, {})[metric] = estimate
    if not by_class:
        return None
    metrics = list(dict.fromkeys(metric for found in by_class.values() for metric in found))
    part = record.problem.metrics_by
    return ResultTable(
        name="classes",
        title=f"By {part}",
        columns=[part.capitalize(), *(get_metric_title(record, metric) for metric in metrics)],
        rows=[[label, *map(found.get, metrics)] for label, found in by_class.items()],
    )


def tabulate_systems(record: Record, evaluation: Evaluation) -> ResultTable | None:
    """Tabulate the scores of the model and its baselines, or of all scored systems."""
    if not evaluation.systems:
        return None
    systems = evaluation.systems
    if record.system is not None:
        systems = {"model": evaluation.metrics} | systems
    names = select_overall_metrics(
        record, (name for found in evaluation.systems.values() for name in found)
    )
    if not names:
        return None
    # Whichever is shorter goes across the page.
    if len(names) <= _MAX_METRIC_COLUMNS or len(names) <= len(systems):
        columns = ["System", *(get_metric_title(record, name) for name in names)]
        rows: list[list[Cell]] = [[key, *map(found.get, names)] for key, found in systems.items()]
    else:
        columns = ["Metric", *systems]
        rows = [
            [get_metric_title(record, name), *(found.get(name) for found in systems.values())]
            for name in names
        ]
    return ResultTable(name="systems", title="Scores on the same rows", columns=columns, rows=rows)


def tabulate_comparisons(record: Record, evaluation: Evaluation) -> ResultTable | None:
    """Tabulate the paired tests, if there are any."""
    if not evaluation.comparisons:
        return None
    methods = dict.fromkeys(c.method for c in evaluation.comparisons if c.method)
    note = "The difference is the first system's score minus the second's."
    if any(c.is_unconfirmed for c in evaluation.comparisons):
        note += (
            " Not confirmed: the interval of this comparison alone excludes zero, but the adjusted "
            "p is 0.05 or more."
        )
    return ResultTable(
        name="comparisons",
        title="Paired comparisons",
        columns=["Systems", "Metric", "Difference", "p", "Adjusted p", "Verdict"],
        rows=[
            [
                f"{c.a} against {c.b}",
                get_metric_title(record, c.metric),
                Estimate(value=c.difference, ci=c.ci, n=evaluation.n, reason=c.reason),
                _format_p(c.p),
                _format_p(c.p_adjusted),
                c.outcome,
            ]
            for c in evaluation.comparisons
        ],
        note=f"{note} Method: {'; '.join(methods)}." if methods else note,
    )


def _format_p(p: float | None) -> Cell:
    return _TINY_P if p is not None and p < 1e-4 else p


def format_difference(comparison: Comparison) -> str:
    """Format a paired difference with its sign and interval."""
    text = format_signed(comparison.difference)
    return text if comparison.ci is None else f"{text} ({format_interval(comparison.ci)})"


def tabulate_looks(record: Record) -> ResultTable | None:
    """Tabulate the looks at the dataset's test set, if there were any."""
    if record.test_set is None or not record.test_set.looks:
        return None
    return ResultTable(
        name="looks",
        title="Looks at the test set",
        columns=["Look", "When", "Who", "Run", "Reason for reopening"],
        rows=[
            [
                at,
                format_time(look.when),
                look.who,
                "this run" if look.run_id == record.run_id else look.run_id,
                look.reason,
            ]
            for at, look in enumerate(record.test_set.looks, start=1)
        ],
    )
