"""Check for target leakage: features from which a simple rule predicts the target.

The searches are in `proxies`. This module runs them and grades what they find.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from pandas.api import types

from testonce.core.errors import quote_names
from testonce.core.finding import NEAR_PERFECT
from testonce.leakage.base import (
    NO_FEATURES,
    CheckInput,
    CheckResult,
    Issue,
    RowSample,
    format_allow,
    format_override,
    not_applicable,
    passed,
)
from testonce.leakage.proxies.class_rules import (
    find_class_specific_missing,
    find_missing,
    score_lookup_rules,
    score_missing_rules,
    score_pair_rules,
    score_value_rules,
)
from testonce.leakage.proxies.class_scoring import ClassRule, Proxy, RuleScorer
from testonce.leakage.proxies.exemptions import find_exemption, is_recoded_label
from testonce.leakage.proxies.feature_subsets import find_subset_proxies, find_sufficient_subset
from testonce.leakage.proxies.numeric_rules import MAX_STRONG_FEATURES, find_numeric_proxies
from testonce.leakage.proxies.numeric_scoring import MIN_ROWS
from testonce.leakage.proxies.stamps import find_stamps, format_token_name
from testonce.leakage.undeclared import find_likely_groups
from testonce.metrics.multilabel import list_labels, to_mask

_MIN_STRONG_AUC = 0.8
_MAX_LABELS = 50


# The squares of extreme numbers overflow, and a result that is not finite is no evidence.
@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def target_proxy(subject: CheckInput) -> CheckResult:
    """Check for a column, a few columns or a word that predicts the target too well."""
    if not len(subject.development) or not subject.roles.features:
        return NO_FEATURES
    return (_check_class_target if subject.has_classes else _check_numeric_target)(
        subject, _drop_calendar_features(subject)
    )


def find_unreported_proxies(subject: CheckInput, named: set[str]) -> list[Issue]:
    """Find the few columns behind a model's near-perfect score, unless those `named` explain it."""
    sample = _drop_calendar_features(subject)
    named = {column.name for column in subject.roles.features if column.source in named}
    proxy = find_sufficient_subset(
        sample, RuleScorer.from_sample(sample) if subject.has_classes else None, named
    )
    return _build_issues(subject, [proxy] if proxy else [])


def _drop_calendar_features(subject: CheckInput) -> RowSample:
    """Return the sample without the time column's parts, which are known at prediction time."""
    sample, roles = subject.sample, subject.roles
    if not roles.calendar:
        return sample
    features = tuple(column for column in roles.features if column.name not in roles.calendar)
    return replace(sample, rows=replace(sample.rows, roles=replace(roles, features=features)))


def _check_numeric_target(subject: CheckInput, sample: RowSample) -> CheckResult:
    target = sample.rows.frame[subject.roles.target]
    if not types.is_numeric_dtype(target):
        return not_applicable("The target is neither a class nor a number.")
    if len(sample) < MIN_ROWS or target.nunique() < 2:
        return not_applicable(f"It takes a target that varies, and {MIN_ROWS} development rows.")
    proxies = find_numeric_proxies(sample, subject.development)
    proxies += find_subset_proxies(sample, None, exclude=_suspect_columns(proxies))
    return _build_issues(subject, proxies) or passed(
        f"No feature, gap or small set of columns gives the target away in {len(sample):,} rows."
    )


def _check_class_target(subject: CheckInput, sample: RowSample) -> CheckResult:
    scorer = RuleScorer.from_sample(sample)
    if len(scorer) < MIN_ROWS or len(scorer.names) < 2:
        return not_applicable(f"It takes two classes and {MIN_ROWS} development rows.")
    if not subject.roles.target_holds_sets:
        proxies, stamps = _find_class_proxies(sample, scorer)
    else:
        proxies, stamps = [], []
        for label, of_label in _sample_each_label(subject):
            found, stamped = _find_class_proxies(of_label, RuleScorer.from_sample(of_label))
            proxies += [(grade, names, f"For {label!r}, {why}") for grade, names, why in found]
            stamps += stamped
    return [*_build_issues(subject, proxies), *stamps] or passed(
        f"No feature, gap, stamp or small set of columns gives the label away in {len(scorer):,} "
        "rows."
    )


