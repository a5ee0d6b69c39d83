import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testonce.config.schema import Config
from testonce.core.estimate import Estimate
from testonce.core.record import DataFacts, Evaluation, MetricFacts, Record
from testonce.operations.retrain.fresh_rows import draw_fresh_split
from testonce.operations.retrain.waiting import (
    TooFewRowsError,
    choose_margin,
    count_rows_needed,
)
from tests.splitting.tables import crossing, rows_of, table

DAYS = pd.date_range("2024-01-01", periods=1000, freq="6h")
FIRST_HALF = np.arange(1000) < 500


def drawn(frame, seen=FIRST_HALF, needed=20, **settings):
    rows = rows_of(frame)
    return draw_fresh_split(rows, rows.target, seen, Config(**settings), needed)


def rows_for_testing(split):
    return np.flatnonzero(split.partition == "test")


def champion(half_width, rows=1000, name="roc_auc", value=0.8):
    measured = Estimate(value=value, ci=(value - half_width, value + half_width), n=rows)
    return Record(
        **dict.fromkeys(["run_id", "name", "task", "created"], ""),
        stage="test",
        primary=name,
        metrics={name: MetricFacts(title=name, higher_is_better=name == "roc_auc")},
        data=DataFacts(source="", target="y", rows={}, columns={}),
        evidence={"test": Evaluation(n=rows, metrics={name: measured})},
    )


@pytest.mark.slow
@given(st.integers(0, 50), st.floats(0.2, 0.9), st.booleans(), st.booleans())
def test_no_test_row_was_seen_or_shares_a_group_with_development(seed, share, timed, grouped):
    rng = np.random.default_rng(seed)
    columns = {"time": DAYS} if timed else {}
    if grouped:
        columns["group"] = (np.arange(1000) // 3 + rng.integers(0, 30, 1000)).astype(str)
    seen = FIRST_HALF & (rng.random(1000) < 0.9)
    frame = table(1000, seed, **columns)
    split = drawn(frame, seen, retrain={"share": share})
    assert not seen[rows_for_testing(split)].any()
    assert not grouped or crossing(frame["group"], split) == 0
    if not timed:
        assert np.isin(split.partition[seen], ["train", "validation"]).all()


def test_by_time_the_latest_share_is_tested():
    split = drawn(table(1000, time=DAYS), retrain={"share": 0.2})
    assert rows_for_testing(split).tolist() == list(range(900, 1000))


def test_rows_wait_for_their_labels():
    split = drawn(table(1000, time=DAYS), split={"label_delay": "25d"})
    assert rows_for_testing(split).tolist() == list(range(700, 900))
    assert (split.partition[900:] == "immature").all()


def test_fresh_rows_from_before_an_earlier_look_are_not_tested():
    with pytest.raises(TooFewRowsError, match=r"^0 fresh rows"):
        drawn(table(1000, time=DAYS), ~FIRST_HALF)


def test_copies_of_old_rows_are_not_tested():
    frame = table(1000)
    frame.loc[500:799, "x"] = frame["x"][:300].to_numpy()
    assert rows_for_testing(drawn(frame)).min() >= 800
    with pytest.raises(TooFewRowsError, match="100 test rows that share no group or copy"):
        drawn(frame, needed=101)


def test_the_draw_does_not_depend_on_labels():
    frame = table(1000)
    relabelled = frame.assign(y=frame["y"][::-1].to_numpy())
    assert np.array_equal(rows_for_testing(drawn(frame)), rows_for_testing(drawn(relabelled)))


def test_half_the_margin_needs_four_times_the_rows():
    wide, narrow = (
        count_rows_needed(Config(gates={"margin": m}), champion(0.03)) for m in (0.02, 0.01)
    )
    assert narrow == pytest.approx(4 * wide, abs=4)
    assert count_rows_needed(Config(), champion(0.001)) == count_rows_needed(Config(), None) == 100


def test_the_default_margin_follows_the_scale_of_a_loss():
    assert choose_margin(Config(), champion(0.03)) == 0.05
    assert choose_margin(Config(), champion(3, name="expected_cost", value=40)) == pytest.approx(4)


def test_validation_keeps_its_share_of_the_development_rows():
    partition = drawn(table(4000), np.arange(4000) < 500).partition
    assert np.mean(partition[partition != "test"] == "validation") == pytest.approx(0.15, abs=0.02)
