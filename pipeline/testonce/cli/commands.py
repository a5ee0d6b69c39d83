"""Carry out each command.

A handler takes the parsed arguments and returns the exit code. It reads its settings before it
imports anything heavy, so that a mistyped key is reported at once.
"""

import re
import signal
import socket
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from testonce.cli import terminal
from testonce.cli.init import handle_init
from testonce.cli.process import prepare_run
from testonce.config.callbacks import notify_run
from testonce.config.compose import Composition, apply_overrides, compose, compose_changes, escape
from testonce.config.hydra_adapter import is_for_hydra
from testonce.config.parse import Layer, is_setting, parse_arguments, parse_file
from testonce.config.tree import FLAGS
from testonce.core.errors import GateError, InputError, TestonceError

if TYPE_CHECKING:
    from testonce.operations.sweep.space import SweepSpace

_TAKE_IDS = ("test", "compare", "log")
"""The commands whose plain words are no config files."""


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the plain words, such as files and run ids, and the `key=value` and `~key` words."""
    return [word for word in words if not is_setting(word)], list(filter(is_setting, words))


def read_files(arguments: Namespace) -> list[Layer]:
    """Return a config layer for `--config-dir` and `--config-name`, and one for each YAML file."""
    names = split_words(arguments.words)[0] if arguments.command not in _TAKE_IDS else []
    for name in names:
        if name in HANDLERS:
            raise InputError(f"The command comes first: testonce {name} ...")
        if not name.lower().endswith((".yaml", ".yml")):
            raise InputError(
                f"Expected FILE.yaml or key=value, not {name!r}. For data, write data.path={name}."
            )
        sys.path.append(str(Path(name).resolve().parent))  # its `_target_`s may lie beside it
    flags = {key: value for key in FLAGS if (value := getattr(arguments, key))}
    return [*filter(None, [flags]), *(parse_file(Path(name)) for name in names)]


def read_layers(arguments: Namespace) -> list[Layer]:
    """Return the layers of `read_files`, and a last one for the other words."""
    words = split_words(arguments.words)[1]
    if any(re.match(r"\+*hydra([/.]launcher|\.sweep|\.mode=MULTIRUN)", word) for word in words):
        raise InputError(
            "Hydra's launchers and sweep keys are for the jobs of a sweep: testonce -m model=a,b"
        )
    return [*read_files(arguments), parse_arguments(words)]


def read_sweep(arguments: Namespace) -> "SweepSpace | None":
    """Return what `run` or `retrain` varies, if `-m` or `hydra.mode` asks for a sweep."""
    if arguments.command not in ("run", "retrain"):
        return None
    from testonce.operations.sweep.space import SweepSpace, compose_shared

    files, words = read_files(arguments), split_words(arguments.words)[1]
    may_ask = files or any(map(is_for_hydra, words))
    if arguments.multirun or (may_ask and compose_shared(files, words).asks_for_sweep):
        return SweepSpace.read(files, words)
    return None


def handle_show(arguments: Namespace) -> int:
    """Print the config that a command would run with. For a sweep, that of its first job."""
    from testonce.cli.hydra_flags import show_config

    if space := read_sweep(arguments):
        composition = space.compose(next(space.representative_points()))
    elif arguments.command == "retrain":
        from testonce.operations.retrain.settings import with_retraining_settings

        composition = Composition(with_retraining_settings(read_layers(arguments)))
    else:
        layers = read_layers(arguments)
        if arguments.command == "compare":
            layers[-1].pop("scorecard", None)
        composition = Composition(layers)
    show_config(composition, arguments)
    return 0


def handle_run(arguments: Namespace) -> int:
    """Develop and freeze one model, or run a sweep."""
    space = read_sweep(arguments)
    return _run_protocol("run", arguments) if space is None else _run_sweep(space)


def _run_sweep(space: "SweepSpace") -> int:
    first = space.compose(next(space.representative_points()))
    shared = first.config
    from testonce.operations.sweep.launcher import Launcher

    launcher = Launcher.read(first)
    from testonce.cli.operations_output import show_sweep
    from testonce.operations.sweep.run import run_sweep

    launcher.notify("on_multirun_start")
    try:
        with terminal.show_progress() as progress:
            result = run_sweep(space, launcher, progress)
        launcher.config.hydra.sweep.dir = escape(result.record.folder)
    finally:
        launcher.notify("on_multirun_end")
    show_sweep(result, shared.tracking.uri)
    return 0


def _run_protocol(command: Literal["run", "score"], arguments: Namespace) -> int:
    layers = read_layers(arguments)
    config = compose(layers)
    if config.sweep.trials is not None:
        raise InputError(
            "sweep.trials belongs to a sweep: testonce -m. For one run, see tune.trials."
        )
    with prepare_run(command, config):
        from testonce import protocol
        from testonce.cli.run_output import show_run
        from testonce.recording.values import RunRequest
        from testonce.report.summary import summarise

        with notify_run(layers, protocol.run) as outcome, terminal.show_progress() as progress:
            recorder = protocol.run(RunRequest(command, config, progress=progress))
            outcome.summary, outcome.folder = summarise(recorder.record), recorder.folder
    show_run(recorder, config.tracking.uri)
    return 0


def handle_score(arguments: Namespace) -> int:
    """Measure predictions that were made elsewhere."""
    return _run_protocol("score", arguments)


def handle_test(arguments: Namespace) -> int:
    """Open the test set for a frozen run, or for a sweep's winners."""
    ids, layers = split_words(arguments.words)[0], read_layers(arguments)
    changes = compose_changes(layers)
    if len(ids) != 1:
        raise InputError("Name one run: testonce test RUN_ID. A run prints its id as it ends.")
    tracking = compose([changes]).tracking
    from testonce.cli.operations_output import show_sweep
    from testonce.cli.run_output import show_run
    from testonce.operations.sweep.run import evaluate_sweep_on_test
    from testonce.operations.test import open_test_set
    from testonce.tracking.store import Store
    from testonce.tracking.sweeps import SweepRun

    with notify_run(layers, open_test_set), terminal.show_progress() as progress:
        sweep = SweepRun.find(Store.open(tracking, create=False), ids[0])
        if sweep is None:
            show_run(open_test_set(ids[0], changes, progress), tracking.uri)
        else:
            show_sweep(evaluate_sweep_on_test(sweep, changes, progress), tracking.uri)
    return 0


