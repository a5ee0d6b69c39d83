from xml.etree import ElementTree

import matplotlib
import pytest

from testonce.core.estimate import Estimate
from testonce.core.section import Line
from testonce.report.charts import draw
from testonce.report.images import to_png, to_svg
from tests.report import records
from tests.report.records import AWKWARD, changed

pytestmark = pytest.mark.filterwarnings("error")


def texts(chart):
    root = ElementTree.fromstring(to_svg(chart))
    return {element.text for element in root.iter() if element.tag.endswith("}text")}


@pytest.mark.parametrize("labels", [AWKWARD[1:7], AWKWARD[7:]])
@pytest.mark.parametrize(
    "make",
    [
        records.matrix,
        lambda labels: records.intervals("c", "$x$", labels),
        lambda labels: records.curve("c", "中文", labels),
    ],
)
def test_labels_stay_text(make, labels, caplog):
    assert texts(make(labels)) >= set(labels)
    assert to_png(make(labels)).startswith(b"\x89PNG")
    assert not caplog.records


def test_labels_that_no_font_has_still_differ_in_a_png():
    assert to_png(records.matrix(["\U00013000", "b"])) != to_png(
        records.matrix(["\U00013001", "b"])
    )


EMPTY = records.curve("c", "t", [])
UNDEFINED = Estimate(value=None, n=0, reason="no rows")


@pytest.mark.parametrize(
    "chart",
    [
        changed(EMPTY, lines=[]),
        changed(EMPTY, lines=[Line(label="", x=[], y=[])], log_x=True),
        changed(EMPTY, lines=[Line(label="one", x=[5], y=[1])], log_x=True, y_range=(1, 1)),
        changed(EMPTY, lines=[Line(label="a\x00\nb", x=[0, 1], y=[1, 1])], log_x=True),
        records.intervals("c", "t", []),
        changed(records.intervals("c", "t", ["x" * 500]), estimates=[UNDEFINED]),
        changed(records.matrix(["a", "b"]), counts=[[0, 0], [0, 0]]),
        records.matrix([str(n) for n in range(300)]),
    ],
)
def test_degenerate_charts_draw_without_a_warning(chart):
    assert chart.x_label in texts(chart)


def test_every_one_of_77_classes_is_named():
    labels = [f"intent_{n}" for n in range(77)]
    assert texts(records.matrix(labels)) >= set(labels)


def test_a_step_holds_each_value_back_to_the_point_before():
    chart = changed(EMPTY, lines=[Line(label="a", x=[0, 1, 2], y=[9, 5, 1], style="step")])
    corners = draw(chart).axes[0].lines[0].get_path().vertices.tolist()
    assert corners == [[0, 9], [0, 5], [1, 5], [1, 1], [2, 1]]


def test_the_users_matplotlib_settings_neither_matter_nor_change():
    chart = records.curve("c", "t", ["a"])
    expected = to_svg(chart)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert to_svg(chart) == expected
        assert matplotlib.rcParams["text.usetex"]
