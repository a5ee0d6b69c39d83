"""Measure the model on data from other domains, and whether its confidence detects the shift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from testonce.config.data import ReadSettings
from testonce.core.estimate import Estimate
from testonce.core.format import (
    format_count,
    format_number,
    join_names,
    join_sentences,
    with_interval,
)
from testonce.core.outputs import P, Sample
from testonce.core.section import Cell, Chart, Highlight, IntervalChart, ResultTable, Section
from testonce.core.types import Floats
from testonce.data.table import Table as DataTable
from testonce.inspection.context import Context
from testonce.inspection.decision_reader import PredictionReader
from testonce.inspection.external_rows import ExternalRows, read_external_table, to_external_rows
from testonce.inspection.probing import ReadableModel, skip_without_model
from testonce.inspection.rates import get_binary_metrics, to_binary
from testonce.metrics.row_columns import attach_columns
from testonce.stats.estimates import estimate, scale_total

_TITLE = "Other domains"
_EXTRA_METRICS = ("accuracy", "ece", "mean_error", "interval_coverage")
_FALSE_ALARM_RATE = 0.05
_MIN_GOOD_AUROC = 0.8
"""The AUROC from which confidence is said to tell a set apart."""


@dataclass(frozen=True)
class _DomainResult:
    """The model's metrics on one set, and how well its confidence tells that set apart."""

    name: str
    rows: int
    metrics: dict[str, Estimate]
    """Empty if the set has no labels."""
    auroc: Estimate | None = None
    caught: float | None = None
    """The share of rows that get less confidence than all but a few of the model's own."""


def analyse_shift(context: Context[P], reader: PredictionReader[P]) -> Section:
    """Measure the deployed model on each of `analyses.shift.sets`."""
    if context.probe is None:
        return skip_without_model(_TITLE)
    settings = context.settings.shift
    if not settings.sets:
        reason = "No other domain is given. Name one with analyses.shift.sets={name: path}."
        return Section.not_applicable(_TITLE, reason)
    model = ReadableModel(context, context.probe, reader)
    read = {name: _load_rows(model, name, path) for name, path in settings.sets.items()}
    remarks = [remark for _, remark in read.values() if remark]
    sets = {name: rows for name, (rows, _) in read.items() if len(rows)}
    if not sets:
        return Section(title=_TITLE, status="not_applicable", text=["No row is left.", *remarks])

    positions = np.sort(model.sample_positions(settings.rows))
    internal = context.outputs.seeds[0].take(positions)
    sample = replace(context.outputs.sample.take(positions), weights=None, folds=None)
    reference = _DomainResult(
        context.outputs.partition, len(internal), _estimate_metrics(context, internal, sample)
    )
    predictions = [
        attach_columns(payload, [model.metric], rows.metric_columns)
        for payload, rows in zip(
            model.predict_each([rows.frame for rows in sets.values()]), sets.values(), strict=True
        )
    ]
    measured = [
        _measure_domain(context, reader, name, rows, external, internal, sample)
        for (name, rows), external in zip(sets.items(), predictions, strict=True)
    ]
    if model.metric.grows_with_rows(internal):
        measured = [_scale_primary(context, domain, len(internal)) for domain in measured]
        remarks.append(
            f"{model.metric.title} is a total, so each set's is scaled to the "
            f"{format_count(len(internal), 'row')} of {reference.name}."
        )
    worse = [domain for domain in measured if _is_clearly_worse(context, domain, reference)]
    return Section(
        title=_TITLE,
        text=[*(_describe_domain(context, domain, reference) for domain in measured), *remarks],
        highlights=_warn_of_worst(context, worse, reference),
        charts=_plot(context, reference, measured),
        tables=[_tabulate(context, reference, measured)],
    )


