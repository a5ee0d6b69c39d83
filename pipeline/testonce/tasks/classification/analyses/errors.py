"""Analyse a classifier's errors: which are the model's, which the labels', and what they share."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pandas as pd

from testonce.core.format import format_count, format_percent, join_sentences, with_interval
from testonce.core.section import Cell, ResultTable, Section
from testonce.core.types import Ints
from testonce.inspection.context import Context, subsample
from testonce.inspection.rates import estimate_rate_within, excess_error_p_value
from testonce.inspection.review_results import summarise_review
from testonce.inspection.review_sheet import (
    build_review_columns,
    normalise_entry,
    sample_for_review,
    to_review_table,
)
from testonce.inspection.tables import TableColumns, list_cells, summarise_inputs, to_rows
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.stats.paired import holm_adjust
from testonce.tasks.classification.analyses.error_cases import ErrorCases

_TITLE = "Errors"
_MAX_EXAMPLES = 10
_MAX_CONFIDENT_ERRORS = 20
_MAX_PAIRS = 10
_MAX_SHEET_FEATURES = 100


def analyse_errors(context: Context[ClassificationPredictions]) -> Section:
    """Report confused classes, tags, label errors and examples, and build the review sheet."""
    within_budget, sampling_note = subsample(context, context.settings.errors.max_rows)
    cases = ErrorCases(within_budget)
    deployed = context.outputs.seeds[0]
    reviewed = summarise_review(context, np.not_equal(deployed.prediction, deployed.target))
    parts = [reviewed, _count_errors(cases, sampling_note)]
    if cases.wrong.any():
        parts += [
            _report_confused_pairs(cases),
            _report_tags(cases),
            _report_label_errors(cases),
            _report_conflicting_labels(cases),
        ]
        parts += [_report_examples(cases), _build_review_sheet(cases)]
    found = [part for part in parts if part is not None]
    return Section(
        title=_TITLE,
        text=[paragraph for part in found for paragraph in part.text],
        highlights=[highlight for part in found for highlight in part.highlights],
        tables=[table for part in found for table in part.tables if table.rows],
    )


def _count_errors(cases: ErrorCases, sampling_note: str | None) -> Section:
    seeds, count = cases.context.across_seeds().outputs.seeds, int(cases.wrong.sum())
    sentences = [
        f"The model to deploy is wrong on {count:,} of {format_count(len(cases.wrong), 'row')}."
    ]
    if count and any((seed.prediction != cases.deployed.prediction).any() for seed in seeds):
        always = np.all([seed.prediction != seed.target for seed in seeds], axis=0).sum()
        every = "Both" if len(seeds) == 2 else f"All {len(seeds)}"
        sentences.append(f"{every} seeds are wrong on {always:,} of those.")
    if count and cases.confidence is None:
        sentences.append("Without scores, the most confident errors cannot be picked out.")
    return Section(title=_TITLE, text=[join_sentences(*sentences, sampling_note) or ""])


def _report_confused_pairs(cases: ErrorCases) -> Section | None:
    deployed = cases.deployed
    if len(deployed.classes) <= 2:
        return None
    wrong, names = cases.wrong, deployed.classes
    taken = Counter(zip(deployed.target[wrong], deployed.prediction[wrong], strict=True))
    # Each pair once, under its more frequent direction.
    pairs = [(a, b) for a, b in taken if (taken[a, b], b) > (taken[b, a], a)]
    pairs.sort(key=lambda pair: (-taken[pair] - taken[pair[::-1]], pair))
    total = int(wrong.sum())
    rows: list[list[Cell]] = [
        [names[a], names[b], taken[a, b], taken[b, a], (taken[a, b] + taken[b, a]) / total]
        for a, b in pairs[:_MAX_PAIRS]
    ]
    a, b = pairs[0]
    both = taken[a, b] + taken[b, a]
    return Section(
        title=_TITLE,
        text=[
            f"The most confused classes are '{names[a]}' and '{names[b]}', with "
            f"{format_count(both, 'error')} between them ({format_percent(both / total)} of all "
            "errors)."
        ],
        tables=[
            ResultTable(
                name="confused_pairs",
                title="Most confused pairs of classes",
                columns=["True class", "Taken for", "Rows", "The reverse", "Share of all errors"],
                rows=rows,
            )
        ],
    )


def _report_tags(cases: ErrorCases) -> Section | None:
    if not cases.tags:
        return None
    sample, metric_settings = cases.context.outputs.sample, cases.context.metric_settings
    p_values = [excess_error_p_value(tagged, cases.wrong, sample) for tagged in cases.tags.values()]
    adjusted = holm_adjust([1.0 if p is None else p for p in p_values])
    rows: list[list[Cell]] = []
    text = []
    for (name, tagged), p, corrected in zip(cases.tags.items(), p_values, adjusted, strict=True):
        inside = estimate_rate_within(cases.wrong, tagged, sample, metric_settings)
        outside = estimate_rate_within(cases.wrong, ~tagged, sample, metric_settings)
        rows.append([name, inside.n, inside, outside, None if p is None else corrected])
        if corrected < 0.05 and outside.value is not None:
            text.append(
                f"Where {name}, the error rate is {with_interval(inside, format_percent)}, against "
                f"{format_percent(outside.value)} elsewhere."
            )
    table = ResultTable(
        name="error_tags",
        title="Error rate by tag",
        columns=["Tag", "Rows", "Error rate", "Error rate elsewhere", "Adjusted p"],
        rows=rows,
        note="Tags come from simple rules; those that no row has are left out. The tests ask "
        "whether tagged rows have more errors, with Holm's correction.",
    )
    return Section(title=_TITLE, text=[" ".join(text)] if text else [], tables=[table])


def _report_label_errors(cases: ErrorCases) -> Section | None:
    if cases.label_errors is None:
        return None
    if not (count := len(cases.label_errors)):
        return None
    evidence = (
        "the model is as sure as on a typical right answer"
        if cases.context.settings.errors.suspect_labels
        else "a nearly identical text has the label that the model chose"
    )
    sentence = (
        f"Check the label of {format_count(count, 'error')}, where {evidence}. Such rows count as "
        "errors in every metric, and only a person can tell whether a label is wrong."
    )
    return Section(title=_TITLE, text=[sentence])


def _report_conflicting_labels(cases: ErrorCases) -> Section | None:
    """Count identical inputs with different labels, on some of which any model must fail."""
    rows = cases.context.rows
    if not rows.roles.features:
        return None
    decisions = pd.Series(cases.deployed.prediction).groupby(rows.content).nunique()
    if cases.context.probe is None and decisions.max() > 1:
        return None  # external predictions rest on more than these columns
    counts = pd.Series(cases.deployed.target).groupby(rows.content).value_counts()
    forced = int(counts.sum() - counts.groupby(level=0).max().sum())
    if not forced:
        return None
    sentence = (
        "Some rows have identical features and different labels, so that any model makes at least "
        f"{format_count(forced, 'error')} here."
    )
    return Section(title=_TITLE, text=[sentence])


def _report_examples(cases: ErrorCases) -> Section:
    confident = cases.sort_by_confidence(cases.wrong)[:_MAX_CONFIDENT_ERRORS]
    unsure = cases.sort_by_confidence(~cases.wrong)[::-1][:_MAX_EXAMPLES]
    flags: TableColumns = {}
    if cases.label_errors is not None:
        suspect = np.isin(confident, cases.label_errors)
        flags["check the label"] = ["yes" if flag else "" for flag in suspect]
    tables = [
        _tabulate_rows(cases, "confident_errors", "Most confident errors", confident, flags),
        _tabulate_rows(cases, "unsure_correct", "Least sure correct cases", unsure, {}),
    ]
    return Section(title=_TITLE, tables=tables)


def _tabulate_rows(
    cases: ErrorCases, name: str, title: str, positions: Ints, extra: TableColumns
) -> ResultTable:
    columns = (
        cases.tabulate_decisions(positions)
        | extra
        | summarise_inputs(cases.context.rows, positions)
    )
    headings = [heading.capitalize() for heading in columns]
    return ResultTable(
        name=name, title=title, columns=headings, rows=to_rows(columns), quotes_rows=True
    )


def _build_review_sheet(cases: ErrorCases) -> Section:
    context = cases.context
    settings, roles = context.settings.errors, context.rows.roles
    reasons = _sample_errors(cases, settings.sample)
    positions = np.array(list(reasons), dtype=np.intp)
    columns = cases.tabulate_decisions(positions)
    remarks = build_review_columns(context.outputs.partition, list(reasons.values()))
    if cases.tags:
        tags = cases.tags.items()
        remarks["tags"] = ["; ".join(tag for tag, rows in tags if rows[i]) for i in positions]
    taken = {*columns, *remarks}

    def list_inputs(names: Iterable[str]) -> TableColumns:
        return {
            _make_unique(name, taken): list_cells(context.rows, name, positions) for name in names
        }

    texts = roles.named("text")
    audited = [name for name in context.outputs.subgroups if name in context.rows.frame]
    others = [name for name in dict.fromkeys([*audited, *roles.named()]) if name not in texts]
    columns |= list_inputs(texts) | remarks | list_inputs(others[:_MAX_SHEET_FEATURES])
    sheet = to_review_table(columns, settings.categories)
    return Section(title=sheet.title, tables=[sheet])


def _make_unique(name: str, taken: set[str]) -> str:
    """Return a heading that is not yet taken, since a feature may be called `category` too."""
    while normalise_entry(name) in taken:
        name = f"{name} (data)"
    taken.add(normalise_entry(name))
    return name


def _sample_errors(cases: ErrorCases, size: int) -> dict[int, str]:
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(cases.wrong))
    label_errors = [] if cases.label_errors is None else cases.label_errors.tolist()
    confident = cases.sort_by_confidence(cases.wrong).tolist()
    quotas = [
        (((position, "by confidence") for position in confident), size // 5),
        (((position, "to check the label") for position in label_errors), size // 10),
        (_iter_errors_by_subgroup(cases, shuffled), size // 5),
    ]
    return sample_for_review(shuffled.tolist(), size, quotas)


def _iter_errors_by_subgroup(cases: ErrorCases, shuffled: Ints) -> Iterator[tuple[int, str]]:
    """Yield an error from each group in turn, columns alternating, highest error rates first."""
    columns = []
    for column, groups in cases.context.outputs.subgroups.items():
        rates = pd.Series(cases.wrong).groupby(groups).mean()
        order = rates.sort_values(ascending=False, kind="stable").index
        errors = pd.DataFrame({"group": groups[shuffled], "position": shuffled})
        errors["turn"] = errors.groupby("group").cumcount()
        errors["rank"] = order.get_indexer(pd.Index(errors["group"]))
        in_turn = errors.sort_values(["turn", "rank"])["position"].tolist()
        columns.append([(i, f"by subgroup: {column} = {groups[i]}") for i in in_turn])
    return chain.from_iterable(zip(*columns, strict=True))
