import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

from testonce.runtime import storage
from testonce.runtime.regressors import LastValue, LinearQuantile, QuantileForest


def skewed(rows=400):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, 3))
    return inputs, inputs @ [3, -1, 0] + rng.lognormal(0, 1, rows), rng.exponential(size=rows)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(("form", "unit"), [(np.asarray, 1e6), (sparse.csr_matrix, 1e-6)])
def test_the_line_is_as_good_as_the_linear_programs(quantile, form, unit):
    inputs, target, weights = skewed()
    exact = QuantileRegressor(quantile=quantile, alpha=0).fit(inputs, target, weights)
    ours = LinearQuantile(quantile, alpha=0).fit(form(inputs), unit * target, weights)
    losses = [
        mean_pinball_loss(target, predicted, alpha=quantile, sample_weight=weights)
        for predicted in (ours.predict(form(inputs)) / unit, exact.predict(inputs))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_the_forest_gives_the_quantile_of_the_rows_that_share_its_leaves(tmp_path):
    inputs, target, weights = skewed(200)
    forest = QuantileForest(5, quantile=0.83, min_samples_leaf=7, random_state=0)
    leaves = forest.fit(inputs, target, weights).apply(inputs)
    shared = (leaves[:20, None] == leaves[None]) * weights[:, None]
    shares = (shared / shared.sum(axis=1, keepdims=True)).sum(axis=2)
    expected = [np.quantile(target, 0.83, weights=each, method="inverted_cdf") for each in shares]
    storage.save(forest, tmp_path / "forest.skops")
    assert list(storage.load(tmp_path / "forest.skops").predict(inputs[:20])) == expected


def test_the_last_value_is_by_group_where_the_group_is_known():
    shops, times = pd.DataFrame({"shop": list("abacb")}), np.array([3, 3, 1, 2, 1])
    target, new = np.array([10.0, 20, 1, 7, 2]), pd.DataFrame({"shop": list("acz")})
    assert list(LastValue().fit(shops, target, times).predict(new)) == [10, 7, 15]
    assert list(LastValue().fit(shops[[]], target, times).predict(new[[]])) == [15] * 3
