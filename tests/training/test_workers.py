import multiprocessing
import os
import sys
import threading
from contextlib import closing
from functools import partial
from importlib import import_module

import pandas as pd
import pytest
from joblib import Parallel, delayed, parallel_config
from sklearn.linear_model import LogisticRegression

from testonce.config.operations import ComputeSettings
from testonce.core.errors import InputError
from testonce.core.types import Progress
from testonce.training import workers
from testonce.training.trainer import open_workers
from testonce.training.workers import Workers
from testonce.utils.processes import ProcessPool, early_pool
from tests.projects import churn
from tests.training.calls import (
    PENALTY,
    Logged,
    ReadsGlobal,
    Unpicklable,
    fitted_by,
    only_in,
    wait_for_company,
    whereabouts,
)


@pytest.fixture
def eager(monkeypatch):
    """As if this process had already fitted for some seconds."""
    monkeypatch.setattr(workers, "_MIN_TOTAL_SECONDS", 0.0)


def sharing(jobs=2, threaded=False):
    """The calls of these tests count as the user's own code."""
    return Workers(jobs, Progress(), threaded=threaded, share_own_code=True)


def run(count, seconds, jobs=2, threaded=False):
    calls = [partial(whereabouts, number, seconds) for number in range(count)]
    with closing(sharing(jobs, threaded)) as runner:
        numbers, processes, threads = zip(*runner.run(calls, "kind"), strict=True)
    assert numbers == tuple(range(count))
    return set(processes), set().union(*threads)


def test_little_work_stays_in_this_process_on_one_thread():
    before = whereabouts(0), dict(os.environ)
    assert run(5, 0.02) == ({os.getpid()}, {1})
    assert (whereabouts(0), dict(os.environ)) == before


@pytest.mark.slow
def test_enough_work_is_shared_with_processes_of_one_thread_each(eager, tmp_path):
    calls = [partial(wait_for_company, tmp_path, number) for number in range(600)]
    with closing(sharing()) as runner:
        numbers, processes, threads = zip(*runner.run(calls, "kind"), strict=True)
    assert numbers == tuple(range(600))
    assert len(set(processes) - {os.getpid()}) == 1 < len(set(processes))
    assert set().union(*threads) == {1}


@pytest.fixture(scope="module")
def ready_pool():
    pool = ProcessPool(1, partial(import_module, "testonce.training.trainer"))
    pool.ready[0].result()
    yield pool
    pool.stop()


@pytest.fixture
def early(ready_pool):
    """As if the command line had started a worker, and it were ready. Gives its process id."""
    token = early_pool.set(ready_pool)
    yield ready_pool.ready[0].result()
    early_pool.reset(token)


@pytest.mark.slow
def test_an_early_worker_shares_even_little_work(early):
    assert run(4, 0.02) == ({os.getpid(), early}, {1})


@pytest.mark.slow
def test_a_call_that_cannot_be_pickled_is_made_here(early):
    calls = [partial(lambda lock: os.getpid(), threading.Lock())] * 3
    assert sharing().run(calls, "kind") == [os.getpid()] * 3


@pytest.mark.slow
def test_a_worker_s_error_is_raised_here(early):
    with pytest.raises(ValueError, match="seven"):
        sharing().run([partial(int, "7"), partial(int, "seven")], "")


def test_one_job_starts_no_process(eager):
    assert run(4, 0.05, jobs=1) == ({os.getpid()}, {1})


def test_large_data_gets_threads_in_place_of_processes(eager):
    processes, threads = run(4, 0.05, threaded=True)
    assert processes == {os.getpid()}
    assert max(threads) == 2


def test_a_threaded_fit_keeps_to_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert set(run(2, 0, jobs=None, threaded=True)[1]) == {1}


@pytest.mark.slow
def test_a_job_of_a_parallel_sweep_keeps_to_its_share_of_the_cores():
    with parallel_config("loky", inner_max_num_threads=1):
        assert Parallel(2)([delayed(workers.count_available_cores)()]) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["kfold", "nested"])
def test_folds_are_fitted_side_by_side_with_the_same_numbers(project, early, validation):
    predictions, processes = {}, {}
    for jobs in (1, 2):
        folder = project.folder / f"jobs-{jobs}"
        folder.mkdir()
        settings = {"compute.jobs": jobs, "validation.kind": validation, "validation.folds": 3}
        settings |= {"validation.repeats": 1, "baselines.small_model": False}
        settings |= {"compute.share_own_code": True}
        result = project.run(churn(200), settings, model=Logged(str(folder), 0.06))
        predictions[jobs] = pd.read_parquet(result.folder / "predictions.parquet")
        processes[jobs] = fitted_by(folder)
    pd.testing.assert_frame_equal(predictions[1], predictions[2], check_exact=True)
    assert set(processes[1]) == {os.getpid()}
    assert set(processes[2]) == {os.getpid(), early}


@pytest.mark.slow
def test_an_estimator_sees_the_globals_that_were_set_before_the_run(project, early, monkeypatch):
    monkeypatch.setitem(PENALTY, "C", 10.0)
    settings = {"compute.jobs": 2, "validation.kind": "kfold", "validation.repeats": 1}
    scores = [
        project.run(churn(200), settings, model=model).predictions.filter(like="score")
        for model in (ReadsGlobal(), LogisticRegression(C=10.0))
    ]
    assert not scores[0].empty
    pd.testing.assert_frame_equal(*scores, check_exact=True)


def test_the_users_own_code_starts_no_process_and_a_note_says_why(eager, monkeypatch, caplog):
    monkeypatch.delattr(workers, "ProcessPool")
    workers._explain_kept_code.cache_clear()
    for kind in ("first", "second"):
        runner = Workers(2, Progress(), threaded=False)
        results = runner.run([partial(whereabouts, number, 0.05) for number in range(5)], kind)
        assert {process for _, process, _ in results} == {os.getpid()}
    (note,) = caplog.messages
    assert "whereabouts is your own code" in note
    assert "compute.share_own_code=true" in note


def test_dask_without_its_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "testonce.training.dask", raising=False)
    opening = open_workers(ComputeSettings(kind="dask"), Progress(), threaded=False)
    with pytest.raises(InputError, match=r'pip install "\.\[dask\]"'), opening:
        pass


@pytest.mark.slow
def test_a_call_that_fails_only_in_the_worker_is_made_here(early):
    calls = [partial(only_in, os.getpid(), number) for number in range(4)]
    assert sharing().run(calls, "kind") == [0, 1, 2, 3]


@pytest.mark.slow
def test_no_error_of_pickling_reaches_the_log(early, caplog):
    calls = [partial(lambda model: os.getpid(), Unpicklable())] * 3
    assert sharing().run(calls, "kind") == [os.getpid()] * 3
    assert not caplog.records


@pytest.mark.filterwarnings("ignore:Loky-backed")
def test_a_daemon_process_makes_every_call_itself(eager, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert run(4, 0.05) == ({os.getpid()}, {1})