def _sample_each_label(subject: CheckInput) -> Iterator[tuple[str, RowSample]]:
    """Yield a sample for each of the commonest labels, with that label as a binary target.

    A column that gives one label away says little of the whole set.
    """
    rows = subject.development
    labels = sorted(list_labels(rows.target))
    mask = to_mask(rows.target, labels)
    sizes = np.minimum(mask.sum(axis=0), (~mask).sum(axis=0))
    for index in np.argsort(-sizes, kind="stable")[: min(_MAX_LABELS, np.count_nonzero(sizes))]:
        target = np.where(mask[:, index], labels[index], f"not {labels[index]}")
        binary = replace(rows, frame=rows.frame.assign(**{rows.roles.target: target}))
        yield labels[index], _drop_calendar_features(replace(subject, development=binary))


def _find_class_proxies(sample: RowSample, scorer: RuleScorer) -> tuple[list[Proxy], list[Issue]]:
    """Return the columns that give the class away, and the issues of stamps in texts."""
    missing_by_column = find_missing(sample)
    value_rules = list(score_value_rules(sample, scorer))
    singles = [*score_missing_rules(missing_by_column, scorer), *value_rules]
    exact_rules = [rule for rule in singles if rule.exact_classes.any()]
    others = [rule for rule in value_rules if rule.columns[0] not in _collect_columns(exact_rules)]
    # One leak can hide another, so each search goes on without the columns that have been named.
    while pairs := [
        rule
        for rule in score_pair_rules(sample, scorer, exclude=_collect_columns(exact_rules))
        if _needs_both(rule, others)
    ]:
        exact_rules += pairs
    exact_rules += score_lookup_rules(sample, scorer, exclude=_collect_columns(exact_rules))

    proxies = _grade_exact_rules(exact_rules, others, sample)
    proxies += _grade_strong_rules(
        [rule for rule in singles if rule.columns[0] not in _collect_columns(exact_rules)]
    )
    proxies += [
        ("warning", [name], evidence)
        for name, evidence in find_class_specific_missing(missing_by_column, scorer)
    ]
    stamps = _build_stamp_issues(sample)
    stamped = {stamp.columns[0] for stamp in stamps}
    proxies += find_subset_proxies(sample, scorer, exclude=_suspect_columns(proxies) | stamped)
    return proxies, stamps


def _suspect_columns(proxies: list[Proxy]) -> set[str]:
    return {name for status, columns, _ in proxies if status != "note" for name in columns}


def _build_issues(subject: CheckInput, proxies: list[Proxy]) -> list[Issue]:
    """Keep the most severe proxy for each set of columns, and no note on suspect columns."""
    suspects = _suspect_columns(proxies)
    blocking = _suspect_columns([proxy for proxy in proxies if proxy[0] == "failed"])
    remedy = partial(_advise, subject, blocking, suspects - blocking)
    issues: dict[frozenset[str], Issue] = {}
    for status, columns, evidence in sorted(proxies, key=lambda proxy: proxy[0] != "failed"):
        if status != "note" or not suspects.issuperset(columns):
            issues.setdefault(frozenset(columns), Issue(status, columns, evidence, remedy))
    return list(issues.values())


def _build_stamp_issues(sample: RowSample) -> list[Issue]:
    stamps = list(find_stamps(sample))

    def remedy(columns: list[str]) -> str:
        named = [stamp for stamp in stamps if stamp.column in columns]
        tokens = list(
            dict.fromkeys(format_token_name(each.column, each.words[0]) for each in named)
        )
        return (
            "Remove from the text whatever was written after the outcome. If it is there at the "
            f"time of prediction: {format_allow(tokens)}."
        )

    return [
        Issue(
            stamp.status,
            [stamp.column],
            stamp.evidence,
            remedy,
            aliases=[format_token_name(stamp.column, word) for word in stamp.words],
        )
        for stamp in stamps
    ]


