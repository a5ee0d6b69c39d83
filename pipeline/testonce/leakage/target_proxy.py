"""Features that give the label away."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pandas.api import types

from testonce.core.errors import listing
from testonce.leakage.proxies.columns import find_gaps, gap_rules, one_sided_gaps, value_rules
from testonce.leakage.proxies.fits import FEWEST_ROWS
from testonce.leakage.proxies.innocence import explain
from testonce.leakage.proxies.judge import Judge
from testonce.leakage.proxies.pairs import pair_rules
from testonce.leakage.proxies.quantities import FEW_STRONG, Lead, quantity_leads
from testonce.leakage.proxies.rule import Rule
from testonce.leakage.proxies.tokens import token_rules
from testonce.leakage.subject import Subject
from testonce.leakage.suspicion import (
    NO_FEATURES,
    Outcome,
    Suspicion,
    allow,
    not_applicable,
    passed,
    setting,
)
from testonce.leakage.undeclared_group import likely_groups

STRONG_AUC = 0.8


def target_proxy(subject: Subject) -> Outcome:
    if not len(subject.development) or not subject.roles.features:
        return NO_FEATURES
    return _of_classes(subject) if subject.classes else _of_a_quantity(subject)


def _of_a_quantity(subject: Subject) -> Outcome:
    sample = subject.sample
    target = sample.rows.frame[subject.roles.target]
    if not types.is_numeric_dtype(target):
        return not_applicable("The target is neither a class nor a number.")
    if len(sample) < FEWEST_ROWS or target.nunique() < 2:
        return not_applicable(f"It takes a target that varies, and {FEWEST_ROWS} development rows.")
    return _suspicions(subject, quantity_leads(sample, subject.development)) or passed(
        f"No feature, gap, pair or sum of columns gives the target away in {len(sample):,} rows."
    )


def _of_classes(subject: Subject) -> Outcome:
    sample = subject.sample
    judge = Judge.of(sample)
    if len(judge) < FEWEST_ROWS or len(judge.names) < 2:
        return not_applicable(f"It takes two classes and {FEWEST_ROWS} development rows.")

    gaps = find_gaps(sample)
    of_values = list(value_rules(sample, judge))
    singles = [*gap_rules(gaps, judge), *of_values, *token_rules(sample)]
    giveaways = [rule for rule in singles if rule.given_away.any()]
    telling = _columns(giveaways)
    others = [rule for rule in of_values if rule.columns[0] not in telling]
    pairs = pair_rules(sample, judge, leave_out=telling)
    giveaways += [rule for rule in pairs if _needs_both(rule, others)]
    telling = _columns(giveaways)

    leads = sorted((_giveaway(rule, others) for rule in giveaways), key=lambda lead: lead[0])
    leads += [("warning", [name], evidence) for name, evidence in one_sided_gaps(gaps, judge)]
    leads += _strong([rule for rule in singles if rule.columns[0] not in telling])
    return _suspicions(subject, leads) or passed(
        f"No feature, gap, token or pair of columns gives the label away in {len(judge):,} rows."
    )


def _suspicions(subject: Subject, leads: list[Lead]) -> list[Suspicion]:
    remedy = partial(_remedy, subject)
    suspicions: dict[tuple[str, ...], Suspicion] = {}
    for status, columns, evidence in leads:
        suspicions.setdefault(tuple(columns), Suspicion(status, columns, evidence, remedy))
    return list(suspicions.values())


def _needs_both(pair: Rule, singles: list[Rule]) -> bool:
    """Whether the pair gives away what its columns do not, and is not just two good features."""
    guessing = pair.judge.guessing_errors
    parts = [rule.skill.errors for rule in singles if rule.columns[0] in pair.columns]
    alone = np.min([guessing, *parts], axis=0)
    weak_alone = alone >= guessing / 4
    far_sharper = alone >= 30 + 20 * pair.skill.errors
    return bool(np.any(pair.given_away & (weak_alone | far_sharper)))


def _giveaway(rule: Rule, others: list[Rule]) -> Lead:
    judge, labels = rule.judge, np.flatnonzero(rule.given_away)
    if len(judge.names) == 2 or len(labels) == len(judge.names):
        # A wrong row counts against its own class and the one that it was taken for.
        what, errors = "the label", rule.skill.errors.sum() / 2
    else:
        names = listing((judge.names[label] for label in labels), most=3)
        what, errors = f"whether the label is {names}", rule.skill.errors[labels].max()
    right = len(judge) - int(np.ceil(errors))
    evidence = f"{rule.wording} predicts {what} in {right:,} of {len(judge):,} held-out rows"
    if excuse := explain(rule, others):
        return "warning", rule.columns, f"{evidence}, though {excuse}."
    return "failed", rule.columns, f"{evidence}."


def _strong(rules: list[Rule]) -> Iterator[Lead]:
    best: dict[str, Rule] = {}
    for rule in sorted(rules, key=lambda rule: -round(rule.auc, 9)):
        if rule.auc >= STRONG_AUC and rule.judge.convinces(rule.skill.gain.max(), rule.tried):
            best.setdefault(rule.columns[0], rule)
    strong = list(best.values())
    # In an easy task, a feature stands out by misranking far fewer pairs than its peers.
    bar = 1 - (1 - strong[FEW_STRONG].auc) / 3 if len(strong) > FEW_STRONG else STRONG_AUC
    for rule in strong:
        if rule.auc >= bar:
            evidence = f"{rule.wording} reaches a held-out ROC-AUC of {rule.auc:.2f}."
            yield "warning", rule.columns, evidence


def _columns(rules: list[Rule]) -> set[str]:
    return {name for rule in rules for name in rule.columns}


def _remedy(subject: Subject, columns: list[str]) -> str:
    roles = subject.roles
    remedy = (
        "Leave out what is not known at the time of prediction: "
        f"{setting('data.drop', [*roles.dropped, *columns])}. If it is known: {allow(columns)}."
    )
    if groups := [name for name in likely_groups(subject) if name in columns]:
        remedy += f" If it marks rows that belong together: {setting('data.group', groups[0])}."
    if set(columns) & set(roles.texts):
        remedy = f"Remove from the text whatever was written after the outcome. {remedy}"
    return remedy
