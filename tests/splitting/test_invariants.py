"""What holds for every split and every fold, on tables of any shape."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from testonce.config.data import SplitSettings
from testonce.core.errors import InputError
from testonce.splitting.base import PARTITIONS
from testonce.splitting.folds import make_folds, make_holdout, make_naive_holdout
from tests.splitting.tables import crossing, rows_of, sentences, split_of

pytestmark = pytest.mark.slow

SENTENCES = np.array(sentences(400))
ONLY_TRAIN = pd.DataFrame({"id": range(30), "y": list("ab") * 15, "x": range(30), "given": "train"})
REASONS = {"gap", "immature", "returning_group", "held_out_group", "thinned"}


@st.composite
def cases(draw, timed=None, given=None):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n = draw(st.integers(30, 200))
    source = rng.integers(draw(st.sampled_from([3, 60, 400])), size=n)
    frame = pd.DataFrame({"id": np.arange(n)})
    frame["y"] = rng.choice(list("aabc")[: draw(st.integers(3, 4))], n)
    if draw(st.booleans()):
        frame["text"] = np.char.add(SENTENCES[source], rng.choice(["", "!", " too"], n))
    else:
        frame["x"] = source
    options = {"seed": draw(st.integers(0, 3)), "test": draw(st.sampled_from([0.15, 0, 0.3]))}
    options["thin_templates"] = draw(st.sampled_from([None, None, 2]))
    if draw(st.booleans()):
        frame["group"] = rng.integers(draw(st.integers(8, n)), size=n).astype(str)
    if draw(st.booleans()) if timed is None else timed:
        frame["time"] = rng.integers(draw(st.integers(12, 300)), size=n)
        options[draw(st.sampled_from(["gap", "label_delay"]))] = draw(st.integers(0, 2))
        options["keep_returning_groups"] = "group" in frame and draw(st.booleans())
    if draw(st.integers(0, 3)) == 3 if given is None else given:
        frame["given"] = np.where(rng.random(n) < 0.2, "test", "train")
    return frame, options


def drawn(frame, options):
    try:
        return split_of(frame, **options)
    except InputError:
        reject()


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def gap_of(options):
    return options.get("gap", options.get("label_delay"))


@settings(max_examples=100)
@given(cases())
@example((ONLY_TRAIN, {"seed": 0, "test": 0.15}))
def test_a_split_keeps_its_rules(case):
    frame, options = case
    split = drawn(frame, options)
    has_test = (frame.given == "test").any() if "given" in frame else options["test"] > 0
    expected = list(PARTITIONS if has_test else PARTITIONS[:2])
    assert len(split.partition) == len(frame)
    assert set(split.partition) - REASONS == set(expected)
    for reason in set(split.partition) & REASONS:
        count = (split.partition == reason).sum()
        assert any(note.startswith(f"{count} row") for note in split.notes)

    if "given" in frame:
        assert set(split.partition[frame.given == "test"]) <= {"test", "immature"}
        split.partition[frame.given == "test"], expected = "outside", expected[:2]
    if "group" in frame and not options.get("keep_returning_groups"):
        assert crossing(frame.group, split) == 0
    if "time" in frame:
        times = [frame.time[split.partition == name] for name in expected]
        for earlier, later in pairwise(times):
            assert earlier.max() + gap_of(options) < later.min()
    else:
        assert crossing(split.components, split) == 0
    if split.duplicates_apart is None:
        assert crossing(rows_of(frame).content, split) == 0
        if "text" in frame:
            sides = split.partition[split.near_pairs]
            sides = sides[np.isin(sides, PARTITIONS).all(axis=1)]
            assert (sides[:, 0] == sides[:, 1]).all()


@given(cases())
def test_row_order_is_irrelevant(case):
    frame, options = case
    split, other = drawn(frame, options), shuffled(frame)
    again = split_of(other, **options)
    assert (again.partition == split.partition[other.id]).all()
    assert (again.components == split.components[other.id]).all()
    assert (again.notes, again.description) == (split.notes, split.description)


@given(cases(given=True))
def test_given_test_rows_shape_nothing_else(case):
    frame, options = case
    split, sealed = drawn(frame, options), (frame.given == "test").to_numpy()
    scrambled, rng = frame.copy(), np.random.default_rng(0)
    for name in sorted({"x", "text", "y", "group"} & set(frame)):
        donors = frame[name][split.partition == "train"]
        scrambled.loc[sealed, name] = rng.choice(donors, sealed.sum())
    again = split_of(scrambled, **options)
    assert (again.partition == split.partition).all()
    development = np.isin(split.partition, PARTITIONS[:2])
    assert (again.components[development] == split.components[development]).all()


@given(cases(timed=False, given=False), st.integers(0, 15))
def test_pinned_rows_stay_and_new_ones_do_not_leak(case, new):
    frame, options = case
    old = drawn(frame[: len(frame) - new], options)
    pinned = np.append(old.partition, [""] * new)
    try:
        split = split_of(frame, pinned, **options)
    except InputError:
        reject()
    fixed = np.isin(pinned, PARTITIONS)
    assert (split.partition[fixed] == pinned[fixed]).all()
    if "group" in frame:
        assert crossing(frame.group, split) == 0
    if old.duplicates_apart is None and split.duplicates_apart is None:
        assert crossing(rows_of(frame).content, split) == 0
        assert crossing(split.components, split) == 0


@settings(max_examples=60)
@given(cases(), st.integers(2, 5))
def test_folds_keep_the_rules_of_the_split(case, k):
    frame, options = case
    split = drawn(frame, options)
    frame = frame.assign(id=np.arange(len(frame)))[np.isin(split.partition, PARTITIONS[:2])]

    def cuts(frame):
        rows = rows_of(frame)
        arguments = (
            rows,
            split.components[frame.id],
            rows.target,
            split.kind,
            SplitSettings(**options),
        )
        made = [*make_folds(*arguments, folds=k), make_holdout(*arguments, 0.25)]
        made.append(make_naive_holdout(rows, rows.target, 0.25, 0))
        ids = frame.id.to_numpy()
        return [fold and (sorted(ids[fold.fit]), sorted(ids[fold.held])) for fold in made]

    try:
        made = cuts(frame)
    except InputError:
        reject()
    assert cuts(shuffled(frame)) == made
    assert len(made) == k + 2
    for fit, held in filter(None, made[:-1]):
        assert fit
        assert held
        assert not set(fit) & set(held)
        if "group" in frame and not options.get("keep_returning_groups"):
            assert not set(frame.group[fit]) & set(frame.group[held])
        if "time" in frame:
            assert frame.time[fit].max() + gap_of(options) < frame.time[held].min()
        else:
            assert not set(split.components[fit]) & set(split.components[held])
            assert len(fit) + len(held) == len(frame)
    scored = sorted(row for _, held in made[:k] for row in held)
    assert scored == (sorted(set(scored)) if "time" in frame else list(frame.id))
