"""Define `Section`, the result of an analysis, and the tables and charts in it.

They are plain values, which the report and MLflow both render. Every string is plain text and may
come from the user's data, so renderers escape it. A cell's value stands in quotation marks, or else
the table or the section says that it names one.
"""

from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from testonce.core.estimate import Estimate
from testonce.core.types import Value

ROC, PRECISION_RECALL, RELIABILITY = "roc", "precision_recall", "reliability"
"""The names of the line charts whose first line is also logged to MLflow as a series."""
SEARCH_HISTORY = "history"
"""The name of the tuning chart."""
CANDIDATE_SCORES, BEST_SO_FAR = "candidate", "best so far"
"""The labels of the tuning chart's two lines."""

TRAINING = "training"
"""The key of the section with a user's training curves, whose lines are labelled `seed N`."""

Mark = Literal["same", "removed", "added"]


class MarkedText(Value):
    """Text with its differences from another marked. The spans hold the spaces too."""

    spans: list[tuple[str, Mark]]

    def __str__(self) -> str:
        """Return the text with its marks in the notation of `wdiff`."""
        forms = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}
        return "".join(forms[mark].format(text) for text, mark in self.spans)


Cell = Estimate | MarkedText | bool | int | float | str | None

ColumnName = Literal["test", "strength", "change", "accuracy_change"]
"""In a table of robustness tests: what was changed, how much, and the change in the primary
metric, or in accuracy where the tests always measure that."""

RATES_TABLE = "rates"
"""The name of the table of rates in an LLM check."""


class ResultTable(Value):
    """A table in a section of the report."""

    name: str
    """Unique in its section, and safe as a file name: never made from the user's data."""
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str | None = None
    quotes_rows: bool = False
    """It shows values of single rows, so `report.examples=false` keeps it out of every artifact."""
    names_values: bool = False
    """It names categories, words or raters. Any may be a person, so a shared store gets none."""
    sheet: bool = False
    """It is meant to be filled in: written as NAME.csv, and only mentioned in the report."""
    named_columns: dict[ColumnName, str] = Field(default={}, exclude_if=lambda names: not names)
    """The heading of each column that a program reads, which frees the wording and order."""

    @model_validator(mode="after")
    def _check_named_columns(self) -> Self:
        for name, heading in self.named_columns.items():
            if self.columns.count(heading) != 1:
                raise ValueError(f"The column {name!r} needs exactly one heading {heading!r}.")
        return self

    def read_named_cells(self) -> list[dict[ColumnName, Cell]]:
        """Return each row's cells in the named columns, by name."""
        places = {name: self.columns.index(title) for name, title in self.named_columns.items()}
        return [{name: row[place] for name, place in places.items()} for row in self.rows]


class Line(Value):
    """One series of a line chart, with an optional band from `low` to `high`."""

    label: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    style: Literal["line", "step", "points", "marked", "reference"] = "line"
    """A step holds each y back to the x before it. A reference is a guide, such as chance."""


class LineChart(Value):
    """A chart of one or more series over a shared x axis."""

    kind: Literal["lines"] = "lines"
    name: str
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    log_x: bool = False
    y_range: tuple[float, float] | None = None
    note: str | None = None
    quotes_rows: bool = Field(default=False, exclude_if=lambda quotes: not quotes)
    """It shows values of single rows, and is left out wherever such a table is."""


class IntervalChart(Value):
    """A forest plot: one labelled estimate a line, with its interval."""

    kind: Literal["intervals"] = "intervals"
    name: str
    title: str
    x_label: str
    labels: list[str]
    estimates: list[Estimate]
    reference: float | None = None
    note: str | None = None


class MatrixChart(Value):
    """A heat map of counts with the same labels on both axes, such as a confusion matrix."""

    kind: Literal["matrix"] = "matrix"
    name: str
    title: str
    x_label: str
    y_label: str
    labels: list[str]
    counts: list[list[float]]
    note: str | None = None


Chart = LineChart | IntervalChart | MatrixChart


class Highlight(Value):
    """One sentence for the report's first screen, the card's failure modes and the terminal."""

    text: str
    level: Literal["warning", "note"] = "warning"
    leads: bool = False
    """Whether it makes the other findings moot, and so comes before all of them."""
    harm: float | None = Field(default=None, exclude_if=lambda harm: harm is None)
    """For a finding about some of the rows: their share of all rows, times how much worse they
    fare. None for a finding about the model as a whole, which ranks before these."""


class OperatingPoint(Value):
    """What one decision rule does for one class. Counts are shares of all rows."""

    threshold: float | None
    true_positives: float
    false_positives: float
    false_negatives: float
    errors: float
    """The errors in any class."""
    cost: float | None = None
    """The mean cost of a row, where costs are stated."""


class OperatingCurve(Value):
    """What each threshold on one class's score gives on the validation rows."""

    label: str
    rows: int
    points: list[OperatingPoint]
    """In ascending order of their thresholds."""
    chosen: OperatingPoint
    """The decisions of the rule in use, which need not be a threshold."""


class Anonymisation(Value):
    """What changes in a section for a shared store, which gets no category, word or rater."""

    phrases: dict[str, str]
    """Each phrase that names one outside quotation marks, and what stands in its place."""
    carried: JsonValue = None


class Section(Value):
    """The result of one analysis: its conclusion in words, with charts and tables.

    Examples
    --------
    >>> table = ResultTable(name="counts", title="Rows", columns=["Label", "n"], rows=[["yes", 12]])
    >>> Section(title="Labels", text=["12 rows are positive."], tables=[table]).status
    'done'
    >>> Section.not_applicable("Labels", "There is no target.").status
    'not_applicable'
    """

    title: str
    status: Literal["done", "not_applicable", "off", "failed"] = "done"
    text: list[str] = []
    """Paragraphs, the conclusion first. Unless the status is done, they give the reason."""
    highlights: list[Highlight] = []
    charts: list[Chart] = []
    tables: list[ResultTable] = []
    overall: Estimate | None = Field(default=None, exclude_if=lambda estimate: estimate is None)
    """The one number that sums up the section, where a scorecard shows it."""
    thresholds: list[OperatingCurve] = Field(default=[], exclude_if=lambda curves: not curves)
    """The curves of the threshold explorer. They are never measured on test rows."""
    carried: JsonValue = None
    """What the analysis chose on validation and needs again on test. Never rendered."""
    anonymous: Anonymisation | None = None

    @classmethod
    def not_applicable(cls, title: str, reason: str) -> Self:
        """Return the section of an analysis that cannot run here, with the reason."""
        return cls(title=title, status="not_applicable", text=[reason])

    @classmethod
    def switched_off(cls, title: str, setting: str) -> Self:
        """Return the section of an analysis that is off, with the setting that turns it on."""
        return cls(title=title, status="off", text=[f"It is switched off. {setting} turns it on."])

    def lines(self, chart_name: str) -> list[Line]:
        """Return the lines of the line chart with this name, or none if there is no such chart."""
        charts = (chart for chart in self.charts if chart.name == chart_name)
        return next((chart.lines for chart in charts if chart.kind == "lines"), [])