def _needs_both(pair: ClassRule, singles: list[ClassRule]) -> bool:
    """Return whether only the pair is exact, and it is more than two good features."""
    baseline = pair.scorer.baseline_errors
    parts = [rule.score.errors for rule in singles if rule.columns[0] in pair.columns]
    alone = np.min([baseline, *parts], axis=0)
    weak_alone = alone >= baseline / 4
    much_better = alone >= 30 + 20 * pair.score.errors
    return bool(np.any(pair.exact_classes & (weak_alone | much_better)))


def _grade_exact_rules(
    rules: list[ClassRule], others: list[ClassRule], sample: RowSample
) -> list[Proxy]:
    """Grade each exact rule as it will be graded once the blocking columns are dropped.

    Such columns set the classes far apart too, and must not pass for a sign of easy data.
    """
    proxies = [_grade_exact_rule(rule, others, sample) for rule in rules]
    leaking = {name for status, columns, _ in proxies if status == "failed" for name in columns}
    legitimate = [rule for rule in others if rule.columns[0] not in leaking]
    return (
        proxies if len(legitimate) == len(others) else _grade_exact_rules(rules, legitimate, sample)
    )


def _grade_exact_rule(rule: ClassRule, others: list[ClassRule], sample: RowSample) -> Proxy:
    scorer, labels = rule.scorer, np.flatnonzero(rule.exact_classes)
    if len(scorer.names) == 2 or len(labels) == len(scorer.names):
        # A wrong row counts against its own class and the one that it was taken for.
        what, errors = "the label", rule.score.errors.sum() / 2
    else:
        names = quote_names((scorer.names[label] for label in labels), limit=3)
        what, errors = f"whether the label is {names}", rule.score.errors[labels].max()
    right = len(scorer) - int(np.ceil(errors))
    evidence = f"{rule.description} predicts {what} in {right:,} of {len(scorer):,} held-out rows"
    if exemption := find_exemption(rule, others, is_copy=is_recoded_label(rule, sample)):
        return "warning", rule.columns, f"{evidence}, though {exemption}."
    return "failed", rule.columns, f"{evidence}."


def _grade_strong_rules(rules: list[ClassRule]) -> Iterator[Proxy]:
    """Warn of the columns with a near-perfect ROC-AUC, and note those that stand out."""
    best: dict[str, ClassRule] = {}
    for rule in sorted(rules, key=lambda rule: -round(rule.auc, 9)):
        if rule.auc >= _MIN_STRONG_AUC and rule.scorer.is_significant(
            rule.score.gain.max(), rule.tried
        ):
            best.setdefault(rule.columns[0], rule)
    strong = list(best.values())
    # In an easy task, a feature stands out by misranking far fewer pairs than its peers.
    bar = (
        1 - (1 - strong[MAX_STRONG_FEATURES].auc) / 3
        if len(strong) > MAX_STRONG_FEATURES
        else _MIN_STRONG_AUC
    )
    for rule in strong:
        evidence = f"{rule.description} reaches a held-out ROC-AUC of {rule.auc:.3f}."
        if rule.auc >= NEAR_PERFECT["roc_auc"]:
            yield "warning", rule.columns, evidence
        elif rule.auc >= bar:
            yield "note", rule.columns, evidence


def _collect_columns(rules: list[ClassRule]) -> set[str]:
    return {name for rule in rules for name in rule.columns}


def _advise(subject: CheckInput, blocking: set[str], warned: set[str], columns: list[str]) -> str:
    roles = subject.roles
    if set(columns) >= set(subject.sources(roles.named())):
        remedy = f"If all of this is known at the time of prediction: {format_allow(columns)}."
    else:
        remedy = (
            "Leave out what is not known at the time of prediction: "
            f"{format_override('data.drop', [*roles.dropped, *columns])}. If it is known: "
            f"{format_allow(columns)}."
        )
        suspects = [*columns, *sorted(warned)]
        if warned and blocking & {*columns} and {*subject.sources(roles.named())} - {*suspects}:
            everything = format_override("data.drop", [*roles.dropped, *suspects])
            remedy += f" To leave out the lesser suspects as well: {everything}."
    if groups := [name for name in find_likely_groups(subject) if name in columns]:
        remedy += (
            f" If it marks rows that belong together: {format_override('data.group', groups[0])}."
        )
    return remedy
