"""Draw line, interval and matrix charts with matplotlib.

Margins are worked out from the labels' lengths, and long lists of labels are plain texts: a layout
engine and a tick for each class would take most of a report's time.
"""

import math
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from testonce.core.format import UNDEFINED, format_number
from testonce.core.section import Chart, IntervalChart, Line, LineChart, MatrixChart

# Okabe and Ito's palette. Dashes and markers differ too, so that grey print tells lines apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
MARKERS = "osD^vPX"
COLOUR_MAP = "Blues"
INK, MUTED, GRID = "#1c2430", "#5b6675", "#e3e7ec"

FONT_SIZE = 9
WIDTH = 4.4
"""In inches. Two charts fit across a page, and one stays legible on a phone."""
MAX_LABELS = 100
MAX_ANNOTATED_CLASSES = 12

FONT = "DejaVu Sans"  # ships with matplotlib
STYLE: dict[str, Any] = {
    "font.family": FONT,
    "font.size": FONT_SIZE,
    "text.color": INK,
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "testonce",
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0.03,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.4,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}


def draw(chart: Chart) -> Figure:
    """Draw a chart of any kind on a figure of its own."""
    if isinstance(chart, LineChart):
        return _draw_line_chart(chart)
    return (
        _draw_interval_chart(chart)
        if isinstance(chart, IntervalChart)
        else _draw_matrix_chart(chart)
    )


def _draw_line_chart(chart: LineChart) -> Figure:
    series = [line for line in chart.lines if line.style != "reference"]
    guides = [line for line in chart.lines if line.style == "reference"]
    crowded = len(series) > len(COLOURS)
    names = [f"{len(series)} lines"] if crowded else [line.label for line in series]
    names = [_shorten_label(name, 48) for name in [*names, *(line.label for line in guides)]]
    across = _count_legend_columns(names)
    legend = 0.19 * math.ceil(len(names) / across)

    x_label, y_label = wrap_label(chart.x_label, 60), wrap_label(chart.y_label, 40)
    left, bottom = 0.7 + 0.15 * y_label.count("\n"), 0.52 + 0.15 * x_label.count("\n") + legend
    axes = _create_axes(WIDTH - left - 0.18, 2.45, left=left, bottom=bottom, right=0.18)
    handles = [
        _draw_line(axes, line, 0 if crowded else at, crowded) for at, line in enumerate(series)
    ]
    handles = handles[:1] if crowded else handles
    for at, guide in enumerate(guides):
        dashes = DASHES[1 + at % (len(DASHES) - 1)]
        handles += axes.plot(guide.x, guide.y, color=MUTED, linewidth=0.9, linestyle=dashes)

    xs = [x for line in chart.lines for x in line.x]
    if chart.log_x and xs and min(xs) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        if max(xs) < 100 * min(xs):  # too few powers of ten to read the scale from
            axes.set_xticks([float(f"{x:.2g}") for x in np.geomspace(min(xs), max(xs), 4)])
    else:
        whole = all(float(x).is_integer() for x in xs) and len(set(xs)) > 2
        axes.xaxis.set_major_locator(_create_locator(whole))
    axes.yaxis.set_major_locator(_create_locator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_format_tick))
    if chart.y_range is not None and chart.y_range[0] != chart.y_range[1]:
        low, high = chart.y_range
        axes.set_ylim(low - 0.02 * (high - low), high + 0.02 * (high - low))
    axes.grid(color=GRID, linewidth=0.6)
    _label_axes(axes, x_label, y_label)
    if handles:
        corner = (left - 0.05) / WIDTH, 0
        axes.figure.legend(handles, names, loc=corner, ncols=across, frameon=False, borderpad=0.1)
    return _get_figure(axes)


def _count_legend_columns(names: list[str]) -> int:
    """Return as many columns as fit, given that a legend fills one after another."""
    for across in range(len(names), 1, -1):
        columns = np.array_split(np.array(names, dtype=object), across)
        if sum(_estimate_width(column) + 0.5 for column in columns) <= WIDTH - 0.55:
            return across
    return 1


