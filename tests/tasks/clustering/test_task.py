import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.preprocessing import scale

import testonce
from testonce.cli.main import main
from testonce.config.compose import compose
from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.runtime.space import Space
from testonce.tasks.clustering.analyses.agreement import analyse_stability, compare_with_labels
from testonce.tasks.clustering.analyses.clusters import analyse_clusters
from testonce.tasks.clustering.analyses.profiles import profile_clusters
from testonce.tasks.clustering.learner import match_cluster_labels
from testonce.tasks.clustering.models import build_model_spec, build_random_baseline_spec
from testonce.training.pipeline_spec import PipelineSpec
from tests.projects import QUICK
from tests.tasks.scoring import read_for_score, values_of

MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def blobs(rows=400, seed=0):
    centres = [(0, 0), (8, 0), (0, 8), (8, 8)]
    points, labels = make_blobs(rows, centers=centres, random_state=seed)
    return pd.DataFrame(points, columns=["x", "y"]).assign(kind=np.array(list("abcd"))[labels])


def scored(table, data=None, **settings):
    own = {"task": "clustering", "data": {"prediction": "cluster", **(data or {})}}
    return read_for_score(table, own, settings)


def values(table, data=None, **settings):
    return values_of(*scored(table, data, **settings))


def record_of(project, out):
    return Record.model_validate_json((project.folder / out / "record.json").read_bytes())


def test_penguins_have_scikit_learns_values(shared_data):
    table = pd.read_csv(shared_data / "penguins" / "penguins.csv")
    table = table[[*MEASURES, "species", "island"]].assign(cluster=table.species)
    settings = {
        "data": {"target": "island", "drop": "species"},
        "clustering": {"standardise": True},
    }
    measured = table.dropna()
    expected = {"silhouette": 0.444375, "calinski_harabasz": 412.708712, "davies_bouldin": 0.932247}
    for rows, more in ((table, {}), (measured, {"ari": 0.387229, "nmi": 0.505678})):
        found = values(rows, **settings)
        assert {n: found[n] for n in expected | more} == pytest.approx(expected | more, abs=5e-7)

    fitted = KMeans(3, n_init=50, random_state=0).fit_predict(scale(measured[MEASURES]))
    settings["data"] = {"target": "species", "drop": "island"}
    found = values(measured.assign(cluster=fitted), **settings)
    assert (found["silhouette"], found["ari"]) == pytest.approx((0.447219, 0.792837), abs=5e-7)


def test_score_takes_numbers_as_given_and_warns_where_one_decides():
    table = blobs().assign(y=lambda t: t.y * 1000).rename(columns={"kind": "cluster"})
    task, context = scored(table)
    payload = context.outputs.seeds[0]
    expected = sk.silhouette_score(table[["x", "y"]], table.cluster)
    assert task.metrics["silhouette"].value(payload) == pytest.approx(expected)
    assert "ari" not in task.metrics
    assert "'y' has 100.000% of the numbers' variance" in task.warnings(payload, None)[0]


@pytest.mark.parametrize("noise", [-1, -1.0, "-1", " -1.0", "−1"])
def test_noise_is_read_however_it_is_written(noise):
    table = pd.DataFrame({"x": [0, 1, 10, 11, 5, 30], "cluster": [0, 0, 1, 1, noise, noise]})
    assert values(table)["silhouette"] == pytest.approx(0.899749, abs=5e-7)


def test_labels_alone_are_enough_and_may_have_gaps():
    table = pd.DataFrame({"truth": [*"aabb", None], "cluster": [1, 1, 0, 0, 0]})
    assert scored(table, {"target": "truth"})[0].primary[0] == "ari"
    found = values(table, {"target": "truth"})
    assert (found["ari"], found["silhouette"]) == (1, None)


@pytest.mark.parametrize(
    ("last", "settings", "message"),
    [
        (None, {}, "row 4: 'cluster' is empty"),
        (0.37, {}, "row 4: 'cluster' is a fraction or infinite"),
        (np.inf, {}, "row 4: 'cluster' is a fraction or infinite"),
        (1, {"metric": "ari"}, "needs labels"),
        (1, {"data": {"drop": "x"}}, "nothing to judge clusters by"),
        (1, {"data": {"weight": "x"}}, "no use for data.weight"),
        (1, {"costs": {"false_positive": 1, "false_negative": 2}}, "no use for costs"),
        (1, {"validation": {"kind": "loo"}}, "validation=kfold"),
        (1, {"preprocess": {"select": 1}}, "picks features by the labels"),
    ],
)
def test_bad_input_is_refused(last, settings, message):
    with pytest.raises(InputError, match=message):
        scored(pd.DataFrame({"x": [0.5, 1, 10, 11], "cluster": [0, 0, 1, last]}), **settings)


