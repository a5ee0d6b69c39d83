"""Only files that testonce wrote are replaced, only by a new result, and never an input."""

import os
import signal
from functools import partial

import pandas as pd
import pytest

from testonce.core.errors import InputError
from testonce.recording.folder import find_own_files, require_writable, write_results
from tests.compatibility.write_project import SETTINGS, WORDS
from tests.compatibility.write_store import table
from tests.forking import command, in_process, signal_self
from tests.projects import contents


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model_card.md", "report.html", "summary.json"])
def test_a_users_file_of_a_results_name_stops_the_run(project, name):
    project.save(table(), "buyers.csv")
    write(project.folder, {name: '{"run_id": "mine"}'})
    ended = command(project.folder, *WORDS, "out=.")
    assert (ended.code, name in ended.err) == (2, True)
    assert (project.folder / name).read_text() == '{"run_id": "mine"}'


@pytest.mark.slow
def test_the_users_figures_outlast_two_runs_in_their_folder(project):
    project.save(table(), "buyers.csv")
    mine = {"figures/logo.png": "a", "figures/validation_performance_roc.png": "b"}
    write(project.folder, mine)
    for _ in range(2):
        ended = command(project.folder, *WORDS, "out=.")
        assert ended.code == 0, ended.err
        assert "validation_performance_roc.png is your file" in ended.out
    assert {name: (project.folder / name).read_text() for name in mine} == mine


@pytest.mark.slow
def test_a_new_result_replaces_the_earlier_one_and_nothing_else(used_project):
    folder = used_project.folder / "frozen"
    assert (folder / "predictions.parquet").exists()
    assert any((folder / "figures").iterdir())
    write(folder, {"notes.md": "mine", "figures/mine.png": "mine"})
    ended = command(used_project.folder, *WORDS, "stop_after=split", "out=frozen")
    assert ended.code == 0, ended.err
    assert not (folder / "predictions.parquet").exists()
    assert [path.name for path in (folder / "figures").iterdir()] == ["mine.png"]
    assert (folder / "notes.md").read_text() == "mine"


@pytest.mark.slow
def test_an_edited_card_is_not_replaced_and_costs_no_look(released_project):
    card = released_project.folder / "frozen/model_card.md"
    card.write_text("filled in")
    os.utime(card, (later := card.stat().st_mtime + 60, later))
    test = ["test", released_project.summary("frozen")["run_id"], "test.reopen=to see"]
    ended = command(released_project.folder, *test)
    assert (ended.code, "model_card.md" in ended.err) == (2, True)
    assert "1 look" in command(released_project.folder, "status").out
    assert command(released_project.folder, *test, "out=tested").code == 0
    assert card.read_text() == "filled in"


@pytest.mark.slow
def test_no_result_replaces_an_input(released_project):
    before = contents(released_project.folder / "frozen")
    runs = [released_project.summary(name)["run_id"] for name in ("frozen", "sweep/0")]
    score = ["score", "data.target=target", "data.prediction=prediction", "data.drop=partition"]
    for words in (
        [*score, "data.path=frozen/predictions.parquet"],
        [*score, "data.path=frozen/pred*.parquet"],
        ["frozen/config.yaml"],
        ["compare", *runs],
    ):
        ended = command(released_project.folder, *words, "out=frozen")
        assert (ended.code, "is an input" in ended.err) == (2, True), ended.err
    assert contents(released_project.folder / "frozen") == before


@pytest.mark.slow
def test_a_glob_of_inputs_does_not_reach_into_the_runs_folder(project):
    table().to_parquet("buyers.parquet")
    tested = project.run("*.parquet", *SETTINGS, out="run").open_test()
    assert "test" in set(pd.read_parquet(tested.folder / "predictions.parquet").partition)


@pytest.mark.slow
def test_a_retraining_with_nothing_new_wipes_no_folder(released_project):
    before = contents(released_project.folder / "sweep")
    for words in (["sweep/1/config.yaml"], [*WORDS, "out=sweep/1"]):
        ended = command(released_project.folder, "retrain", *words, "registry.name=buyers")
        assert ended.code == 0, ended.err
        assert released_project.summary("outputs/retrain")["decision"] == "nothing_new"
    assert contents(released_project.folder / "sweep") == before


@pytest.mark.slow
def test_a_run_that_ends_without_a_result_leaves_the_earlier_one(released_project):
    before = contents(released_project.folder / "frozen")
    stop = {"at": "testonce.protocol.check_split", "do": partial(signal_self, signal.SIGINT)}
    assert command(released_project.folder, *WORDS, "out=frozen", **stop).code == 130
    assert contents(released_project.folder / "frozen") == before


