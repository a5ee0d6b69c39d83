"""Which rows a retraining may test on, after old rows were removed or some of them edited."""

import numpy as np
import pandas as pd
import pytest

from testonce.sealing.ledger import Ledger
from testonce.sealing.row_order import have_same_pattern
from tests.sealing.ledgers import Memory, dataset_of, fresh_rows, look, verdict
from tests.sealing.write_store import messages, readings

SENSORS = ["s1", "s2", "s3", "s4"]
MONTH = 200


def drifting():
    """Every column moves on from month to month."""
    table = readings(8 * MONTH)
    month = pd.Series(table.index // MONTH)
    return table.assign(**table[SENSORS].add(month, axis=0), month="m" + month.astype(str))


def shuffled(table):
    return table.sample(frac=1, random_state=table.index[0])


def by_label(table):
    return table.sort_values("fault", kind="stable")


def retrain(storage, table, **keys):
    """The fresh rows, which are then tested. If there are none, the table is only recorded."""
    fresh = fresh_rows(storage, table, target="fault", **keys)
    if fresh.empty:
        ledger = Ledger(storage, dataset_of(table, target="fault", **keys), None)
        if not ledger.history().is_covered:
            ledger.pin_unsplit()
    else:
        parts = np.where(table.index.isin(fresh), "test", "train")
        system = f"from {fresh.min()}"
        look(storage, table.assign(part=parts), system, target="fault", partition="part", **keys)
    return sorted(fresh)


def window(table, month):
    return table[(month - 2) * MONTH : (month + 1) * MONTH]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "arrange"),
    [(drifting(), lambda t: t), (drifting(), lambda t: t[::-1]), (readings(1600), shuffled)],
    ids=["drifting", "drifting, newest first", "steady, shuffled"],
)
def test_each_month_of_a_rolling_window_is_fresh(table, arrange):
    storage = Memory()
    look(storage, arrange(window(table, 2)), "first", target="fault")
    for month in range(3, 7):
        fresh = retrain(storage, arrange(window(table, month)))
        assert fresh == list(range(month * MONTH, (month + 1) * MONTH))


def batches(table, month):
    """A window whose months are each sorted by label, so that the labels show no edit."""
    return window(table, month).groupby("month", group_keys=False)[table.columns].apply(by_label)


@pytest.mark.slow
def test_a_window_that_is_in_doubt_once_goes_on_by_itself(monkeypatch):
    monkeypatch.setattr("testonce.sealing.edited_rows.are_grouped", lambda *_: True)
    storage, table = Memory(), drifting()
    look(storage, batches(table, 2), "first", target="fault")
    assert retrain(storage, batches(table, 3)) == []

    # Its oldest month is edited beyond recognition, and moved to the end.
    old, kept = batches(table, 3)[:MONTH], batches(table, 3)[MONTH:]
    moved = old.assign(**(old[SENSORS] ** 2 + 0.123), month="m9")
    assert retrain(storage.copy(), pd.concat([kept, moved])) == []

    for month in range(4, 8):
        fresh = retrain(storage, batches(table, month))
        assert fresh == list(range(month * MONTH, (month + 1) * MONTH))


def test_a_window_with_corrected_rows_gives_only_its_new_ones():
    storage, table = Memory(), drifting()
    look(storage, window(table, 2), "first", target="fault")
    table.loc[table.index % 10 == 3, SENSORS] += 0.5
    assert retrain(storage, window(table, 3)) == list(range(3 * MONTH, 4 * MONTH))


@pytest.mark.slow
def test_ids_free_a_window_that_drifts_and_is_shuffled():
    storage, table = Memory(), drifting()
    look(storage, shuffled(window(table, 2)), "first", target="fault")
    assert retrain(storage, shuffled(window(table, 3))) == []
    table = table.assign(key=table.index)
    retrain(storage, shuffled(window(table, 4)), id="key")
    assert retrain(storage, shuffled(window(table, 5)), id="key") == list(range(1000, 1200))


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [lambda t: t, by_label], ids=["as it came", "sorted by label"])
@pytest.mark.parametrize("edit", [lambda t: t.round(2), lambda t: t * 2.54], ids=["round", "unit"])
def test_no_edited_row_is_fresh_wherever_it_stands(arrange, edit):
    storage, table = Memory(), readings(800)
    look(storage, arrange(table[:600]), "first", target="fault")
    place = table.index
    for rows in (place % 5 < 2, place % 12 == 3, place < 200, place >= 400):
        chosen, edited = rows & (place < 600), table.copy()
        edited.loc[chosen, SENSORS] = edit(table[SENSORS])
        moved = pd.concat([edited[~chosen], edited[chosen]])
        for each in (arrange(edited), arrange(moved), shuffled(edited)):
            assert not (fresh_rows(storage, each, target="fault") < 600).any()


def test_an_edited_block_of_one_class_is_not_fresh_at_the_end_of_the_file():
    storage, table = Memory(), readings(800)
    old = by_label(table[:600])
    look(storage, old, "first", target="fault")
    edited = pd.concat([old[100:], table[600:], old[:100].round(2)])
    assert not (fresh_rows(storage, edited, target="fault") < 600).any()


def test_rows_appended_after_a_partial_edit_are_fresh():
    storage, table = Memory(), readings(800)
    look(storage, table[:600], "first", target="fault")
    table.loc[table.index % 5 < 2, SENSORS] = table[SENSORS].round(2)
    assert retrain(storage, table) == list(range(600, 800))


@pytest.mark.parametrize("arrange", [lambda t: t, shuffled], ids=["in order", "shuffled"])
def test_texts_with_a_placeholder_are_not_fresh(arrange):
    storage, table = Memory(), messages(600).drop(columns="ticket")
    look(storage, table[:400], "first", target="topic")
    table.loc[table.index % 8 == 2, "body"] = table.body.str[:-13] + " placeholder."
    assert not (fresh_rows(storage, arrange(table), target="topic") < 400).any()


def test_new_rows_are_fresh_after_a_filter():
    storage, table = Memory(), readings(900)
    look(storage, table[:600], "first", target="fault")
    kept = table[table.index % 7 > 0]
    assert retrain(storage, kept) == list(kept.index[kept.index >= 600])


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.85, 0.15], [0.2] * 5])
def test_a_pattern_of_labels_survives_dropped_rows_and_seldom_arises_by_chance(shares):
    rng = np.random.default_rng(0)
    for _ in range(20):
        old, other = rng.choice(len(shares), (2, 800), p=shares)
        new = old[rng.random(800) < 0.95]
        assert have_same_pattern(old, new, len(new) / 800)
        assert not have_same_pattern(old, other[: len(new)], len(new) / 800)
        assert not have_same_pattern(np.sort(old), np.sort(other))


def test_tables_of_one_width_whose_texts_have_other_words_are_unrelated():
    def posts(rows, letters, names):
        rng = np.random.default_rng(rows)
        words = ["".join(rng.choice(list(letters), 6)) for _ in range(60)]
        texts = [" ".join(rng.choice(words, 12)) for _ in range(rows)]
        labels = rng.choice(words[:4], rows)
        cells = [texts, rng.normal(size=rows), rng.normal(size=rows), labels]
        return pd.DataFrame(dict(zip(names.split(), cells, strict=True)))

    storage, first = Memory(), posts(700, "abcdefgh", "comment age karma emotion")
    look(storage, first, "first", target="emotion")
    other = posts(310, "mnoprstu", "question level price topic")
    assert verdict(storage, other, target="topic") == "opens"
    renamed = first[:310].set_axis(other.columns, axis=1)
    assert verdict(storage, renamed, target="topic") != "opens"
