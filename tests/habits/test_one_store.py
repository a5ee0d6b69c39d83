"""A project has one store, from whichever folder it is used and wherever it goes."""

import os
import shutil
import subprocess
import sys

import pytest

from testonce.config.compose import compose
from testonce.config.parse import parse_file
from testonce.recording.stored_config import to_yaml
from testonce.utils.files import find_project_root
from tests.compatibility.write_project import SETTINGS, WORDS
from tests.compatibility.write_store import table
from tests.forking import command, in_process
from tests.projects import Project, contents

ANOTHER_LOOK = [*SETTINGS, "model.params.C=0.3", "stop_after=test"]
REOPEN = "test.reopen=to see"


def stores_in(folder):
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*.db")]


@pytest.mark.parametrize(
    ("markers", "root"),
    [
        ([], "a/b/c"),
        (["a/.git"], "a"),
        (["a/.git", "a/b/pyproject.toml"], "a"),
        (["a/b/pyproject.toml"], "a/b"),
        (["a/.git", "a/b/outputs/mlflow.db"], "a/b"),
        (["a/outputs/mlflow.db", "a/b/requirements.txt"], "a"),
        (["a/outputs/mlflow.db", "a/b/.git"], "a/b"),
    ],
)
def test_the_root_is_found_as_git_finds_a_repository(tmp_path, monkeypatch, markers, root):
    (tmp_path / "a/b/c").mkdir(parents=True)
    for marker in markers:
        (tmp_path / marker).parent.mkdir(exist_ok=True)
        (tmp_path / marker).touch()
    monkeypatch.chdir(tmp_path / "a/b/c")
    assert find_project_root() == tmp_path / root


@pytest.mark.slow
def test_a_subfolder_gets_no_second_look(released_project):
    (notebooks := released_project.folder / "notebooks").mkdir()
    assert command(notebooks, "data.path=../buyers.csv", *ANOTHER_LOOK).code == 4
    assert stores_in(released_project.folder) == ["outputs/mlflow.db"]
    assert not list(notebooks.iterdir())


@pytest.mark.slow
def test_a_new_store_is_made_at_the_root_and_announced_once(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (notebooks := tmp_path / "notebooks").mkdir()
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    table().to_csv(notebooks / "buyers.csv", index=False)
    first, second = (command(notebooks, *WORDS, "stop_after=split").out for _ in range(2))
    assert first.count("Created a new store") == 1
    assert "Created" not in second
    assert stores_in(tmp_path) == ["outputs/mlflow.db"]


def hydra_application(elsewhere):
    import hydra

    import testonce

    os.environ["HYDRA_MAIN_MODULE"] = "__main__"  # as for a script

    @hydra.main(version_base="1.3", config_path=None)
    def job(config):
        data = f"data.path={hydra.utils.to_absolute_path('buyers.csv')}"
        with pytest.raises(testonce.SpentTestSetError):
            testonce.run(data, *ANOTHER_LOOK, f"model.params.C={config.C}")
        print("refused")

    sys.argv[1:] = ["-m", "+C=0.2,0.4", "hydra.job.chdir=true", f"hydra.sweep.dir={elsewhere}"]
    job()


@pytest.mark.slow
def test_the_jobs_of_a_hydra_application_share_the_ledger(released_project):
    around = released_project.folder.parent
    ended = in_process(released_project.folder, hydra_application, around / "jobs")
    assert ended.out.count("refused") == 2, ended.err
    assert stores_in(around) == ["project/outputs/mlflow.db"]


@pytest.mark.slow
def test_a_moved_project_keeps_its_runs_and_looks(used_project):
    run_id = used_project.summary("frozen")["run_id"]
    moved = Project(used_project.folder.rename(used_project.folder.with_name("re named")))
    ended = command(moved.folder, "test", run_id, REOPEN)
    assert ended.code == 0, ended.err
    assert moved.summary("frozen")["test_set"]["looks"] == 2
    ended = command(moved.folder, "retrain", "sweep/1/config.yaml", "registry.name=buyers")
    assert ended.code == 0, ended.err
    assert list(moved.folder.parent.iterdir()) == [moved.folder]


@pytest.mark.slow
def test_a_moved_project_refuses_a_second_look_and_logs_in_its_new_place(released_project):
    run_id = released_project.summary("frozen")["run_id"]
    moved = released_project.folder.rename(released_project.folder.with_name("moved"))
    assert command(moved, "test", run_id).code == 4
    score = ["score", "data.path=buyers.csv", "task=regression", "data.target=amount"]
    assert command(moved, *score, "data.prediction=age", "preset=quick").code == 0
    assert list(moved.parent.iterdir()) == [moved]


@pytest.mark.parametrize(
    ("folder", "files", "read"),
    [
        ("p/sweep/1", ["p/d.csv", "p/sweep/d.csv"], "p/d.csv"),
        ("moved/sweep/1", ["moved/d.csv"], "moved/d.csv"),
        ("copy/sweep/1", ["p/d.csv", "copy/d.csv"], "copy/d.csv"),
        ("copy/sweep/1", ["p/d.csv"], "p/d.csv"),
        ("copy/best", ["p/d.csv", "copy/d.csv", "copy/.git"], "copy/d.csv"),
        ("p/archive/1", ["p/d.csv", "p/archive/d.csv"], "p/d.csv"),
    ],
)
def test_a_stored_config_reads_the_data_that_went_with_it(tmp_path, folder, files, read):
    config = compose([{"data": {"path": str(tmp_path / "p/d.csv")}}])
    for name in (*files, f"{folder}/record.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (stored := tmp_path / folder / "config.yaml").write_text(
        to_yaml(config, tmp_path / "p/sweep/1")
    )
    assert parse_file(stored)["data"]["path"] == str(tmp_path / read)


@pytest.mark.slow
def test_a_copied_project_leaves_the_original_alone(used_project):
    before = contents(used_project.folder)
    copy = Project(used_project.folder.with_name("copy"))
    shutil.copytree(used_project.folder, copy.folder)
    for words in (
        ["test", copy.summary("frozen")["run_id"], REOPEN],
        ["test", copy.summary("sweep")["sweep_id"]],
    ):
        ended = command(copy.folder, *words)
        assert ended.code == 0, ended.err
    copy.save(table(700), "buyers.csv")
    ended = command(copy.folder, "sweep/0/config.yaml", "stop_after=split", "data.name=grown")
    assert (ended.code, "700 rows from" in ended.out) == (0, True), ended.err
    assert copy.summary("frozen")["stage"] == "test"
    assert contents(used_project.folder) == before


@pytest.mark.slow
def test_a_run_is_tested_from_elsewhere_with_its_relative_files_and_a_true_card(used_project):
    (elsewhere := used_project.folder.with_name("elsewhere")).mkdir()
    store = f"tracking.uri={used_project.folder}/outputs/mlflow.db"
    test = ["test", used_project.summary("frozen")["run_id"], REOPEN, "tracking.rows=false"]
    ended = command(elsewhere, *test, store)
    assert ended.code == 0, ended.err
    assert used_project.summary("frozen")["stage"] == "test"
    assert (
        used_project.record("frozen")["evidence"]["test"]["sections"]["shift"]["status"] == "done"
    )
    card = (used_project.folder / "frozen/model_card.md").read_text("utf-8")
    assert "may still quote rows" in card
