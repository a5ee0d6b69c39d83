import os
import signal
import subprocess
import sys
import warnings
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from testonce.runtime.storage import modules_of
from testonce.utils.processes import (
    early_pool,
    find_user_code,
    start_call,
    start_early,
    start_in_worker,
)

pytestmark = pytest.mark.slow


def test_a_call_goes_to_a_ready_worker_and_comes_back_here_if_that_dies():
    assert start_call(os.getpid)() == os.getpid()
    with start_early(1, partial(import_module, "wave")):
        worker = early_pool.get().ready[0].result()
        assert start_call(os.getpid)() == worker != os.getpid()
        assert start_call(lambda: "wave" in sys.modules)()
        os.kill(worker, signal.SIGKILL)
        assert start_call(os.getpid)() == os.getpid()


def test_a_call_that_warns_or_is_large_is_made_here(monkeypatch):
    def warn():
        warnings.warn("from the call", stacklevel=1)
        return os.getpid()

    monkeypatch.setattr("testonce.utils.processes._MAX_CALL_BYTES", 100_000)
    with start_early(1, int):
        worker = early_pool.get().ready[0].result()
        with pytest.warns(UserWarning, match="from the call"):
            assert start_call(warn)() == os.getpid()
        for size, process in ((10_000, worker), (200_000, os.getpid())):
            assert start_call(partial(lambda _: os.getpid(), bytes(size)))() == process


def test_a_worker_finds_code_that_was_added_after_its_start(tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("import os\ndef where():\n    return os.getpid()\n")
    with start_early(1, int):
        worker = early_pool.get().ready[0].result()
        monkeypatch.syspath_prepend(tmp_path)
        assert start_call(import_module("late_module").where)() == worker


def test_the_users_own_code_can_be_kept_from_the_worker(tmp_path, monkeypatch):
    (tmp_path / "priced.py").write_text(
        "import functools, os\nclass Model: ...\ndef where(*_):\n    return os.getpid()\n"
        "@functools.lru_cache\ndef cached(): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    own = import_module("priced")
    with start_early(1, int):
        worker = early_pool.get().ready[0].result()
        assert start_in_worker(os.getpid, libraries_only=True)() == worker
        assert find_user_code(partial(len, [np.zeros(9), np.mean])) is None
        parts = {"where": own.where, "Model": own.Model(), "cached": own.cached, "priced": own}
        for name, part in parts.items():
            call = partial(len, [{"part": part}])
            assert start_in_worker(call, libraries_only=True) is None
            assert find_user_code(call) == name
        assert start_call(own.where)() == worker
    assert "priced" in modules_of([own.cached])


def test_a_worker_ends_when_its_parent_is_killed():
    program = (
        "import os; from testonce.utils.processes import ProcessPool; "
        "pool = ProcessPool(1, int); pool.ready[0].result(); os.kill(os.getpid(), 9)"
    )
    # The worker holds the pipes, so this returns only once it has ended.
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert ended.returncode == -signal.SIGKILL


def test_without_shared_memory_calls_are_made_here(monkeypatch):
    def refuse(*arguments, **settings):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("testonce.utils.processes.ProcessPoolExecutor", refuse)
    with start_early(1, int):
        assert start_call(os.getpid)() == os.getpid()