def _draw_line(axes: Axes, line: Line, at: int, crowded: bool) -> Line2D:
    colour = COLOURS[at]
    if line.low is not None and line.high is not None and not crowded:
        if line.style == "points":
            axes.vlines(line.x, line.low, line.high, color=colour, linewidth=1, alpha=0.5)
        else:
            step = "pre" if line.style == "step" else None
            band = {"color": colour, "alpha": 0.15, "linewidth": 0, "step": step}
            axes.fill_between(line.x, line.low, line.high, **band)  # type: ignore[arg-type]
    marked = line.style in ("points", "marked") or len(line.x) == 1
    return axes.plot(
        line.x,
        line.y,
        color=colour,
        alpha=0.3 if crowded else 1,
        linewidth=0.7 if crowded else 1.6,
        linestyle="none" if line.style == "points" else DASHES[at % len(DASHES)],
        drawstyle="steps-pre" if line.style == "step" else "default",
        marker=MARKERS[at] if marked else "none",
        markersize=6 if len(line.x) == 1 else 3.5,
    )[0]


def _draw_interval_chart(chart: IntervalChart) -> Figure:
    estimates = chart.estimates[:MAX_LABELS]
    labels = [_shorten_label(label, 110) for label in chart.labels[:MAX_LABELS]]
    # A long label, such as a rule, goes above its line and has the whole width.
    above = _estimate_width(labels) > 1.9
    labels = [
        wrap_label(label, int(len(label) * 3.7 / max(_estimate_width([label]), 3.7)) + 1)
        for label in labels
    ]
    left, right = 0.2 if above else _estimate_width(labels) + 0.15, 0.62
    x_label = chart.x_label
    if len(chart.labels) > MAX_LABELS:
        x_label += f" (the first {MAX_LABELS} of {len(chart.labels):,})"
    x_label = wrap_label(x_label, int((WIDTH - left - 0.2) * 14))
    rows = max(len(labels), 1)
    extra = 0.15 * max((label.count("\n") for label in labels), default=0)
    pitch = 0.38 + extra if above else 0.24 if rows <= 12 else 0.18
    bottom = 0.48 + 0.15 * x_label.count("\n")
    axes = _create_axes(WIDTH - left - right, pitch * rows, left=left, bottom=bottom, right=right)

    beside = axes.get_yaxis_transform()
    for at, (label, estimate) in enumerate(zip(labels, estimates, strict=True)):
        if above:
            axes.text(0, at - 0.05 / pitch, label, transform=beside, va="bottom")
        else:
            axes.text(-0.03, at, label, transform=beside, ha="right", va="center_baseline")
        value = UNDEFINED if estimate.value is None else format_number(estimate.value)
        edge = 1 + (right - 0.02) / (WIDTH - left - right)
        axes.text(edge, at, value, transform=beside, ha="right", va="center_baseline", color=MUTED)
    axes.hlines(range(len(labels)), 0, 1, transform=beside, color=GRID, linewidth=0.8, zorder=1)
    spans = [(at, *e.ci) for at, e in enumerate(estimates) if e.ci is not None]
    if spans:
        axes.hlines(*np.transpose(spans), color=COLOURS[0], linewidth=2, alpha=0.45)
    values = [np.nan if e.value is None else e.value for e in estimates]
    axes.plot(values, range(len(values)), "o", color=COLOURS[0], markersize=4.5)
    if chart.reference is not None:
        _draw_reference(axes, chart.reference, rows, pitch if above else None)

    axes.set_ylim((rows - 0.6, -0.7) if above else (rows - 0.5, -0.5))
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5 if left < 1.2 else 4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_format_tick))
    axes.tick_params("x", length=3)
    _label_axes(axes, x_label, "")
    return _get_figure(axes)


def _draw_reference(axes: Axes, x: float, rows: int, pitch: float | None) -> None:
    """Draw a dashed line or, given a `pitch`, a stroke on each row that avoids its label."""
    if pitch is None:
        axes.axvline(x, color=MUTED, linewidth=0.9, linestyle=DASHES[1], zorder=1)
    else:
        middles = np.arange(rows)
        ends = middles - 0.05 / pitch, middles + 0.11 / pitch
        axes.vlines(np.full(rows, x), *ends, color=MUTED, linewidth=1, zorder=1)


