"""Generate docs/reference/metrics.md from the metrics' declarations."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from testonce.metrics.aliases import ALIASES
from testonce.metrics.base import (
    HalfSampling,
    Logit,
    Metric,
    NoInterval,
    Norm,
    Percentile,
    Student,
    Studentized,
    Wilson,
)
from testonce.tasks.registry import TASKS, get_task_class

INTRODUCTION = """\
<!-- Generated: python -m tools.metrics_reference > docs/reference/metrics.md -->

# Metrics

These names are the same in configs, in `summary.json` and in MLflow. TP, FP, FN and TN count true
and false positives and negatives. Titles and ranges are shown for the default settings.
[Intervals](../methods/intervals.md) explains the interval methods and the paired tests.

A metric that is undefined is null with a reason, never 0: precision where nothing is flagged, or
log loss where the scores are not probabilities. A mean over classes leaves such classes out and
says so, where scikit-learn counts them as 0.
"""
DIRECTIONS = {True: "higher", False: "lower", None: "neither"}


def collect_families() -> dict[str, list[Metric[Any]]]:
    """Return every metric that a task declares, by family and in the registry's order."""
    return {
        heading: list(metrics)
        for name in TASKS
        for heading, metrics in get_task_class(name).traits.metric_families().items()
    }


def _describe_interval(metric: Metric[Any]) -> str:
    match metric.interval:
        case Wilson():
            return "Wilson"
        case Logit():
            return "logit t"
        case Student():
            return "t"
        case Studentized():
            return "studentized bootstrap"
        case Percentile():
            return "percentile bootstrap"
        case Norm():
            return "bias bound"
        case HalfSampling():
            return "half-samples"
        case NoInterval(reason):
            return f"none: {reason}"


def _format_range(metric: Metric[Any]) -> str:
    ends = (
        f"{end:g}" if math.isfinite(end) else f"{end}".replace("inf", "∞") for end in metric.bounds
    )
    return " to ".join(ends).replace("-", "−")


def _render_table(metrics: Iterable[Metric[Any]]) -> Iterator[str]:
    yield "| name | title | range | better | needs | interval | also accepted |"
    yield "|---|---|---|---|---|---|---|"
    for metric in metrics:
        cells = [
            f"`{metric.name}`",
            metric.title,
            "that of the costs" if metric.name == "expected_cost" else _format_range(metric),
            DIRECTIONS[metric.higher_is_better],
            ", ".join(sorted(metric.needs)),
            _describe_interval(metric),
            ", ".join(f"`{alias}`" for alias, name in ALIASES.items() if name == metric.name),
        ]
        yield f"| {' | '.join(cells)} |"


def render_page() -> str:
    """Return the page as Markdown, with a table and the definitions for each family."""
    lines = [INTRODUCTION]
    for family, metrics in collect_families().items():
        lines += [f"## {family}\n", *_render_table(metrics), ""]
        for about in dict.fromkeys(metric.about for metric in metrics):
            names = ", ".join(f"`{metric.name}`" for metric in metrics if metric.about == about)
            lines += [
                f"### {names}\n\n{about.definition}\n",
                f"- **When to use it:** {about.use}\n- **How it misleads:** {about.misleads}\n",
            ]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.buffer.write(render_page().encode())
