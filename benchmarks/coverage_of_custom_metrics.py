"""Simulate how often the 95% interval of a user's metric holds its true value.

    python benchmarks/coverage_of_custom_metrics.py [SAMPLES]

The rows are synthetic customers with a log-normal value. In groups, which are of unequal size,
customers share a part of their risk and of their value. Every fifth sample also gives a paired
test of two equally good systems. It prints a Markdown table, and exits 1 if a coverage is below
the goal.
"""

import sys

import numpy as np
from scipy.special import expit

import testonce

GOAL, POPULATION = 0.93, 2_000_000
DESIGNS = {
    "200 rows": (200, False),
    "1,000 rows": (1000, False),
    "30 groups": (30, True),
    "150 groups": (150, True),
}
MEAN_GROUP_SIZE, OFFER_COST = 10, 15


def share_right(target, prediction, value):
    return np.mean(target == prediction)


def profit(target, prediction, value):
    return np.mean(prediction * (target * value - OFFER_COST))


def ranked_right(target, score, value):
    """The area under the ROC curve, from the ranks of scores that have ties only with copies."""
    positives, negatives = score[target == 1], np.sort(score[target == 0])
    return np.searchsorted(negatives, positives).mean() / len(negatives)


def median_error(target, score, value):
    return np.median(np.abs(target - score))


METRICS = {
    "Skewed: profit": (profit, False),
    "Ranks: ROC-AUC": (ranked_right, True),
    "Mean: share right": (share_right, False),
    "Quantile: median error": (median_error, True),
}


def draw(rng, units, grouped):
    """Return the target, two systems' scores, each row's value, and its group or None."""
    sizes = rng.geometric(1 / MEAN_GROUP_SIZE, units) if grouped else np.ones(units, dtype=int)
    groups = np.repeat(np.arange(units), sizes)

    def noise():
        return 0.6 * rng.normal(size=units)[groups] + 0.8 * rng.normal(size=len(groups))

    risk = 1.5 * noise() - 1.5
    target = (rng.random(len(groups)) < expit(risk)).astype(int)
    scores = [expit(risk + noise()) for _ in range(2)]
    return target, scores, np.exp(4 + noise()), groups if grouped else None


def simulate(function, reads_score, units, grouped, samples):
    """Return the share of intervals that hold the truth, and of paired tests that cry wolf."""
    rng = np.random.default_rng([units, grouped])

    def outputs(scores):
        return [each if reads_score else (each > 0.3).astype(int) for each in scores]

    target, scores, value, _ = draw(rng, POPULATION, False)  # a row is alike in and out of groups
    truth, held, alarms = function(target, outputs(scores)[0], value), 0, 0
    for number in range(samples):
        target, scores, value, groups = draw(rng, units, grouped)
        first, second = outputs(scores)
        shared = {"groups": groups, "columns": {"value": value}}
        ci = testonce.measure(function, target, first, **shared).ci
        held += ci is not None and ci[0] <= truth <= ci[1]
        if number % 5 == 4:
            tested = testonce.measure_difference(
                function, target, first, second, higher_is_better=True, **shared
            )
            alarms += tested.verdict in ("better", "worse")
    return held / samples, alarms / (samples // 5)


def main(samples=1000):
    print(f"Coverage, and false alarms of the paired test, in {samples:,} samples each\n")
    print("| Metric | " + " | ".join(DESIGNS) + " |\n" + "|---" * (len(DESIGNS) + 1) + "|")
    lowest = 1.0
    for title, metric in METRICS.items():
        found = [simulate(*metric, *design, samples) for design in DESIGNS.values()]
        cells = (f"{coverage:.1%}, {alarms:.1%}" for coverage, alarms in found)
        print(f"| {title} | " + " | ".join(cells) + " |", flush=True)
        lowest = min(lowest, *(coverage for coverage, _ in found))
    return int(lowest < GOAL)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
