"""Start worker processes, and hand calls to them.

Importing the scientific libraries takes seconds, so a worker is started ahead of its work, and
nothing ever waits for one that is not ready.
"""

import gc
import io
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

from testonce.utils.modules import names_user_module

T = TypeVar("T")

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_MAX_CALL_BYTES = 50_000_000  # copying more costs too much of the time saved, and memory


class ProcessPool:
    """Worker processes of one thread each, which first call `prepare` to import libraries.

    It has none where processes cannot be started, as in a daemon or without shared memory.
    """

    def __init__(self, size: int, prepare: Callable[[], object]) -> None:
        self.ready: list[Future[int]] = []
        """A future for each worker, which is done once a worker has finished its imports."""
        self.started: list[Future[Any]] = []
        """The calls of `start_call` that may still be running."""
        self._executor: Any = None
        if multiprocessing.current_process().daemon:
            return
        with suppress(OSError, NotImplementedError, ImportError):
            self._executor = ProcessPoolExecutor(
                size,
                initializer=_set_up_worker,
                initargs=(os.getpid(), prepare),
                env=dict.fromkeys(_THREAD_LIMITS, "1"),
            )
            self.ready = [self._executor.submit(os.getpid) for _ in range(size)]

    def submit(
        self, call: Callable[[], T], max_bytes: float = math.inf, *, libraries_only: bool = False
    ) -> Future[T] | None:
        """Hand over a call. Return None if it does not pickle in `max_bytes`, or all have died.

        With `libraries_only`, also return None if it holds a class or a function of the user's.
        """
        pickler = _LibraryPickler if libraries_only else cloudpickle.Pickler
        try:
            pickler(pickled := _BoundedBuffer(max_bytes)).dump(call)
            future: Future[T] = self._executor.submit(
                _call, pickled.getvalue(), sys.path, Path.cwd()
            )
        except Exception:  # the user's objects may raise anything
            return None
        return future

    def list_turns(self) -> list[Future[Any]]:
        """Return a future for each worker, which is done once that worker is free."""
        busy = [future for future in self.started if not future.done()]
        return [*self.ready, *busy][len(busy) :]

    def stop(self) -> None:
        """End the processes, whatever they are doing."""
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)


class _BoundedBuffer(io.BytesIO):
    """A file in memory that refuses to grow past a size."""

    def __init__(self, max_bytes: float) -> None:
        super().__init__()
        self._max_bytes = max_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._max_bytes:
            raise BufferError(f"more than {self._max_bytes} bytes")
        return super().write(data)


class _UserCodeError(Exception):
    """A call holds the class or function of the user's that the message names."""


class _LibraryPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that refuses the user's own classes and functions."""

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, ModuleType) and names_user_module(part.__name__):
            raise _UserCodeError(part.__name__)
        # A wrapper, such as that of `lru_cache`, has a library's type and the user's name.
        for owner in (type(part), part) if callable(part) else (type(part),):
            module = getattr(owner, "__module__", None)
            if isinstance(module, str) and names_user_module(module):
                raise _UserCodeError(getattr(owner, "__qualname__", module))
        return super().reducer_override(part)


def find_user_code(call: Callable[[], object]) -> str | None:
    """Return the name of a class or function of the user's that a call holds, if there is one.

    In a worker, such code would find its module freshly imported, without what a loader, a script
    or an earlier fit has put there.
    """
    try:
        _LibraryPickler(io.BytesIO(), buffer_callback=lambda _: None).dump(call)
    except _UserCodeError as found:
        return str(found)
    except Exception:  # the user's objects may raise anything, and no worker gets such a call
        return None
    return None


early_pool: ContextVar[ProcessPool | None] = ContextVar("early_pool", default=None)
"""The pool of the enclosing `start_early`, if there is one."""


@contextmanager
def start_early(size: int, prepare: Callable[[], object]) -> Iterator[None]:
    """Keep worker processes for the length of a block.

    They import their libraries on spare cores while this process imports its own, so even a short
    run gains from them.
    """
    token = early_pool.set(pool := ProcessPool(size, prepare))
    try:
        yield
    finally:
        early_pool.reset(token)
        pool.stop()


def start_call(call: Callable[[], T]) -> Callable[[], T]:
    """Return a function that gives a call's result, which an early worker may have begun on."""
    return start_in_worker(call) or call


def start_in_worker(
    call: Callable[[], T], *, libraries_only: bool = False
) -> Callable[[], T] | None:
    """Start a call in an early worker, and return a function that waits for its result.

    That function repeats a call that failed or warned, so that this process reports it. Return
    None if no worker is ready, if the call is too large to copy, or with `libraries_only` if it
    holds the user's own code.
    """
    pool = early_pool.get()
    if pool is None or not (pool.ready and pool.ready[0].done()):
        return None
    checked = partial(_call_without_warning, call)
    future = pool.submit(checked, _MAX_CALL_BYTES, libraries_only=libraries_only)
    if future is None:
        return None
    pool.started = [*(each for each in pool.started if not each.done()), future]
    return partial(collect_result, future, call)


def collect_result(future: Future[T], call: Callable[[], T]) -> T:
    """Wait for a worker's result. If its call failed, make the call in this process.

    A worker may be killed, or fail to load the user's code. Whether a run succeeds must not depend
    on which process happened to take a call.
    """
    return future.result() if future.exception() is None else call()


def _set_up_worker(parent: int, prepare: Callable[[], object]) -> None:
    """Import the libraries, and make this process end with its parent."""

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too
    if sys.platform != "win32":  # there, a process keeps the id of a parent that has ended
        threading.Thread(target=watch_parent, daemon=True).start()
    gc.disable()  # imports leave next to no garbage
    prepare()
    gc.freeze()
    gc.enable()


def _call_without_warning(call: Callable[[], T]) -> T:
    """Make a call, and raise the first warning that it would have shown."""
    with warnings.catch_warnings(record=True) as shown:
        result = call()
    if shown:
        raise RuntimeError(shown[0].message)
    return result


def _call(pickled: bytes, import_path: list[str], folder: Path) -> Any:
    """Make a pickled call, with the import path and the working directory of its sender."""
    os.chdir(folder)
    sys.path[:] = import_path
    return pickle.loads(pickled)()
