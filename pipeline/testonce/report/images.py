"""Charts as inline SVG for the report, and as PNG for MLflow's artifact viewer."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

from testonce.core.section import Chart
from testonce.report.charts import FONT_SIZE, INK, MUTED, draw

_FONT = "DejaVu Sans"  # ships with matplotlib
_STYLE: dict[str, Any] = {
    "font.family": _FONT,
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
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in
       {"color": MUTED, "major.size": 0, "labelsize": FONT_SIZE - 0.5}.items()},
}  # fmt: skip


def to_svg(chart: Chart) -> str:
    """An `svg` element that can share a page with others. Its text is escaped."""
    text = io.StringIO()
    with _styled():
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        draw(chart).savefig(text, format="svg", metadata=metadata)
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    # Its style sheet would apply to the whole page, and its group ids repeat from chart to chart.
    svg = re.sub(r"<style.*?</style>", "", svg, count=1, flags=re.DOTALL)
    return re.sub(r'<g id="[^"]*"', "<g", svg)


def to_png(chart: Chart) -> bytes:
    data = io.BytesIO()
    with _styled():
        figure = draw(chart)
        title = figure.text(0.5, 1.02, " ".join(chart.title.split()), ha="center", size=10.5)
        title.set_fontweight("bold")
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                _find_fonts(text)
        figure.savefig(data, format="png", dpi=130, bbox_inches="tight")
    return data.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    """Our style alone, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # In SVG, glyphs are only measured; the browser has its own fonts.
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from font|Matplotlib currently does not"
        )
        yield


def _find_fonts(text: Text) -> None:
    """Fall back on installed fonts, and spell out a character that none has, rather than a box."""
    families, missing = [_FONT], _lacking(findfont(_FONT), set(text.get_text()) - {"\n"})
    for font in fontManager.ttflist:
        if not missing:
            break
        if font.name.startswith("Last Resort"):
            continue
        if (still := _lacking(font.fname, missing)) != missing:
            families.append(font.name)
            missing = still
    text.set_fontfamily(families)
    text.set_text(text.get_text().translate({ord(c): ascii(c)[1:-1] for c in missing}))


def _lacking(path: str, characters: set[str]) -> set[str]:
    try:
        font = get_font(path)
    except (OSError, RuntimeError):  # listed in matplotlib's cache, but since removed
        return characters
    return {c for c in characters if not font.get_char_index(ord(c))}
