"""Render the report, the card, the figures and the CSV tables as files, by relative path."""

import csv
import io
import re

from testonce.config.operations import CardSettings
from testonce.core.estimate import Estimate
from testonce.core.record import Record
from testonce.core.section import Cell, Chart, MarkedText, ResultTable
from testonce.report import outline
from testonce.report.card import render_card
from testonce.report.gates import render_verdict
from testonce.report.html import render_report
from testonce.report.hub_metadata import move_metadata_to_end
from testonce.report.images import to_png
from testonce.report.privacy import LoggedContent

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
REPORT, CARD, VERDICT = "report.html", "model_card.md", "gates.md"
_PNG_SECTIONS = ("performance", "calibration")


def render_documents(record: Record, card: CardSettings, logged: LoggedContent) -> dict[str, bytes]:
    """Render the report, the card and the CSV files, and the gates' verdict if there are any."""
    return {
        **({VERDICT: render_verdict(record).encode()} if record.gates else {}),
        REPORT: render_report(record, card).encode(),
        CARD: render_card(record, card, logged).encode(),
        **{path: to_csv(table) for path, table in collect_csv_tables(record).items()},
    }


def adapt_for_mlflow(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return the files with a card that opens on its title. MLflow shows front matter as text."""
    if CARD not in files:
        return files
    return files | {CARD: move_metadata_to_end(files[CARD].decode()).encode()}


def render_figures(record: Record) -> dict[str, bytes]:
    """Render the charts that are also stored as PNG files."""
    return {path: to_png(chart) for path, chart in collect_figures(record).items()}


def collect_figures(record: Record) -> dict[str, Chart]:
    """Return the charts that are also stored as PNG files, by path."""
    record = outline.as_deployed(record)
    return {
        f"figures/{placed.file_stem(chart.name)}.png": chart
        for placed in outline.list_analysis_sections(
            record, outline.find_analysed_partition(record)
        )
        if placed.key in _PNG_SECTIONS
        for chart in placed.section.charts
    }


def collect_csv_tables(record: Record) -> dict[str, ResultTable]:
    """Return the sheets and the tables that are too long for the report, by path."""
    record = outline.as_deployed(record)
    parts = [*outline.list_score_sections(record), *outline.list_development_sections(record)]
    for partition in record.evidence:
        parts += outline.list_analysis_sections(record, partition)
    return {
        path: table
        for placed in parts
        for table in placed.section.tables
        if (path := placed.csv_path(table)) is not None
    }


def to_csv(table: ResultTable) -> bytes:
    """Render a table as CSV that a spreadsheet opens as it was written.

    It is UTF-8 with the byte order mark that Excel needs. A column of estimates becomes three,
    unrounded.
    """
    estimated = [
        any(isinstance(row[at], Estimate) for row in table.rows) for at in range(len(table.columns))
    ]
    header: list[str] = []
    for name, is_estimate in zip(table.columns, estimated, strict=True):
        header += [name, f"{name} low", f"{name} high"] if is_estimate else [name]

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escape_formula, header))
    for row in table.rows:
        writer.writerow(
            _escape_formula(field)
            for cell, is_estimate in zip(row, estimated, strict=True)
            for field in _to_csv_fields(cell, is_estimate)
        )
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _to_csv_fields(cell: Cell, is_estimate: bool) -> list[Cell]:
    if isinstance(cell, Estimate):
        return [cell.value, *(cell.ci or (None, None))]
    field = str(cell) if isinstance(cell, MarkedText) else cell
    return [field, None, None] if is_estimate else [field]


def _escape_formula(field: Cell) -> Cell:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{field}" if isinstance(field, str) and _FORMULA.match(field) else field
