"""Turn curves and tuning history into MLflow metrics with steps, so that runs can be overlaid.

A stored record holds these numbers only as lines of charts. The analyses that draw them and this
module share the charts' names through `testonce.core.section`.
"""

from collections.abc import Sequence

import numpy as np

from testonce.core.record import Record
from testonce.core.section import (
    BEST_SO_FAR,
    CANDIDATE_SCORES,
    PRECISION_RECALL,
    RELIABILITY,
    ROC,
    SEARCH_HISTORY,
    TRAINING,
    Line,
)
from testonce.tracking.keys import format_metric_key, sanitise_part

Series = dict[str, dict[int, float]]
"""Values by MLflow key and step."""

_CURVES = (ROC, PRECISION_RECALL, RELIABILITY)
_STEPS = np.arange(101)


def collect_record_series(record: Record) -> Series:
    """Return the series of a record: each partition's curves, and the tuning history."""
    series: Series = {}
    for partition, evaluation in record.evidence.items():
        for section in evaluation.sections.values():
            for name in _CURVES:
                if lines := section.lines(name):
                    series[f"{partition}_curves/{name}"] = sample_by_percent(lines[0])
    tuning = record.development.get("tuning")
    if tuning is not None and record.primary and (lines := tuning.lines(SEARCH_HISTORY)):
        by_label = {line.label: line for line in lines}
        scores, best = by_label[CANDIDATE_SCORES], by_label[BEST_SO_FAR]
        series |= collect_tuning_series(
            record.primary, [int(x) for x in scores.x], scores.y, best.y
        )
    if record.system is not None:
        series |= collect_training_series(record, record.system.seeds[0])
    return series


def collect_training_series(record: Record, seed: int) -> Series:
    """Return the curves that the user's own training loop gave for one seed."""
    section = record.development.get(TRAINING)
    return {
        "/".join([TRAINING, *map(sanitise_part, chart.title.split("/"))]): {
            int(step): value for step, value in zip(line.x, line.y, strict=True)
        }
        for chart in (() if section is None else section.charts)
        if chart.kind == "lines"
        for line in chart.lines
        if line.label == f"seed {seed}"
    }


def collect_tuning_series(
    metric: str, candidates: Sequence[int], scores: Sequence[float], best: Sequence[float]
) -> Series:
    """Return each candidate's score, and the best so far, with its number as the step."""
    return {
        f"tuning/{format_metric_key(metric)}": dict(zip(candidates, scores, strict=True)),
        f"tuning/{format_metric_key(metric)}_best": dict(zip(candidates, best, strict=True)),
    }


def sample_by_percent(line: Line) -> dict[int, float]:
    """Return the line's height at each whole percent of x that it spans, as steps are integers."""
    x, y = (100 * np.array(line.x)).round(9), np.array(line.y)  # 100 * 0.07 is not 7
    if not len(x):
        return {}
    steps = _STEPS[(np.floor(x[0]) <= _STEPS) & (np.ceil(x[-1]) >= _STEPS)]
    if line.style == "step":
        heights = y[np.minimum(np.searchsorted(x, steps), len(x) - 1)]
    else:
        heights = np.interp(steps, x, y)
    return dict(zip(steps.tolist(), heights.tolist(), strict=True))
