"""Upgrade the sections of a stored record, so that readers need to know one form only.

Release 0.1.0 stored no named values. Its results have to be found by heading and position, which
is safe here since the tables of that release never change.
"""

from testonce.core.estimate import Estimate
from testonce.core.section import ColumnName, ResultTable, Section

_SWITCHES = {
    key: f"analyses.{key}"
    for key in ("subgroups", "slices", "errors", "robustness", "shift", "explanations")
} | {"fairness": "analyses.subgroups"}
"""The keys that turn analyses on, which the release's sections did not name."""


def add_named_values(sections: dict[str, Section]) -> dict[str, Section]:
    """Return the sections with the named values that the scorecard reads, where they lack them.

    Parameters
    ----------
    sections : dict of str to Section
        The sections of one partition, by the key of their analysis.

    Returns
    -------
    dict of str to Section
        The same sections in the same order. Values that are already named stay as they are.

    Examples
    --------
    >>> rows = [["model", Estimate(value=0.25, n=8)]]
    >>> table = ResultTable(name="rates", title="Outputs", columns=["System", "Toxic"], rows=rows)
    >>> stored = {"toxicity": Section(title="Toxicity", tables=[table])}
    >>> add_named_values(stored)["toxicity"].overall.value
    0.25
    """
    return {key: _upgrade_section(key, section) for key, section in sections.items()}


def _upgrade_section(key: str, section: Section) -> Section:
    if section.text == ["It is switched off."] and key in _SWITCHES:
        return Section.switched_off(section.title, f"{_SWITCHES[key]}=true")
    if key == "robustness":
        return section.model_copy(update={"tables": [*map(_name_columns, section.tables)]})
    if key in ("toxicity", "stereotypes") and section.overall is None:
        return section.model_copy(update={"overall": _find_overall_rate(section)})
    return section


def _name_columns(table: ResultTable) -> ResultTable:
    """Name the columns of a table of robustness tests, and leave any other table alone."""
    change = next((title for title in table.columns if title.startswith("Change in ")), None)
    if table.named_columns or table.quotes_rows or change is None:
        return table
    names: dict[ColumnName, str] = {"test": table.columns[0]}
    if "Strength" in table.columns:
        names["strength"] = "Strength"
    names["accuracy_change" if "Other answer" in table.columns else "change"] = change
    return table.model_copy(update={"named_columns": names})


def _find_overall_rate(section: Section) -> Estimate | None:
    """Return the first rate in the first row, which is of the evaluated system or of all pairs."""
    for table in section.tables:
        if table.name == "rates" and isinstance(rate := table.rows[0][1], Estimate):
            return rate
    return None