def handle_compare(arguments: Namespace) -> int:
    """Compare logged runs by paired tests, or in a scorecard."""
    ids, layers = split_words(arguments.words)[0], read_layers(arguments)
    changes = compose_changes(layers)
    from testonce.cli.operations_output import show_comparison, show_scorecard
    from testonce.operations.compare import compare_runs
    from testonce.operations.scorecard import make_scorecard, split_scorecard_flag

    wanted, changes = split_scorecard_flag(changes)
    with notify_run(layers, compare_runs), terminal.show_progress():
        if wanted:
            show_scorecard(make_scorecard(ids, changes))
        else:
            show_comparison(compare_runs(ids, changes))
    return 0


def handle_retrain(arguments: Namespace) -> int:
    """Fit a challenger, and promote it if it passes the gates."""
    if space := read_sweep(arguments):
        return _retrain_with_sweep(space)
    layers = read_layers(arguments)
    from testonce.cli.operations_output import show_retraining
    from testonce.operations.retrain.run import retrain
    from testonce.operations.retrain.settings import compose_retraining
    from testonce.recording.values import RunRequest

    config = compose_retraining(layers)
    with notify_run(layers, retrain), terminal.show_progress() as progress:
        outcome = retrain(RunRequest("run", config, progress=progress))
    show_retraining(outcome, config.tracking.uri)
    outcome.enforce(config)
    return 0


def _retrain_with_sweep(space: "SweepSpace") -> int:
    from testonce.cli.operations_output import show_retraining, show_sweep
    from testonce.operations.retrain.sweeps import retrain_with_sweep
    from testonce.operations.sweep.launcher import Launcher

    launcher = Launcher.read(space.compose(next(space.representative_points())))
    launcher.notify("on_multirun_start")
    try:
        with terminal.show_progress() as progress:
            sweep, outcome, config = retrain_with_sweep(space, launcher, progress)
        launcher.config.hydra.sweep.dir = escape(
            sweep.record.folder if sweep else str(outcome.folder)
        )
    finally:
        launcher.notify("on_multirun_end")
    if sweep is not None and outcome.promotion.decision != "nothing_new":
        show_sweep(sweep, config.tracking.uri)
    show_retraining(outcome, config.tracking.uri)
    outcome.enforce(config)
    return 0


