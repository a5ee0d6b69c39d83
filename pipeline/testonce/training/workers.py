"""Running many fits at once, with the same results as one after another."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import ThreadpoolController

from testonce.config.compute import ComputeSettings
from testonce.core.progress import Progress

T = TypeVar("T")

_WORTH_PROCESSES = 5.0  # seconds of work; starting the workers takes two or three
_WORTH_SENDING = 0.05  # seconds a call


class Workers:
    """Gives each call one thread, since a thread count can change a fit's last digits.

    Data too large to copy into processes gets `threaded` calls instead, one after another.
    """

    def __init__(self, jobs: int | None, progress: Progress, *, threaded: bool) -> None:
        self._jobs = jobs or cpu_count()
        self._progress, self._threaded = progress, threaded
        self._threads = ThreadpoolController()
        self._seconds = 0.0
        self._latest: dict[object, float] = {}

    def run(self, calls: Sequence[Callable[[], T]], kind: object) -> list[T]:
        """Calls of one `kind` take about equally long, which tells whether processes pay."""
        results: list[T] = []
        with self._threads.limit(limits=self._jobs if self._threaded else 1):
            while (left := len(calls) - len(results)) and not self._worth_processes(kind, left):
                start = time.perf_counter()
                results.append(calls[-left]())
                self._latest[kind] = time.perf_counter() - start
                self._seconds += self._latest[kind]
                self._progress.advance(len(results), len(calls))
        if left:
            with parallel_config("loky", inner_max_num_threads=1):
                pool = Parallel(self._jobs, return_as="generator", max_nbytes=None)
                for result in pool(delayed(call)() for call in calls[-left:]):
                    results.append(result)
                    self._progress.advance(len(results), len(calls))
        return results

    def _worth_processes(self, kind: object, left: int) -> bool:
        each = self._latest.get(kind, 0.0)
        if self._threaded or self._jobs == 1 or left < 2 or each < _WORTH_SENDING:
            return False
        return self._seconds + each * left > _WORTH_PROCESSES


@contextmanager
def open_workers(
    settings: ComputeSettings, progress: Progress, *, threaded: bool
) -> Iterator[Workers]:
    yield Workers(settings.jobs, progress, threaded=threaded)
