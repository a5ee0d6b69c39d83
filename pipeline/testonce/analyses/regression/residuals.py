"""Residual plots, and the error by size of target and over time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.analyses.grouping import written
from testonce.analyses.phrases import counted, note, number, with_interval
from testonce.analyses.regression import bands
from testonce.analyses.thinning import CURVE_ROWS, some_positions, thinned
from testonce.core.arrays import Array, Floats, Ints
from testonce.core.section import Chart, Highlight, Line, LineChart, Section
from testonce.metrics.metric import row_weights
from testonce.metrics.regression import Regressed
from testonce.runtime.regressors import weighted_quantile

_TITLE = "Residuals"
_POINTS = 400
_PARTS = 20
_ROWS_A_PART = 15
_BARS = 30


def residuals(context: Context[Regressed], *, with_rows: bool = True) -> Section:
    """`with_rows` says whether single rows may be drawn."""
    context, sampled = thinned(context, CURVE_ROWS)
    deployed = context.outputs.seeds[0]
    weights = row_weights(len(deployed), context.outputs.sample.weights)
    half, most = (weighted_quantile(np.abs(deployed.errors), q, weights) for q in (0.5, 0.9))
    typical = (
        f"Half of the errors are within {number(half)}, and nine in ten within {number(most)}."
    )
    parts = [_by_size(context), *_over_time(context, weights)]
    return Section(
        title=_TITLE,
        text=[note(typical, sampled) or "", *(text for part in parts for text in part.text)],
        highlights=[highlight for part in parts for highlight in part.highlights],
        charts=[
            *_plots(deployed, weights, with_rows),
            *(chart for part in parts for chart in part.charts),
        ],
        tables=[table for part in parts for table in part.tables],
    )


def _floats(values: Array) -> list[float]:
    return [float(value) for value in values]


def _means(values: Floats, weights: Floats, parts: list[Ints]) -> list[float]:
    return [float(np.average(values[rows], weights=weights[rows])) for rows in parts]


def _parts(values: Array) -> list[Ints]:
    return bands.equal_parts(values, int(np.clip(len(values) // _ROWS_A_PART, 1, _PARTS)))


def _plots(deployed: Regressed, weights: Floats, with_rows: bool) -> list[Chart]:
    shown = some_positions(len(deployed), _POINTS)
    predicted, left = deployed.prediction, -deployed.errors
    parts = _parts(predicted)
    centres = _means(predicted, weights, parts)
    ends = _floats(np.quantile(predicted[shown] if with_rows else centres, [0, 1]))
    drawn = note(
        f"A random {_POINTS} rows are drawn." if with_rows and len(shown) < len(left) else None,
        "The band holds eight in ten rows.",
    )

    def against_prediction(
        name: str, title: str, y_label: str, y: Floats, ideal: list[float]
    ) -> Chart:
        low, high = map(_floats, np.transpose([np.quantile(y[rows], [0.1, 0.9]) for rows in parts]))
        points = Line(
            label="rows", x=_floats(predicted[shown]), y=_floats(y[shown]), style="points"
        )
        lines = [
            *([points] if with_rows else []),
            Line(label="mean", x=centres, y=_means(y, weights, parts), low=low, high=high),
            Line(label="no error", x=ends, y=ideal, style="reference"),
        ]
        return LineChart(
            name=name, title=title, x_label="Prediction", y_label=y_label, lines=lines, note=drawn
        )

    residual = "Residual (target − prediction)"
    return [
        against_prediction(
            "targets", "Targets against predictions", "Target", deployed.target, ends
        ),
        against_prediction("residuals", "Residuals against predictions", residual, left, [0, 0]),
        *_spread(left, weights, residual),
    ]


def _spread(left: Floats, weights: Floats, x_label: str) -> list[Chart]:
    low, high = np.quantile(left, [0.005, 0.995], method="nearest")
    if not high - low > 1e-9 * max(abs(low), abs(high)):
        return []
    edges = np.linspace(low, high, min(_BARS, int(np.sqrt(len(left))) + 1) + 1)
    shares = np.histogram(left, edges, weights=weights)[0] / weights.sum()
    beyond = np.count_nonzero((left < low) | (left > high))
    line = Line(
        label="rows", x=_floats(np.append(edges, high)), y=[0, *_floats(shares), 0], style="step"
    )
    return [
        LineChart(
            name="spread",
            title="The spread of the residuals",
            x_label=x_label,
            y_label="Share of rows",
            lines=[line],
            note=f"The {counted(int(beyond), 'row')} furthest out would not fit."
            if beyond
            else None,
        )
    ]


def _names(context: Context[Regressed]) -> list[str]:
    """R² says nothing within a narrow band of the target."""
    primary = "rmse" if context.primary in ("r2", "adjusted_r2") else context.primary
    return list(dict.fromkeys([primary, "mae", "mean_error"]))


def _first_and_last(context: Context[Regressed], measured: bands.Measured, lead: str) -> str:
    name, (first, *_, last) = _names(context)[0], measured
    return (
        f"{context.metrics[name].title} is {with_interval(measured[first][name])} {lead} {first}, "
        f"and {with_interval(measured[last][name])} {lead} {last}."
    )


def _by_size(context: Context[Regressed]) -> Section:
    sizes = bands.by_size(context.outputs.seeds[0].target)
    if len(sizes) < 2:
        return Section(title=_TITLE)
    measured = bands.measure(context, sizes, _names(context))
    table = bands.as_table(
        context,
        measured,
        name="by_size",
        title="Error by size of target",
        heading="Target",
        note="Even a sound model predicts the lowest targets too high and the highest too low. To "
        "find a bias that can be mended, read the residuals against the predictions.",
    )
    text = _first_and_last(context, measured, "for targets of").replace(" of under ", " under ")
    return Section(title=_TITLE, text=[text], tables=[table])


def _over_time(context: Context[Regressed], weights: Floats) -> list[Section]:
    times = context.rows.times
    if times is None or len(periods := bands.by_period(times)) < 2:
        return []
    measured, name = bands.measure(context, periods, _names(context)), _names(context)[0]
    first, *_, last = (found[name] for found in measured.values())
    text = _first_and_last(context, measured, "in the period")
    grows = first.ci is not None and last.ci is not None and last.ci[0] > first.ci[1]
    table = bands.as_table(
        context, measured, name="by_time", title="Error over time", heading="Time"
    )
    return [
        Section(
            title=_TITLE,
            text=[note(text, _persistence(context)) or ""],
            highlights=[Highlight(text=f"The error grows over time. {text}")] if grows else [],
            charts=_timelines(context.outputs.seeds[0], times, weights),
            tables=[table],
        )
    ]


def _timelines(deployed: Regressed, times: Array, weights: Floats) -> list[Chart]:
    if len(parts := _parts(times)) < 2:
        return []
    x_label, at = "Time", times
    if times.dtype.kind == "M":
        x_label = f"Days since {written(times.min())}"
        at = (times - times.min()) / np.timedelta64(1, "D")

    def chart(name: str, title: str, y_label: str, series: dict[str, Floats]) -> Chart:
        x = _means(at, weights, parts)
        lines = [
            Line(label=label, x=x, y=_means(values, weights, parts), style="marked")
            for label, values in series.items()
        ]
        return LineChart(name=name, title=title, x_label=x_label, y_label=y_label, lines=lines)

    levels = {"target": deployed.target, "prediction": deployed.prediction}
    errors = {"absolute error": np.abs(deployed.errors), "prediction − target": deployed.errors}
    return [
        chart("levels", "Targets and predictions over time", "Mean", levels),
        chart("errors", "Error over time", "Mean", errors),
    ]


def _persistence(context: Context[Regressed]) -> str | None:
    """The naive forecast one step ahead, where each row has one row before it."""
    rows, deployed = context.rows, context.outputs.seeds[0]
    assert rows.times is not None
    series = pd.DataFrame({"time": rows.times, "group": 0 if rows.groups is None else rows.groups})
    if series.duplicated().any() or len(np.unique(rows.times)) < 2:
        return None
    in_order = series.assign(target=deployed.target).sort_values("time", kind="stable")
    previous = in_order.groupby("group")["target"].shift().sort_index().to_numpy()
    later = np.flatnonzero(~np.isnan(previous))
    metric, weights = (
        context.metrics[_names(context)[0]],
        context.outputs.sample.take(later).weights,
    )
    own, naive = (
        metric.value(payload.take(later), weights)
        for payload in (deployed, replace(deployed, prediction=previous))
    )
    if own is None or naive is None:
        return None
    return (
        f"If each target is known before the next is due, repeating it gives {number(naive)}, "
        f"against the model's {number(own)} on the same rows."
    )
