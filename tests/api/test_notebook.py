"""The example notebook runs in a real kernel, and does what it says."""

import json

import pytest

import testonce
from tests.manual.pages import ROOT

NOTEBOOK = ROOT / "examples/own_training_loop.ipynb"


def list_outputs(notebook, source):
    [cell] = [cell for cell in notebook.cells if source in cell.source]
    return [output.data for output in cell.outputs if "data" in output]


def test_it_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.slow
def test_it_trains_three_seeds_and_tests_once(project, neural):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, timeout=600, startup_timeout=300).execute(cwd=str(project.folder))

    runs = testonce.runs().set_index("model")
    assert runs["metric"].tolist() == ["profit", "profit"]
    assert sorted(runs["stage"]) == ["freeze", "test"]
    assert runs["looks"].max() == 1
    network = testonce.load(runs.loc["Sequential", "run_id"])
    profit = network.summary["metrics"]["validation"]["profit"]
    assert len(set(profit["per_seed"])) == 3
    assert profit["ci"][0] > 0
    # An offer pays from a risk of 40 over twice the fee, which is about 0.3.
    assert 0.15 < network.summary["system"]["threshold"] < 0.45

    progress, _ = list_outputs(notebook, "split.freeze(")
    assert "validate" in progress["text/plain"]
    assert len(list_outputs(notebook, "progress=False")) == 1
    assert "image/png" in list_outputs(notebook, ".figures[")[0]