def read_domain(name: str, path: str, read_settings: ReadSettings) -> tuple[DataTable, str]:
    """Read a set as the main table is read, and return it with the key that names it."""
    key = f"analyses.shift.sets.{name}"
    # A checksum, a query and a loader that takes no path all belong to the main table alone.
    loader = None if read_settings.path is None else read_settings.loader
    read_settings = read_settings.model_copy(
        update={"path": path, "checksum": [], "sql": None, "loader": loader}
    )
    return read_external_table(read_settings, key), key


def _load_rows(model: ReadableModel[P], name: str, path: str) -> tuple[ExternalRows, str | None]:
    """Return a set's rows to measure, and a sentence on those that need a caveat."""
    rows = to_external_rows(model, *read_domain(name, path, model.context.read_settings))
    order = np.argsort(rows.keys, kind="stable")
    allowed = order[~rows.sealed[order]]
    kept = rows.take(allowed[: model.context.settings.shift.rows])
    unlabelled = ~kept.labelled & ~kept.unknown_label & kept.labelled.any()
    facts = [
        (rows.sealed.sum(), "of the sealed test set, left out"),
        (len(allowed) - len(kept), "beyond analyses.shift.rows, left out at random"),
        (
            kept.unknown_label.sum(),
            "with a label that the model does not know, used only for confidence",
        ),
        (unlabelled.sum(), "without a label, used only for confidence"),
        (kept.fitted_on.sum(), "that the model was fitted on, which flatters it"),
    ]
    phrases = [f"{format_count(int(count), 'row')} {what}" for count, what in facts if count]
    return kept, f"{name} has {'; '.join(phrases)}." if phrases else None


def _estimate_metrics(context: Context[P], predictions: P, sample: Sample) -> dict[str, Estimate]:
    names = dict.fromkeys(n for n in (context.primary, *_EXTRA_METRICS) if n in context.metrics)
    return estimate(
        {n: context.metrics[n] for n in names}, [predictions], sample, context.metric_settings
    )


def _measure_domain(
    context: Context[P],
    reader: PredictionReader[P],
    name: str,
    rows: ExternalRows,
    external: P,
    internal: P,
    internal_sample: Sample,
) -> _DomainResult:
    known = np.flatnonzero(rows.labelled)
    metrics = (
        _estimate_metrics(context, external.take(known), rows.take(known).sample)
        if len(known)
        else {}
    )
    internal_value, external_value = (
        reader.compute_confidence(internal),
        reader.compute_confidence(external),
    )
    if internal_value is None or external_value is None:
        reason = "the model gives no scores"
        return _DomainResult(
            name, len(rows), metrics, Estimate(value=None, n=len(rows), reason=reason)
        )
    auroc = _estimate_auroc(context, internal_value, external_value, internal_sample, rows.sample)
    caught = float(
        np.mean(external_value < np.quantile(internal_value, _FALSE_ALARM_RATE, method="lower"))
    )
    return _DomainResult(name, len(rows), metrics, auroc, caught)


def _scale_primary(context: Context[P], domain: _DomainResult, rows: int) -> _DomainResult:
    if (total := domain.metrics.get(context.primary)) is None:
        return domain
    return replace(domain, metrics=domain.metrics | {context.primary: scale_total(total, rows)})


def _estimate_auroc(
    context: Context[P],
    internal_value: Floats,
    external_value: Floats,
    internal: Sample,
    external: Sample,
) -> Estimate:
    """Estimate the chance that an external row gets less confidence than one of the model's own."""
    confidence = np.concatenate([internal_value, external_value])
    is_external = np.arange(len(confidence)) >= len(internal_value)
    scores = np.column_stack([confidence, -confidence])
    payload = replace(to_binary(is_external, is_external), scores=scores, probabilistic=False)
    units = np.concatenate([internal.units, internal.units.max() + 1 + external.units])
    kind = external.unit_kind if internal.unit_kind == "row" else internal.unit_kind
    sample = Sample(np.arange(len(confidence)), units, kind)
    metric = get_binary_metrics(context.metric_settings, "roc_auc")
    return estimate(metric, [payload], sample, context.metric_settings)["roc_auc"]


