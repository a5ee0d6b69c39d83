"""Show where forecasts fail: by series, by step ahead and by origin, and in which direction."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from testonce.core.estimate import Estimate
from testonce.core.format import format_number, format_percent, format_signed, with_interval
from testonce.core.section import Cell, Chart, Highlight, Line, LineChart, ResultTable, Section
from testonce.core.types import Array, Floats, Ints
from testonce.inspection.context import Context
from testonce.inspection.rates import clearly_differs
from testonce.metrics.forecasting import Forecasts
from testonce.runtime.forecasting.history import ONLY_SERIES
from testonce.splitting.base import VALIDATION
from testonce.stats.estimates import estimate
from testonce.tasks.forecasting.grid import format_time
from testonce.tasks.forecasting.problem import ForecastProblem

_MAX_SYSTEMS = 5
_MAX_STEP_GROUPS = 60
_MAX_LISTED_SERIES = 1000
_MIN_SHORTFALL = 0.03
_MIN_RELATIVE_BIAS = 0.05
_COVERAGE = "interval_coverage"


def _group(labels: Array) -> dict[object, Ints]:
    """Return the positions of each label's rows, in the order of the labels."""
    codes, names = pd.factorize(labels, sort=True)
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(names, parts, strict=True))


def _group_steps(payload: Forecasts) -> dict[object, Ints]:
    """Group the rows by step ahead. A long horizon is cut into stretches, named by their first."""
    width = -(-int(payload.step.max()) // _MAX_STEP_GROUPS)
    return _group((payload.step - 1) // width * width + 1)


def _first_seeds(context: Context[Forecasts]) -> dict[str, Forecasts]:
    systems = list(context.outputs.systems.items())[:_MAX_SYSTEMS]
    return {name: next(iter(seeds.values())) for name, seeds in systems}


def _score_parts(
    context: Context[Forecasts], name: str, parts: Mapping[object, Ints]
) -> dict[str, list[float | None]]:
    """Return a metric in each part, by system."""
    return {
        system: [context.metrics[name].value(payload.take(rows)) for rows in parts.values()]
        for system, payload in _first_seeds(context).items()
    }


def _draw_lines(x: list[float], scores: Mapping[str, list[float | None]]) -> list[Line]:
    lines = []
    for name, values in scores.items():
        if points := [(at, y) for at, y in zip(x, values, strict=True) if y is not None]:
            ats, ys = map(list, zip(*points, strict=True))
            lines.append(Line(label=name, x=ats, y=ys, style="marked" if len(x) < 25 else "line"))
    return lines


def _tabulate(
    name: str,
    title: str,
    heading: str,
    labels: list[Cell],
    scores: Mapping[str, list[float | None]],
) -> ResultTable:
    rows = [list(row) for row in zip(labels, *scores.values(), strict=True)]
    return ResultTable(name=name, title=title, columns=[heading, *scores], rows=rows)


def _choose_metric_for_steps(context: Context[Forecasts]) -> str:
    """Return the primary metric, unless it exists only for a whole horizon."""
    return "mase" if context.primary == "rmsse" else context.primary


def analyse_series(problem: ForecastProblem, context: Context[Forecasts]) -> Section:
    """Rank the series by their error, and draw the best, a typical and the worst forecast."""
    payload, metric = context.outputs.seeds[0], context.metrics[context.primary]
    is_single = len(parts := _group(payload.series)) == 1
    if is_single:
        parts = _group(payload.cutoff)
    scores = _score_parts(context, metric.name, parts)
    own, labels = scores[context.outputs.name], list(parts)
    sign = -1 if metric.higher_is_better else 1
    ranked = sorted(
        (i for i, s in enumerate(own) if s is not None), key=lambda i: sign * (own[i] or 0)
    )
    title, noun = "Forecasts", "origins" if is_single else "series"
    if not ranked:
        return Section.not_applicable(title, f"{metric.title} is undefined for all {noun}.")
    picks = {"worst": ranked[-1], "best": ranked[0], "typical": ranked[len(ranked) // 2]}
    shown = {i: rank for rank, i in reversed(picks.items())}
    text = [f"{metric.title} is {format_number(own[ranked[0]])} for the one forecast."]
    if len(ranked) > 1:
        best, typical, worst = (format_number(own[picks[n]]) for n in ("best", "typical", "worst"))
        text = [
            f"Over {len(ranked):,} {noun}, {metric.title} runs from {best} to {worst}, with a "
            f"median of {typical}."
        ]
        for name, theirs in list(scores.items())[1:]:
            pairs = [(own[i], theirs[i]) for i in ranked]
            wins = sum(a is not None and b is not None and sign * a < sign * b for a, b in pairs)
            text[0] += f" It is better than that of {name} for {wins:,}."
    charts: list[Chart] = [
        _draw_forecast(problem, context, parts[labels[i]], rank, len(ranked) > 1, own[i])
        for rank in ("best", "typical", "worst")
        for i in [picks[rank]]
        if shown[i] == rank
    ]
    if is_single:
        return Section(title=title, text=text, charts=charts)
    listed = ranked[::-1][:_MAX_LISTED_SERIES]
    columns = {name: [values[i] for i in listed] for name, values in scores.items()}
    columns["Mean error"] = [float(payload.errors[parts[labels[i]]].mean()) for i in listed]
    heading = f"{metric.title} by series, the worst first"
    table = _tabulate("series", heading, "Series", [str(labels[i]) for i in listed], columns)
    note = f"These are the worst {len(listed):,}." if len(listed) < len(ranked) else None
    table = table.model_copy(update={"names_values": True, "note": note})
    return Section(title=title, text=text, charts=charts, tables=[table])


def _draw_forecast(
    problem: ForecastProblem,
    context: Context[Forecasts],
    rows: Ints,
    rank: str,
    is_ranked: bool,
    score: float | None,
) -> LineChart:
    """Draw a series' last forecast among these rows, with the values before and after it."""
    whole = context.outputs.seeds[0]
    rows = rows[whole.cutoff[rows] == whole.cutoff[rows].max()]
    payload = whole.take(rows[np.argsort(whole.step[rows], kind="stable")])
    name, origin = payload.series[0], problem.grid.locate(payload.cutoff[:1])[0]
    frames = [context.rows.frame, *([context.probe.train.frame] if context.probe else [])]
    actual = pd.concat(frame[frame[problem.series] == name] for frame in frames)
    actual = actual.drop_duplicates(problem.time).sort_values(problem.time)
    steps = problem.grid.locate(actual[problem.time].to_numpy()) - origin
    kept = (steps > -max(2 * problem.horizon, 20)) & (steps <= payload.step.max())
    has_band = not np.isnan(payload.lower).any()
    lines = [
        Line(
            label="forecast",
            x=payload.step.tolist(),
            y=payload.prediction.tolist(),
            low=payload.lower.tolist() if has_band else None,
            high=payload.upper.tolist() if has_band else None,
            style="marked" if len(payload) == 1 else "line",
        ),
        Line(label="actual", x=steps[kept].tolist(), y=actual[problem.target][kept].tolist()),
    ]
    subject = "forecast" if name == ONLY_SERIES else f"series, {str(name)!r}"
    metric = context.metrics[context.primary].title
    return LineChart(
        name=rank,
        title=f"{'A' if rank == 'typical' else 'The'} {rank} {subject}"
        if is_ranked
        else "Forecast and actual values",
        x_label=f"Steps after {format_time(payload.cutoff[0])}",
        y_label=problem.target,
        lines=lines,
        note=f"{metric} {format_number(score)}." + " The band is the interval." * has_band,
        quotes_rows=True,
    )


def analyse_steps(context: Context[Forecasts]) -> Section:
    """Report the error at each step ahead."""
    metric = context.metrics[_choose_metric_for_steps(context)]
    parts = _group_steps(context.outputs.seeds[0])
    scores, title = _score_parts(context, metric.name, parts), f"{metric.title} by step ahead"
    steps, own = [int(str(step)) for step in parts], scores[context.outputs.name]
    if len(steps) < 2:
        return Section.not_applicable("Steps ahead", "Every forecast is equally far ahead.")
    text = (
        f"{metric.title} is {format_number(own[0])} at step {steps[0]}, and "
        f"{format_number(own[-1])} at step {steps[-1]}."
    )
    lines = _draw_lines([*map(float, steps)], scores)
    chart = LineChart(name="chart", title=title, x_label="Step", y_label=metric.title, lines=lines)
    table = _tabulate("steps", title, "Step", [*steps], scores)
    return Section(title="Steps ahead", text=[text], charts=[chart], tables=[table])


def _label_by_distance(back: object) -> str:
    return f"{str(back).lstrip('-')} steps before the last" if back else "the last"


def analyse_origins(problem: ForecastProblem, context: Context[Forecasts]) -> Section:
    """Report each origin's own score."""
    payload, metric = context.outputs.seeds[0], context.metrics[context.primary]
    label: Callable[[object], str] = format_time
    parts = _group(payload.cutoff)
    if not problem.shared:
        origins = pd.Series(problem.grid.locate(payload.cutoff))
        parts = _group((origins - origins.groupby(payload.series).transform("max")).to_numpy())

        label = _label_by_distance

    if len(parts) < 2:
        return Section.not_applicable("Origins", "All forecasts are from one origin.")
    scores, title = _score_parts(context, metric.name, parts), f"{metric.title} by origin"
    own = [score for score in scores[context.outputs.name] if score is not None]
    text = (
        f"Over {len(parts):,} origins, {metric.title} runs from "
        f"{format_number(min(own, default=None))} to {format_number(max(own, default=None))}."
    )
    lines = _draw_lines([float(number + 1) for number in range(len(parts))], scores)
    chart = LineChart(
        name="chart", title=title, x_label="Origin", y_label=metric.title, lines=lines
    )
    table = _tabulate("origins", title, "Origin", [*map(label, parts)], scores)
    return Section(title="Origins", text=[text], charts=[chart], tables=[table])


def _estimate(context: Context[Forecasts], name: str) -> Estimate:
    outputs = context.outputs
    metrics = {name: context.metrics[name]}
    return estimate(metrics, outputs.seeds, outputs.sample, context.metric_settings)[name]


def _chart_by_step(
    context: Context[Forecasts], name: str, reference: float, label: str
) -> LineChart:
    parts, title = _group_steps(context.outputs.seeds[0]), context.metrics[name].title
    steps, system = [float(str(step)) for step in parts], context.outputs.name
    lines = _draw_lines(steps, {system: _score_parts(context, name, parts)[system]})
    guide = Line(label=label, x=[steps[0], steps[-1]], y=[reference] * 2, style="reference")
    return LineChart(
        name="by_step",
        title=f"{title} by step ahead",
        x_label="Step",
        y_label=title,
        lines=[*lines, guide],
    )


def analyse_bias(context: Context[Forecasts]) -> Section:
    """Report whether the forecasts are too high or too low on average."""
    payload, bias = context.outputs.seeds[0], _estimate(context, "mean_error")
    text = f"The mean of forecast minus actual value is {with_interval(bias, format_signed)}."
    highlights, errors = [], payload.errors
    if size := float(np.abs(payload.target).mean()):
        share = float(errors.mean()) / size
        direction = "high" if share > 0 else "low"
        found = f"In total, the forecasts are {format_percent(abs(share))} too {direction}."
        text += f" {found}" * bool(share)
        if abs(share) >= _MIN_RELATIVE_BIAS and clearly_differs(bias, 0.0, 1):
            highlights.append(Highlight(text=found))
    shares: Floats = np.array([np.mean(errors > 0), np.mean(errors < 0)])
    sides = "{} of them are too high, and {} too low.".format(*map(format_percent, shares))
    chart = _chart_by_step(context, "mean_error", 0.0, "no bias")
    return Section(title="Bias", text=[f"{text} {sides}"], highlights=highlights, charts=[chart])


def analyse_intervals(nominal: float, context: Context[Forecasts]) -> Section:
    """Report the coverage of the prediction intervals, overall and at each step ahead."""
    title, level = "Prediction intervals", f"{100 * nominal:g}%"
    if _COVERAGE not in context.metrics:
        reason = "The table has no columns such as NAME_lower and NAME_upper."
        return Section.not_applicable(title, reason)
    if (held := _estimate(context, _COVERAGE)).value is None:
        return Section.not_applicable(title, f"Coverage is not measured, as {held.reason}.")
    text = [f"The {level} intervals hold {with_interval(held, format_percent)} of the values."]
    is_short = held.value < nominal - _MIN_SHORTFALL and clearly_differs(held, nominal, 1)
    highlights = [Highlight(text=text[0])] * is_short
    if context.outputs.partition == VALIDATION:
        text.append(
            "Each origin's intervals are calibrated only on errors that were known by then, so "
            "the first origin has none. The frozen model's use the whole backtest."
        )
    chart = _chart_by_step(context, _COVERAGE, nominal, "promised")
    return Section(title=title, text=text, highlights=highlights, charts=[chart])
