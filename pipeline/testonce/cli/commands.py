"""The subcommands. Each reads its arguments before it imports anything heavy."""

import socket
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Literal

from testonce.cli import terminal
from testonce.config.compose import compose
from testonce.config.keys import all_keys
from testonce.config.layers import Layer, from_arguments, from_file
from testonce.core.errors import InputError

_DEFAULT_PORT = 5000


def run(words: list[str]) -> int:
    return _develop("run", words)


def score(words: list[str]) -> int:
    return _develop("score", words)


def test(words: list[str]) -> int:
    ids, changes = _read(words)
    if len(ids) != 1:
        raise InputError("Name one run: testonce test RUN_ID. A run prints its id as it ends.")
    from testonce.cli.results import show_run
    from testonce.operations.testing import test_run

    with terminal.TerminalProgress() as progress, warnings.catch_warnings(action="ignore"):
        journal = test_run(ids[0], changes, progress)
    show_run(journal, compose([changes]).tracking.uri)
    return 0


def compare(words: list[str]) -> int:
    ids, changes = _read(words)
    from testonce.cli.results import show_comparison
    from testonce.operations.comparison import compare_runs

    show_comparison(compare_runs(ids, changes))
    return 0


def status(words: list[str]) -> int:
    settings = compose(_layers(words)).tracking
    from testonce.cli.results import show_status
    from testonce.operations.status import datasets
    from testonce.tracking.store import Store, database_file, store_uri

    database = database_file(store_uri(settings))
    is_new = database is not None and not database.exists()
    show_status([] if is_new else datasets(Store.open(settings)))
    return 0


def ui(words: list[str]) -> int:
    port, words = _port(words)
    settings = compose(_layers(words)).tracking
    from testonce.data.readers import without_credentials
    from testonce.tracking.store import Store
    from testonce.tracking.ui import ui_command

    store = Store.open(settings, create=False)
    if store.uri.startswith(("http://", "https://")):
        terminal.say(f"This store has its own UI: {without_credentials(store.uri)}")
        return 0
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise InputError(
                f"Port {port} is in use. Choose another: testonce ui --port {port + 1}"
            )
    arguments, environment = ui_command(store, port)
    terminal.say(f"MLflow's UI is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
    return subprocess.run(arguments, env=environment, stdout=subprocess.DEVNULL).returncode


def version() -> int:
    from importlib.metadata import version

    print(f"testonce {version('testonce')}")
    return 0


def keys() -> int:
    for key, field in all_keys():
        print(f"{key:<32} {field.description}")
    return 0


def _develop(command: Literal["run", "score"], words: list[str]) -> int:
    config = compose(_layers(words))
    from testonce import protocol
    from testonce.cli.results import show_run
    from testonce.stages.request import Request

    with terminal.TerminalProgress() as progress, warnings.catch_warnings(action="ignore"):
        journal = protocol.run(Request(command, config, progress=progress))
    show_run(journal, config.tracking.uri)
    return 0


def _read(words: list[str]) -> tuple[list[str], Layer]:
    """The plain words, and the settings."""
    if flags := [word for word in words if word.startswith("-")]:
        raise InputError(f"There is no option {flags[0]}. Settings are written key=value.")
    return [w for w in words if "=" not in w], from_arguments(w for w in words if "=" in w)


def _layers(words: list[str]) -> list[Layer]:
    files, overrides = _read(words)
    for name in files:
        if not name.lower().endswith((".yaml", ".yml")):
            raise InputError(
                f"Expected FILE.yaml or key=value, but got {name!r}. For data, write data.path={name}."
            )
        sys.path.append(str(Path(name).resolve().parent))  # its `_target_`s may lie beside it
    return [*(from_file(Path(name)) for name in files), overrides]


def _port(words: list[str]) -> tuple[int, list[str]]:
    words = [
        part
        for word in words
        for part in (word.split("=", 1) if word.startswith("--port=") else [word])
    ]
    if "--port" not in words:
        return _DEFAULT_PORT, words
    at = words.index("--port")
    text = "".join(words[at + 1 : at + 2])
    if not text.isdecimal() or not 0 < int(text) < 65535:
        raise InputError("--port takes a number from 1 to 65534.")
    return int(text), words[:at] + words[at + 2 :]
