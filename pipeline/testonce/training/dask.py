"""Run the fits on a Dask cluster.

Everything travels as bytes that only `_run_on_worker` unpickles, so a module that a worker lacks
is an ordinary error of one call. Everything is also the result of a Dask task, never scattered, so
the scheduler can recompute whatever a lost worker held.
"""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

import logging
import pickle
import platform
import sysconfig
import threading
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from typing import Any, TypeVar

import cloudpickle
import dask.config
from distributed import Client, Future, KilledWorker, wait
from distributed.versions import VersionMismatchWarning

from testonce.config.operations import ComputeSettings
from testonce.core.errors import TestonceError
from testonce.core.types import Progress
from testonce.runtime.errors import first_line
from testonce.training.workers import Workers, WorkerValue, call_with_thread_limit
from testonce.utils.timeout import call_with_timeout

T = TypeVar("T")

_CONNECT_TIMEOUT_SECONDS = 5
_PINNED_PACKAGES = ("testonce", "distributed", "scikit-learn", "numpy", "scipy", "pandas")
# A fit seeds the global generators and sets thread limits, and those belong to the process.
_FIT_LOCK = threading.Lock()


class ClusterError(TestonceError):
    """The Dask cluster cannot be used.

    It is not an `InputError`, which training takes for the failure of one candidate or baseline.
    """

    exit_code = 2


class DaskWorkers(Workers):
    """Workers that submit each call to a Dask scheduler."""

    def __init__(self, client: Client, address: str, timeout: float, progress: Progress) -> None:
        self._client, self._address = client, address
        self._timeout, self._progress = timeout, progress
        self._early = None

    def share(self, value: object) -> WorkerValue:
        """Send a value to the cluster once, and return its future."""
        return self._submit("data", bytes, cloudpickle.dumps(value))

    def keep(self, calls: Sequence[partial[Any]], kind: object) -> list[WorkerValue]:
        """Submit the calls, and return their futures without waiting."""
        return [self._start(call) for call in calls]

    def run(self, calls: Sequence[partial[T]], kind: object) -> list[T]:
        """Submit the calls, and return their results in order."""
        results: list[T] = []
        for future in self.keep(calls, kind):
            results.append(cloudpickle.loads(self._result(future)))
            self._progress.advance(len(results), len(calls))
        return results

    def _start(self, call: partial[Any]) -> WorkerValue:
        futures = {i: value for i, value in enumerate(call.args) if isinstance(value, Future)}
        arguments = [None if i in futures else value for i, value in enumerate(call.args)]
        try:
            packed = cloudpickle.dumps((call.func, arguments, call.keywords, list(futures)))
        except (TypeError, pickle.PicklingError) as error:
            raise ClusterError(
                f"The model cannot be sent to the Dask workers: {error}. Use compute=local."
            ) from error
        return self._submit(
            call.func.__name__.strip("_"), _run_on_worker, packed, *futures.values()
        )

    def _submit(self, name: str, *task: Any) -> WorkerValue:
        key = f"{name}-{uuid.uuid4().hex}"
        with self._while_connected(), warnings.catch_warnings():
            # The data is in the graph on purpose, so that the scheduler can recompute it.
            warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
            return self._client.submit(*task, key=key)

    def _result(self, future: WorkerValue) -> bytes:
        """Wait for a result for as long as the cluster has workers."""
        last_had_workers = time.monotonic()
        while True:
            with self._while_connected():
                with suppress(TimeoutError), self._client.as_current():
                    wait(future, timeout=1)
                if not future.done() and self._client.nthreads():
                    last_had_workers = time.monotonic()
            if future.done():
                break
            if time.monotonic() - last_had_workers > self._timeout:
                raise _no_workers_error(self._address, self._timeout)
        try:
            result: bytes = future.result()
        except KilledWorker as error:
            raise ClusterError(
                f"One fit brought down {error.allowed_failures + 1} Dask workers in turn. See "
                "their logs; most often they need a higher --memory-limit."
            ) from error
        except CancelledError as error:
            raise self._connection_lost_error() from error
        return result

    @contextmanager
    def _while_connected(self) -> Iterator[None]:
        if self._client.status != "running":
            raise self._connection_lost_error()
        try:
            yield
        except (OSError, CancelledError) as error:
            raise self._connection_lost_error() from error

    def _connection_lost_error(self) -> ClusterError:
        return ClusterError(
            f"The Dask scheduler at {self._address} went away or cancelled the fits. "
            "Check it and run again."
        )