def test_a_fitted_model_is_sent_to_score():
    with pytest.raises(InputError, match="testonce score"):
        build_model_spec(compose([{"task": "clustering"}]), ["x"], len, standardise=True)


def test_the_space_places_every_kind_of_column_and_quotes_no_text():
    frame = pd.DataFrame(
        {
            "size": [1.0, 3.0, np.nan, 2.0],
            "colour": ["crimson", "teal", "crimson", None],
            "day": pd.to_datetime(["2024-01-01", "2024-01-03", None, "2024-01-02"]),
            "remark": ["late parcel", "late parcel", "wrong size", None],
        }
    )
    space = Space(["remark"]).fit(frame)
    points = space.transform(frame)
    assert points[:, 0] == pytest.approx(np.array([-1, 1, 0, 0]) * 1.5**0.5)
    assert points[:, 4] == pytest.approx(points[:, 0])
    assert points[:, 1:4].sum(axis=0).tolist() == [2, 1, 1]
    assert points[:, 5:] @ points[0, 5:] == pytest.approx([1, 1, 0, 0])
    assert not space.transform(frame.assign(colour="ochre"))[:, 1:4].any()
    assert "crimson" not in str(space.axes_)


def test_renaming_keeps_the_partition():
    renamed = match_cluster_labels(
        np.array([0, 0, 1, 1, 2, 3]), np.array([1, 1, 0, 0, 0, -1]), unused=2
    )
    assert renamed.tolist() == [1, 1, 0, 0, 2, 3]


def test_profiles_name_what_tells_the_clusters_apart():
    rng, cluster = np.random.default_rng(0), np.repeat(["p", "q", "-1"], [40, 40, 2])
    table = pd.DataFrame({"chance": rng.normal(size=82), "cluster": cluster})
    table["plan"] = np.where(cluster == "p", "basic", "pro")
    features, shares = profile_clusters(scored(table, {"subgroups": "plan"})[1]).tables
    assert features.columns[2:] == ["All rows", "Cluster p", "Cluster q"]
    assert features.rows[0] == ["plan", 1, "pro (51%)", "basic (100%)", "pro (100%)"]
    assert features.rows[1][3] == pytest.approx(table.chance[:40].median())
    assert shares.rows[0] == ["basic", 40, 1, 0]


def test_cuts_through_one_cloud_are_called_so():
    points = np.random.default_rng(0).normal(size=(200, 8))
    table = pd.DataFrame(points).add_prefix("x").assign(cluster=1 * (points[:, 0] > 0))
    section = analyse_clusters(scored(table)[1])
    assert "no real separation" in section.highlights[0].text
    assert sum(len(line.x) for line in section.charts[0].lines) == 200
    assert abs(section.tables[1].rows[0][2]) < 0.02 < section.tables[1].rows[0][1]


@pytest.mark.parametrize(
    ("sizes", "advice"),
    [((50, 50), "read the adjusted"), ((90, 10), "read normalised"), ((9, 2), "chance alone")],
)
def test_the_advice_follows_the_sizes(sizes, advice):
    table = pd.DataFrame(
        {"truth": np.repeat(["a", "b"], sizes), "cluster": np.repeat([1, 0], sizes)}
    )
    section = compare_with_labels(scored(table, {"target": "truth"})[1])
    assert advice in section.text[0]
    assert section.tables[0].rows[0] == ["a", sizes[0], 0, sizes[0]]


@pytest.mark.parametrize(("other", "stable"), [([1, 1, 0, 0], True), ([0, 1, 0, 1], False)])
def test_stability_compares_partitions_and_not_names(other, stable):
    table = pd.DataFrame({"x": [0.5, 1, 10, 11] * 2, "cluster": [0, 0, 1, 1, *other]})
    section = analyse_stability(
        scored(table.assign(seed=np.repeat([0, 1], 4)), {"seed": "seed"})[1]
    )
    assert bool(section.highlights) != stable
    assert section.tables[0].rows[0][2] == pytest.approx(1 if stable else 1 / 3)


