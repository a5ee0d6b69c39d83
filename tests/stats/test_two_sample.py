import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from testonce.stats.two_sample import (
    WeightedUnits,
    chi_square_test,
    drop_test,
    fisher_exact_test,
    ks_test,
    pool_rare,
    pooled_test,
    rise_test,
)

counts = st.lists(st.integers(1, 80), min_size=4, max_size=4).map(np.array)


def test_two_samples_of_five_that_do_not_overlap():
    assert ks_test(1.0, 5, 5) == pytest.approx(2 / 252)


def test_no_difference_has_p_one():
    assert ks_test(0.0, 5, 9) == ks_test(0.0, 5000, 900) == 1
    assert chi_square_test(np.array([4.0]), np.array([9.0]), 4, 9) == 1
    assert fisher_exact_test(0, 0, 50, 70) == 1


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 1000))
def test_small_samples_get_scipys_exact_p(n, m, seed):
    rng = np.random.default_rng(seed)
    theirs = stats.ks_2samp(rng.normal(size=n), rng.normal(0.7, size=m), method="exact")
    assert ks_test(theirs.statistic, n, m) == pytest.approx(theirs.pvalue)


def test_large_samples_are_close_to_the_exact_p_and_no_bolder():
    rng = np.random.default_rng(0)
    theirs = stats.ks_2samp(rng.normal(size=3000), rng.normal(0.15, size=500), method="exact")
    assert 1 <= ks_test(theirs.statistic, 3000, 500) / theirs.pvalue < 1.15


@given(counts, counts)
def test_chi_square_agrees_with_scipy(old, new):
    expected = stats.chi2_contingency([old, new], correction=False).pvalue
    assert chi_square_test(old, new, old.sum(), new.sum()) == pytest.approx(expected)


@given(counts)
def test_shares_get_fishers_p(cells):
    table = cells.reshape(2, 2)
    sizes = table.sum(axis=1)
    arguments = (*(table[:, 0] / sizes), *sizes)
    higher, lower = (stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert fisher_exact_test(*arguments, "higher") == pytest.approx(higher)
    assert fisher_exact_test(*arguments) == pytest.approx(min(1, 2 * higher, 2 * lower))


def test_a_drop_is_significant_where_newcombes_interval_ends():
    old_reach = 0.9 - proportion_confint(180, 200, method="wilson")[0]
    new_reach = proportion_confint(40, 50, method="wilson")[1] - 0.8
    low, _ = confint_proportions_2indep(180, 200, 40, 50, method="newcomb")
    assert drop_test(0.1 - low, old_reach, new_reach) == pytest.approx(0.025)


@pytest.mark.parametrize("count", [1, 5])
def test_a_rise_between_separate_blocks_has_students_p_corrected_for_two_tests(count):
    old, new = np.array([0.3, -0.8, 1.1, 0.1]), np.array([0.5, -1.2, 0.4, 0.9, -0.2])[:count]
    expected = stats.ttest_ind(new + 1, old, alternative="greater").pvalue
    assert rise_test(old, new + 1, count) == pytest.approx(2 * expected)


def test_a_rise_that_begins_midway_is_not_hidden_by_its_own_spread():
    old, new = np.array([0.9, 1.0, 1.1, 1.0]), np.array([1.0, 1.0, 3.0, 3.0])
    assert rise_test(old, new, 4) < 0.001 < stats.ttest_ind(new, old, alternative="greater").pvalue


@pytest.mark.parametrize(("old", "new"), [(3, 4), (4, 30)])
def test_a_short_backtest_keeps_the_level_of_the_test(old, new):
    samples = np.random.default_rng(0).normal(size=(8000, old + new))
    ps = np.array([rise_test(each[:old], each[old:], new) for each in samples])
    assert np.mean(ps < 0.01) < 0.013


def test_blocks_that_overlap_keep_the_level_of_the_test():
    """Two blocks of 28 days share 25 of a month's 31. The p is doubled, for two tests."""
    rng, ps = np.random.default_rng(0), []
    for _ in range(4000):
        old, month = rng.normal(size=(4, 28)).mean(axis=1), rng.normal(size=31)
        ps.append(rise_test(old, np.array([month[:28].mean(), month[3:].mean()]), 31 / 28))
    assert np.mean(np.array(ps) < 0.1) == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(("old", "new"), [([1, 2], [9]), ([0, 0, 0, 0], [1]), ([], [1, 2, 3, 4])])
def test_blocks_that_show_no_variance_give_no_p(old, new):
    assert rise_test(np.array(old, float), np.array(new, float), len(new)) is None


@pytest.mark.slow
@pytest.mark.parametrize("worth", [1, 0.9, 0.5])
@pytest.mark.parametrize("rows", [497, 100_000])
def test_a_long_tail_of_levels_keeps_the_level_of_the_test(rows, worth):
    rng, ps = np.random.default_rng(0), []
    truth = rng.permutation(np.arange(1, 2001) ** -1.1)
    for _ in range(200):
        old, new = (rng.multinomial(size, truth / truth.sum()) for size in (2550, rows))
        ps.append(pooled_test(*pool_rare(old, new, 2550 * worth, rows), 2550 * worth, rows))
    assert np.mean(np.array(ps) < 0.05) < 0.09


def test_a_unit_counts_once_however_many_rows_it_has():
    assert WeightedUnits.of(np.arange(60)).effective_size == 60
    assert WeightedUnits.of(np.arange(60) // 3).effective_size == 20
    assert WeightedUnits.of(np.arange(2), np.array([3.0, 1.0])).effective_size == 1.6
    assert WeightedUnits.of(np.arange(60), row_worth=0.5).take(np.arange(10)).effective_size == 5
