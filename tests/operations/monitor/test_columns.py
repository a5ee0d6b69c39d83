import numpy as np
import pandas as pd
import pytest

from testonce.operations.monitor.columns import is_calendar
from testonce.operations.monitor.impact import undo_drift
from testonce.recording.drift_reference import drop_names, summarise_feature
from testonce.runtime.columns import Column, convert
from testonce.stats.two_sample import WeightedUnits


def summarise(name, kind, old, new):
    column = Column(name, kind)
    old, new = (convert(pd.Series(side), column) for side in (old, new))
    return summarise_feature(column, old, WeightedUnits.of(np.arange(len(old)))), new


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("month", ["may", "jun"], ["oct"], True),
        ("contacted", ["May"], ["December"], True),
        ("day_of_week", ["mon", "tue"], ["fri"], True),
        ("month", ["01", "02"], ["11"], True),
        ("orderMonth", [1, 2, 3], [12], True),
        ("day_of_week", [0, 1], [6], True),
        ("yr", [0, 0], [1], True),
        ("year", [2020, 2021], [2023], True),
        ("month", ["may", "jun"], ["Oct"], False),
        ("month", [1, 2, 3], [202412], False),
        ("day_of_week", [0, 1], [30], False),
        ("year", [2020, 2021], [23], False),
        ("birth_year", [1980, 1990], [2000], False),
        ("hours_per_week", [20, 40], [10], False),
        ("tenure_months", [1, 6], [12], False),
        ("day_calls", [1, 6], [12], False),
        ("weather", ["sun", "rain"], ["sun"], False),
    ],
)
def test_calendar_columns_are_known_until_their_coding_changes(name, old, new, expected):
    summary, cells = summarise(name, "category" if isinstance(old[0], str) else "number", old, new)
    assert is_calendar(drop_names(summary), cells) == expected


def test_undoing_a_shift_gives_back_the_numbers_and_fills_the_gaps():
    rng = np.random.default_rng(0)
    old, unshifted = rng.uniform(0, 100, 5000), rng.uniform(0, 100, 2000)
    gaps = rng.random(2000) < 0.3
    summary, cells = summarise("x", "number", old, np.where(gaps, np.nan, 2 * unshifted + 50))
    restored = undo_drift(summary, cells, cells)
    assert np.abs(restored - unshifted)[~gaps].max() < 7
    assert restored[gaps].mean() == pytest.approx(50, abs=4)


def test_undoing_moves_only_the_surplus_of_a_category():
    summary, cells = summarise("x", "category", list("aabc") * 50, list("abbbbd") * 500)
    restored = undo_drift(summary, cells, cells)
    shares = restored.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"a": 0.5, "b": 0.25, "c": 0.25}, abs=0.03)
    assert (restored[cells == "a"] == "a").all()
    assert undo_drift(drop_names(summary), cells[cells == "d"], cells[cells == "d"]) is None
