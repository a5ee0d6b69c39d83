"""Measure how often the interval of a judge's corrected mean holds people's mean.

Run it with the real datasets in TESTONCE_DATA: python benchmarks/coverage_of_judges.py
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from testonce.config.evaluation import MetricSettings
from testonce.core.outputs import Sample
from testonce.metrics.verdicts import JudgedVerdicts, VerdictScale, verdict_metrics
from testonce.stats.estimates import estimate
from testonce.stats.measurement import measure
from testonce.stats.resampling import Resampler
from testonce.tasks.judged.comparison import compare_means

SETTINGS, ROWS = MetricSettings(), 800
GRADES = VerdictScale(1, 5, is_binary=False)


def hide(human, judge, rated, swapped=None):
    """Return the verdicts with people's on the `rated` rows only."""
    unknown = np.full(len(judge), np.nan)
    swapped = unknown if swapped is None else swapped
    return JudgedVerdicts(np.where(rated, human, np.nan), judge, swapped, unknown)


def report(name, scale, truth, payloads):
    """Print the coverage, and the width beside that of people's verdicts alone."""
    metrics = {n: m for n, m in verdict_metrics(scale).items() if n in ("mean", "human_mean")}
    found = [estimate(metrics, [p], Sample.of_rows(len(p)), SETTINGS).values() for p in payloads]
    corrected, alone = np.array([[e.ci for e in each] for each in found]).transpose(1, 2, 0)
    covered = np.mean((corrected[0] <= truth) & (truth <= corrected[1]))
    ratio = np.ptp(corrected, axis=0) / np.ptp(alone, axis=0)
    narrower = np.mean(ratio < 1)
    print(f"{name:40} covers {covered:.1%}, width {ratio.mean():.2f}, narrower in {narrower:.0%}")


def simulate(rng, false_passes, false_fails):
    """Return people's verdicts, of which 60% pass, and those of a judge with these error rates."""
    human = rng.random(ROWS) < 0.6
    errs = rng.random(ROWS) < np.where(human, false_fails, false_passes)
    return 1.0 * human, 1.0 * (human ^ errs)


def grade(rng):
    """Return people's grades around 3, and those of a lenient judge."""
    merit = rng.normal(3, 1, ROWS)
    return (np.clip(np.round(x), 1, 5) for x in (merit, merit + rng.normal(0.5, 0.6, ROWS)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws, rng = range(parser.parse_args().draws), np.random.default_rng(0)

    def draw(rated, rows=ROWS):
        return rng.permutation(rows) < rated

    table = pd.read_csv(Path(os.environ["TESTONCE_DATA"], "llmbar_judges", "judgements.csv"))
    for name, orders in [("gpt4", 1), ("gpt4", 2), ("palm2", 2), ("chatgpt", 2), ("llama2", 2)]:
        human, judge, swapped = table[["human", name, f"{name}_swapped"]].to_numpy(float).T
        swapped = swapped if orders == 2 else None
        payloads = (hide(human, judge, draw(133, len(table)), swapped) for _ in draws)
        report(f"LLMBar, {name}, orders: {orders}", VerdictScale(1, 2), human.mean(), payloads)

    for rated, *errors in [(30, 0.2, 0.2), (30, 0.1, 0), (100, 0.2, 0)]:
        payloads = (hide(*simulate(rng, *errors), draw(rated)) for _ in draws)
        report(f"{rated} rated, error rates {errors}", VerdictScale(), 0.6, payloads)
    report("50 rated, grades", GRADES, 3, (hide(*grade(rng), draw(50)) for _ in draws))

    metric = verdict_metrics(VerdictScale())["mean"]
    resampler, wrong = Resampler(Sample.of_rows(ROWS), SETTINGS.resamples), []
    for _ in draws:
        rated = draw(50)
        systems = (hide(*simulate(rng, *errors), rated) for errors in [(0.3, 0), (0.05, 0.05)])
        a, b = (measure([metric], [each], resampler)[0] for each in systems)
        wrong.append(compare_means(a, b, ("a", "b"), VerdictScale()).p < 0.05)
    print(f"Two equal systems, one of them flattered: told apart in {np.mean(wrong):.1%}")


if __name__ == "__main__":
    main()
