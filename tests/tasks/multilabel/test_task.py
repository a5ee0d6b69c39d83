"""The multilabel task from its settings to a served model."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import jaccard_score
from sklearn.svm import LinearSVC

import testonce
from testonce.core.errors import InputError, LeakageError
from testonce.data.examples.parcel_notes import generate_topics
from testonce.runtime.multilabel import BinaryRelevance, ForeignLabelScorer, score_labels
from testonce.runtime.native import NativeColumns
from tests.projects import QUICK
from tests.tasks.scoring import read_for_score

TASK = {"task": "multilabel", **QUICK}
SCORING = {"task": "multilabel", "preset": "quick", "metrics.resamples": 100}
LABELS = ["y0", "y1", "y2"]


def flagged(rows=700, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    table[LABELS] = 1 * (table.to_numpy() + 0.8 * rng.normal(size=(rows, 3)) > [0, 0.5, 1])
    return table.assign(side=rng.choice(["left", "right"], rows))


def values(result, partition="test"):
    return {name: each["value"] for name, each in result.summary["metrics"][partition].items()}


@pytest.mark.slow
def test_the_reference_values_of_goemotions(project, shared_data):
    folder = shared_data / "goemotions"
    rows = pd.read_csv(folder / "test.tsv", sep="\t", names=["text", "y", "id"], quoting=3)
    table = rows[["y", "id"]].merge(
        pd.read_csv(folder / "test_scores.csv.gz").add_prefix("p_").rename(columns={"p_id": "id"})
    )
    data = {"path": project.save(table), "target": "y", "score": "p_", "id": "id"}
    result = testonce.score(SCORING, data=data, multilabel={"names": str(folder / "labels.txt")})
    expected = {
        "f1_micro": 0.478254,
        "f1_macro": 0.318027,
        "f1_samples": 0.389071,
        "subset_accuracy": 0.331755,
        "hamming_loss": 0.033536,
        "lrap": 0.702004,
        "roc_auc_macro": 0.889009,
    }
    assert {name: values(result)[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    record = project.record(result.folder)
    weakest = record["evidence"]["test"]["sections"]["performance"]["tables"][0]["rows"]
    f1 = [row[-1]["value"] for row in weakest]
    assert f1 == sorted(f1)
    assert {row[0] for row in weakest if not row[2]} == {"relief", "grief"}


@pytest.mark.slow
def test_a_run_is_tested_served_and_compared(project):
    table = flagged()
    data = {"path": project.save(table), "target": LABELS, "subgroups": "side"}
    custom = {"metrics.custom.jaccard": {"function": jaccard_score, "params": {"average": "micro"}}}
    result = testonce.run(TASK, custom, data=data, model=LinearSVC(), stop_after="test")
    found = values(result)
    assert found["f1_micro"] > 0.6
    assert found["jaccard"] == pytest.approx(found["f1_micro"] / (2 - found["f1_micro"]))
    record = project.record(result.folder)
    test = record["evidence"]["test"]
    assert {c["b"]: c["verdict"] for c in test["comparisons"]}["commonest"] == "better"
    assert set(test["subgroups"]["side"]) == {"left", "right"}
    assert "failed" not in {section["status"] for section in test["sections"].values()}

    stored = pd.read_parquet(result.folder / "predictions.parquet")
    stored = stored[(stored.partition == "test") & (stored.system == "model")]
    location = project.client.get_logged_model(record["system"]["model_uri"].split("/")[-1])
    served = mlflow.pyfunc.load_model(location.artifact_location).predict(table.iloc[stored.row])
    assert served.prediction.tolist() == [list(each) for each in stored.prediction]
    assert served.score_y1.to_numpy() == pytest.approx(stored.score_y1.to_numpy())

    other = testonce.run(TASK, data=data, model=RandomForestClassifier(5, max_depth=1))
    assert testonce.compare(result, other).summary["comparisons"][0]["metric"] == "f1_micro"


@pytest.mark.slow
def test_given_scores_get_their_thresholds_from_validation_rows(project):
    table = flagged()
    scores = {f"p_{y}": 0.3 / (1 + np.exp(-table[x])) for x, y in zip("abc", LABELS, strict=True)}
    table = table.assign(**scores, part=["validation", "test"] * 350)
    data = {"path": project.save(table), "target": LABELS, "score": "p_", "partition": "part"}
    assert values(testonce.score(SCORING, data=data, stop_after="test"))["f1_micro"] > 0.6


@pytest.mark.slow
def test_a_column_that_gives_one_label_away_stops_the_run(project):
    table = flagged().assign(leak=lambda t: 3 * t.y2 + np.random.default_rng(1).random(len(t)))
    with pytest.raises(LeakageError, match=r"For 'y2', 'leak' .*data.drop=\[leak\]"):
        testonce.run(TASK, data={"path": table, "target": LABELS})


@pytest.mark.parametrize(
    ("table", "target"), [(flagged(20), LABELS), (generate_topics(notes=30), "topics")]
)
def test_without_a_task_the_error_names_it(project, table, target):
    with pytest.raises(InputError, match="task=multilabel"):
        testonce.run(data={"path": table, "target": target})


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ([["b"], [], ["b", "a"]], "labels"),
        (np.array([[0, 1], [0, 0], [1, 1]]), "labels"),
        ([[0.0, 1.0], [0.0, 0.0], [1.0, 1.0]], "probabilities"),
        (pd.DataFrame({"b": [1.0, 0, 1], "a": [0.0, 0, 1]}), "probabilities"),
        ([[{"label": "b", "score": 1}], {"a": 0}, {"a": 1, "b": 1}], "probabilities"),
    ],
)
def test_a_function_may_answer_in_any_usual_form(answer, kind):
    model = ForeignLabelScorer(lambda rows: answer, ["x"], NativeColumns(), {}, ("a", "b"))
    scores, found = model.ask(pd.DataFrame({"x": [1, 2, 3]}))
    assert (scores.tolist(), found) == ([[0, 1], [0, 0], [1, 1]], kind)


@pytest.mark.parametrize(
    "estimator", [RandomForestClassifier(3, bootstrap=False), BinaryRelevance(LinearSVC())]
)
def test_a_label_that_training_lacks_is_never_predicted(estimator):
    inputs, target = np.array([[-2.0], [-1], [1], [2]]), np.array([[0, 0], [0, 0], [1, 0], [1, 0]])
    assert ((score_labels(estimator.fit(inputs, target), inputs) > 0.5) == target).all()


def test_measure_takes_matrices_or_lists():
    truth, scores = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 0]]), np.eye(3) * 0.8 + 0.1
    assert testonce.measure("f1_micro", truth, scores > 0.5).value == pytest.approx(4 / 8)
    assert testonce.measure("hamming_loss", truth, score=scores).value == pytest.approx(4 / 9)
    found = testonce.measure("f1_samples", [["a", "b"], ["b"]], [["a"], ["b"]])
    assert found.value == pytest.approx(5 / 6)


@pytest.mark.slow
def test_monitoring_names_the_label_that_is_no_longer_found(project):
    def as_lists(table):
        lists = [",".join(np.array(LABELS)[row == 1]) or "[]" for row in table[LABELS].to_numpy()]
        return table.drop(columns=LABELS).assign(y=lists)

    name = {"registry.name": "labels"}
    testonce.retrain(TASK, name, data={"path": as_lists(flagged(1200)), "target": "y"})
    calm = testonce.monitor(name, data=as_lists(flagged(400, seed=1))).summary
    broken = testonce.monitor(name, data=as_lists(flagged(400, seed=2)).assign(a=-3.0)).summary
    assert not calm["alerts"]
    assert "Predicted y0" in str(broken["alerts"])
    assert "y1" not in str(broken["alerts"])


def test_a_miscalibrated_label_is_described_in_shares_of_rows():
    table = pd.DataFrame({"y0": [1, 1, 1, 0] * 50, "y1": [0, 1] * 100, "p_y0": 0.2, "p_y1": 0.5})
    data = {"target": ["y0", "y1"], "score": "p_"}
    task, context = read_for_score(table, {"task": "multilabel", "data": data})
    text = task.analyses["calibration"](context).text[0]
    assert "probability of 20.0% over all rows, and is true in 75.0% of those rows" in text
