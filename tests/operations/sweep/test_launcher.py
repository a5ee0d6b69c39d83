import pytest

from testonce.config.compose import Composition
from testonce.config.parse import parse_arguments
from testonce.core.errors import InputError
from testonce.operations.sweep.launcher import Launcher
from tests.operations.sweep.sweeps import looks, prepare, runs, with_test_metrics

LAUNCHERS = ["basic", "joblib", "submitit_local"]


def launched_by(launcher):
    """joblib would take its number of processes from the one core that a test is given."""
    return [f"hydra/launcher={launcher}", *["hydra.launcher.n_jobs=2"] * (launcher == "joblib")]


def read(words):
    return Launcher.read(Composition([parse_arguments(words)], multirun=True))


@pytest.mark.parametrize(
    ("words", "batches", "cores"),
    [
        ([], [1] * 10, None),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=4"], [10], 2),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=16"], [10], 1),
        (["hydra/launcher=submitit_local"], [8, 2], 1),
        (["hydra/launcher=submitit_slurm", "hydra.launcher.partition=cpu"], [10], None),
    ],
)
def test_jobs_share_the_cores(monkeypatch, words, batches, cores):
    monkeypatch.setattr("testonce.operations.sweep.launcher.cpu_count", lambda: 8)
    launcher = read(words)
    assert [len(batch) for batch in launcher.split_into_batches(range(10))] == batches
    assert launcher.cores_per_job(10) == cores


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hydra/launcher=joblb"], "Did you mean 'joblib'"),
        (["hydra/launcher=joblib", "hydra.launcher.jobs=2"], "hydra.launcher.jobs"),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=many"], "n_jobs"),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=0"], "count of jobs"),
        (["hydra/sweeper=optuna"], "sweep.trials"),
        (["hydra.sweep.subdir=x"], "named by its number"),
    ],
)
def test_refuses_bad_settings(words, message):
    with pytest.raises(InputError, match=message):
        read(words)


def test_a_missing_launcher_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("testonce.config.hydra_keys.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r'pip install "\.\[submitit\]"'):
        read(["hydra/launcher=submitit_local"])


@pytest.mark.slow
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_six_jobs_on_adult_leave_one_look_though_one_fails(project, shared_data, launcher):
    process = project.start(
        f"data.path={shared_data / 'adult' / 'adult.csv'}",
        "data.target=income",
        "preset=quick",
        "model=boosting",
        "model.params.max_leaf_nodes=2,3,1,6,12,16",  # one leaf is no tree
        "model.params.max_iter=30",
        "metrics.resamples=100",
        "--multirun",
        *launched_by(launcher),
        "stop_after=test",
        "out=größe (1)",
    )
    printed, complaints = process.communicate()
    assert (process.returncode, complaints) == (0, "")
    summary = project.summary("größe (1)")
    statuses = [job["status"] for job in summary["jobs"]]
    assert statuses == ["finished"] * 2 + ["failed"] + ["finished"] * 3
    assert "Job 2 (model.params.max_leaf_nodes=1) failed" in printed
    assert with_test_metrics(project) == {summary["run_id"]}
    assert [look.run_id for look in looks()] == [summary["run_id"]]
    jobs = runs(project, f"tags.`testonce.sweep` = '{summary['sweep_id']}'")
    assert len({job.data.tags.get("testonce.development") for job in jobs} - {None}) == 1
    best = max(job["validation"]["value"] for job in summary["jobs"] if job["validation"])
    assert summary["metrics"]["validation"][summary["primary"]]["value"] == best


@pytest.mark.usefixtures("shared_data")  # it reads none, but is as slow as the tests that do
@pytest.mark.parametrize("launcher", LAUNCHERS[1:])
@pytest.mark.slow
def test_a_job_whose_process_dies_takes_no_other_with_it(project, launcher):
    prepare(project)
    (project.folder / "fragile.py").write_text(
        "import os\n"
        "from sklearn.linear_model import LogisticRegression\n"
        "def model(dies):\n"
        "    return os._exit(9) if dies else LogisticRegression()\n"
    )
    words = ["model._target_=fragile.model", "model.params.dies=true,false"]
    process = project.start("quick.yaml", "-m", *words, *launched_by(launcher))
    process.communicate()
    assert process.returncode == 0
    lost, finished = project.summary("sweep")["jobs"]
    assert (lost["status"], finished["status"]) == ("failed", "finished")
    assert "process was lost" in lost["error"]
    assert not runs(project, "attributes.status = 'RUNNING'")