def _draw_matrix_chart(chart: MatrixChart) -> Figure:
    size = max(len(chart.labels), 1)
    counts = np.array(chart.counts or [[0]], dtype=float)
    totals = counts.sum(axis=1, keepdims=True)
    shares = np.divide(counts, totals, out=np.zeros_like(counts), where=totals > 0)
    annotated = size <= MAX_ANNOTATED_CLASSES
    points = FONT_SIZE if size <= 40 else 6.5
    labels = [_shorten_label(label, 20 if annotated else 36) for label in chart.labels]
    labels = labels if size <= MAX_LABELS else []

    margin = _estimate_width(labels) * points / FONT_SIZE + 0.1
    side = max(2.45, 0.42 * size) if annotated else min(7.4, 0.22 * size)
    upright = _estimate_width(labels) < side / size
    bottom = 0.48 if upright else margin + 0.3
    axes = _create_axes(side, side, left=margin + 0.3, bottom=bottom, right=0.62)
    # The square root lets a confusion of a few per cent show beside the diagonal.
    shade = PowerNorm(0.5, vmin=0, vmax=1)
    axes.imshow(shares, cmap=COLOUR_MAP, norm=shade, interpolation="none", aspect="auto")
    axes.set_axis_off()

    gap, middle = 0.06 * size / side, (size - 1) / 2
    for at, label in enumerate(labels):
        axes.text(-0.5 - gap, at, label, size=points, ha="right", va="center_baseline")
        turned = {"rotation": 90, "ha": "right", "va": "center_baseline", "rotation_mode": "anchor"}
        flat = {"ha": "center", "va": "top"}
        axes.text(at, size - 0.5 + gap, label, flat if upright else turned, size=points)
    inch = size / side
    x_at, y_at = size - 0.5 + (bottom - 0.06) * inch, -0.5 - (margin + 0.18) * inch
    axes.text(middle, x_at, _shorten_label(chart.x_label, 50), ha="center", color=MUTED)
    y_label = _shorten_label(chart.y_label, 40)
    axes.text(y_at, middle, y_label, ha="center", va="center", rotation=90, color=MUTED)
    if annotated:
        for (row, column), count in np.ndenumerate(counts):
            if count or size <= 4:
                ink = "white" if shares[row, column] > 0.42 else INK
                text = f"{count:,.0f}" if count.is_integer() or count >= 100 else f"{count:.1f}"
                axes.text(column, row, text, ha="center", va="center_baseline", color=ink)

    _draw_colour_bar(axes, side)
    return _get_figure(axes)


def _draw_colour_bar(axes: Axes, side: float) -> None:
    tall = min(1.0, 2.45 / side)
    key = axes.inset_axes((1 + 0.1 / side, 1 - tall, 0.08 / side, tall))
    ramp = np.linspace(1, 0, 64)[:, None]
    key.imshow(ramp, cmap=COLOUR_MAP, extent=(0, 1, 0, 1), aspect="auto")
    key.set_axis_off()
    for share in (0, 0.05, 0.25, 0.5, 1):
        key.text(1.6, share**0.5, f"{share:.0%}", size=7.5, va="center_baseline", color=MUTED)


def _create_axes(width: float, height: float, *, left: float, bottom: float, right: float) -> Axes:
    """Create axes of a given size on a figure of their own. All lengths are in inches."""
    across, up = left + width + right, bottom + height + 0.1
    axes = Figure(figsize=(across, up)).add_axes(
        (left / across, bottom / up, width / across, height / up)
    )
    axes.set_title("", y=1)  # a fixed place spares measuring every label to find one
    return axes


def _get_figure(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def _label_axes(axes: Axes, x_label: str, y_label: str) -> None:
    across, up = _get_figure(axes).get_size_inches() * axes.get_position().size
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    axes.xaxis.set_label_coords(0.5, -0.26 / up)
    axes.yaxis.set_label_coords(-0.5 / across, 0.5)


def _create_locator(whole: bool = False) -> MaxNLocator:
    return MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole)


def _format_tick(value: float, _position: int) -> str:
    value = round(value, 12) + 0.0
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(unit, 1e4):
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def _count_text_columns(character: str) -> int:
    """Return 2 for a wide East Asian character, and 1 for any other."""
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _estimate_width(labels: Iterable[str]) -> float:
    """Estimate the widest label's width in inches. The browser picks the font, so it is rough."""
    return max((sum(map(_estimate_character_width, label)) for label in labels), default=0)


def _estimate_character_width(character: str) -> float:
    if _count_text_columns(character) == 2 or character in "mwMW@%":
        return 0.125
    if character in "fijlrt.,:;'()| ":
        return 0.046
    return 0.088 if character.isupper() else 0.078


def _replace_control_characters(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text)


def _shorten_label(label: str, max_length: int) -> str:
    """Cut the middle out of a long label, since similar labels tend to differ at either end."""
    label = _replace_control_characters(label)
    max_length //= max(map(_count_text_columns, label), default=1)
    return (
        label
        if len(label) <= max_length
        else f"{label[: max_length // 2]}…{label[1 - max_length // 2 :]}"
    )


def wrap_label(text: str, width: int) -> str:
    """Wrap a label into at most three lines of `width` characters."""
    return textwrap.fill(_replace_control_characters(text), width, max_lines=3, placeholder="…")
