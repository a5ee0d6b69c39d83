import numpy as np
import pandas as pd
import pytest

from testonce.data.rows import Roles, Rows
from testonce.operations.monitor.drift import DriftDetector
from testonce.operations.monitor.signals import Signal, decide_alerts
from testonce.recording.drift_reference import DriftReference
from testonce.runtime.columns import Column, convert
from testonce.stats.two_sample import WeightedUnits


def compared(kind, old, new, *, group_size=1, quote=True, min_shift=0.1):
    column = Column("x", kind)
    old, new = (convert(pd.Series(side), column) for side in (old, new))
    frame = pd.DataFrame({"x": old, "group": np.arange(len(old)) // group_size})
    roles = Roles("y", (column,), group="group")
    stored = DriftReference.from_rows(
        Rows(frame, roles, np.zeros(len(old), np.uint64))
    ).model_dump_json()
    reference = DriftReference.model_validate_json(stored)
    units = WeightedUnits.of(np.arange(len(new)) // group_size)
    found = DriftDetector(min_shift, quote).compare_feature(
        reference.features[0], reference.n, new, units, None
    )
    return {signal.name: signal for signal in decide_alerts(list(found), 0.01)}


def alerts(signals):
    return {name for name, signal in signals.items() if signal.alert}


@pytest.mark.parametrize(("kind", "value"), [("number", 3), ("category", "a"), ("boolean", True)])
def test_a_constant_column_has_not_drifted(kind, value):
    (signal,) = compared(kind, [value] * 50, [value] * 30).values()
    assert (signal.effect, signal.p, signal.alert) == (0, 1, False)


@pytest.mark.parametrize(("kind", "value"), [("number", 3), ("category", "a"), ("text", "a b")])
def test_an_empty_side_has_a_reason_and_alerts_as_missing(kind, value):
    for old, new in [([value] * 50, [None] * 30), ([None] * 50, [value] * 30)]:
        found = compared(kind, old, new)
        assert (found["x"].effect, found["x"].p) == (None, None)
        assert "no value" in found["x"].reason
        assert alerts(found) == {"x: missing"}


def test_a_shifted_range():
    signal = compared("number", [1, 2, 3, 4, 5], [11, 12, 13, 14, 15])["x"]
    assert (signal.effect, signal.p) == pytest.approx((1, 2 / 252))
    assert signal.distances["wasserstein"] == pytest.approx(10)
    assert "100% outside" in signal.detail


def test_a_new_category_is_named_unless_rows_may_not_be_quoted():
    sides = list("ab") * 100, ["a", "a", "b", "jo@example.com", "a", "a", "b", "cash"] * 25
    found = compared("category", *sides)
    assert alerts(found) == {"x", "x: new categories"}
    assert "'cash'" in found["x: new categories"].detail
    assert "example.com" not in repr(found)
    assert "cash" not in repr(compared("category", *sides, quote=False))


def test_a_long_tail_brings_new_categories_by_chance():
    rng = np.random.default_rng(0)
    found = compared("category", *(rng.integers(2000, size=n) for n in (1500, 50_000)))
    assert "chance would bring" in found["x: new categories"].detail
    assert not alerts(found)


def test_an_alert_needs_both_a_test_and_an_effect():
    rng = np.random.default_rng(0)
    slight = compared("number", rng.normal(size=20_000), rng.normal(0.1, size=50_000))["x"]
    assert slight.p < 1e-6
    few = compared("number", rng.normal(size=500), [0.9, 1.1, 0.2])["x"]
    assert few.effect > 0.5
    assert not slight.alert
    assert not few.alert
    assert compared("number", rng.normal(size=2000), rng.normal(0.5, size=500))["x"].alert


def test_many_signals_raise_the_bar():
    one, quiet = Signal("one", "feature", 0.5, 0.1, 0.004), Signal("", "feature", 0.0, 0.1, 0.9)
    assert decide_alerts([one, quiet], 0.01)[0].alert
    assert not decide_alerts([one, quiet, quiet], 0.01)[0].alert


def test_rows_of_one_group_are_no_further_evidence():
    rng = np.random.default_rng(0)
    sides = [rng.normal(size=groups).repeat(40) for groups in (60, 12)]
    assert compared("number", *sides)["x"].alert
    assert not compared("number", *sides, group_size=40)["x"].alert


def test_texts_alert_on_new_words_and_not_on_rare_ones():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 7)) for _ in range(3000)]

    def texts(count, extra=""):
        return [
            " ".join(words[i % 3000] for i in rng.zipf(1.2, 10)) + extra * (at % 2)
            for at in range(count)
        ]

    old = texts(600)
    assert not alerts(compared("text", old, texts(3000)))
    found = compared("text", old, texts(500, " esim 手机"))
    assert alerts(found) == {"x: common words", "x: unknown words", "x: length in words"}
    assert "'esim' from 0.0% to 50.0%" in found["x: common words"].detail


def test_texts_without_words():
    assert not alerts(compared("text", ["123", "!!"] * 20, ["45"] * 20))


def test_a_date_is_not_compared():
    assert "move on" in compared("date", ["2024-01-01"] * 9, ["2025-01-01"] * 9)["x"].reason


@pytest.mark.parametrize("left", ["a", "ab"])
def test_a_category_that_vanishes_from_a_far_larger_sample(left):
    signal = compared("category", list("abc") * 40, list(left) * 20_000)["x"]
    assert signal.alert
    assert signal.effect == pytest.approx(1 - len(left) / 3)
