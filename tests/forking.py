"""The command in a real process that starts at once, with a fault set at a chosen call."""

import multiprocessing
import os
import signal
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock


def context():
    """Its processes are forked from one that has paid for the imports."""
    multiprocessing.set_forkserver_preload(["tests.preloaded"])
    # In older Pythons that one is not given our import path.
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Ended:
    code: int
    out: str
    err: str


def command(folder, *words, at=None, do=None, environment=None, charts=False):
    """Run testonce in `folder`. `do` is called once, as the function that `at` names returns."""
    return in_process(folder, _testonce, words, at, do, environment=environment, charts=charts)


def in_process(folder, function, *arguments, environment=None, charts=False):
    """Call a module's function in a process of its own, in `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = Path(scratch, "out"), Path(scratch, "err")
        environment = os.environ | (environment or {})
        process = context().Process(
            target=_main, args=(folder, function, arguments, streams, environment, charts)
        )
        process.start()
        process.join(300)
        process.kill()
        return Ended(process.exitcode, *(path.read_text(encoding="utf-8") for path in streams))


def signal_self(number):
    os.kill(os.getpid(), number)


def skip_charts():
    """Draw none in this process. Drawing is half of a small run's time."""
    from testonce.report import files, html

    html.to_svg, files.to_png = lambda chart: '<svg width="1pt"/>', lambda chart: b""


def _main(folder, function, arguments, streams, environment, charts):
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    if not charts:
        skip_charts()
    function(*arguments)


def _testonce(words, at, do):
    from testonce.cli.main import main

    if at is not None:
        _set_trap(at, do)
    sys.argv[1:] = words
    sys.exit(main())


def _set_trap(at, do):
    holder, name = at.rsplit(".", 1)
    holder = resolve_name(holder)
    original = getattr(holder, name)

    def trapped(*args, **kwargs):
        setattr(holder, name, original)
        result = original(*args, **kwargs)
        do()
        return result

    setattr(holder, name, trapped)
