import numpy as np
import pytest

from testonce.core.outputs import Sample
from testonce.metrics.regression import Regressed, regression_metrics
from testonce.stats.estimates import estimate
from tests.metrics.payloads import SETTINGS

pytestmark = pytest.mark.filterwarnings("error")


def estimates(target, prediction):
    payload = Regressed(np.array(target), np.array(prediction))
    return estimate(regression_metrics(), [payload], Sample.of_rows(len(payload)), SETTINGS)


def test_a_worked_example():
    found = estimates([20, 30, 40, 50, 60], [30, 28, 40, 52, 59])
    assert [each.value for each in found.values()] == pytest.approx([3, 21.8, 4.669047])
    assert found["rmse"].ci == pytest.approx(np.sqrt(found["mse"].ci))


def test_perfect_predictions_are_zero_without_a_false_certainty():
    found = estimates([1.0, 2, 3], [1.0, 2, 3])["mae"]
    assert (found.value, found.ci) == (0, None)
    assert "no spread" in found.reason


@pytest.mark.parametrize("scale", [1e-100, 1e100, 1e200])
def test_intervals_follow_the_scale_or_say_why_not(scale):
    errors = np.random.default_rng(0).normal(size=50)
    plain, scaled = estimates(0 * errors, errors), estimates(0 * errors, scale * errors)
    assert np.array(scaled["mae"].ci) / scale == pytest.approx(plain["mae"].ci)
    assert scaled["mse"].ci or scaled["mse"].reason
