import numpy as np
import pytest
from scipy.stats.contingency import expected_freq

from testonce.stats.relations import PairCounts, compare_relations
from testonce.stats.two_sample import WeightedUnits


def levels(rng, rows, correlation, shift=0.0):
    """Six normal columns in five bins each. Those at 1 and 4 are correlated."""
    values = rng.normal(size=(rows, 6))
    values[:, 4] = correlation * values[:, 1] + np.sqrt(1 - correlation**2) * values[:, 4]
    return np.digitize(values + shift, [-0.84, -0.25, 0.25, 0.84])


def sample(rng, rows, correlation, shift=0.0, copies=1):
    codes = levels(rng, rows, correlation, shift).repeat(copies, axis=0)
    return PairCounts.of(codes, WeightedUnits.of(np.arange(rows).repeat(copies)))


def test_the_pair_is_found_and_the_effect_is_the_share_of_rows_that_moved():
    rng = np.random.default_rng(0)
    old, codes = sample(rng, 20_000, 0.0), levels(rng, 20_000, 0.8)
    new = PairCounts.of(codes, WeightedUnits.of(np.arange(20_000)))
    table = np.histogram2d(codes[:, 1], codes[:, 4], bins=5)[0] / 20_000
    change = compare_relations(old, new)
    assert change.pair == (1, 4)
    assert compare_relations(old.select([4, 0, 1]), new.select([4, 0, 1])).pair == (0, 2)
    assert change.effect == pytest.approx(np.abs(table - expected_freq(table)).sum() / 2, abs=0.02)
    assert change.p < 1e-10


@pytest.mark.parametrize(("shift", "copies"), [(0, 1), (0.7, 1), (0, 5)])
def test_chance_a_shift_of_the_margins_and_repeated_rows_are_no_change(shift, copies):
    rng = np.random.default_rng(0)
    pairs = (
        (sample(rng, 500, 0.7, 0, copies), sample(rng, 200, 0.7, shift, copies)) for _ in range(60)
    )
    assert sum(compare_relations(*pair).p < 0.05 for pair in pairs) <= 3


def test_too_few_rows_are_not_tested():
    rng = np.random.default_rng(0)
    assert compare_relations(sample(rng, 500, 0.5), sample(rng, 10, 0.0, copies=30)) is None
    assert compare_relations(sample(rng, 500, 0.5), sample(rng, 1, 0.0)) is None
