"""Find weak slices: search for rules on some rows, and confirm them on others."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import JsonValue, TypeAdapter

from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_percent, with_interval
from testonce.core.section import (
    Anonymisation,
    Cell,
    Chart,
    Highlight,
    IntervalChart,
    ResultTable,
    Section,
)
from testonce.core.types import Bools, Floats
from testonce.inspection.context import Context, subsample, take_context
from testonce.inspection.rates import estimate_rate_within, excess_error_p_value
from testonce.inspection.slice_search import (
    FoundRules,
    SliceFeatures,
    SliceRule,
    describe_rule,
    find_rules,
)
from testonce.metrics.base import row_weights
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.splitting.base import TEST
from testonce.stats.paired import holm_adjust

_TITLE = "Weak slices"
_SIGNIFICANCE_LEVEL = 0.05
_MIN_EXPECTED_SHARE = 0.75
_RULES = TypeAdapter(list[SliceRule])
_COLUMNS = ["Rule", "Rows", "Error rate", "Error rate elsewhere", "Share of all errors"]


@dataclass(frozen=True)
class _Slice:
    """The error rates inside and outside the rows that one rule matches."""

    rule: SliceRule
    inside: Estimate
    outside: Estimate
    share_of_errors: float | None
    p: float | None
    expected: float | None
    """The error rate that the model's own probabilities imply."""

    @property
    def is_expected(self) -> bool:
        """Whether the model's own uncertainty accounts for nearly all of the excess errors."""
        if self.expected is None or self.inside.value is None or self.outside.value is None:
            return False
        return self.expected - self.outside.value >= _MIN_EXPECTED_SHARE * (
            self.inside.value - self.outside.value
        )

    @property
    def harm(self) -> float:
        """The share of all rows that are errors beyond the rate elsewhere."""
        excess = (self.inside.value or 0.0) - (self.outside.value or 0.0)
        return excess * self.inside.n / (self.inside.n + self.outside.n)

    def to_cells(self) -> list[Cell]:
        name = describe_rule(self.rule)
        return [name, self.inside.n, self.inside, self.outside, self.share_of_errors]

    def __str__(self) -> str:
        text = (
            f"Where {describe_rule(self.rule)} ({format_count(self.inside.n, 'row')}), the error "
            f"rate is {with_interval(self.inside, format_percent)}, against "
            f"{format_percent(self.outside.value or 0.0)} elsewhere."
        )
        if self.is_expected and self.expected is not None:
            text += (
                f" The model is unsure there, and itself expects {format_percent(self.expected)}."
            )
        return text


def analyse_slices(context: Context[ClassificationPredictions]) -> Section:
    """Search the validation rows for weak slices, or confirm them on the test rows.

    On test rows with no earlier search, one random half is searched and the other confirms.
    """
    context, sampling_note = subsample(context, context.settings.slices.max_rows)
    slice_features = SliceFeatures.from_context(context)
    if not slice_features.values:
        reason = "There are no features or subgroups to write rules about."
        return Section.not_applicable(_TITLE, reason)
    earlier = None if context.validation is None else context.validation.carried
    if context.outputs.partition == TEST and earlier is not None:
        rules = [
            tuple(map(slice_features.unhash_condition, rule))
            for rule in _RULES.validate_python(earlier)
        ]
        section = _confirm(context, slice_features, rules, ("validation", "the test rows"))
    elif context.outputs.partition == TEST:
        section = _search_and_confirm(context, slice_features)
    else:
        section = _refuse_too_few(context) or _search(context, slice_features)
    if sampling_note is None:
        return section
    return section.model_copy(update={"text": [*section.text, sampling_note]})


def _flag_errors(context: Context[ClassificationPredictions]) -> Bools:
    deployed = context.outputs.seeds[0]
    return np.not_equal(deployed.prediction, deployed.target)


def _get_weights(context: Context[ClassificationPredictions]) -> Floats:
    sample = context.outputs.sample
    return row_weights(len(sample), sample.weights)


def _refuse_too_few(context: Context[ClassificationPredictions]) -> Section | None:
    count, min_rows = len(context.outputs.sample), context.settings.slices.min_rows
    if count >= 2 * min_rows:
        return None
    reason = (
        f"There are {format_count(count, 'row')} to search, too few for a slice of {min_rows} "
        "(analyses.slices.min_rows) and as many to compare it with."
    )
    return Section.not_applicable(_TITLE, reason)


def _find_in_errors(
    context: Context[ClassificationPredictions], slice_features: SliceFeatures
) -> FoundRules:
    min_rows = context.settings.slices.min_rows
    return find_rules(slice_features, _flag_errors(context), context.outputs.sample, min_rows)


def _measure(
    context: Context[ClassificationPredictions], slice_features: SliceFeatures, rule: SliceRule
) -> _Slice:
    sample, wrong, inside = (
        context.outputs.sample,
        _flag_errors(context),
        slice_features.match_rule(rule),
    )
    errors = _get_weights(context) * wrong
    return _Slice(
        rule,
        estimate_rate_within(wrong, inside, sample, context.metric_settings),
        estimate_rate_within(wrong, ~inside, sample, context.metric_settings),
        float(errors[inside].sum() / errors.sum()) if errors.any() else None,
        excess_error_p_value(inside, wrong, sample),
        _expected_error_rate(context, inside),
    )


def _expected_error_rate(
    context: Context[ClassificationPredictions], inside: Bools
) -> float | None:
    deployed, weights = context.outputs.seeds[0], _get_weights(context) * inside
    if deployed.scores is None or not deployed.probabilistic or not weights.any():
        return None
    stated = deployed.scores[np.arange(len(deployed)), deployed.prediction]
    return float(1 - np.average(stated, weights=weights))


