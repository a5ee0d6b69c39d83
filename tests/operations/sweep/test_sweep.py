import json

import pytest

import testonce
from testonce.cli.main import main
from tests.operations.sweep.sweeps import looks, runs, sweep, with_test_metrics
from tests.projects import churn

pytestmark = pytest.mark.slow


def test_a_sweep_from_its_leaderboard_to_a_spent_test_set(project, capsys):
    words = ["model=boosting", "model.params.min_samples_leaf=400,-1,40,41"]
    assert sweep(project, *words) == 0
    printed, summary = capsys.readouterr().out, project.summary("sweep")
    constant, failed, *good = summary["jobs"]
    (winner,) = summary["winners"]
    (second,) = (job for job in good if job["job"] != winner["job"])
    assert (failed["status"], failed["validation"]) == ("failed", None)
    assert "min_samples_leaf" in failed["error"]
    assert "Job 1 (model.params.min_samples_leaf=-1) failed" in printed
    assert f"Job {second['job']} cannot be told from it" in printed
    assert winner["validation"]["value"] >= second["validation"]["value"]
    beaten, tied = (job["against_winner"]["validation"] for job in (constant, second))
    assert (beaten["verdict"], tied["verdict"]) == ("better", "not distinguishable")
    assert beaten["p_adjusted"] == pytest.approx(2 * beaten["p"])
    assert summary["run_id"] == project.summary(f"sweep/{winner['job']}")["run_id"]
    assert (looks(), with_test_metrics(project)) == ([], set())

    jobs = runs(project, f"tags.mlflow.parentRunId = '{summary['sweep_id']}'")
    assert {job.info.run_name: job.info.status for job in jobs} == {
        f"min_samples_leaf={size}": "FAILED" if size < 0 else "FINISHED"
        for size in (400, -1, 40, 41)
    }
    assert [run.info.run_id for run in runs(project, "tags.`testonce.winner` = 'true'")] == [
        winner["run_id"]
    ]

    assert f"testonce test {summary['sweep_id']}" in printed
    assert main(["test", summary["sweep_id"]]) == 0
    assert with_test_metrics(project) == {winner["run_id"]}
    tested = project.summary("sweep")
    assert (tested["stage"], tested["test_set"]["looks"]) == ("test", 1)
    record = json.loads((project.folder / f"sweep/{winner['job']}/record.json").read_bytes())
    assert record["system"]["systems_tried"] == 3

    # Another winner is refused, and the sweep still says what it found.
    assert (
        sweep(project, "model=boosting", "model.params.min_samples_leaf=400,-1", "stop_after=test")
        == 4
    )
    assert project.summary("sweep") == tested  # test results are never replaced by a refusal
    [elsewhere] = (project.folder / "outputs").glob("*/summary.json")
    refused = project.summary(elsewhere.parent)
    assert "spent" in refused["stopped"]
    assert [job["reused"] for job in refused["jobs"]] == [True, False]
    assert not (elsewhere.parent / "3/summary.json").exists()
    assert len(looks()) == 1


def test_a_winner_that_is_tested_by_its_own_id_shows_in_each_sweep_that_ranked_it(project):
    assert sweep(project, "model.params.C=1,0.0001", "out=first") == 0
    first = project.summary("first")
    record = project.record(f"first/{first['winners'][0]['job']}")
    assert record["system"]["systems_tried"] == 2
    assert sweep(project, "model.params.C=1,0.0001") == 0
    links = runs(project, f"tags.mlflow.parentRunId = '{first['sweep_id']}'")
    assert {link.data.tags["testonce.moved_to"] for link in links} == {
        job["run_id"] for job in first["jobs"]
    }
    assert all("validation/roc_auc" in link.data.metrics for link in links)

    assert main(["test", first["run_id"]]) == 0
    for folder in ("first", "sweep"):
        summary = project.summary(folder)
        assert summary["stage"] == "test"
        assert summary["winners"][0]["test"] == summary["metrics"]["test"]["roc_auc"]
        assert "Test" in (project.folder / folder / "report.html").read_text("utf-8")


def test_testing_all_jobs_is_recorded_and_corrected(project):
    assert sweep(project, "model.params.C=1,0.01,0.0001", "sweep.test=all") == 0
    before = project.summary("sweep")
    assert looks() == []
    assert main(["test", before["sweep_id"]]) == 0
    summary, (first, *further) = project.summary("sweep"), looks()
    assert (first.run_id, first.reason, summary["run_id"]) == (
        before["run_id"],
        None,
        before["run_id"],
    )
    assert [look.reason.startswith("sweep.test=all") for look in further] == [True, True]
    assert [project.summary(f"sweep/{n}")["test_set"]["looks"] for n in range(3)] == [3] * 3
    against = [job["against_winner"]["test"] for job in summary["jobs"] if job["against_winner"]]
    smaller = min(against, key=lambda each: each["p"])
    assert smaller["p_adjusted"] == pytest.approx(min(1, 2 * smaller["p"]))


def test_a_sweep_is_tested_into_the_folder_that_out_names(project):
    assert sweep(project, "model.params.C=0.0001,1") == 0
    first = project.summary("sweep")
    assert sweep(project, "model.params.C=2") == 0
    for out in ("tested", "sweep"):  # a new one, and its own, which another sweep has taken
        assert main(["test", first["sweep_id"], f"out={out}"]) == 0
        summary = project.summary(out)
        assert (summary["sweep_id"], summary["stage"]) == (first["sweep_id"], "test")
        assert project.summary(f"{out}/1")["metrics"]["test"] == summary["metrics"]["test"]
        assert not (project.folder / out / "0" / "summary.json").exists()
    assert len(looks()) == 1


