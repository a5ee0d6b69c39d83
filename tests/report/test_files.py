import csv
import io

import pytest
from PIL import Image

from testonce.config.report import CardSettings
from testonce.core.estimate import Estimate
from testonce.core.section import Table
from testonce.report.files import write_report
from testonce.report.spreadsheet import to_csv
from tests.report import records


def read(data):
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_the_files_of_a_tested_run(tmp_path):
    written = write_report(records.at_test(), CardSettings(), tmp_path)
    assert set(written) == {path for path in tmp_path.rglob("*") if path.is_file()}
    assert {path.relative_to(tmp_path).as_posix() for path in written} == {
        "report.html",
        "model_card.md",
        *(f"figures/test_performance_{name}.png" for name in ("confusion", "roc", "pr")),
        "figures/test_calibration_reliability.png",
        *(
            f"tables/{p}_errors_{t}.csv"
            for p in ("validation", "test")
            for t in ("review", "suspects")
        ),
    }
    with Image.open(tmp_path / "figures/test_performance_roc.png") as image:
        assert image.width > 500
    assert len(read((tmp_path / "tables/test_errors_suspects.csv").read_bytes())) == 1 + 130
    assert "tables/test_errors_suspects.csv" in (tmp_path / "report.html").read_text("utf-8")


def test_a_sheet_that_was_filled_in_is_kept(tmp_path):
    record = records.without_charts(records.at_freeze())
    sheet = tmp_path / "tables/validation_errors_review.csv"
    table = tmp_path / "tables/validation_errors_suspects.csv"
    write_report(record, CardSettings(), tmp_path)
    assert sheet in write_report(record, CardSettings(), tmp_path)
    sheet.write_text("my work")
    table.write_text("stale")
    assert sheet not in write_report(record, CardSettings(), tmp_path)
    assert sheet.read_text() == "my work"
    assert table.read_bytes() != b"stale"


def test_very_many_classes_go_to_a_file(tmp_path):
    record = records.without_charts(records.at_test([f"class {n}" for n in range(150)]))
    write_report(record, CardSettings(), tmp_path)
    assert len(read((tmp_path / "tables/test_metrics_classes.csv").read_bytes())) == 1 + 150


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "\t1", "\r=1", "＝1"])
def test_a_formula_stays_text(text):
    table = Table(name="t", title="", columns=[text], rows=[[text]])
    assert read(to_csv(table)) == [[f"'{text}"], [f"'{text}"]]


def test_other_cells_are_written_as_they_are():
    rows = [
        ['a,"b"\nहिंदी', -1.5, Estimate(value=0.123456, ci=(-0.1, 0.2), n=9)],
        ["a=b", None, Estimate(value=None, n=0, reason="no rows")],
    ]
    assert read(to_csv(Table(name="t", title="", columns=["text", "x", "gain"], rows=rows))) == [
        ["text", "x", "gain", "gain low", "gain high"],
        ['a,"b"\nहिंदी', "-1.5", "0.123456", "-0.1", "0.2"],
        ["a=b", "", "", "", ""],
    ]