@contextmanager
def connect(settings: ComputeSettings, progress: Progress) -> Iterator[DaskWorkers]:
    """Connect to the scheduler, wait for a worker, and check the versions of its packages."""
    address = settings.address or dask.config.get("scheduler-address", None)
    if not address:
        raise ClusterError("compute=dask needs compute.address, as in tcp://HOST:8786.")
    with _without_dask_logs(), _open_client(address) as client:
        try:
            client.wait_for_workers(1, timeout=settings.timeout)
        except TimeoutError as error:
            raise _no_workers_error(address, settings.timeout) from error
        _require_same_versions(client)
        threads = client.nthreads()
        progress.note(f"fitting on the Dask cluster at {address}; workers: {len(threads)}")
        if max(threads.values(), default=1) > 1:
            progress.note("a worker runs one fit at a time: start more, each with --nthreads 1")
        yield DaskWorkers(client, address, settings.timeout, progress)


def _open_client(address: str) -> Client:
    try:
        # `_require_same_versions` refuses the mismatches that matter, in one line.
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return call_with_timeout(
                lambda: Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            )
    except Exception as error:  # each transport raises its own kinds
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address}: {first_line(error)}. "
            "Check compute.address."
        ) from error


def _no_workers_error(address: str, timeout: float) -> ClusterError:
    return ClusterError(
        f"The Dask cluster at {address} has had no workers for {timeout:g} s. Start some, or "
        "raise compute.timeout."
    )


def _require_same_versions(client: Client) -> None:
    """Raise ClusterError if the cluster has other versions of Python or of a key package.

    Those would give other numbers, and models that do not load here.
    """
    # Asked with the standard library alone, since testonce may be what is missing.
    queries = {"Python": partial(sysconfig.get_python_version)}
    queries |= {name: partial(metadata.version, name) for name in _PINNED_PACKAGES}
    for name, query in queries.items():
        versions = {f"worker {at}": a for at, a in client.run(query, on_error="return").items()}
        try:
            versions["scheduler"] = client.run_on_scheduler(query)
        except metadata.PackageNotFoundError as error:
            versions["scheduler"] = error
        for process, version in versions.items():
            if version != (own := query()) and not isinstance(version, OSError):  # it has just left
                found = f"{name} {version}" if isinstance(version, str) else f"no {name}"
                raise ClusterError(
                    f"The Dask {process} has {found}, and this machine has {own}. Start the "
                    "cluster from an environment like this one."
                )


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Silence Dask's logs, since `ClusterError` reports a lost connection in one line."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _run_on_worker(packed: bytes, *futures: bytes) -> bytes:
    """Unpickle a call and its arguments on a worker, run it, and pickle the result."""
    with _FIT_LOCK:
        try:
            function, arguments, keywords, places = cloudpickle.loads(packed)
            for place, value in zip(places, futures, strict=True):
                arguments[place] = cloudpickle.loads(value)
        except (ImportError, AttributeError) as error:
            raise ClusterError(
                f"A Dask worker on {platform.node()} cannot load the model's code: {error}. "
                "Install it there or put it on the workers' PYTHONPATH, and restart them."
            ) from error
        return bytes(
            cloudpickle.dumps(call_with_thread_limit(partial(function, *arguments, **keywords)))
        )
