"""Names and digests that stored data and users' programs depend on. New ones may be added."""

import inspect
import tomllib
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.tasks.classification.neural import _NewHead
from testonce.tasks.llm.functions import FunctionEstimator
from testonce.tasks.llm.learner import Prompter
from tests.compatibility.known_names import KNOWN, current_names

ROOT = Path(__file__).parents[2]
CELLS = pd.DataFrame(
    {
        "whole": [1, 2, 2, -7],
        "fraction": [0.1, -0.0, np.nan, 1e300],
        "text": ["a", "é", None, "a"],
        "flag": [True, False, True, True],
        "time": pd.to_datetime(["2024-01-01", None, "1969-12-31", "2024-02-29"]),
    }
)


def digests():
    """Return a value of each hash function, found by the import path that the docs promise."""
    hashing = resolve_name(KNOWN["hashing module"])
    rows = hashing.hash_rows(CELLS, CELLS.columns)
    values = {f"cells of {name}": hashing.hash_cells(CELLS[name]).tolist() for name in CELLS}
    return values | {
        "text": hashing.hash_text("é \ud800"),
        "salted": hashing.mix(rows, 3).tolist(),
        "rows": rows.tolist(),
        "repeats": hashing.number_copies(rows[[0, 1, 0]]).tolist(),
        "digest": hashing.digest(rows),
    }


def example_digest(path):
    """Return the columns of an example's default table, and a digest of its rows."""
    hashing, rows = resolve_name(KNOWN["hashing module"]), resolve_name(path)()
    lists = [name for name in rows if isinstance(rows[name].iloc[0], list)]
    rows = rows.assign(**{name: rows[name].map(repr) for name in lists})
    return " ".join([hashing.digest(hashing.hash_rows(rows, rows.columns)), *rows.columns])


def test_every_known_name_is_still_there():
    missing = {key: sorted({*KNOWN[key]} - names) for key, names in current_names().items()}
    assert {key: names for key, names in missing.items() if names} == {}


@pytest.mark.parametrize("path", KNOWN["import paths"])
def test_what_a_stored_config_or_system_imports_keeps_its_path_and_parameters(path):
    found = resolve_name(path)
    assert f"{found.__module__}.{found.__name__}" == path
    assert {*KNOWN["import paths"][path]} <= {*inspect.signature(found).parameters}


def test_every_runtime_module_keeps_its_path():
    assert [name for name in KNOWN["runtime modules"] if find_spec(name) is None] == []


def test_digests_keep_their_values():
    assert digests() == KNOWN["digests"]


@pytest.mark.parametrize("path", KNOWN["examples"])
def test_an_example_gives_the_rows_that_stored_runs_were_split_on(path):
    assert example_digest(path) == KNOWN["examples"][path]


def test_the_classes_whose_names_go_into_a_fingerprint_keep_them():
    """The other estimators are in the runtime. A new name would make a tested system a new one."""
    classes = Prompter, _NewHead, FunctionEstimator
    assert [each.__name__ for each in classes] == KNOWN["fingerprinted classes"]


def test_every_public_name_can_be_imported():
    assert [getattr(testonce, name).__name__ for name in KNOWN["api"]] == KNOWN["api"]


def test_the_entry_point_is_where_installed_scripts_look_for_it():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["scripts"]["testonce"] == KNOWN["entry point"]
    assert callable(resolve_name(KNOWN["entry point"]))


def test_a_users_check_reads_the_development_rows_and_their_partitions(project, monkeypatch):
    (project.folder / "pinned_check.py").write_text(
        "from testonce import Finding\n"
        "def count(subject):\n"
        "    sizes = subject.development.frame.groupby(subject.partition)['tenure'].count()\n"
        "    return Finding(status='passed', message=str(sizes.to_dict()), columns=['tenure'])\n"
    )
    monkeypatch.syspath_prepend(project.folder)
    checks = {"count": {"_target_": "pinned_check.count", "_partial_": True}}
    summary = project.run(leakage={"checks": checks}, stop_after="split").summary
    sizes = {name: summary["rows"][name] for name in ("train", "validation")}
    assert summary["checks"]["count"]["message"] == str(sizes)