def handle_monitor(arguments: Namespace) -> int:
    """Check new data against the champion. An alert that `monitor.fail_on` names exits 5."""
    layers = read_layers(arguments)
    config = compose(layers)
    from testonce.cli.operations_output import show_monitoring
    from testonce.operations.monitor.run import run_monitoring

    with notify_run(layers, run_monitoring) as outcome, terminal.show_progress() as progress:
        result = run_monitoring(config, None, progress)
        outcome.summary, outcome.folder = result.summary, result.folder
    show_monitoring(result)
    return GateError.exit_code if result.summary["failed"] else 0


def handle_history(arguments: Namespace) -> int:
    """Write the page of a registered model's history."""
    config = compose(read_layers(arguments))
    from testonce.cli.operations_output import show_history
    from testonce.operations.retrain.history import write_history

    with terminal.show_progress():
        show_history(write_history(config))
    return 0


def handle_status(arguments: Namespace) -> int:
    """List the store's datasets, their looks and its champions."""
    settings = compose([compose_changes(read_layers(arguments))]).tracking
    from testonce.cli.operations_output import show_status
    from testonce.operations.status import list_champions, list_datasets
    from testonce.tracking.store import Store, locate_database_file, resolve_store_uri

    database = locate_database_file(resolve_store_uri(settings))
    if database is not None and not database.exists():
        show_status([], [])
    else:
        with terminal.show_progress():
            store = Store.open(settings)
            show_status(list_datasets(store), list_champions(store))
    return 0


def handle_log(arguments: Namespace) -> int:
    """Upload the results that the store could not take during a run."""
    folders, changes = split_words(arguments.words)[0], compose_changes(read_layers(arguments))
    if len(folders) != 1 or changes.keys() - {"tracking"}:
        raise InputError("Name one run's folder: testonce log FOLDER [tracking.uri=URI].")
    from testonce.cli.run_output import show_run
    from testonce.recording.folder import is_unlogged
    from testonce.recording.recorder import upload_pending
    from testonce.recording.stored_config import CONFIG, from_yaml
    from testonce.tracking.store import Store

    folder = Path(folders[0])
    if not is_unlogged(folder):
        raise InputError(f"{folder} holds no results that wait to be logged.")
    tracking = apply_overrides(from_yaml((folder / CONFIG).read_bytes()), changes).tracking
    with terminal.show_progress():
        recorder = upload_pending(folder, Store.open(tracking, create=False))
    show_run(recorder, tracking.uri)
    return 0


def handle_ui(arguments: Namespace) -> int:
    """Serve MLflow's UI for the store, or print the address of the store's own."""
    port: int = arguments.port
    settings = compose([compose_changes(read_layers(arguments))]).tracking
    from testonce.data.readers import without_credentials
    from testonce.tracking.store import Store
    from testonce.tracking.ui import build_view, prepare_server, share_view

    store = Store.open(settings, create=False)
    view = build_view(store, settings.experiment)
    page = "/" if view is None else share_view(store, view)
    if store.uri.startswith(("http://", "https://")):
        terminal.print_line(
            f"This store has its own UI: {without_credentials(store.uri).rstrip('/')}{page}"
        )
        return 0
    if _is_listening(port):
        raise InputError(f"Port {port} is in use. Choose another: testonce ui --port {port + 1}")
    terminal.print_line("Starting MLflow's UI. Ctrl-C stops it.")
    with prepare_server(store, port, view) as command:
        return _serve(*command, port)


def _serve(arguments: list[str], environment: dict[str, str], port: int) -> int:
    """Run the server until Ctrl-C or SIGTERM, and stop it in either case."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                terminal.print_line(f"Open http://127.0.0.1:{port}/")
            code = server.wait()
        except KeyboardInterrupt:
            return 0
        finally:
            server.terminate()
    if code != 0:
        raise TestonceError(f"MLflow's server stopped with exit code {code}.")
    return 0


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


HANDLERS: dict[str, Callable[[Namespace], int]] = {
    "run": handle_run,
    "test": handle_test,
    "score": handle_score,
    "compare": handle_compare,
    "retrain": handle_retrain,
    "monitor": handle_monitor,
    "history": handle_history,
    "status": handle_status,
    "log": handle_log,
    "ui": handle_ui,
    "init": handle_init,
}
