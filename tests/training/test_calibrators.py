import numpy as np
import pytest
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from testonce.runtime.system import with_both_classes
from testonce.training.calibrators import fit_calibrator


def scores_of(margins, are_margins):
    if are_margins:
        return with_both_classes(margins, "margins")
    return with_both_classes(expit(margins), "probabilities")


@pytest.mark.parametrize("are_margins", [False, True])
@pytest.mark.parametrize("method", ["isotonic", "sigmoid", "temperature"])
def test_calibration_keeps_the_ranking_even_beyond_the_fitted_scores(method, are_margins):
    rng = np.random.default_rng(0)
    weak, target = scores_of(rng.normal(-2, 0.3, 1000), are_margins), rng.integers(2, size=1000)
    calibrator = fit_calibrator(method, weak, target, np.ones(1000), are_margins)
    drifted = scores_of(np.linspace(-6, 6, 500), are_margins)
    assert (np.diff(calibrator(drifted)[:, 1]) > 0).all()


@pytest.mark.parametrize("are_margins", [False, True])
def test_isotonic_probabilities_are_scikit_learns_to_six_digits(are_margins):
    rng = np.random.default_rng(0)
    margins = rng.normal(size=1000)
    scores, target = scores_of(margins, are_margins), (rng.logistic(size=1000) < margins) * 1
    reference = IsotonicRegression(y_min=0.0005, y_max=0.9995, out_of_bounds="clip")
    new = scores_of(np.linspace(-6, 6, 500), are_margins)
    expected = reference.fit(scores[:, 1], target).predict(new[:, 1])
    found = fit_calibrator("isotonic", scores, target, np.ones(1000), are_margins)(new)[:, 1]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
