"""Each kind of system that a release froze still loads. `write_runs.py` made the stores."""

import inspect
import io
import re
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import testonce
from testonce.cli.main import main
from testonce.runtime import storage
from tests.compatibility.known_names import KNOWN, runtime_definitions
from tests.compatibility.test_stores import assert_holds, stored_names, tasks_in
from tests.compatibility.write_runs import GROUPS, run_case, stand_in, unpack_runs

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent
# The methods of intervals and of paired tests were revised after the first release.
INTERVALS = re.compile(r".*\.(ci|method|p|p_adjusted|detectable)")
ARCHIVES = {group: FOLDER / "runs" / f"{group}.tar.xz" for group in GROUPS}


@pytest.fixture
def server(project, group, request):
    """The server that the group's models ask, with its store unpacked in the project."""
    if group in ("prompted", "neural"):
        request.getfixturevalue("neural")
    with stand_in() as running:
        unpack_runs(ARCHIVES[group], project.folder, running.url)
        yield running


@pytest.mark.parametrize("group", ["tabular", "prompted", "neural", "forecasts", "multilabel"])
def test_frozen_runs_repeat_their_tests(project, server, group):
    for name in tasks_in(ARCHIVES[group]):
        assert_repeats(project, name)
    assert bool(server.requests) == (group == "prompted")


@pytest.mark.parametrize("group", ["tabular"])
def test_other_test_scores_are_not_taken_for_the_frozen_ones(project, server, capsys):
    run_id = project.summary("scores")["run_id"]
    folder = Path("outputs/mlartifacts", run_id, "artifacts")
    row = pd.read_parquet(folder / "splits.parquet").query("partition == 'test'").row.iloc[0]
    scores = pd.read_csv("scores.csv", dtype=str)
    scores.loc[row, "p"] = "0.123456"
    scores.to_csv("scores.csv", index=False)
    assert main(["test", run_id]) == 2
    assert "has changed since" in capsys.readouterr().err


@pytest.mark.parametrize("group", ["tabular"])
def test_scores_are_calibrated_and_decided_as_they_were(project, server):
    folder = Path("outputs/mlartifacts", project.summary("scores")["run_id"], "artifacts")
    tested = pd.read_parquet(folder / "predictions.parquet").query("partition == 'test'")
    tested = tested[tested.system == tested.system.iloc[0]]
    system = storage.load(folder / "frozen/0.skops")
    output = system.head(system.model.respond(pd.read_csv("scores.csv").iloc[tested.row]))
    assert output.prediction.tolist() == tested.prediction.tolist()
    assert output.score.tolist() == pytest.approx(tested.score.tolist())


@pytest.mark.parametrize("group", ["scored", "prompted"])
def test_the_same_settings_give_the_same_system_scores_and_stored_names(project, server, group):
    for name, command, _, settings in GROUPS[group](server.url):
        stored = project.summary(name)
        upgrade = {"metric": "bleu"} if name == "answers" else {}  # as CHANGELOG.md says
        again = run_case(name, command, settings | upgrade | {"out": f"{name}-again"})
        for key in ("rows", "test_set", "metrics", "systems", "comparisons"):
            assert_holds(again.summary[key], stored[key], f"{name}.{key}", INTERVALS)
        if command is testonce.run:
            assert again.summary["system"]["fingerprint"] == stored["system"]["fingerprint"], name
        names = stored_names(project, stored["run_id"])
        assert names - stored_names(project, again.run_id) == set(), name
    name = {"scored": "translations", "prompted": "answers"}[group]
    runs = [project.summary(out)["run_id"] for out in (name, f"{name}-again")]
    assert testonce.compare(*runs).summary["comparisons"]


def assert_repeats(project, name):
    stored = project.summary(name)
    assert main(["test", stored["run_id"], f"out={name}-again"]) == 0, name
    assert_holds(project.summary(f"{name}-again"), stored, name, INTERVALS)


def archived_names():
    """Return the import path of every class and function that an archive's systems hold."""
    found = set()
    for archive in FOLDER.glob("*/*.tar.xz"):
        with tarfile.open(archive) as packed:
            for member in packed:
                if member.name.endswith(".skops"):
                    with zipfile.ZipFile(io.BytesIO(packed.extractfile(member).read())) as system:
                        schema = system.read("schema.json").decode()
                    pattern = r'"__class__": "(\w+)",\s*"__module__": "(testonce[\w.]+)"'
                    found |= {f"{module}.{name}" for name, module in re.findall(pattern, schema)}
    return found


def test_the_runtime_classes_that_no_archive_holds_are_listed():
    """Give a new class an archive, or list it with the reason in `known_names.json`."""
    definitions, archived = dict(runtime_definitions()), archived_names()
    assert archived <= definitions.keys()
    covered = {base for name in archived for base in getattr(definitions[name], "__mro__", ())}
    lacking = {
        path
        for path, value in definitions.items()
        if inspect.isclass(value) and value not in covered
        if not (getattr(value, "_is_protocol", False) or issubclass(value, Exception))
    }
    assert lacking == KNOWN["in no archive"].keys()
