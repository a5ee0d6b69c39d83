"""Run many fits at once on this machine, with the same results as one after another."""

import logging
import multiprocessing
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, Generic, TypeAlias, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from testonce.core.types import Progress
from testonce.utils.processes import ProcessPool, collect_result, early_pool, find_user_code

_logger = logging.getLogger(__name__)

T = TypeVar("T")

WorkerValue: TypeAlias = Any
"""A handle to a value that the workers hold. As a call's positional argument, it is that value."""

_MIN_TOTAL_SECONDS = 5.0  # seconds of work; starting the workers takes two or three
_MIN_CALL_SECONDS = 0.01  # seconds a call
_MIN_BATCH_SECONDS = 0.1  # seconds for all the calls that are left
_CORE_LIMIT = "LOKY_MAX_CPU_COUNT"


class _Batch(Generic[T]):
    """Calls that this process and the worker processes take in turn, as each becomes free."""

    def __init__(self, calls: Sequence[partial[T]], *, libraries_only: bool) -> None:
        self.waiting = deque(enumerate(calls))
        self.handed_over: dict[int, Future[T]] = {}
        self._libraries_only = libraries_only
        self._lock = threading.Lock()

    def take(self) -> tuple[int, partial[T]] | None:
        """Remove the next call from the queue, and return it with its position."""
        with self._lock:
            return self.waiting.popleft() if self.waiting else None

    def count_done_elsewhere(self) -> int:
        """Count the calls that the worker processes have finished."""
        with self._lock:
            return sum(future.done() for future in self.handed_over.values())

    def cancel(self) -> None:
        """Drop the calls that have not begun."""
        with self._lock:
            self.waiting.clear()

    def share_with(self, pool: ProcessPool) -> None:
        """Keep the pool's processes supplied with calls."""
        for turn in pool.list_turns():
            turn.add_done_callback(partial(self._hand_over, pool))

    def _hand_over(self, pool: ProcessPool, previous: Future[Any]) -> None:
        with self._lock:
            if not self.waiting or previous.cancelled() or previous.exception():
                return
            position, call = self.waiting[0]
            limited = partial(call_with_thread_limit, call)
            if (future := pool.submit(limited, libraries_only=self._libraries_only)) is None:
                return  # this process can still make the call
            self.handed_over[position] = future
            self.waiting.popleft()
        future.add_done_callback(partial(self._hand_over, pool))


