"""Writing the report, the card, and the figures and tables beside them."""

from pathlib import Path

from testonce.config.report import CardSettings
from testonce.core.files import write_atomically
from testonce.core.record import Record
from testonce.report import outline
from testonce.report.card import render_card
from testonce.report.html import render_report
from testonce.report.images import to_png
from testonce.report.spreadsheet import to_csv

PICTURED_SECTIONS = ("performance", "calibration")


def write_report(record: Record, card: CardSettings, folder: Path) -> list[Path]:
    """Write every file and return their paths. A sheet that was edited is left, and not listed."""
    written = [
        write_atomically(folder / "report.html", render_report(record, card)),
        write_atomically(folder / "model_card.md", render_card(record, card)),
    ]
    for part in outline.analysis_parts(record, outline.analysed_partition(record)):
        if part.key in PICTURED_SECTIONS:
            for chart in part.section.charts:
                path = folder / "figures" / f"{part.file_stem(chart.name)}.png"
                written.append(write_atomically(path, to_png(chart)))

    parts = [*outline.score_parts(record), *outline.development_parts(record)]
    for partition in record.evidence:
        parts += outline.analysis_parts(record, partition)
    for part in parts:
        for table in part.section.tables:
            if (name := part.csv_path(table)) is not None:
                path, data = folder / name, to_csv(table)
                if not (table.sheet and path.exists() and path.read_bytes() != data):
                    written.append(write_atomically(path, data))
    return written
