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
from testonce.operations.sweep.ranking import find_differing_evaluation_key
from testonce.runtime.native import NativeColumns
from testonce.runtime.rankers import BestFeature, ForeignRanker, PairwiseRidge, scores_of
from testonce.runtime.regression import ForeignRegressor
from testonce.tasks.ranking.task import Ranking
from tests.projects import QUICK
from tests.tasks.scoring import read_for_score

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


@pytest.mark.slow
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


@pytest.mark.slow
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
    config = Ranking.resolve_config(
        compose([{"metric": "NDCG@20", "gates": {"metrics": {"map@3": 0.1}}}])
    )
    assert config.metrics.k == [3, 5, 10, 20]
    assert Ranking.resolve_config(config) == config


@pytest.mark.slow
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
    assert "on 4 scored queries (6 rows)" in report
    assert record.metrics["dcg_at_5"].bounds == (0, None)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["ranking", "recommendation"])
def test_runs_that_were_scored_apart_compare_as_they_do_together(project, task):
    rng = np.random.default_rng(0)
    qrels = "".join(f"q{q} 0 d{d} {rng.integers(3)}\n" for q in range(12) for d in range(4))
    texts = {"qrels": qrels, "other": qrels + "q0 0 d9 1\n"}
    for name, queries in (("a", range(13)), ("b", range(1, 12))):
        pairs = [(q, d) for q in queries for d in rng.choice(9, 5, replace=False)]
        texts[name] = "".join(f"q{q} Q0 d{d} 1 {rng.random()} x\n" for q, d in pairs)
    for name, text in texts.items():
        (project.folder / name).write_text(text)

    def scored(references, systems):
        data = {"references": references, "systems": systems}
        return testonce.score(QUICK, {"ranking.mean": "trec_eval_c"}, task=task, data=data)

    a, b, both = (scored("qrels", systems) for systems in ("a", "b", ["a", "b"]))
    compared = testonce.compare(a, b).summary
    for run in (a, b):
        for name, own in run.summary["metrics"]["test"].items():
            assert compared["systems"][run.run_id][name]["value"] == pytest.approx(own["value"])
    (apart,), (together,) = compared["comparisons"], both.summary["comparisons"]
    assert apart["difference"] == pytest.approx(together["difference"])
    assert apart["p"] == pytest.approx(together["p"], abs=0.01)
    with pytest.raises(InputError, match="different test rows"):
        testonce.compare(a, scored("other", "b"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ranking.gain", "exponential"),
        ("ranking.mean", "trec_eval"),
        ("recommendation.min_rating", 4),
        ("recommendation.leave_last_out", True),
        ("data.query", "session"),
        ("regression.predictors", 3),
    ],
)
def test_a_sweep_never_chooses_the_measure(key, value):
    section, name = key.split(".")
    assert find_differing_evaluation_key([compose([]), compose([{section: {name: value}}])]) == key


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.query": "query"}, "no use for data.query. Set task=ranking or task=recommendation"),
        ({"regression.quantile": 0.9}, "no use for regression. Set task=regression"),
        ({"task": "ranking", "recommendation.min_rating": 2}, "Set task=recommendation"),
    ],
)
def test_a_key_of_another_task_is_refused(project, settings, message):
    with pytest.raises(InputError, match=message):
        testonce.run({"data.path": "t.csv", "data.target": "grade"}, settings)


def test_a_model_that_renames_its_columns_gets_them_all():
    from lightgbm import LGBMRegressor

    features = pd.DataFrame({"text match": np.arange(40.0), "clicks": 0.0})
    model = LGBMRegressor(n_estimators=2, n_jobs=1, verbose=-1).fit(features, np.arange(40))
    for kind in (ForeignRanker, ForeignRegressor):
        found = kind(model, list(features), NativeColumns(), {}).respond(features)
        assert found.ravel() == pytest.approx(model.predict(features))


@pytest.mark.slow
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
    # Reading a record would derive the names, so look at what was stored.
    assert '"named_columns":{"test":' in (result.folder / "record.json").read_text("utf-8")
    with pytest.raises(testonce.SpentTestSetError):
        testonce.run(
            {"experiment": "shop_search", "stop_after": "test"},
            small,
            QUICK,
            model="linear",
            seeds=1,
        )


@pytest.mark.slow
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


@pytest.mark.parametrize(("failed", "notes"), [(1, []), (2, ["for 2 of 8 queries."])])
def test_a_quarter_of_the_lists_scoring_zero_is_noted(failed, notes):
    rows = [
        (f"q{query}", f"p{place}", int(place == (11 if query < failed else 0)), -place)
        for query in range(8)
        for place in range(12)
    ]
    table = pd.DataFrame(rows, columns=["query", "product", "grade", "s"])
    data = {"query": "query", "item": "product", "target": "grade", "score": "s"}
    task, context = read_for_score(table, {"task": "ranking", "data": data})
    found = task.analyses["performance"](context).highlights
    assert [each.text.partition("the worst there is, ")[2] for each in found] == notes
