"""Whether the prediction intervals hold as many targets as they promise, and where they do not."""

from testonce.analyses.context import Context
from testonce.analyses.grouping import largest_groups
from testonce.analyses.phrases import number, percent, with_interval
from testonce.analyses.rates import clearly_differs
from testonce.analyses.regression import bands
from testonce.core.estimate import Estimate
from testonce.core.section import Chart, Highlight, IntervalChart, Section, Table
from testonce.metrics.regression import Regressed
from testonce.splitting.split import VALIDATION
from testonce.stats.estimates import estimate

_TITLE = "Prediction intervals"
_COVERAGE, _WIDTH = "interval_coverage", "interval_width"
_MOST_GROUPS = 12
_MOST_DRAWN = 25
_MATTERS = 0.02
"""A shortfall in coverage that is worth a line on the first screen."""


def coverage(promised: float, context: Context[Regressed]) -> Section:
    if _COVERAGE not in context.metrics:
        reason = "Intervals are fitted on validation rows. Mark some in data.partition."
        return Section(title=_TITLE, status="not_applicable", text=[reason])
    outputs, level = context.outputs, f"{100 * promised:g}%"
    metrics = {name: context.metrics[name] for name in (_COVERAGE, _WIDTH)}
    whole, width = estimate(metrics, outputs.seeds, outputs.sample, context.measuring).values()
    if whole.value is None:
        reason = f"Coverage is not measured, as {whole.reason}."
        return Section(title=_TITLE, status="not_applicable", text=[reason])

    text = [
        f"The {level} intervals hold {with_interval(whole, percent)} of the targets, and are "
        f"{number(width.value)} wide."
    ]
    highlights = [Highlight(text=text[0])] if _falls_short(whole, promised, 1) else []
    measured = bands.measure(context, _parts(context), [_COVERAGE])
    parts = {name: found[_COVERAGE] for name, found in measured.items()}
    judged = {name: e for name, e in parts.items() if e.n >= context.settings.subgroups.small}
    short = [name for name, found in judged.items() if _falls_short(found, promised, len(judged))]
    if short:
        worst = min(short, key=lambda name: parts[name].value or 0.0)
        found = (
            f"The {level} intervals hold only {with_interval(parts[worst], percent)} of the "
            f"targets for {worst}."
        )
        text.append(f"{found} They have one width, so they cover less where errors are larger.")
        highlights = highlights or [Highlight(text=found, level="note")]
    text.append(_caveat(context))
    table = Table(
        name="coverage",
        title="Coverage",
        columns=["Rows", "Count", "Coverage"],
        rows=[[name, found.n, found] for name, found in {"all": whole, **parts}.items()],
    )
    drawn = dict(list({"all": whole, **judged}.items())[:_MOST_DRAWN])
    chart: Chart = IntervalChart(
        name="coverage_chart",
        title=f"Coverage of the {level} intervals",
        x_label="Share of targets within their interval",
        labels=list(drawn),
        estimates=list(drawn.values()),
        reference=promised,
    )
    return Section(title=_TITLE, text=text, highlights=highlights, charts=[chart], tables=[table])


def _falls_short(found: Estimate, promised: float, among: int) -> bool:
    is_low = found.value is not None and found.value < promised - _MATTERS
    return is_low and clearly_differs(found, promised, among)


def _parts(context: Context[Regressed]) -> bands.Bands:
    outputs, times = context.outputs, context.rows.times
    cuts = {"predictions ": bands.by_size(outputs.seeds[0].prediction)}
    if times is not None:
        cuts["the period "] = bands.by_period(times)
    for column, groups in outputs.subgroups.items():
        kept = largest_groups(groups, _MOST_GROUPS)
        cuts[f"{column} = "] = {n: kept[rows] for n, rows in bands.by_name(groups[kept]).items()}
    return {
        lead + name: rows
        for lead, cut in cuts.items()
        if len(cut) > 1
        for name, rows in cut.items()
    }


def _caveat(context: Context[Regressed]) -> str:
    sentences = ["The promise is for rows that are drawn like the validation rows, on average."]
    if context.rows.times is not None:
        sentences.append("Drift over time can break it.")
    if context.rows.groups is not None:
        sentences.append("With few groups, one sample's coverage can be far from it.")
    if context.outputs.partition == VALIDATION:
        sentences.append(
            "Here each fifth of the rows has intervals from the other four, so coverage is near "
            "the promise by construction. The test rows are the check."
        )
    return " ".join(sentences)