def test_a_sweep_stands_for_its_winner_wherever_a_run_is_named(project):
    assert sweep(project, "model.params.C=0.0001,1", "stop_after=test") == 0
    summary = project.summary("sweep")
    named, (loser, winner) = summary["sweep_id"], (job["run_id"] for job in summary["jobs"])
    card = testonce.compare(named, scorecard=True).summary["scorecard"]
    assert [(entry["run_id"], entry["partition"]) for entry in card] == [(winner, "test")]
    assert list(testonce.compare(named, loser).summary["systems"]) == [winner, loser]
    assert main(["retrain", "registry.name=churn", f"retrain.champion={named}"]) == 0
    assert project.client.get_model_version_by_alias("churn", "champion").run_id == winner


def test_finished_jobs_are_reused_until_the_data_changes(project):
    def run(*words):
        assert sweep(project, *words) == 0
        return project.summary("sweep")["jobs"]

    (first,) = run("model.params.C=1")
    new, old = run("model.params.C=2,1")
    assert (new["reused"], old["reused"], old["run_id"]) == (False, True, first["run_id"])
    assert project.summary("sweep/1")["run_id"] == first["run_id"]
    logged = project.client.get_run(old["run_id"])
    assert logged.data.tags["mlflow.parentRunId"] == project.summary("sweep")["sweep_id"]
    assert logged.data.params["model.params.C"] == "1"  # though it is the estimator's default
    assert not run("model.params.C=1", "sweep.reuse=false")[0]["reused"]
    table = churn()
    table.loc[5, "tenure"] += 1
    project.save(table)
    assert not run("model.params.C=1")[0]["reused"]


def test_each_dataset_has_its_winner_and_a_blocked_job_shows(project, capsys):
    project.save(churn(seed=1), "other.csv")
    leaky = churn(seed=2)
    project.save(leaky.assign(refund=leaky.churned.eq("yes")), "leaky.csv")
    assert (
        sweep(project, "data.path=data.csv,other.csv,leaky.csv,absent.csv", "stop_after=test") == 4
    )
    summary = project.summary("sweep")
    assert [job["exit_code"] for job in summary["jobs"]] == [0, 0, 3, 2]
    assert "blocked (exit 3)" in capsys.readouterr().out
    assert [winner["job"] for winner in summary["winners"]] == [0, 1]
    # The second table could be the first one rescaled, so its look waits for a name.
    assert "data.name=" in summary["stopped"]
    assert main(["test", summary["winners"][1]["run_id"], "data.name=other"]) == 0
    assert with_test_metrics(project) == {winner["run_id"] for winner in summary["winners"]}
    assert (summary["run_id"], len(summary["no_winner"])) == (summary["sweep_id"], 2)


@pytest.mark.parametrize("word", ["split.seed=0,1", "metric=roc_auc,no_such_metric"])
def test_no_yardstick_is_chosen_by_score_even_if_only_one_job_finishes(project, capsys, word):
    assert sweep(project, word, "stop_after=test", "sweep.test=all") == 0
    summary = project.summary("sweep")
    assert summary["winners"] == []
    assert f"differ in {word.split('=')[0]}," in capsys.readouterr().out
    assert main(["test", summary["sweep_id"]]) == 2
    assert main(["compare", summary["sweep_id"], "scorecard=true"]) == 2
    assert capsys.readouterr().err.count("has no winner") == 2
    assert (looks(), with_test_metrics(project)) == ([], set())


def test_an_adaptive_search_goes_downhill_on_a_loss_and_retraces_itself(project):
    words = ["model.params.C=tag(log,interval(1e-5,1))", "sweep.trials=5", "metric=log_loss"]
    assert sweep(project, *words) == 0
    summary = project.summary("sweep")
    losses = [job["validation"]["value"] for job in summary["jobs"]]
    assert len(set(losses)) == 5
    assert summary["winners"][0]["validation"]["value"] == min(losses)
    history = project.client.get_metric_history(summary["sweep_id"], "tuning/log_loss_best")
    assert {point.step: point.value for point in history} == {
        step: min(losses[:step]) for step in range(1, 6)
    }
    assert sweep(project, *words) == 0
    assert [job["reused"] for job in project.summary("sweep")["jobs"]] == [True] * 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model=linear,bosting"], "Did you mean 'boosting'"),
        (["modle=linear,forest"], "no key modle"),
        (["model=linear,forest", "data.path=absent.csv"], "absent.csv"),
        (["model=linear,forest", "stop_after=freeze,test"], "stop_after"),
        (["split.seed=range(9)", "sweep.trials=2"], "split.seed is never chosen"),
        (["model=linear,forest", "--fast"], "no option --fast"),
    ],
)
def test_bad_input_ends_it_before_any_run(project, capsys, words, message):
    assert sweep(project, *words) == 2
    assert message in capsys.readouterr().err
    assert runs(project) == []


def test_it_fails_when_every_job_does(project):
    assert sweep(project, "model.params.C=-1,-2", "stop_after=test") == 2
    summary = project.summary("sweep")
    assert [job["status"] for job in summary["jobs"]] == ["failed"] * 2
    assert project.client.get_run(summary["sweep_id"]).info.status == "FAILED"


def test_a_key_of_another_task_fails_only_the_job_that_states_it(project):
    assert sweep(project, "metrics.stem=false,true") == 0
    finished, refused = project.summary("sweep")["jobs"]
    assert (finished["status"], refused["exit_code"]) == ("finished", 2)
    assert "no use for metrics.stem" in refused["error"]
