"""Set up the command's own process, so that a run starts and ends quickly.

The Python functions do none of this, since their process is the caller's.
"""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from testonce.config.schema import Config

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
_MAX_EARLY_WORKERS = 3  # they start before anyone knows how much work there is


def set_up_process() -> None:
    """Set how the process handles signals and collects garbage."""
    # A scheduler's SIGTERM ends a run as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make a million objects that never become garbage. By default, Python searches them
    # for cycles again and again, and several more times as it exits.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@contextmanager
def prepare_run(command: str, config: "Config") -> Iterator[None]:
    """Start worker processes, which import their libraries while this process imports its own.

    They take a share of the checks, the fits and the analyses, store the model and render the
    report.
    """
    if "sklearn" in sys.modules:  # the imports are over, so the workers would only be waited for
        yield
        return
    from testonce.training.workers import count_available_cores
    from testonce.utils.processes import start_early

    spare = (config.compute.jobs or count_available_cores()) - 1
    fits = command == "run" and config.stop_after != "split"
    size = min(spare, _MAX_EARLY_WORKERS if fits and _makes_several_fits(config) else 1)
    prepare = partial(
        _prepare_worker, config.task if fits else None, config.analyses.explanations.enabled
    )
    with start_early(size, prepare) if size else nullcontext():
        # As skops is imported, it looks for each of SciPy's functions in every earlier module.
        import_module("scipy.special")
        yield


def _prepare_worker(task: str | None, explains: bool) -> None:
    """Load what it takes to render a report, and given a task, to check, fit and store a model."""
    if task is not None:
        import_module("scipy.special")
        from testonce.runtime.storage import import_skops
        from testonce.tasks.registry import get_task_class

        import_skops()
        import_module("testonce.stages.freeze")
        get_task_class(task)
        if explains:
            import_module("testonce.metrics.kernels")
    from testonce.report.html import prepare_rendering

    prepare_rendering()


def _makes_several_fits(config: "Config") -> bool:
    fits_here = config.compute.kind == "local"
    comes_fitted = config.model.function is not None or config.model.uri is not None
    return fits_here and not comes_fitted and (config.tune.trials > 0 or len(config.seeds) > 1)
