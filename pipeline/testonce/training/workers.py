"""Running many fits at once, with the same results as one after another."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import ThreadpoolController

from testonce.core.progress import Progress

T = TypeVar("T")

_WORTH_PROCESSES = 4.0  # seconds of work; starting the workers takes about two
_WORTH_SENDING = 0.03  # seconds a call


class Workers:
    """Gives each call one thread, since a thread count can change a fit's last digits.

    Data too large to copy into processes gets `threaded` calls instead, one after another.
    """

    def __init__(self, jobs: int | None, progress: Progress, *, threaded: bool) -> None:
        self._jobs = jobs or cpu_count()
        self._progress, self._threaded = progress, threaded
        self._threads = ThreadpoolController()
        self._seconds = 0.0

    def run(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        results: list[T] = []
        with self._threads.limit(limits=self._jobs if self._threaded else 1):
            for call in calls:
                start = time.perf_counter()
                results.append(call())
                took = time.perf_counter() - start
                self._seconds += took
                self._progress.advance(len(results), len(calls))
                if self._worth_processes(took, len(calls) - len(results)):
                    break
        if rest := calls[len(results) :]:
            with parallel_config("loky", inner_max_num_threads=1):
                pool = Parallel(self._jobs, return_as="generator", max_nbytes=None)
                for result in pool(delayed(call)() for call in rest):
                    results.append(result)
                    self._progress.advance(len(results), len(calls))
        return results

    def _worth_processes(self, each: float, left: int) -> bool:
        if self._threaded or self._jobs == 1 or left < 2 or each < _WORTH_SENDING:
            return False
        return self._seconds + each * left > _WORTH_PROCESSES