def _select_headline(measured: list[_Slice]) -> list[_Slice]:
    """Return the first slice whose errors the model does not expect, or else the first of all."""
    return sorted(measured, key=lambda s: s.is_expected)[:1]


def _search(context: Context[ClassificationPredictions], slice_features: SliceFeatures) -> Section:
    found = _find_in_errors(context, slice_features)
    carried: JsonValue = _RULES.dump_python(found.rules, mode="json")
    if not found.rules:
        message = (
            f"No rule marks out rows with clearly more errors, among "
            f"{format_count(found.conditions, 'condition')} and their combinations."
        )
        return Section(title=_TITLE, text=[message], carried=carried)

    measured = [_measure(context, slice_features, rule) for rule in found.rules]
    strong = [
        s
        for s in measured
        if s.p is not None and s.p * found.count_candidates(s.rule) < _SIGNIFICANCE_LEVEL
    ]
    headline = _select_headline(strong)
    lead = (
        str(headline[0]) if headline else "No rule does worse than a search could find by chance."
    )
    caution = (
        f"{format_count(len(measured), 'rule')} will be checked on the test rows. Until then the "
        "error rates here are overstated, since the search picked the highest."
    )
    table = ResultTable(
        name="slices",
        title="Candidate weak slices",
        columns=[*_COLUMNS, "Beyond chance"],
        rows=[[*s.to_cells(), s in strong] for s in measured],
        note="Beyond chance: the excess stands after allowing for every rule of that length.",
    )
    return Section(
        title=_TITLE,
        text=[lead, caution],
        highlights=[
            Highlight(text=f"{s} Not yet confirmed.", level="note", harm=s.harm) for s in headline
        ],
        charts=_plot(context, measured),
        tables=[table],
        carried=carried,
        anonymous=_anonymise(slice_features, found.rules),
    )


def _anonymise(slice_features: SliceFeatures, rules: list[SliceRule]) -> Anonymisation:
    """Describe the rules for a shared store, which gets no category or word."""
    hashed = [tuple(map(slice_features.hash_condition, rule)) for rule in rules]
    named = (part for rule in rules for part in rule if slice_features.hash_condition(part) != part)
    return Anonymisation(
        phrases={str(part): str(part.model_copy(update={"value": "…"})) for part in named},
        carried=_RULES.dump_python(hashed, mode="json"),
    )


def _search_and_confirm(
    context: Context[ClassificationPredictions], slice_features: SliceFeatures
) -> Section:
    units, distinct = pd.factorize(context.outputs.sample.units)
    searched = np.random.default_rng(0).permutation(len(distinct))[units] % 2 == 1
    first, second = (take_context(context, np.flatnonzero(half)) for half in (searched, ~searched))
    if (skipped := _refuse_too_few(first)) is not None:
        return skipped
    rules = _find_in_errors(first, slice_features.take(np.flatnonzero(searched))).rules
    other = slice_features.take(np.flatnonzero(~searched))
    return _confirm(second, other, rules, ("a random half of the rows", "the other half"))


def _confirm(
    context: Context[ClassificationPredictions],
    slice_features: SliceFeatures,
    rules: list[SliceRule],
    sides: tuple[str, str],
) -> Section:
    searched, checked = sides
    if not rules:
        message = f"The search on {searched} found no weak slice, so there is none to confirm."
        return Section(title=_TITLE, text=[message])
    measured = [_measure(context, slice_features, rule) for rule in rules]
    adjusted = holm_adjust([1.0 if s.p is None else s.p for s in measured])
    measured = [
        s if s.p is None else replace(s, p=p) for s, p in zip(measured, adjusted, strict=True)
    ]
    confirmed = [s for s in measured if s.p is not None and s.p < _SIGNIFICANCE_LEVEL]
    summary = (
        f"Of {format_count(len(rules), 'rule')} found on {searched}, {len(confirmed) or 'none'} "
        f"{'are' if len(confirmed) > 1 else 'is'} confirmed on {checked}."
    )
    table = ResultTable(
        name="slices",
        title=f"Weak slices, measured on {checked}",
        columns=[*_COLUMNS, "Adjusted p", "Verdict"],
        rows=[[*s.to_cells(), s.p, _judge(s)] for s in measured],
        note="One-sided tests of each slice against the other rows, with Holm's correction. Slices "
        "may overlap. A rule says where the model fails, not why.",
    )
    return Section(
        title=_TITLE,
        text=[" ".join([summary, *map(str, confirmed[:2])])],
        highlights=[
            Highlight(text=str(s), level="note" if s.is_expected else "warning", harm=s.harm)
            for s in _select_headline(confirmed)
        ],
        charts=_plot(context, measured),
        tables=[table],
        anonymous=_anonymise(slice_features, rules),
    )


def _judge(measured: _Slice) -> str:
    if measured.p is None:
        return "too few rows to test"
    return "confirmed" if measured.p < _SIGNIFICANCE_LEVEL else "not confirmed"


def _plot(context: Context[ClassificationPredictions], measured: list[_Slice]) -> list[Chart]:
    drawn = [s for s in measured if s.inside.value is not None]
    chart = IntervalChart(
        name="slice_error_rates",
        title="Error rate by slice",
        x_label="Error rate",
        labels=[describe_rule(s.rule) for s in drawn],
        estimates=[s.inside for s in drawn],
        reference=float(np.average(_flag_errors(context), weights=_get_weights(context))),
        note="The reference line is the error rate on all of these rows.",
    )
    return [chart] if len(drawn) > 1 else []
