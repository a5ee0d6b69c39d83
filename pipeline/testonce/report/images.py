"""Render charts as inline SVG for the report, and as PNG for MLflow's artifact viewer.

matplotlib is imported on first use, since the command line leaves the drawing to a worker.
"""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from testonce.core.section import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_KEPT_CHARTS = 100


def to_svg(chart: Chart) -> str:
    """Render a chart as an `svg` element that can share a page with others. Text is escaped.

    The latest charts are kept, since they are drawn ahead of the report, and a shared store gets
    a second report with most of the same.
    """
    return _render_svg(type(chart), chart.model_dump_json())


@lru_cache(maxsize=_MAX_KEPT_CHARTS)
def _render_svg(kind: type[Chart], stored: str) -> str:
    from testonce.report.charts import draw

    chart = kind.model_validate_json(stored)
    text = io.StringIO()
    with _use_style():
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        draw(chart).savefig(text, format="svg", metadata=metadata)
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    # Its style sheet would apply to the whole page, and its group ids repeat from chart to chart.
    svg = re.sub(r"<style.*?</style>", "", svg, count=1, flags=re.DOTALL)
    return re.sub(r'<g id="[^"]*"', "<g", svg)


def to_figure(chart: Chart) -> "Figure":
    """Draw a chart with its title, on a figure that pyplot does not manage."""
    from testonce.report.charts import draw, wrap_label

    chart, fonts = _choose_fonts(chart)
    with _use_style(fonts):
        figure = draw(chart)
        width, height = figure.get_size_inches()
        title = wrap_label(chart.title, int(width * 11))
        taller = height + 0.35 + 0.2 * title.count("\n")
        figure.set_size_inches(width, taller)
        for axes in figure.axes:
            left, bottom, across, up = axes.get_position(original=True).bounds
            axes.set_position((left, bottom * height / taller, across, up * height / taller))
        figure.text(0.5, (height + 0.05) / taller, title, ha="center", va="bottom", size=11)
        figure.draw_without_rendering()  # ticks are made at the first draw, and keep its style
    # A notebook shows a figure by itself only once pyplot has been used.
    vars(figure)["_repr_png_"] = partial(_encode_png, figure)
    return figure


def _encode_png(figure: "Figure") -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=130)
    return data.getvalue()


def to_png(chart: Chart) -> bytes:
    """Render a chart as a PNG image, with its title."""
    from matplotlib.transforms import Bbox

    from testonce.report.charts import draw, wrap_label

    chart, fonts = _choose_fonts(chart)
    data = io.BytesIO()
    with _use_style(fonts):
        figure = draw(chart)
        width, height = figure.get_size_inches()
        title = wrap_label(chart.title, int(width * 11))
        figure.text(0.5, 1 + 0.05 / height, title, ha="center", va="bottom", size=11)
        frame = Bbox([[-0.1, -0.1], [width + 0.1, height + 0.35 + 0.2 * title.count("\n")]])
        figure.savefig(data, format="png", dpi=130, bbox_inches=frame)
    return data.getvalue()


@contextmanager
def _use_style(fonts: list[str] | None = None) -> Iterator[None]:
    """Apply the report's style alone, whatever the user's own matplotlib settings are."""
    import matplotlib.style

    from testonce.report.charts import STYLE

    style = STYLE | {"font.family": fonts} if fonts else STYLE
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        # In SVG, glyphs are only measured; the browser has its own fonts.
        missing_glyph = "Glyph .* missing|Matplotlib currently does not support"
        warnings.filterwarnings("ignore", missing_glyph, UserWarning)
        yield


def _choose_fonts(chart: Chart) -> tuple[Chart, list[str]]:
    """Return the chart and installed fonts that cover its text.

    A character that no font has is replaced by its code point, so that it is not drawn as a box.
    """
    from matplotlib.font_manager import findfont, fontManager

    from testonce.report.charts import FONT

    stored = chart.model_dump_json()
    fonts, missing = (
        [FONT],
        _find_missing_glyphs(findfont(FONT), {c for c in stored if not c.isascii()}),
    )
    for font in fontManager.ttflist:
        plain = font.weight == 400 and font.style == "normal" and "Last Resort" not in font.name
        if (
            missing
            and plain
            and (remaining := _find_missing_glyphs(font.fname, missing)) != missing
        ):
            fonts.append(font.name)
            missing = remaining
    spelt = stored.translate({ord(c): f"‹{ord(c):04X}›" for c in missing})
    return type(chart).model_validate_json(spelt), fonts


def _find_missing_glyphs(path: str, characters: set[str]) -> set[str]:
    from matplotlib.font_manager import get_font

    try:
        font = get_font(path)
    except (OSError, RuntimeError):  # listed in matplotlib's cache, but since removed
        return characters
    return {c for c in characters if not font.get_char_index(ord(c))}