@pytest.mark.slow
@pytest.mark.parametrize("is_sweep", [False, True], ids=["run", "sweep"])
def test_test_results_give_way_only_to_a_look_that_is_granted(released_project, is_sweep):
    folder, winner = released_project.folder, released_project.summary("sweep")["winners"][0]
    out = "sweep" if is_sweep else f"sweep/{winner['job']}"
    words = [*["-m"] * is_sweep, *WORDS, "model.params.C=0.3", "stop_after=test", f"out={out}"]
    before = contents(folder / "sweep")
    ended = command(folder, *words)
    assert (ended.code, f"{out} keeps its test results" in ended.out) == (4, True), ended.err
    assert contents(folder / "sweep") == before
    (refused,) = folder.glob("outputs/*/report.html")

    ended = command(folder, *words, "test.reopen=to see")
    assert ended.code == 0, ended.err
    assert released_project.summary("sweep/0" if is_sweep else out)["test_set"]["looks"] == 2
    assert released_project.summary(out)["test_set"]["looks"] == 2
    assert list(folder.glob("outputs/*/report.html")) == [refused]
    assert (folder / "sweep/1/summary.json").exists() != is_sweep


@pytest.mark.slow
def test_a_folder_whose_writing_was_cut_short_is_used_again(released_project):
    kill = {"at": "testonce.recording.folder.write_atomically", "do": partial(signal_self, 9)}
    assert command(released_project.folder, *WORDS, "out=frozen", **kill).code == -9
    assert command(released_project.folder, *WORDS, "stop_after=split", "out=frozen").code == 0
    assert not (released_project.folder / "frozen/predictions.parquet").exists()


@pytest.mark.slow
def test_a_smaller_sweep_leaves_no_job_of_the_earlier_one(released_project):
    write(released_project.folder / "sweep/1", {"notes.md": "mine"})
    ended = command(released_project.folder, "-m", *WORDS, "model.params.C=1", "out=sweep")
    assert ended.code == 0, ended.err
    assert (
        released_project.summary("sweep/0")["run_id"] == released_project.summary("sweep")["run_id"]
    )
    left = contents(released_project.folder / "sweep/1")
    assert [name for name in left if not name.startswith("tables/")] == ["notes.md"]


@pytest.mark.parametrize(
    "text",
    [
        "data:\n  group: shop\n  target: y\nseeds: 1\ndata:\n  path: a.csv\n",
        "data:\n  group: shop\n  group: town\n",
        "data: {group: shop}\ndata.group: town\n",
    ],
)
def test_a_repeated_key_is_refused(project, text):
    write(project.folder, {"run.yaml": text})
    ended = command(project.folder, "run.yaml")
    assert (ended.code, "duplicate key" in ended.err) == (2, True)


def test_a_sheet_and_an_edited_table_are_the_users(tmp_path):
    write_results(
        tmp_path, dict.fromkeys(["sheet.csv", "a.csv", "b.csv"], b"1"), sheets=["sheet.csv"]
    )
    write(tmp_path, {"a.csv": "edited"})
    write_results(
        tmp_path, dict.fromkeys(["sheet.csv", "a.csv", "b.csv"], b"2"), sheets=["sheet.csv"]
    )
    assert contents(tmp_path) == {"sheet.csv": b"1", "a.csv": b"edited", "b.csv": b"2"}
    assert find_own_files(tmp_path).keys() == {"b.csv"}
    with pytest.raises(InputError, match="edited since"):
        require_writable(tmp_path, names=["a.csv"])


def run_noting_syncs():
    from testonce.cli.main import main

    synced, fsync = set(), os.fsync
    os.fsync = lambda descriptor: (synced.add(os.fstat(descriptor).st_ino), fsync(descriptor))
    assert main([*WORDS, "stop_after=test", "out=run"]) == 0
    for top in ("run", "outputs/mlartifacts"):
        for folder, _, names in os.walk(top):
            paths = [folder, *(f"{folder}/{name}" for name in names if name != "lock")]
            assert [path for path in paths if os.lstat(path).st_ino not in synced] == []


@pytest.mark.slow
def test_the_folder_the_ledger_and_the_frozen_model_are_synced_to_disk(project):
    project.save(table(), "buyers.csv")
    ended = in_process(project.folder, run_noting_syncs)
    assert ended.code == 0, ended.err
