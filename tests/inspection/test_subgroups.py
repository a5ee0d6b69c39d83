import numpy as np
import pytest

from testonce.core.outputs import MISSING
from testonce.inspection.subgroups import analyse_subgroups, estimate_subgroups
from testonce.metrics.regression import RegressionPredictions, regression_metrics
from tests.inspection.contexts import binary, context_of, with_errors


def analysed(context, *names):
    chosen = {name: context.metrics[name] for name in names or [context.primary]}
    estimates = estimate_subgroups(context.outputs, chosen, context.metric_settings)
    return estimates, analyse_subgroups(context, estimates)


def test_missing_values_are_a_group_and_an_undefined_rate_stays_undefined():
    payload = binary([1, 1, 0, 0, 0, 0, 0], [1, 1, 0, 1, 0, 0, 1])
    context = context_of(payload, subgroups={"g": [*"AAAABB", MISSING]})
    estimates, section = analysed(context, "accuracy", "recall", "fpr")
    found = {name: (e["recall"].value, e["fpr"].value) for name, e in estimates["g"].items()}
    assert found == {"A": (1, 0.5), "B": (None, 0), MISSING: (None, 1)}
    rows = section.tables[0].rows
    assert [row[:2] for row in rows] == [
        ["A (small)", 4],
        ["B (small)", 2],
        ["(missing) (small)", 1],
    ]
    assert rows[1][2].ci == pytest.approx((0.342380, 1), abs=1e-6)
    assert not section.highlights


def test_a_weak_intersection_is_named():
    rng = np.random.default_rng(0)
    sex, plan = rng.choice(["f", "m"], 2000), rng.choice(["x", "y"], 2000)
    weak = (sex == "f") & (plan == "y")
    wrong = rng.random(2000) < np.where(weak, 0.3, 0.1)
    estimates, section = analysed(
        context_of(with_errors(wrong), subgroups={"sex": sex, "plan": plan})
    )
    assert estimates["sex × plan"]["f × y"]["accuracy"].value == pytest.approx(
        1 - wrong[weak].mean()
    )
    assert "where sex = f and plan = y" in section.highlights[0].text
    assert section.charts[2].reference == pytest.approx(1 - wrong.mean())


def test_names_that_hold_the_sign_of_an_intersection_stay_apart():
    groups = {"a": ["1 × 2", "1"], "b": ["3", "2 × 3"]}
    estimates, _ = analysed(context_of(binary([0, 1], [0, 1]), subgroups=groups))
    assert len(estimates["a × b"]) == 2


@pytest.mark.slow
def test_equal_groups_seldom_earn_a_warning():
    rng = np.random.default_rng(0)
    groups = {"g": (np.arange(1200) % 20).astype(str)}
    contexts = (
        context_of(with_errors(rng.random(1200) < 0.2), subgroups=groups) for _ in range(40)
    )
    assert sum(bool(analysed(context)[1].highlights) for context in contexts) <= 4


def test_hundreds_of_groups_are_cut_but_the_weak_one_is_shown():
    sizes = [40] * 200 + [35]
    groups = np.repeat(np.arange(201), sizes).astype(str)
    estimates, section = analysed(context_of(with_errors(groups == "200"), subgroups={"g": groups}))
    assert len(estimates["g"]) == 201
    (table,), (chart,) = section.tables, section.charts
    assert (len(table.rows), len(chart.labels)) == (50, 25)
    assert table.rows[-1][0] == chart.labels[-1] == "200"
    assert table.note == "Not shown: 151 other groups, with 6,040 rows in all."


def test_it_serves_regression_where_lower_is_better():
    groups = np.repeat(["calm", "wild"], 200)
    noise = np.random.default_rng(0).normal(size=400) * np.where(groups == "wild", 3, 1)
    context = context_of(
        RegressionPredictions(np.zeros(400), noise),
        subgroups={"g": groups},
        metrics=regression_metrics(),
        primary="mae",
    )
    estimates, section = analysed(context)
    assert estimates["g"]["calm"]["mae"].value == pytest.approx(np.abs(noise[:200]).mean())
    assert "g = wild" in section.highlights[0].text


def test_without_audited_columns_it_names_the_key():
    _, section = analysed(context_of(binary([0, 1], [0, 1])))
    assert section.status == "not_applicable"
    assert "data.subgroups" in section.text[0]


def test_the_harm_of_a_weak_group_is_the_share_of_rows_that_its_shortfall_costs():
    group = np.repeat(["a", "b"], [300, 700])
    wrong = np.arange(1000) % 10 < np.where(group == "a", 8, 3)
    _, section = analysed(context_of(with_errors(wrong), subgroups={"g": group}))
    assert section.highlights[0].harm == pytest.approx((0.55 - 0.2) * 0.3)
