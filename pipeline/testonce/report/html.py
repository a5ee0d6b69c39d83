"""Render reports as single HTML pages that need no other file and no network."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from testonce.config.operations import CardSettings
from testonce.core import format as numbers
from testonce.core.estimate import Estimate
from testonce.core.record import Record
from testonce.core.section import Chart, IntervalChart, MarkedText, MatrixChart, Section
from testonce.report import outline, tables, verdict, wording
from testonce.report.card import collect_statements
from testonce.report.explorer import build_explorers
from testonce.report.findings import find_worst_problem, rank_findings
from testonce.report.images import to_svg
from testonce.report.ranking import RunRanking

_MAX_UNFOLDED_LABELS = 24


def render_report(record: Record, card: CardSettings) -> str:
    """Render a run's report, with the scores of the model to deploy."""
    record = outline.as_deployed(record)
    analysed = outline.find_analysed_partition(record)
    findings = rank_findings(record)
    worst = find_worst_problem(record, findings)
    return _render(
        "report.html",
        record=record,
        stopped=verdict.list_stop_reasons(record),
        checks=verdict.sort_checks(record),
        score=verdict.build_headline_score(record),
        conclusions=verdict.list_conclusions(record),
        command=verdict.suggest_next_command(record),
        worst=worst,
        others=[finding for finding in findings if finding is not worst],
        looks=verdict.describe_looks(record),
        scores=outline.list_score_sections(record),
        analysed_rows=analysed and wording.describe_rows(record, analysed),
        analyses=outline.list_analysis_sections(record, analysed),
        development=outline.list_development_sections(record),
        explorers=partial(build_explorers, record),
        primary=record.primary and wording.get_metric_title(record, record.primary),
        statements=collect_statements(card),
        limits=card.limits,
    )


def render_comparison(
    title: str, sections: Mapping[str, Section], eyebrow: str = "Comparison"
) -> str:
    """Render a page of sections alone. No files lie beside it, so its tables are shown whole."""
    return _render("comparison.html", title=title, sections=sections, eyebrow=eyebrow)


def render_rankings(
    title: str,
    rankings: Sequence[RunRanking],
    sections: Sequence[Section] = (),
    *,
    eyebrow: str,
    stopped: str | None = None,
) -> str:
    """Render a page that ranks the jobs of a sweep or compared runs, with any sections below."""
    return _render(
        "ranking.html",
        title=title,
        rankings=rankings,
        sections=sections,
        eyebrow=eyebrow,
        stopped=stopped,
    )


def prepare_rendering() -> None:
    """Compile the report's templates, and load matplotlib and its fonts, ahead of their use."""
    for template in ("report.html", "page.html", "parts.html"):
        _get_environment().get_template(template)
    to_svg(MatrixChart(name="empty", title="", labels=["a"], counts=[[1]], x_label="", y_label=""))


def draw_charts_ahead(record: Record) -> None:
    """Draw a report's charts, which this process then need not do for `render_report`."""
    record = outline.as_deployed(record)
    analyses = outline.list_analysis_sections(record, outline.find_analysed_partition(record))
    for placed in (*analyses, *outline.list_development_sections(record)):
        for chart in placed.section.charts:
            to_svg(chart)


def _render(template: str, **values: Any) -> str:
    return _get_environment().get_template(template).render(values)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("testonce.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        numbers=numbers, tables=tables, wording=wording, preview_rows=outline.PREVIEW_ROWS
    )
    environment.filters["svg_with_width"] = _render_chart
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    environment.tests["marked"] = lambda cell: isinstance(cell, MarkedText)
    environment.tests["tall"] = _is_tall
    environment.tests["matrix"] = lambda chart: isinstance(chart, MatrixChart)
    return environment


def _render_chart(chart: Chart) -> tuple[Markup, float]:
    """Return the chart's SVG and its width in points."""
    svg = to_svg(chart)
    width = re.search(r'width="([\d.]+)pt"', svg)
    assert width is not None
    return Markup(svg), float(width[1])


def _is_tall(chart: Chart) -> bool:
    return isinstance(chart, IntervalChart) and len(chart.labels) > _MAX_UNFOLDED_LABELS
