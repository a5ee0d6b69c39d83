from itertools import combinations

import pytest

from testonce.core.estimate import Comparison, Estimate
from testonce.core.record import Evaluation, MetricFacts
from testonce.report.leaderboard import build_leaderboard, rank_systems


def board(values, apart, higher=True, pairs=None, margin=9):
    """Systems differ significantly where their values are at least `apart`."""

    def tested(a, b):
        if None in (values[a], values[b]):
            return Comparison(a=a, b=b, metric="m", difference=None)
        gap = values[a] - values[b]
        verdict = "better" if (gap > 0) == higher else "worse"
        verdict = verdict if abs(gap) >= apart else "not distinguishable"
        ci = (gap - margin, gap + margin)
        return Comparison(a=a, b=b, metric="m", difference=gap, ci=ci, p=0.5, verdict=verdict)

    evidence = Evaluation(
        n=9,
        metrics={},
        systems={name: {"m": Estimate(value=value, n=9)} for name, value in values.items()},
        comparisons=[tested(*pair) for pair in pairs or combinations(values, 2)],
    )
    standings = rank_systems(evidence, "m", MetricFacts(title="M", higher_is_better=higher))
    return standings and build_leaderboard(standings)


def places(section):
    return [tuple(row[:3]) for row in section.tables[0].rows]


def test_a_chain_of_close_systems_is_one_cluster():
    section = board({"d": 1, "b": 8, "a": 9, "c": 7}, apart=2)
    assert places(section) == [(1, "1–2", "a"), (1, "1–3", "b"), (1, "2–3", "c"), (2, "4", "d")]
    assert section.text == ["a has the best M, but is not distinguishable from b."]


@pytest.mark.parametrize(
    ("margin", "doubt"),
    [
        (0.5, "its lead over b and c is not confirmed"),
        (1.5, "is not distinguishable from b, and its lead over c is not confirmed"),
    ],
)
def test_a_lead_whose_interval_excludes_zero_is_called_unconfirmed(margin, doubt):
    section = board({"b": 8, "a": 9, "c": 7}, apart=3, margin=margin)
    assert section.text == [f"a has the best M, but {doubt}."]


def test_lower_can_be_better_and_a_system_without_a_value_has_no_rank():
    section = board({"a": 9, "none": None, "b": 1, "c": 5}, apart=2, higher=False)
    assert places(section) == [(1, "1", "b"), (2, "2", "c"), (3, "3", "a"), (None, None, "none")]
    assert section.text == [
        "b has the best M, and is significantly better than each of the others."
    ]


@pytest.mark.parametrize(
    ("values", "pairs"),
    [({"a": 1, "b": 2}, None), ({"a": 1, "b": 2, "c": 3}, [("a", "b"), ("a", "c")])],
)
def test_it_needs_three_systems_and_every_pair(values, pairs):
    assert board(values, apart=1, pairs=pairs) is None
