"""Recommendation, from its models to a whole run."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_similarity

import testonce
from testonce.config.compose import compose
from testonce.core.errors import InputError
from testonce.core.problem import Problem
from testonce.data.examples.viewings import generate
from testonce.runtime.catalogue_models import Chance, Factorisation, ItemNeighbours, Popularity
from testonce.runtime.recommender import Recommender
from testonce.tasks.recommendation.task import Recommendation
from tests.projects import QUICK
from tests.tasks.ranking.test_task import record_of

COLUMNS = {"task": "recommendation", "data.query": "user", "data.item": "film"}
FIVE = [f"{name}_at_10" for name in ("coverage", "diversity", "novelty", "serendipity", "gini")]


@pytest.fixture(scope="module")
def ratings():
    return generate(users=120, films=100)


def fit_recommender(model, table):
    model.fit(table[["user", "film"]], np.ones(len(table)))
    return Recommender(model, model.history_, ("user", "film"), (3,))


def recommend(recommender, pairs):
    return recommender.head(recommender.respond(pd.DataFrame(pairs, columns=["user", "film"])))


def test_seen_items_are_skipped_and_cold_users_get_the_most_popular():
    had = {"a": ["5", "10"], "b": ["5", "9"], "c": ["5", "7"], "d": ["7"]}
    table = pd.DataFrame([(u, f) for u in had for f in had[u]], columns=["user", "film"])
    found = recommend(
        fit_recommender(Popularity(), table), [("a", "9"), ("a", "5"), ("a", "new"), ("z", "10")]
    )
    assert found["rank"].tolist() == found["popular_rank"].tolist() == [2, 0, 0, 4]
    assert found["known_user"].tolist() == [1, 1, 1, 0]
    lists = found[["top_1", "top_2", "top_3"]].fillna("").to_numpy().tolist()
    assert (lists[0], lists[3]) == (["7", "9", ""], ["5", "7", "9"])
    assert found["novelty_at_3"][0] == pytest.approx((1 + 2) / 2)
    assert found["diversity_at_3"][0] == 1
    assert recommend(fit_recommender(Popularity(), table), [("a", None)])["top_1"][0] == "7"
    for model in (ItemNeighbours(), Factorisation()):
        assert recommend(fit_recommender(model, table), [("z", "10")])["rank"][0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("model", [Popularity(), Chance(), ItemNeighbours(20), Factorisation(6)])
def test_a_user_gets_the_same_answer_in_any_batch(model, ratings, monkeypatch):
    train, held = ratings.iloc[::2], ratings.iloc[1:200:2][["user", "film"]].to_numpy()
    whole = recommend(fit_recommender(model, train), held)
    monkeypatch.setattr("testonce.runtime.history._MAX_BATCH_CELLS", 300)
    in_pieces = recommend(fit_recommender(model, train[::-1]), held[::-1])[::-1].reset_index(
        drop=True
    )
    pd.testing.assert_frame_equal(whole, in_pieces)


@pytest.mark.slow
def test_the_models_are_what_their_names_say(ratings):
    neighbours = fit_recommender(ItemNeighbours(neighbours=1000, shrinkage=0), ratings).estimator
    liked = neighbours.history_.liked.toarray()
    cosines = cosine_similarity(liked.T) * (1 - np.eye(liked.shape[1]))
    assert neighbours.similar_.toarray() == pytest.approx(cosines, abs=1e-6)
    nearest = fit_recommender(ItemNeighbours(neighbours=5, shrinkage=0), ratings).estimator.similar_
    assert pytest.approx(np.sort(cosines)[:, -5:].sum(axis=1), abs=1e-5) == nearest.sum(axis=1).A1
    model, (left, sizes, right) = (
        fit_recommender(Factorisation(3, 0), ratings).estimator,
        np.linalg.svd(liked),
    )
    best = left[:-1, :3] * sizes[:3] @ right[:3]
    assert model.score_catalogue(sorted({*ratings["user"]})) == pytest.approx(best, abs=0.02)


@pytest.mark.slow
def test_a_function_of_pairs_is_asked_about_the_whole_catalogue(ratings):
    history = fit_recommender(Popularity(), ratings).history
    by_number = Recommender(
        lambda pairs: pairs["film"].str[1:].astype(int), history, ("user", "film"), (3,)
    )
    unseen = sorted(set(ratings["film"]) - set(ratings["film"][ratings["user"] == "u000"]))
    found = recommend(by_number, [("u000", unseen[0])]).iloc[0]
    assert (found["top_1"], found["rank"]) == (unseen[-1], len(unseen))


def test_the_last_item_is_left_out_by_time_and_then_by_id():
    table = pd.DataFrame(
        {"user": [*"aaaabb"], "film": [10, 9, 1, 2, 1, 2], "at": [5, 5, 1, 2, 1, 2]}
    )
    data = {"query": "user", "item": "film", "time": "at"}
    config = compose([{"data": data, "recommendation": {"leave_last_out": True}}])
    given = Recommendation.read_source(config, table, scoring=False).given
    assert given.tolist() == ["test", "validation", *["train"] * 4]
    settled = Recommendation.resolve_config(config)
    assert Recommendation.resolve_config(settled) == settled


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([("u", "f"), ("u", "f")], {}, "row 2: user 'u' has the item 'f' already"),
        ([("u", "f"), ("u", "null")], {}, "row 2: a model cannot tell the id 'null'"),
        ([("u", "f")], {"data.group": "user"}, "Remove data.group"),
        ([("u", "f")], {"recommendation.min_rating": 4}, "needs the ratings"),
        ([("u", "f")], {"recommendation.leave_last_out": True}, "needs data.time"),
        ([("u", "f")], {"recommendation.history": "h.csv"}, "belongs to testonce score"),
        ([("u", "f")], {"resample": True}, "has no use for resample"),
    ],
)
def test_bad_input_is_refused(project, rows, settings, message):
    with pytest.raises(InputError, match=message):
        testonce.run(COLUMNS, {"data.path": pd.DataFrame(rows, columns=["user", "film"])}, settings)


@pytest.mark.slow
def test_the_example_beats_popularity_and_serves_the_lists_that_were_tested(project, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("TESTONCE_DEBUG", "1")
    small = {"data.loader.users": 200, "seeds": 2, "tune.trials": 2, "metrics.resamples": 100}
    result = testonce.run({"experiment": "film_club", "stop_after": "test"}, small)
    summary, table = result.summary, generate(users=200)
    parts = pd.read_parquet(result.folder / "splits.parquet")["partition"]
    earlier, later = table[parts != "test"], table[parts == "test"]
    assert earlier["time"].max() < later["time"].min()
    assert all(each["difference"] > 0 for each in summary["comparisons"])
    assert summary["systems"]["popularity"]["serendipity_at_10"]["value"] == 0
    assert all(summary["metrics"]["test"][name]["value"] > 0 for name in FIVE)

    stored = pd.read_parquet(result.folder / "predictions.parquet")
    stored = stored.query("partition == 'test' and system == 'model' and seed == 0")
    shown = stored.dropna(subset="top_1").melt("query", [f"top_{n}" for n in range(1, 11)])
    assert shown.merge(earlier, left_on=["query", "value"], right_on=["user", "film"]).empty
    popularity = earlier["film"].value_counts() / earlier["user"].nunique()
    novelty = -np.log2(popularity[shown["value"]]).mean()
    assert summary["metrics"]["test"]["novelty_at_10"]["per_seed"][0] == pytest.approx(novelty)
    cold = {
        row[0]: row
        for row in record_of(result).evidence["test"].sections["cold_start"].tables[0].rows
    }
    assert cold["cold users"][1] == len(set(later["user"]) - set(earlier["user"])) > 0
    assert cold["cold items"][2] == (~later["film"].isin(earlier["film"])).sum() > 0
    assert not record_of(result).evidence["test"].sections["beyond_accuracy"].highlights

    folder = project.client.get_logged_model(summary["system"]["model_uri"][8:]).artifact_location
    served = mlflow.pyfunc.load_model(folder).predict(table.loc[stored["row"], ["user", "film"]])
    assert served["rank"].tolist() == stored["rank"].tolist()


@pytest.mark.slow
def test_folds_in_time_keep_their_own_lists_and_runs_compare(project, ratings):
    data = {"data.path": ratings, "data.time": "time", "validation": "kfold", "validation.folds": 2}
    runs = [testonce.run(QUICK, COLUMNS, data, model=name) for name in ("neighbours", "popularity")]
    compared = testonce.compare(*(run.run_id for run in runs)).summary["systems"]
    for run in runs:
        for name in ("ndcg_at_10", *FIVE):
            own = run.summary["metrics"]["validation"][name]["value"]
            assert compared[run.run_id][name]["value"] == pytest.approx(own), name
    popular = record_of(runs[1]).evidence["validation"].sections["beyond_accuracy"]
    assert "mostly recommends what is popular: 100.0%" in popular.highlights[0].text


@pytest.mark.slow
def test_score_takes_popularity_from_the_history_alone(project):
    lists = pd.DataFrame(
        [("a", "y", 1, 0.9), ("a", "z", 1, 0.8), ("b", "x", 0, 0.7), ("b", "w", 1, None)],
        columns=["user", "film", "liked", "s"],
    )
    data = {"data.path": lists, "data.target": "liked", "data.score": "s", "metrics.k": 1}
    alone = testonce.score(QUICK, COLUMNS, data).summary["metrics"]["test"]
    assert alone["recall_at_1"]["value"] == 0.25
    for name in FIVE:
        assert "recommendation.history" in alone[name[:-1]]["reason"]

    history = pd.DataFrame({"user": [*"accd"], "film": [*"xxzx"]})
    data["recommendation.history"] = project.save(history, "history.csv")
    found = testonce.score(QUICK, COLUMNS, data).summary["metrics"]["test"]
    values = [found[name[:-1]]["value"] for name in FIVE]
    assert values == pytest.approx([2 / 4, None, np.log2(3) / 2, 0.5, 0.5])
    project.save(pd.concat([history, lists[["user", "film"]]]), "history.csv")
    with pytest.raises(InputError, match="also held out as relevant"):
        testonce.score(QUICK, COLUMNS, data)


@pytest.mark.slow
def test_coverage_compares_in_one_catalogue_only(project):
    history = project.save(pd.DataFrame({"user": [*"cd"], "film": [*"xy"]}), "history.csv")
    data = {"data.target": "liked", "data.score": "s", "recommendation.history": history}
    runs = []
    for other in ("y", "unknown"):
        lists = pd.DataFrame({"user": [*"aabb"], "film": ["x", other] * 2, "liked": [1, 0] * 2})
        runs.append(testonce.score(QUICK, COLUMNS, data, {"data.path": lists.assign(s=range(4))}))
    compared = testonce.compare(*runs).summary["systems"][runs[1].run_id]
    assert [name for name in FIVE if name not in compared] == ["coverage_at_10", "gini_at_10"]


@pytest.mark.slow
def test_a_logged_recommender_is_fetched_by_its_id_and_ranks_as_it_did(project, ratings):
    data = {"data.path": ratings, "data.time": "time", "validation.refit": False}
    first = testonce.run(QUICK, COLUMNS, data).summary
    uri = first["system"]["model_uri"]
    assert uri.startswith("models:/m-")
    again = testonce.run(QUICK, COLUMNS, data, {"model.uri": uri}).summary
    for name in ("ndcg_at_10", *FIVE):
        own, fetched = (each["metrics"]["validation"][name]["value"] for each in (first, again))
        assert fetched == pytest.approx(own)
    with pytest.raises(InputError, match=r"model\.uri: cannot fetch"):
        testonce.run(QUICK, COLUMNS, data, {"model.uri": f"models:/m-{'0' * 32}"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"model.params.factors": 0}, r"at least 1\. Check model\.params and model\.search\.$"),
        ({"model._target_": "sklearn.svm.SVC"}, "It gets a DataFrame of 'user' and 'film'"),
    ],
)
def test_a_failed_fit_gives_advice_that_can_be_followed(project, ratings, settings, advice):
    with pytest.raises(InputError, match=advice):
        testonce.run(QUICK, COLUMNS, {"data.path": ratings}, settings)


@pytest.mark.slow
def test_popularity_on_movielens_gives_the_known_figures(shared_data):
    """Computed with pandas and pytrec_eval, for each user's last film."""
    path = str(shared_data / "movielens_small" / "ratings.csv")
    data = {"path": path, "query": "userId", "item": "movieId", "time": "timestamp"}
    config = compose([{"data": data, "recommendation": {"leave_last_out": True}}])
    source = Recommendation.read_source(config, None, scoring=False)
    table = source.table.frame.astype("str").assign(seen=1.0)
    train, test = table[source.given != "test"], table[source.given == "test"]
    model = Popularity().fit(train[["userId", "movieId"]], train["seen"])
    recommender = Recommender(model, model.history_, ("userId", "movieId"), (5, 10))
    problem = {"target": "seen", "query": "userId", "item": "movieId", "fitted_here": True}
    task = Recommendation(config, Problem(**problem))
    payload = task.join_output(recommender.head(recommender.respond(test)), test)
    found = [task.metrics[f"{name}_at_10"].value(payload) for name in ("hit_rate", "ndcg", "mrr")]
    assert found == pytest.approx([0.042623, 0.019430, 0.012482], abs=5e-7)


@pytest.mark.slow
def test_a_challenger_meets_the_champion_on_later_interactions(project):
    ratings = generate(users=300, films=100)  # enough for the first model to beat chance
    settings = {"data.time": "time", "registry.name": "films", "gates.margin": 0.5}
    for share in (0.6, 1):
        known = ratings[ratings["time"] <= ratings["time"].quantile(share)]
        result = testonce.retrain(QUICK, COLUMNS, settings, {"data.path": known})
    stored = pd.read_parquet(result.folder / "predictions.parquet").query("partition == 'test'")
    catalogues = stored.groupby("system")["catalogue"].max()
    assert catalogues["champion"] < catalogues["model"]
    assert result.summary["systems"]["champion"]["ndcg_at_10"]["value"] > 0