def _is_clearly_worse(context: Context[P], domain: _DomainResult, reference: _DomainResult) -> bool:
    external_value, internal_value = (
        domain.metrics.get(context.primary),
        reference.metrics[context.primary],
    )
    if external_value is None or external_value.ci is None or internal_value.ci is None:
        return False
    if context.metrics[context.primary].higher_is_better:
        return external_value.ci[1] < internal_value.ci[0]
    return external_value.ci[0] > internal_value.ci[1]


def _describe_detection(auroc: Estimate | None) -> str:
    if auroc is None or auroc.value is None or auroc.ci is None:
        return "cannot be shown to tell its rows apart"
    if auroc.ci[1] < 0.5:
        return "is even higher on its rows"
    if auroc.ci[0] <= 0.5:
        return "does not measurably tell its rows apart"
    return "tells its rows apart " + ("well" if auroc.value >= _MIN_GOOD_AUROC else "only weakly")


def _describe_domain(context: Context[P], domain: _DomainResult, reference: _DomainResult) -> str:
    text = f"{domain.name} has no labels that the model knows, so there is no score for it."
    if domain.metrics:
        text = (
            f"On {domain.name}, {context.metrics[context.primary].title} is "
            f"{with_interval(domain.metrics[context.primary])}, against "
            f"{with_interval(reference.metrics[context.primary])} on {reference.name}."
        )
    auroc_clause = "" if domain.auroc is None else f": AUROC {with_interval(domain.auroc)}"
    return f"{text} Confidence {_describe_detection(domain.auroc)}{auroc_clause}."


def _warn_of_worst(
    context: Context[P], worse: Sequence[_DomainResult], reference: _DomainResult
) -> list[Highlight]:
    if not worse:
        return []
    metric, internal_value = (
        context.metrics[context.primary],
        reference.metrics[context.primary].value or 0.0,
    )
    worst = max(
        worse, key=lambda domain: abs((domain.metrics[metric.name].value or 0.0) - internal_value)
    )
    others = [domain.name for domain in worse if domain is not worst]
    text = (
        f"On {worst.name}, {metric.title} worsens from {format_number(internal_value)} to "
        f"{format_number(worst.metrics[metric.name].value)}, and confidence "
        f"{_describe_detection(worst.auroc)}."
    )
    return [Highlight(text=text + (f" It also worsens on {join_names(others)}." if others else ""))]


def _plot(
    context: Context[P], reference: _DomainResult, measured: Sequence[_DomainResult]
) -> list[Chart]:
    scored = [domain for domain in (reference, *measured) if domain.metrics]
    if len(scored) < 3:  # one comparison is said better in a sentence
        return []
    return [
        IntervalChart(
            name="metric_by_domain",
            title="The deployed model in each domain",
            x_label=context.metrics[context.primary].title,
            labels=[domain.name for domain in scored],
            estimates=[domain.metrics[context.primary] for domain in scored],
            reference=reference.metrics[context.primary].value,
        )
    ]


def _tabulate(
    context: Context[P], reference: _DomainResult, measured: Sequence[_DomainResult]
) -> ResultTable:
    names = list(reference.metrics) if any(domain.metrics for domain in measured) else []
    rows: list[list[Cell]] = [
        [domain.name, domain.rows, *map(domain.metrics.get, names), domain.auroc, domain.caught]
        for domain in (reference, *measured)
    ]
    titles = [context.metrics[name].title for name in names]
    return ResultTable(
        name="domains",
        title="The deployed model in each domain",
        columns=["Set", "Rows", *titles, "AUROC of confidence", "Caught"],
        rows=rows,
        note=join_sentences(
            "AUROC is the chance that one of the set's rows gets less confidence than a row of "
            f"{reference.name}; 0.5 is no separation. Caught is the share of the set below a "
            f"confidence that at most {_FALSE_ALARM_RATE:.0%} of {reference.name} falls short of.",
            None if context.outputs.sample.weights is None else "Rows are not weighted here.",
        ),
    )
