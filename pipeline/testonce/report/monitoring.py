"""What to watch after deployment, with limits that follow from what was measured."""

import math

from testonce.core.estimate import Estimate
from testonce.core.record import Evidence, Record
from testonce.core.section import Cell, Table
from testonce.report import wording
from testonce.report.numbers import counted, number

WATCHED = ("selection_rate", "recall", "precision", "brier")
SMALLEST_WATCHED_GROUP = 100


def limits(estimate: Estimate) -> tuple[float, float] | None:
    """Where about 95% of new samples of the same size fall, if nothing has changed.

    The measured sample and the new one are both noisy, so the interval widens by the root of two.
    It moves to the first seed's score, since that model is the one deployed.
    """
    if estimate.value is None or estimate.ci is None or estimate.ci[0] == estimate.ci[1]:
        return None
    low, high = (deployed(estimate) + math.sqrt(2) * (end - estimate.value) for end in estimate.ci)
    return low, high


def deployed(estimate: Estimate) -> float:
    own = estimate.per_seed[0] if estimate.per_seed else None
    value = estimate.value if own is None else own
    assert value is not None
    return value


def weakest(record: Record, scores: dict[str, Estimate], *, best: bool = False) -> str | None:
    """The key with the worst value of the primary metric, or the best."""
    facts = record.metrics.get(record.primary or "")
    values = {key: e.value for key, e in scores.items() if e.value is not None}
    if not values or facts is None or facts.higher_is_better is None:
        return None
    return (min if facts.higher_is_better != best else max)(values, key=values.__getitem__)


def signals_table(record: Record, evidence: Evidence) -> Table | None:
    names = dict.fromkeys(n for n in (record.primary, *WATCHED) if n and n in evidence.metrics)
    watched = [(wording.metric_title(record, n), n, evidence.metrics[n]) for n in names]
    primary = record.primary or ""
    groups = {
        f"{wording.metric_title(record, primary)} where {column} is {group}": found[primary]
        for column, by_group in evidence.subgroups.items()
        for group, found in by_group.items()
        if primary in found and found[primary].n >= SMALLEST_WATCHED_GROUP
    }
    if (group := weakest(record, groups)) is not None:
        watched.append((group, primary, groups[group]))

    rows: list[list[Cell]] = []
    for title, name, estimate in watched:
        if (bounds := limits(estimate)) is not None:
            low, high = map(number, bounds)
            facts = record.metrics.get(name)
            alerts = {
                True: f"below {low}",
                False: f"above {high}",
                None: f"outside {low} to {high}",
            }
            rows.append(
                [title, deployed(estimate), alerts[facts and facts.higher_is_better], estimate.n]
            )
    if not rows:
        return None
    note = (
        "Each limit is the 95% interval, widened by √2 for the noise of a new sample of as many "
        "rows. A smaller sample crosses it more often by chance."
    )
    columns = ["Signal", "Measured", "Investigate if", "Rows"]
    return Table(name="signals", title="Signals", columns=columns, rows=rows, note=note)


def retraining_rules(record: Record, evidence: Evidence) -> list[str]:
    rules = []
    primary = record.primary or ""
    title, estimate = wording.metric_title(record, primary), evidence.metrics.get(primary)
    if estimate is not None and limits(estimate) is not None:
        rules.append(
            f"Retrain when {title} is past its limit on two samples in a row, each of about "
            f"{counted(estimate.n, 'newly labelled row')}."
        )
    baselines = {
        name: found[primary] for name, found in evidence.systems.items() if primary in found
    }
    baselines.pop("model", None)
    if record.system is not None and (best := weakest(record, baselines, best=True)) is not None:
        rules.append(
            f"Withdraw the model if {title} is no better than {number(baselines[best].value)}, "
            f"which the baseline {best} reaches."
        )
    rules.append(
        "Without labels, watch the share of each prediction, missing values and unseen categories. "
        "If they move, or the population or the meaning of the label changes, label a new sample."
    )
    return rules
