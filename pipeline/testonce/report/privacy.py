"""Keeping personal data out of what is stored."""

from testonce.analyses.masking import mask
from testonce.config.report import ReportSettings
from testonce.core.record import Record
from testonce.core.section import Cell, Marked, Section, Table

LEFT_OUT = "Tables that quote rows are left out, because report.examples is false."


def redact(record: Record, settings: ReportSettings) -> Record:
    """Mask the tables that quote rows, or remove them. Doing it again changes nothing."""

    def clean(sections: dict[str, Section]) -> dict[str, Section]:
        change = _masked if settings.examples else _without_rows
        return {key: change(section) for key, section in sections.items()}

    evidence = {
        partition: found.model_copy(update={"sections": clean(found.sections)})
        for partition, found in record.evidence.items()
    }
    return record.model_copy(
        update={"development": clean(record.development), "evidence": evidence}
    )


def _masked_cell(cell: Cell) -> Cell:
    if isinstance(cell, Marked):
        # An address may lie across spans, and then the marks cannot stay.
        whole = "".join(text for text, _ in cell.spans)
        return cell if (masked := mask(whole)) == whole else masked
    # A column of phone numbers is read as integers, or as floats if it has gaps.
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        digits = str(int(cell))
        return cell if (masked := mask(digits)) == digits else masked
    return mask(cell) if isinstance(cell, str) else cell


def _masked_table(table: Table) -> Table:
    rows = [[_masked_cell(cell) for cell in row] for row in table.rows]
    return table.model_copy(update={"rows": rows})


def _masked(section: Section) -> Section:
    tables = [_masked_table(table) if table.quotes_rows else table for table in section.tables]
    return section.model_copy(update={"tables": tables})


def _without_rows(section: Section) -> Section:
    tables = [table for table in section.tables if not table.quotes_rows]
    if len(tables) == len(section.tables):
        return section
    return section.model_copy(update={"tables": tables, "text": [*section.text, LEFT_OUT]})