class Workers:
    """A runner of calls, which shares them with other processes once that saves time.

    Each call gets one thread, since a thread count can change a fit's last digits. With
    `threaded`, which is for data too large to copy into processes, the calls run one after
    another on all threads. A call that holds the user's own code stays in this process, unless
    `share_own_code`.
    """

    def __init__(
        self, jobs: int | None, progress: Progress, *, threaded: bool, share_own_code: bool = False
    ) -> None:
        self._jobs = jobs or count_available_cores(as_threads=threaded)
        self._progress, self._threaded = progress, threaded
        self._share_own_code = share_own_code
        self._kept_code: dict[object, str | None] = {}
        self._seconds = 0.0
        self._latest: dict[object, float] = {}
        self._early = None if threaded or self._jobs == 1 else early_pool.get()
        self._own: ProcessPool | None = None

    @property
    def has_early_worker(self) -> bool:
        """Whether the calls are shared with a worker that the command line started."""
        return self._early is not None

    def share(self, value: object) -> WorkerValue:
        """Hand over a value that many calls will take."""
        return value

    def keep(self, calls: Sequence[partial[Any]], kind: object) -> list[WorkerValue]:
        """Run calls whose results only later calls will take."""
        return self.run(calls, kind)

    def run(self, calls: Sequence[partial[T]], kind: object) -> list[T]:
        """Run the calls, and return their results in order.

        Calls of one `kind` take about equally long, which tells whether processes would pay.
        """
        batch, results = _Batch(calls, libraries_only=not self._share_own_code), dict[int, T]()
        sharing: set[ProcessPool] = set()
        try:
            while taken := batch.take():
                position, call = taken
                for pool in self._choose_pools(call, kind, len(batch.waiting) + 1) - sharing:
                    batch.share_with(pool)
                    sharing.add(pool)
                start = time.perf_counter()
                results[position] = call_with_thread_limit(
                    call, self._jobs if self._threaded else 1
                )
                self._latest[kind] = time.perf_counter() - start
                self._seconds += self._latest[kind]
                self._progress.advance(len(results) + batch.count_done_elsewhere(), len(calls))
        finally:
            batch.cancel()
        for position, future in batch.handed_over.items():
            again = partial(call_with_thread_limit, calls[position])
            results[position] = collect_result(future, again)
        self._progress.advance(len(calls), len(calls))
        return [results[position] for position in range(len(calls))]

    def close(self) -> None:
        """End the processes that were started for these calls."""
        if self._own:
            self._own.stop()

    def _choose_pools(self, call: partial[Any], kind: object, remaining: int) -> set[ProcessPool]:
        """Return the pools that are running, after starting one on the idle cores if that pays."""
        idle = self._jobs - 1 - (len(self._early.ready) if self._early else 0)
        each = self._latest.get(kind, 0.0)
        needed = max(_MIN_BATCH_SECONDS, _MIN_TOTAL_SECONDS - self._seconds)
        is_long = remaining > 1 and each >= _MIN_CALL_SECONDS and each * remaining > needed
        pays = is_long and self._jobs > 1 and not self._threaded
        if pays and self._must_keep(call, kind):
            return set()
        if pays and idle > 0 and self._own is None:
            self._own = ProcessPool(idle, partial(import_module, "testonce.training.trainer"))
        return {pool for pool in (self._early, self._own) if pool}

    def _must_keep(self, call: partial[Any], kind: object) -> bool:
        """Return whether the user's code keeps such calls in this process, and say so."""
        if kind not in self._kept_code:
            name = None if self._share_own_code else find_user_code(call)
            if name:
                _explain_kept_code(name)
            self._kept_code[kind] = name
        return self._kept_code[kind] is not None


@cache
def _explain_kept_code(name: str) -> None:
    """Say why the fits take one core. The cache keeps a sweep's jobs from repeating it."""
    _logger.warning(
        "Fitting in one process, since %s is your own code. If it needs only what its module sets "
        "on import, compute.share_own_code=true uses every core.",
        name,
    )


def call_with_thread_limit(call: partial[T], threads: int = 1) -> T:
    """Run a call on this many threads, whether it asks BLAS, OpenMP or joblib for all cores."""
    before = os.environ.get(_CORE_LIMIT)
    os.environ[_CORE_LIMIT] = str(threads)
    try:
        with _thread_pools(len(sys.modules)).limit(limits=threads):
            return call()
    finally:
        if before is None:
            del os.environ[_CORE_LIMIT]
        else:
            os.environ[_CORE_LIMIT] = before


def leave_core_to_worker() -> AbstractContextManager[object]:
    """Use one OpenMP thread fewer for a block, as threads that share a core stall."""
    openmp = _thread_pools(len(sys.modules)).select(user_api="openmp")
    threads = min((pool["num_threads"] for pool in openmp.info()), default=1)
    limit: AbstractContextManager[object] = openmp.limit(limits=max(threads - 1, 1))
    return limit


@lru_cache(maxsize=1)
def _thread_pools(module_count: int) -> ThreadpoolController:
    """Find the native thread pools. It is slow, and only an import can add one, hence the key."""
    return ThreadpoolController()


def count_available_cores(*, as_threads: bool = False) -> int:
    """Count the cores that this process may use.

    OMP_NUM_THREADS caps threads. It caps processes too where a sweep's pool has set it.
    """
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and (as_threads or multiprocessing.parent_process() is not None):
        return max(1, min(int(share), int(cpu_count())))
    return int(cpu_count())
