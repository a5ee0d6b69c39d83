"""Prepare the threshold explorer: a table with a row for each stop of its slider, and its plot."""

import shlex
from bisect import bisect_left
from dataclasses import dataclass

from testonce.core.format import format_count, format_number, format_percent
from testonce.core.record import Record
from testonce.core.section import OperatingCurve, OperatingPoint, Section
from testonce.report.findings import list_goal_labels

_CASES = 1000
_PRINTED_STOPS = 11
_TICKS = 5


@dataclass(frozen=True)
class Stop:
    """One position of the slider."""

    cells: list[str]
    x: float
    """Its place along the plot, from 0 to 100."""
    is_chosen: bool
    is_printed: bool
    setting: str
    """The setting that gives this rule, or nothing for the rule in use."""


@dataclass(frozen=True)
class Explorer:
    """All that the page shows of one class's thresholds."""

    title: str
    columns: list[str]
    stops: list[Stop]
    lines: dict[str, str]
    """The points of the precision and recall curves, in a square of side 100."""
    note: str

    @property
    def chosen(self) -> int:
        """The position of the rule in use."""
        return next(at for at, stop in enumerate(self.stops) if stop.is_chosen)

    @property
    def ticks(self) -> list[Stop]:
        """The stops whose thresholds label the plot."""
        numbered = [stop for stop in self.stops if stop.setting]
        return [numbered[at] for at in sorted(_spread(len(numbered), _TICKS))]


def build_explorers(record: Record, section: Section) -> list[Explorer]:
    """Build an explorer for each of a section's curves, first those that the goal is about."""
    wanted = list_goal_labels(record)
    curves = sorted(section.thresholds, key=lambda curve: curve.label not in wanted)
    return [_build_explorer(record, curve) for curve in curves if len(curve.points) > 1]


def _build_explorer(record: Record, curve: OperatingCurve) -> Explorer:
    is_binary = len(record.problem.classes or ()) == 2
    threshold = record.system.threshold if record.system and is_binary else None
    points = [point for point in curve.points if point.threshold != threshold]
    if threshold is None:
        place = sum(_flagged(point) > _flagged(curve.chosen) + 1e-12 for point in points)
    else:
        place = bisect_left([point.threshold or 0.0 for point in points], threshold)
    points.insert(place, curve.chosen)
    printed = _spread(len(points), _PRINTED_STOPS) | {place}
    stops = []
    for at, point in enumerate(points):
        if at == place:
            name, setting = "in use" if threshold is None else f"{threshold:.3g}", ""
        else:
            name = f"{point.threshold:g}"
            value = name if is_binary else f"{{{curve.label}: {name}}}"
            setting = shlex.quote(f"decision.threshold={value}")
        cells = [name, *_format_point(point)]
        stops.append(Stop(cells, 100 * at / (len(points) - 1), at == place, at in printed, setting))
    columns = ["Threshold", "Precision", "Recall", "False alarms", "Misses", "All errors"]
    lines = {
        name: " ".join(
            f"{stop.x:.1f},{100 * (1 - rate):.1f}"
            for stop, point in zip(stops, points, strict=True)
            if (rate := measure(point)) is not None
        )
        for name, measure in (("precision", _precision), ("recall", _recall))
    }
    return Explorer(
        title=f"What would another threshold for '{curve.label}' give?",
        columns=columns if curve.chosen.cost is None else [*columns, "Cost"],
        stops=stops,
        lines=lines,
        note=_explain(record, curve, is_binary),
    )


def _spread(count: int, wanted: int) -> set[int]:
    """Return up to `wanted` evenly spaced positions among `count`, with both ends."""
    return {round(step * (count - 1) / (wanted - 1)) for step in range(wanted)}


def _flagged(point: OperatingPoint) -> float:
    return point.true_positives + point.false_positives


def _precision(point: OperatingPoint) -> float | None:
    return point.true_positives / _flagged(point) if _flagged(point) else None


def _recall(point: OperatingPoint) -> float | None:
    return point.true_positives / (point.true_positives + point.false_negatives)


def _format_point(point: OperatingPoint) -> list[str]:
    rates = (_precision(point), _recall(point))
    counts = (point.false_positives, point.false_negatives, point.errors)
    return [
        *("none flagged" if rate is None else format_percent(rate) for rate in rates),
        *(f"{share * _CASES:,.1f}" for share in counts),
        *([] if point.cost is None else [format_number(point.cost * _CASES)]),
    ]


def _explain(record: Record, curve: OperatingCurve, is_binary: bool) -> str:
    has_cost, system = curve.chosen.cost is not None, record.system
    sentences = [
        f"Measured on {format_count(curve.rows, 'validation row')}, so that nobody tunes on the "
        f"test set. {'Errors and cost' if has_cost else 'Errors'} are per 1,000 cases.",
        not has_cost and "With the keys under costs, it also shows the cost.",
        not is_binary
        and f"A row gets '{curve.label}' from the threshold on, and otherwise its usual class.",
        system is not None and system.review_below is not None and "Human review is left out.",
        "The rule in use shows the validation metrics. Where they are cross-fitted, they can be a "
        "little off the curve.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str))
