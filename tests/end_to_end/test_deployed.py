"""What a run says is true of the model that it deploys."""

import operator
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import recall_score, roc_auc_score
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import testonce
from testonce.cli.main import main
from testonce.core.record import Record
from testonce.report.findings import rank_findings
from tests.operations.sweep.sweeps import sweep
from tests.projects import churn

pytestmark = pytest.mark.slow

RELATIONS = {
    "=": operator.eq,
    "≠": operator.ne,
    "≥": operator.ge,
    "≤": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def record_of(result):
    return Record.model_validate_json((result.folder / "record.json").read_bytes())


def predictions_of(result):
    table = pd.read_parquet(result.folder / "predictions.parquet")
    return table.query("partition == 'test' and system == 'model'")


def numbers_in(text):
    return [float(each.replace(",", "")) for each in re.findall(r"\d[\d,]*\.?\d*(?!\d*K)", text)]


def test_on_adult_seeds_agree_and_findings_follow_from_the_first(project, shared_data):
    path = shared_data / "adult/adult.csv"
    settings = {"preset": "quick", "seeds": 5, "analyses.slices": True, "data.path": path}
    result = testonce.run(settings, experiment="adult", stop_after="test")
    for partition in ("validation", "test"):
        assert 0 < result.summary["metrics"][partition]["recall"]["sd"] < 0.01

    first = predictions_of(result).query("seed == 0")
    rows = pd.read_csv(path, skipinitialspace=True).iloc[first.row]
    flagged, rich = (first[name].to_numpy() == ">50K" for name in ("prediction", "target"))
    gap, weak_slice = (finding.text for finding in rank_findings(record_of(result)))

    assert "false positive rate" in gap
    women, men = (flagged[~rich & (rows.gender == name)] for name in ("Female", "Male"))
    ends = confint_proportions_2indep(men.sum(), len(men), women.sum(), len(women), "newcomb")
    expected = [women.mean(), men.mean(), men.mean() - women.mean(), 0.95, *ends]
    assert numbers_in(gap) == pytest.approx(np.multiply(expected, 100), abs=0.051)

    where, figures = re.fullmatch(r"Where (.+?) \((\d.+)", weak_slice).groups()
    inside = np.ones(len(rows), dtype=bool)
    for column, relation, value in (condition.split(" ", 2) for condition in where.split(" and ")):
        inside &= RELATIONS[relation](rows[column], rows[column].dtype.type(value)).to_numpy()
    wrong, own_doubt = flagged != rich, np.where(flagged, 1 - first.score, first.score)
    ends = proportion_confint(wrong[inside].sum(), inside.sum(), method="wilson")
    shares = [wrong[inside].mean(), 0.95, *ends, wrong[~inside].mean(), own_doubt[inside].mean()]
    expected = [inside.sum(), *np.multiply(shares, 100)]
    assert numbers_in(figures) == pytest.approx(expected, abs=0.051)


def test_scores_subgroups_and_gates_are_those_of_the_first_seed(project):
    table = churn(1200)
    result = project.run(
        table,
        {"data.subgroups": ["region"], "gates.metrics.roc_auc": 0.1},
        model=ExtraTreesClassifier(5, max_depth=3),
        seeds=3,
        stop_after="test",
    )
    summary, tested = result.summary, predictions_of(result)
    assert ((tested.score >= summary["system"]["threshold"]) == (tested.prediction == "yes")).all()
    by_seed = [roc_auc_score(each.target, each.score) for _, each in tested.groupby("seed")]
    found = summary["metrics"]["test"]["roc_auc"]
    assert (found["value"], found["sd"]) == pytest.approx(
        (np.mean(by_seed), np.std(by_seed, ddof=1))
    )
    assert found["deployed"]["value"] == pytest.approx(by_seed[0])
    assert found["deployed"]["ci"] != found["ci"]
    assert f"{by_seed[0]:.4g}" in summary["gates"][0]["message"]

    north = tested[(tested.seed == 0) & (table.region[tested.row] == "north").to_numpy()]
    recall = recall_score(north.target, north.prediction, pos_label="yes")
    in_north = summary["subgroups"]["region"]["north"]["recall"]
    assert in_north["deployed"]["value"] == pytest.approx(recall)
    for name in ("report.html", "model_card.md"):
        text = (result.folder / name).read_text("utf-8")
        assert "describe the model to deploy" in text
        assert all(f"{end:.3f}" in text for end in found["deployed"]["ci"])
        assert all(f"{end:.3f}" in text for end in in_north["deployed"]["ci"])

    promised = summary["forecast"]["half_width"]
    assert promised == pytest.approx(np.diff(found["deployed"]["ci"])[0] / 2, rel=0.2)


@pytest.mark.parametrize(("costs", "threshold"), [({}, 0.5), ({"costs.false_negative": 3}, 0.25)])
def test_too_few_rows_get_the_threshold_that_the_costs_imply(project, costs, threshold):
    result = project.run(churn(120), costs, model="linear")
    assert result.summary["system"]["threshold"] == threshold
    assert "18 validation rows are too few" in record_of(result).system.decision


def test_one_answer_for_every_row_is_the_first_finding(project):
    result = project.run(churn(400), model=DummyClassifier())
    assert "gives every row one answer" in rank_findings(record_of(result))[0].text
    assert "gives every row one answer" in result.summary["warnings"][0]


def test_the_forecast_comes_before_the_look(project, capsys):
    words = [f"data.path={project.save(churn())}", "data.target=churned", "validation=holdout"]
    assert main([*words, "preset=quick", "stop_after=test", "out=out"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.index("expect a test interval") < printed.index("rows opened")
    assert "1 fits" not in printed
    assert "sd over seeds" not in printed
    passed = re.findall(r"\d+ passed", printed)[-1]
    card = project.folder / "out" / "model_card.md"
    assert f"Leakage checks: {passed}" in card.read_text("utf-8")


def test_a_sweeps_winner_is_corrected_over_all_candidates_of_all_jobs(project, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 5))).add_prefix("x")
    project.save(table.assign(churned=rng.integers(2, size=400)))
    search = ["model._target_=sklearn.tree.ExtraTreeClassifier", "tune.trials=3"]
    words = [*search, "model.search.max_depth=[4,6,8]", "model.params.min_samples_leaf=2,4,8"]
    assert sweep(project, *words) == 0
    assert "the best of 9 candidates" in " ".join(capsys.readouterr().out.split())
    summary = project.summary("sweep")
    (winner,) = summary["winners"]
    corrected = winner["corrected"]
    assert corrected["value"] < winner["validation"]["value"] - 0.03
    assert corrected["ci"][0] < 0.5 < corrected["ci"][1]
    for each in (summary, project.summary(f"sweep/{winner['job']}")):
        assert each["metrics"]["corrected"] == {"roc_auc": corrected}
