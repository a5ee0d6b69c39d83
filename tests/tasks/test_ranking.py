"""Ranking, from its input to a whole run."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

import testonce
from testonce.config.compose import compose
from testonce.core.errors import InputError
from testonce.data.examples.searches import generate
from testonce.runtime.rankers import BestFeature, PairwiseRidge, scores_of
from testonce.tasks.ranking.task import Ranking
from tests.projects import QUICK

COLUMNS = {"task": "ranking", "data.query": "query", "data.item": "product", "data.target": "grade"}
TABLE = "query,product,grade,s,day\nq1,a,1,0.5,1\nq1,b,0,0.7,1\nq2,a,0,0.1,2\nq2,b,1,0.2,2\n"
QRELS, RUN = "1 0 a 1\n1 0 b 0\n", "1 Q0 a 1 0.5 x\n1 Q0 b 2 0.4 x\n"


def score_table(project, text, **settings):
    (project.folder / "t.csv").write_text(text)
    return testonce.score(QUICK, COLUMNS, {"data.path": "t.csv", "data.score": "s"}, settings)


def score_trec(project, qrels, *runs):
    names = [f"run{number}" for number in range(len(runs))]
    for name, text in zip(["qrels", *names], [qrels, *runs], strict=True):
        (project.folder / name).write_bytes(text.encode())
    return testonce.score(
        QUICK, {"task": "ranking", "data.references": "qrels", "data.systems": names}
    )


def record_of(result):
    from testonce.core.record import Record
    from testonce.tracking.runs import RECORD

    return Record.model_validate_json((result.folder / RECORD).read_bytes())


@pytest.mark.parametrize(
    ("qrels", "run", "message"),
    [
        (QRELS + "1 0 c\n", RUN, "qrels, line 3: it has 3 fields, and should have 4"),
        (QRELS + "\n1 0 c yes\n", RUN, "qrels, line 4: the relevance 'yes' is no finite number"),
        (
            QRELS + "1 0 a 0\n",
            RUN,
            "qrels, line 3: query '1' has the item 'a' already, in .*line 1",
        ),
        (QRELS, RUN + "1 Q0 c 3 0.1\n", "run0, line 3: it has 5 fields"),
        (QRELS, RUN + "1 Q0 c 3 inf x\n", "run0, line 3: the score 'inf' is no finite number"),
        (QRELS, RUN + "1 Q0 c 3 0,5 x\n", "run0, line 3: the score '0,5'"),
        (QRELS, RUN + "1 Q0 b 3 0.1 x\n", "run0, line 3: query '1' has the item 'b' already"),
        (RUN, QRELS, "qrels, line 1: it has 6 fields.*data.references takes the qrels"),
        (QRELS, "# nothing\n", "run0 has no lines"),
        (QRELS, "01 Q0 a 1 0.5 x\n", "No query of run0 is judged: its first is '01'"),
    ],
)
def test_a_bad_trec_line_is_named(project, qrels, run, message):
    with pytest.raises(InputError, match=message):
        score_trec(project, qrels, run)


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ("q1,a,0,0.1,1", {}, r"t.csv, \w+ 6: query 'q1' has the item 'a' already, in t.csv, \w+ 2"),
        ("q1,c,0,inf,1", {}, r"t.csv, \w+ 6: 's' is infinite"),
        ("q1,c,inf,0,1", {}, r"t.csv, \w+ 6: 'grade' is infinite"),
        ("q1,c,good,0,1", {}, r"t.csv, \w+ 6.*'good'"),
        ("q1,,0,0.1,1", {}, r"t.csv, \w+ 6: 'product' is empty"),
        ("q1,c,0,0,3", {"data.subgroups": "day"}, "6: 'day' .data.subgroups. differs from"),
        ("q1,c,0,0,3", {"data.time": "day"}, "6: 'day' .data.time. differs from"),
        ("q1,c,500,0,1", {"ranking.gain": "exponential"}, "too large for ranking.gain"),
        ("", {"data.query": None}, "Set data.query to the column of queries"),
        ("", {"data.prediction": "s"}, "Items are ranked by data.score"),
        ("", {"costs.false_positive": 2}, "task=ranking has no use for costs"),
        ("", {"data.references": "a", "data.systems": "b"}, "data.path is for a table"),
    ],
)
def test_a_bad_table_is_refused(project, row, settings, message):
    with pytest.raises(InputError, match=message):
        score_table(project, TABLE + row, **settings)


def test_a_named_cutoff_is_measured_and_settling_again_changes_nothing():
    config = Ranking.settle(compose([{"metric": "NDCG@20", "gates": {"metrics": {"map@3": 0.1}}}]))
    assert config.metrics.k == [3, 5, 10, 20]
    assert Ranking.settle(config) == config


def test_trec_runs_are_compared_query_by_query_and_each_rule_is_named(project):
    qrels = "\ufeffq1 0 b 1\r\nq1 0 a 0\r\nq2 0 a 0\r\n# a comment\r\nq4\t0\tnull\t1\r\n"
    first = "q1 Q0 a 9 2 x\nq1 Q0 b 1 1 x more words\nq2 Q0 a 1 1 x\nq3 Q0 a 1 1 x\n"
    result = score_trec(project, qrels, first, "q1 Q0 new 1 2 x\nq4 Q0 null 1 1 x\n")
    record, systems = record_of(result), result.summary["systems"]
    assert systems["run0"]["ndcg"]["value"] == pytest.approx(0.315465, abs=1e-6)
    assert (systems["run0"]["mrr"]["value"], systems["run1"]["mrr"]["value"]) == (0.25, 0.5)
    assert (
        "2 of 4 queries with nothing relevant: left out of the means."
        in record.evidence["test"].warnings
    )
    assert "1 of 4 queries with nothing returned: counted as 0." in record.evidence["test"].warnings
    wins = record.evidence["test"].sections["performance"].tables[0]
    assert wins.rows == [["run0", "run1", 1, 0, 1]]
    report = (result.folder / "report.html").read_text(encoding="utf-8")
    assert all(rule in report for rule in ("Ties: equal", "Unjudged items: not", "Mean: over"))


def test_the_example_learns_to_rank_and_is_tested_once(project, monkeypatch):
    monkeypatch.setenv("TESTONCE_DEBUG", "1")
    small = {"data.loader.queries": 150, "seeds": 1, "tune.trials": 2, "metrics.resamples": 100}
    result = testonce.run({"experiment": "shop_search", "stop_after": "test"}, small)
    summary, record, table = result.summary, record_of(result), generate(queries=150)
    splits = pd.read_parquet(result.folder / "splits.parquet")
    assert splits.groupby(table["query"])["partition"].nunique().max() == 1
    assert {c["b"]: c["difference"] > 0 for c in summary["comparisons"]} == {
        "random": True,
        "best_feature": True,
    }
    assert set(summary["subgroups"]["kind"]) == {"specific", "vague"}
    sections = record.evidence["test"].sections
    assert sections["explanations"].tables[0].rows[0][0] == "text_match"
    assert sections["robustness"].status == record.development["learning_curve"].status == "done"
    with pytest.raises(testonce.SpentTestSetError):
        testonce.run(
            {"experiment": "shop_search", "stop_after": "test"},
            small,
            QUICK,
            model="linear",
            seeds=1,
        )


def test_each_repeat_of_k_fold_ranks_on_its_own_and_runs_compare(project):
    from lightgbm import LGBMRanker

    table = generate(queries=20)
    folds = {"validation": "kfold", "validation.folds": 3, "validation.repeats": 2}
    runs = [
        testonce.run(QUICK, COLUMNS, folds, {"data.path": table, "model": model})
        for model in ("linear", LGBMRanker(n_estimators=10, n_jobs=1))
    ]
    stored = pd.read_parquet(runs[0].folder / "predictions.parquet").query("system == 'model'")
    assert (
        stored.groupby(["query", "fold"])["rank"].max() == stored.groupby(["query", "fold"]).size()
    ).all()
    compared = testonce.compare(*(run.run_id for run in runs)).summary["systems"]
    for run in runs:
        own = run.summary["metrics"]["validation"]["ndcg_at_10"]["value"]
        assert compared[run.run_id]["ndcg_at_10"]["value"] == pytest.approx(own)
        assert own > run.summary["systems"]["random"]["ndcg_at_10"]["value"] + 0.2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_pairwise_ridge_is_ridge_on_all_pairs(form):
    rng, queries = np.random.default_rng(0), np.repeat(np.arange(6), 4)
    features, grades = rng.normal(size=(24, 3)), rng.integers(3, size=24) + 10.0 * queries
    a, b = np.nonzero(np.triu(queries[:, None] == queries, 1))
    # Four items give four times the squared deviations from their mean.
    pairs = Ridge(4 * 2.0, fit_intercept=False).fit(
        features[a] - features[b], grades[a] - grades[b]
    )
    assert PairwiseRidge(2.0).fit(form(features), grades, queries).coef_ == pytest.approx(
        pairs.coef_
    )


def test_the_best_feature_is_best_within_queries_in_either_direction():
    features = pd.DataFrame({"of_query": [0, 0, 9, 9], "falling": [2, 1, np.nan, 0]})
    model = BestFeature().fit(features, np.array([0.0, 1, 8, 9]), np.array([0, 0, 1, 1]))
    assert list(model.predict(features)) == [-2, -1, -1, 0]


def test_a_classifier_ranks_by_the_expected_grade():
    features = np.arange(9.0)[:, None]
    model = LogisticRegression().fit(features, np.repeat([0, 1, 3], 3))
    assert (np.diff(scores_of(model, features)) > 0).all()
