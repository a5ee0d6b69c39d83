"""Keep personal data out of what is stored, and say what the stored files contain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from testonce.config.operations import ReportSettings
from testonce.core.binning import CROSS
from testonce.core.record import Record
from testonce.core.section import Cell, MarkedText, ResultTable, Section
from testonce.utils.pii import mask, remove_quoted_values

LEFT_OUT = "Tables that quote rows are left out, because report.examples is false."
KEPT_LOCAL = "Tables that quote rows are only in the folder where the run was made."
_VALUES_KEPT_LOCAL = "Tables that name categories, words or raters are only in the run's folder."
_GROUPS_KEPT_LOCAL = "This names single groups, so it is only in the run's folder."
_SEE_FOLDER = "The report in the run's folder names the value, and the way out."


@dataclass(frozen=True)
class LoggedContent:
    """What a run sends to its MLflow store."""

    rows: bool = True
    """Whether it sends raw ids, and the quoted rows and texts that it has."""
    examples: bool = True
    """Whether it has tables that quote rows."""
    texts: bool = False
    """Whether its targets and predictions are texts."""
    earlier_rows: bool = False
    """Whether an earlier stage sent rows, though this one does not."""

    def describe(self, record: Record) -> Iterator[str]:
        """Yield the sentences in which the model card says what the artifacts contain."""
        if not (self.rows and self.examples):
            yield "No table or sheet quotes rows."
        else:
            yield (
                "Tables and sheets quote rows. E-mail addresses, phone and card numbers are masked "
                "in them, and names and street addresses are not."
            )
        ids = "as it was written" if self.rows else "as a hash"
        if not self.texts:
            yield f"predictions.parquet has each row's target and prediction, and any id {ids}."
        else:
            texts = "every reference and output in full" if self.rows else "no reference or output"
            yield f"predictions.parquet has {texts}, and any id {ids}."
        if self.earlier_rows:
            yield "Sheets and tables that were logged at an earlier stage may still quote rows."
        yield (
            "Column names, class labels, the names of subgroups and of raters, and common "
            "categories and words appear as they were written."
            if self.rows
            else "Column names, class labels, the names of subgroups, and summaries of numbers and "
            "dates appear as they were written. No other category, word or rater is named."
        )
        if record.system is not None and record.system.model_uri is not None:
            yield (
                "The frozen model holds what it learned. The built-in encoding keeps categories, "
                "words and users' ids as hashes, and items' ids as written. A prompt keeps its "
                "examples as whole rows, and your own estimator whatever it stores."
            )
        if record.test_set is not None:
            yield "The ledger has hashes of the rows. A hash lets someone confirm a guess."


def redact(record: Record, settings: ReportSettings) -> Record:
    """Mask the tables that quote rows, or remove them. Doing it again changes nothing."""
    return _map_sections(
        record, _mask_section if settings.examples else partial(_without_rows, LEFT_OUT)
    )


def without_quoted_rows(record: Record) -> Record:
    """Return the record for a store that gets no rows, and no value that may identify a person.

    No count can show that a category or a word is not one person's, so only the names of columns,
    classes, systems and subgroups stay.
    """
    record = _without_single_groups(_map_sections(record, partial(_without_rows, KEPT_LOCAL)))
    unquote = partial(remove_quoted_values, known=_collect_public_names(record))
    checks, stopped = dict(record.checks), record.stopped
    for name, finding in record.checks.items():
        if (message := unquote(finding.message)) != finding.message:
            remedy = finding.remedy and _SEE_FOLDER  # it may name the value as a setting
            checks[name] = finding.model_copy(update={"message": message, "remedy": remedy})
            if stopped and finding.remedy:
                stopped = stopped.replace(finding.remedy, _SEE_FOLDER)
    changes = {
        "checks": checks,
        "stopped": stopped and unquote(stopped),
        "warnings": [*map(unquote, record.warnings)],
        "data": record.data.model_copy(update={"notes": [*map(unquote, record.data.notes)]}),
    }
    return _map_sections(record.model_copy(update=changes), partial(_without_values, unquote))


def _collect_public_names(record: Record) -> set[str]:
    """Return the names of columns, classes, systems and subgroups, which any store may get."""
    names = {
        record.data.source,
        *record.data.columns,
        *_iterate_strings(record.problem.model_dump()),
    }
    for evaluation in record.evidence.values():
        names |= {
            *evaluation.systems,
            *(name for groups in evaluation.subgroups.values() for name in groups),
        }
    return names


def _without_values(unquote: Callable[[str], str], section: Section) -> Section:
    """Remove every category, word and rater's name from a section."""
    phrases = section.anonymous.phrases if section.anonymous else {}

    def change(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: change(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [*map(change, value)]
        if not isinstance(value, str):
            return value
        for phrase in sorted(phrases, key=len, reverse=True):
            value = value.replace(phrase, phrases[phrase])
        return unquote(value)

    tables = [table for table in section.tables if not table.names_values]
    text = [*section.text, *[_VALUES_KEPT_LOCAL] * (len(tables) < len(section.tables))]
    shown = section.model_copy(update={"tables": tables, "text": text})
    carried = section.anonymous.carried if section.anonymous else section.carried
    values = change(shown.model_dump(exclude={"carried", "anonymous"}))
    return Section.model_validate(values | {"carried": carried})


def _without_single_groups(record: Record) -> Record:
    """Leave out what names the subgroups of `data.group` or `data.id`, such as speakers."""
    columns = {name for name, role in record.data.columns.items() if role in ("id", "group")}
    names = {
        name
        for evaluation in record.evidence.values()
        for column in columns & evaluation.subgroups.keys()
        for name in evaluation.subgroups[column]
    }
    if not names:
        return record

    def names_a_group(value: Any) -> bool:
        text = "\n".join(_iterate_strings(value))
        return any(column in text for column in columns) and any(name in text for name in names)

    def hide(section: Section) -> Section:
        if not names_a_group(section.model_dump()):
            return section
        return Section(title=section.title, text=[_GROUPS_KEPT_LOCAL])

    record = _map_sections(record, hide)
    evidence = {}
    for partition, evaluation in record.evidence.items():
        kept = {
            c: each
            for c, each in evaluation.subgroups.items()
            if columns.isdisjoint(c.split(CROSS))
        }
        evidence[partition] = evaluation.model_copy(update={"subgroups": kept})
    gates = [
        gate.model_copy(update={"message": _GROUPS_KEPT_LOCAL})
        if names_a_group(gate.message)
        else gate
        for gate in record.gates
    ]
    stopped = _GROUPS_KEPT_LOCAL if names_a_group(record.stopped) else record.stopped
    return record.model_copy(update={"evidence": evidence, "gates": gates, "stopped": stopped})


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield every string in nested lists and dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(inner)


def _map_sections(record: Record, change: Callable[[Section], Section]) -> Record:
    """Return the record with `change` applied to each of its sections."""

    def clean(sections: dict[str, Section]) -> dict[str, Section]:
        return {key: change(section) for key, section in sections.items()}

    evidence = {
        partition: evaluation.model_copy(update={"sections": clean(evaluation.sections)})
        for partition, evaluation in record.evidence.items()
    }
    return record.model_copy(
        update={"development": clean(record.development), "evidence": evidence}
    )


def _mask_cell(cell: Cell) -> Cell:
    if isinstance(cell, MarkedText):
        # An address may lie across spans, and then the marks cannot stay.
        whole = "".join(text for text, _ in cell.spans)
        return cell if (masked := mask(whole)) == whole else masked
    # A column of phone numbers is read as integers, or as floats if it has gaps.
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        digits = str(int(cell))
        return cell if (masked := mask(digits)) == digits else masked
    return mask(cell) if isinstance(cell, str) else cell


def _mask_table(table: ResultTable) -> ResultTable:
    rows = [[_mask_cell(cell) for cell in row] for row in table.rows]
    return table.model_copy(update={"rows": rows})


def _mask_section(section: Section) -> Section:
    tables = [_mask_table(table) if table.quotes_rows else table for table in section.tables]
    return section.model_copy(update={"tables": tables})


def _without_rows(reason: str, section: Section) -> Section:
    tables = [table for table in section.tables if not table.quotes_rows]
    charts = [each for each in section.charts if not (each.kind == "lines" and each.quotes_rows)]
    reasons = [reason] * (len(tables) < len(section.tables))
    reasons += [reason.replace("Tables", "Charts")] * (len(charts) < len(section.charts))
    if not reasons:
        return section
    changes = {"tables": tables, "charts": charts, "text": [*section.text, *reasons]}
    return section.model_copy(update=changes)
