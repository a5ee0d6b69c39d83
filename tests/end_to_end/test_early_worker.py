"""What the command's early worker takes over gives the results of a run in one process."""

import shutil
from functools import partial

import pytest

from testonce.cli.process import _prepare_worker
from testonce.utils import processes
from tests.projects import churn, contents

pytestmark = pytest.mark.slow

SETTINGS = {"analyses.explanations": True, "seeds": 2, "stop_after": "test", "model": "boosting"}


@pytest.fixture(scope="module")
def ready_pool():
    pool = processes.ProcessPool(1, partial(_prepare_worker, "classification", explains=True))
    pool.ready[0].result()
    yield pool
    pool.stop()


@pytest.mark.parametrize("target", ["churned", "tenure"])
def test_a_run_is_the_same_with_and_without_the_worker(
    project, ready_pool, monkeypatch, empty_store, target
):
    taken, collect = [], processes.collect_result

    def spy(future, call):
        assert future.exception() is None
        taken.append(call.func.__name__)
        return collect(future, call)

    def run(name):
        shutil.copy(empty_store, f"{name}.db")
        own = {"data.target": target, "tracking.uri": f"{name}.db", "out": name}
        task = "classification" if target == "churned" else "regression"
        folder = project.run(churn(), SETTINGS, own, task=task).folder
        record = project.record(name)
        files = sorted(contents(folder))
        return record["checks"], record["evidence"], record["system"]["fingerprint"], files

    monkeypatch.setattr(processes, "collect_result", spy)
    alone = run("alone")
    token = processes.early_pool.set(ready_pool)
    try:
        shared = run("shared")
    finally:
        processes.early_pool.reset(token)
    assert shared == alone
    assert alone[1]["test"]["sections"]["explanations"]["status"] == "done"
    assert taken.count("_ignoring_undefined") == 2  # the explanations of each partition
    assert {"run_checks", "_write_systems", "load", "render_figures", "render_documents"} <= set(
        taken
    )