@pytest.mark.slow
def test_a_run_finds_k_without_the_labels_and_serves_what_it_tested(project, monkeypatch):
    import mlflow.pyfunc

    seen, fit = set(), KMeans.fit

    def spying(self, inputs, target=None):
        seen.add((inputs.shape[1], target))
        return fit(self, inputs)

    monkeypatch.setattr(KMeans, "fit", spying)
    table = blobs()
    settings = {"task": "clustering", "data.path": table, "data.target": "kind", "out": "a"}
    cheap = {"seeds": 2, "model.params.n_init": 2, "validation.repeats": 2, "validation.folds": 3}
    cheap |= {"tune.trials": 3, "model.search.n_clusters": [3, 4, 5], "metrics.resamples": 100}
    settings["gates.robustness"] = 0.5
    testonce.run(
        settings, cheap, {"compute.jobs": 1, "diagnostics.learning_curve": False}, stop_after="test"
    )
    summary, record = project.summary("a"), record_of(project, "a")
    assert seen == {(2, None)}
    assert "of the assignments stay" in summary["gates"][0]["message"]
    assert record.system.params["n_clusters"] == 4
    assert summary["metrics"]["validation"]["ari"]["value"] > 0.98
    assert abs(summary["systems"]["random"]["ari"]["value"]) < 0.1
    assert record.evidence["test"].comparisons[0].verdict == "better"
    sections = record.evidence["test"].sections | record.development
    assert [key for key, each in sections.items() if each.status != "done"] == ["subgroups"]
    assert "error" not in {check["status"] for check in summary["checks"].values()}

    stored = pd.read_parquet("a/predictions.parquet").query("system == 'model' and seed == 0")
    folded, tested = (stored[stored.partition == name] for name in ("validation", "test"))
    assert sk.adjusted_rand_score(folded.target, folded.prediction) > 0.98
    development = table.drop(index=tested.row)[["x", "y"]]
    points = (table.loc[tested.row, ["x", "y"]] - development.mean()) / development.std(ddof=0)
    expected = sk.silhouette_score(points, tested.prediction)
    assert summary["metrics"]["test"]["silhouette"]["per_seed"][0] == pytest.approx(expected)
    folder = project.client.get_logged_model(record.system.model_uri[8:]).artifact_location
    served = mlflow.pyfunc.load_model(folder).predict(table.loc[tested.row, ["x", "y"]])
    assert served.prediction.tolist() == tested.prediction.tolist()


@pytest.mark.slow
def test_runs_compare_only_in_one_space(project):
    settings = QUICK | {"task": "clustering", "data.path": blobs().drop(columns="kind")}
    mixture = testonce.run(settings, model="gaussian_mixture", out="a")
    dense = testonce.run(settings, model=DBSCAN(eps=0.15), out="b")
    own = [project.summary(out)["metrics"]["validation"] for out in "ab"]
    assert own[1]["cluster_count"]["value"] == 4
    assert own[1]["noise_share"]["value"] > 0
    (found,) = testonce.compare(mixture.run_id, dense.run_id).summary["comparisons"]
    difference = own[0]["silhouette"]["value"] - own[1]["silhouette"]["value"]
    assert found["difference"] == pytest.approx(difference)
    assert found["verdict"] == "worse"
    narrow = testonce.run(settings, {"data.drop": "y"})
    with pytest.raises(InputError, match="other rows, columns or scales"):
        testonce.compare(mixture.run_id, narrow.run_id)


@pytest.mark.slow
def test_a_sweep_over_features_says_why_it_has_no_winner(project):
    words = ["-m", "task=clustering", f"data.path={project.save(blobs(200))}", "data.target=kind"]
    assert main([*words, "preset=quick", "validation=holdout", "data.drop=x,y", "out=sweep"]) == 0
    (undecided,) = project.summary("sweep")["no_winner"]
    assert "silhouette does not compare" in undecided["reason"]
    assert "metric=ari" in undecided["reason"]


@pytest.mark.slow
def test_a_champion_is_measured_in_its_challengers_space(project):
    settings = QUICK | {"task": "clustering", "registry.name": "segments"}
    table = blobs(1500).drop(columns="kind")
    testonce.retrain(settings, {"data.path": table[:500], "model.params.n_clusters": 2})
    testonce.retrain(settings, {"data.path": table, "model.params.n_clusters": 4}, out="b")
    summary = project.summary("b")
    assert summary["decision"] == "promoted"
    assert summary["systems"]["champion"]["cluster_count"]["value"] == 2


def test_the_random_baseline_claims_no_number_of_clusters_that_a_search_may_change():
    baseline = build_random_baseline_spec(PipelineSpec("kmeans", KMeans(3), ["a"]))
    assert baseline.description == "clusters drawn at random"
