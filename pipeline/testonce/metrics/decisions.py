"""Metrics of the decisions over all classes at once."""

from dataclasses import replace

import numpy as np

from testonce.core.arrays import Floats
from testonce.metrics.classified import Classified
from testonce.metrics.confusion import tally_decisions, trials_of_mean
from testonce.metrics.metric import About, Metric, RowTest, Wilson
from testonce.metrics.rates import RECALL, macro
from testonce.metrics.tallies import mean, tally_of_mean, total_weight


def _rows(totals: Floats) -> Floats:
    tp, fn, _ = totals
    return np.asarray((tp + fn).sum(axis=0))


def _matthews(totals: Floats) -> Floats:
    tp, fn, fp = totals
    true, predicted = tp + fn, tp + fp
    covariance = tp.sum(axis=0) * _rows(totals) - (true * predicted).sum(axis=0)
    # Written so that a single class gives exactly 0, whatever the rounding of the weights.
    spreads = [(side * (side.sum(axis=0) - side)).sum(axis=0) for side in (true, predicted)]
    return np.asarray(covariance / np.sqrt(spreads[0] * spreads[1]))


def _matthews_trials(totals: Floats) -> Floats:
    """An error moves it by 2 / n with two equal classes, and by little over 1 / n with many."""
    rows = totals.sum(axis=0)
    return np.asarray(trials_of_mean(rows) * np.maximum(1, 2 - 2 / (rows > 0).sum(axis=0)))


ACCURACY: Metric[Classified] = Metric(
    name="accuracy",
    title="Accuracy",
    higher_is_better=True,
    tally=tally_decisions,
    formula=lambda totals: totals[0].sum(axis=0) / _rows(totals),
    interval=Wilson(_rows, binomial=True),
    row_test=RowTest("McNemar", lambda p: [1.0 * (p.prediction == p.target)]),
    about=About(
        "The share of rows that are predicted right.",
        "Classes are of similar size, and all errors cost alike.",
        "At 1% prevalence, never flagging anything scores 0.99.",
    ),
)

BALANCED_ACCURACY = replace(
    macro(RECALL),
    name="balanced_accuracy",
    title="Balanced accuracy",
    about=About(
        "The mean recall of the classes that occur.",
        "Classes differ in size, and each matters alike.",
        "It can be high while nearly every alarm for a rare class is false.",
    ),
)

MCC: Metric[Classified] = Metric(
    name="mcc",
    title="Matthews correlation",
    higher_is_better=True,
    bounds=(-1.0, 1.0),
    tally=tally_decisions,
    formula=_matthews,
    undefined="the truth or the predictions have only one class",
    interval=Wilson(_matthews_trials),
    about=About(
        "The correlation between true and predicted classes; 0 is chance.",
        "One number has to reflect every cell of the confusion matrix.",
        "It changes with prevalence, and is undefined for a model that always says the same.",
    ),
)


def selection_rate(positive: int) -> Metric[Classified]:
    return Metric(
        name="selection_rate",
        title="Selection rate",
        higher_is_better=None,
        tally=tally_decisions,
        formula=lambda totals: (totals[0, positive] + totals[2, positive]) / _rows(totals),
        interval=Wilson(_rows, binomial=True),
        row_test=RowTest("McNemar", lambda p: [1.0 * (p.prediction == positive)]),
        about=About(
            "The share of rows that are predicted positive.",
            "To size a workload, or to check demographic parity.",
            "It says nothing of whether the right rows are selected.",
        ),
    )


def expected_cost(costs: Floats) -> Metric[Classified]:
    return Metric(
        name="expected_cost",
        title="Expected cost",
        higher_is_better=False,
        bounds=(float(costs.min()), float(costs.max())),
        tally=lambda p, _: tally_of_mean(costs[p.target, p.prediction]),
        formula=mean,
        interval=Wilson(total_weight),
        about=About(
            "The mean cost a row, from `costs`. It lies between the least and the greatest cost.",
            "The costs of errors are known, even roughly.",
            "It holds only at the prevalence of these rows; see `metrics.prevalence`.",
        ),
    )
