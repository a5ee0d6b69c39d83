"""Parse the command line, call the command, and turn errors into exit codes.

Nothing heavy is imported until a command runs, so that `--help` answers at once.
"""

import argparse
import logging
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from testonce.cli.process import set_up_process
from testonce.core.errors import InputError, TestonceError, UnloggedError, suggest_name
from testonce.tasks.registry import TASKS
from testonce.utils.secrets import without_secrets


def _describe_tasks() -> str:
    """List the registry's tasks in a wrapped sentence. The first one is the default."""
    default, *fitted = (name for name, entry in TASKS.items() if entry.can_fit)
    scored = [name for name, entry in TASKS.items() if not entry.can_fit]
    choices = _join_alternatives([f"{default} (the default)", *fitted])
    return textwrap.fill(f"task= is {choices}; for score, also {_join_alternatives(scored)}.", 92)


def _join_alternatives(names: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


OVERVIEW = f"""\
testonce: split without leaks, tune on validation, freeze, and test once.

  testonce [run] [FILE.yaml] [-m] [key=value ...] develop and freeze a model; -m sweeps
  testonce test RUN_ID [key=value ...]            test a frozen run or a sweep's winner, once
  testonce score [FILE.yaml] [key=value ...]      measure predictions made elsewhere
  testonce compare RUN_ID RUN_ID ... [key=value]  paired comparison of logged runs
  testonce retrain [FILE.yaml] [key=value ...]    challenger against champion, for a scheduler
  testonce monitor [FILE.yaml] [key=value ...]    new data against the champion
  testonce history [FILE.yaml] [key=value ...]    a registered model's decisions and alerts
  testonce status                                 datasets, their looks, and champions
  testonce log FOLDER                             log results that the store could not take
  testonce ui [--port 5000]                       MLflow's UI on this store, on loopback
  testonce init DATA [key=value ...]              write a commented conf/ tree for a table

Start with:
  testonce data.path=churn.csv data.target=Churn
  testonce task=regression data.path=houses.csv data.target=price
  testonce experiment=support_intents

{_describe_tasks()}
An experiment is a ready example, and most bring their own synthetic data.

Hydra's flags work with every command: --config-dir DIR, --config-name NAME, --cfg job,
--resolve, --package KEY, --info and --shell-completion install=bash.

testonce COMMAND --help says more; testonce --keys lists every key, and --schema is for editors.
Exit codes: 0 done, 1 unexpected fault, 2 bad input, 3 blocked by a leakage check,
4 test set spent, 5 a gate failed or an alert fired.
"""

COMMANDS = {
    "run": """\
testonce [run] [FILE.yaml] [-m] [key=value ...]

Split, check, fit, tune and freeze a model, and report on validation rows. The test set stays
sealed unless stop_after=test.

  testonce data.path=churn.csv data.target=Churn
  testonce data.path=visits.csv data.target=readmitted data.group=patient data.time=date
  testonce task=regression data.path=houses.csv data.target=price
  testonce task=ranking data.path=hits.csv data.query=query data.item=doc data.target=grade
  testonce churn.yaml model=forest preset=quick
  testonce churn.yaml -m model=linear,boosting,forest hydra/launcher=joblib stop_after=test
  testonce churn.yaml -m model=linear 'model.params.C=tag(log,interval(0.01,100))' sweep.trials=20
""",
    "test": """\
testonce test RUN_ID [key=value ...]

Open the test set for a frozen run. This cannot be undone: the ledger then refuses other systems
on these rows, unless a reason is given.

  testonce test 5f0c3b6e2a7d4c1b9e8f7a6b5c4d3e2f
  testonce test 5f0c3b6e2a7d4c1b9e8f7a6b5c4d3e2f test.reopen="labels were corrected"
""",
    "score": """\
testonce score [FILE.yaml] [key=value ...]

Measure predictions from any framework. With data.partition the split is checked, a threshold is
fitted on the validation rows, and the test rows stay sealed until they are tested.

  testonce score data.path=predictions.csv data.target=label data.score=probability
  testonce score data.path=predictions.csv data.target=label data.prediction=[old,new]
  testonce score task=generation data.references=ref.txt data.systems=[old.txt,new.txt]
  testonce score task=ranking data.references=qrels.txt data.systems=bm25.run
""",
    "compare": """\
testonce compare RUN_ID RUN_ID ... [key=value ...]

Paired tests between runs on the same rows: on test rows if all were tested, else on validation.
With scorecard=true, runs on any datasets as models by scenarios, on seven dimensions.

  testonce compare 5f0c3b6e2a7d4c1b9e8f7a6b5c4d3e2f 0a1b2c3d4e5f60718293a4b5c6d7e8f9 metric=f1
  testonce compare 5f0c3b6e2a7d4c1b9e8f7a6b5c4d3e2f 0a1b2c3d4e5f60718293a4b5c6d7e8f9 scorecard=true
""",
    "retrain": """\
testonce retrain [FILE.yaml] [-m] [key=value ...]

Fit a challenger on the data as it now stands, score it and the champion on the same fresh rows,
and promote it if every gate passes. With -m, the challenger is the winner of a sweep.

  testonce retrain churn.yaml registry.name=churn gates.metrics.recall=0.8
  testonce retrain churn.yaml registry.name=churn -m model=linear,boosting
  testonce retrain registry.name=churn retrain.champion=previous
""",
    "monitor": """\
testonce monitor [FILE.yaml] [key=value ...]

Check served predictions or new data against the champion, period by period. An alert exits 5.

  testonce monitor registry.name=churn data.path=served.csv data.time=date
  testonce monitor registry.name=churn data.path=new.csv monitor.ignore=rate monitor.fail_on=harm
""",
    "history": """\
testonce history [FILE.yaml] registry.name=NAME [out=FOLDER]

Write one page on a registered model: its versions, each challenger against its champion, the
decisions and rollbacks, and the monitor's alerts.

  testonce history registry.name=churn
""",
    "status": """\
testonce status [tracking.uri=URI]

List the datasets that the ledger knows, and who looked at their test sets, when and why.

  testonce status tracking.uri=http://127.0.0.1:5000
""",
    "log": """\
testonce log FOLDER [tracking.uri=URI]

If the MLflow store failed during a run, its results and frozen system stayed in the run's folder.
Log them now.

  testonce log outputs/2026-03-01_091500_5f0c3b6e
""",
    "ui": """\
testonce ui [--port 5000] [tracking.uri=URI]

Serve MLflow's UI for this store on 127.0.0.1, until Ctrl-C.

  testonce ui --port 5001
""",
    "init": """\
testonce init DATA [key=value ...]

Write conf/ for a table: its columns as they are read, the likely target, any group or time that the
split finds, an experiment and a sweep. It replaces no file, and opens no test set.

  testonce init churn.csv
  testonce init houses.csv data.target=price
""",
}
"""The help text of each command."""

_MULTIRUN = ("-m", "--multirun")
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_HYDRA_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--config-dir": ("-cd", {}),
    "--config-name": ("-cn", {}),
    "--cfg": ("-c", {"choices": ("job", "hydra", "all")}),
    "--package": ("-p", {}),
    "--resolve": ("--resolve", {"action": "store_true"}),
    "--info": ("-i", {"nargs": "?", "const": "all", "choices": _INFO_TOPICS}),
    "--shell-completion": ("-sc", {"action": "store_true"}),
}
"""Each flag's short form, and its settings for argparse."""
_PLAIN_FLAGS = (*_MULTIRUN, *_HYDRA_FLAGS, *(short for short, _ in _HYDRA_FLAGS.values()))
_DEFAULT_PORT = 5000
_EXIT_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or else in `sys.argv`, and return its exit code."""
    if arguments is None:
        set_up_process()
    try:
        return _dispatch(parse_command_line(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _EXIT_INTERRUPTED
    except BrokenPipeError:  # whoever read the output has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("TESTONCE_DEBUG"):
            raise
        return _report_error(error)


def parse_command_line(words: Sequence[str]) -> argparse.Namespace:
    """Parse the words after `testonce`.

    The result has the `command`, its options, and in `words` its files, run ids and settings.
    Options may stand anywhere among those and `run` may be left out. argparse's subparsers allow
    neither, so the first word selects a parser of its own.
    """
    is_named = bool(words) and words[0] in COMMANDS
    command, rest = (words[0], words[1:]) if is_named else ("run", words)
    parser = _build_parser(command, COMMANDS[command] if is_named else OVERVIEW)
    try:
        arguments, unknown = parser.parse_known_intermixed_args(rest if words else ["--help"])
    except argparse.ArgumentError as error:  # argparse takes -model=forest for -m with a value
        if flag := next(
            (f for f in _HYDRA_FLAGS if f in str(error.argument_name).split("/")), None
        ):
            raise InputError(f"{flag}: {error.message}.") from error
        options = (word for word in rest if word.startswith("-") and word not in _PLAIN_FLAGS)
        raise _unknown_option_error(next(options)) from error
    if arguments.help:
        return arguments
    if not is_named and words[0].isalpha():
        raise InputError(f"There is no command {words[0]!r}. {suggest_name(words[0], COMMANDS)}")
    if unknown:
        raise _unknown_option_error(unknown[0])
    if (arguments.resolve or arguments.package) and not (arguments.cfg or arguments.info):
        raise InputError("--resolve and --package say how to print the config. Add --cfg job.")
    return arguments


def _unknown_option_error(option: str) -> InputError:
    if option in _MULTIRUN:
        return InputError(f"{option} sweeps over models, so only testonce run and retrain take it.")
    return InputError(f"There is no option {option}. Settings are written key=value.")


def _build_parser(command: str, help_text: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.set_defaults(command=command)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-h", "--help", action="store_const", const=help_text)
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--keys", action="store_true")
    parser.add_argument("--schema", action="store_true")
    for flag, (short, settings) in _HYDRA_FLAGS.items():
        parser.add_argument(*dict.fromkeys([flag, short]), **settings)
    if command in ("run", "retrain"):
        parser.add_argument(*_MULTIRUN, action="store_true")
    if command == "ui":
        # A missing number gets the same message as a wrong one.
        parser.add_argument("--port", type=_parse_port, default=_DEFAULT_PORT, nargs="?", const="")
    return parser


def _parse_port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65535:
        raise InputError("--port takes a number from 1 to 65534.")
    return int(text)


def _dispatch(arguments: argparse.Namespace) -> int:
    if arguments.help:
        print(arguments.help, end="")
        return 0
    if arguments.version:
        from importlib.metadata import version

        print(f"testonce {version('testonce')}")
        return 0
    if arguments.schema:
        from testonce.config.json_schema import read_schema

        print(read_schema(), end="")
        return 0
    if arguments.keys:
        from testonce.config.json_schema import read_descriptions
        from testonce.config.keys import all_keys

        described = read_descriptions()
        print("\n".join(f"{key:<32} {described[key]}" for key, _ in all_keys()))
        return 0
    if arguments.shell_completion:
        from testonce.cli.hydra_flags import handle_completion

        handle_completion(arguments.words, [*COMMANDS, "--multirun", "--help", *_HYDRA_FLAGS])
        return 0
    from testonce.cli.commands import HANDLERS, handle_show
    from testonce.config.hydra_adapter import fixed_time

    _extend_import_path()
    with _print_notices(), fixed_time():
        is_shown = arguments.cfg or arguments.info
        return (handle_show if is_shown else HANDLERS[arguments.command])(arguments)


def _extend_import_path() -> None:
    """Let `_target_` find modules in the working directory and the project, as `python -m` does."""
    from testonce.utils.files import find_project_root

    if os.getcwd() not in sys.path:  # noqa: PTH109
        sys.path.insert(0, os.getcwd())  # noqa: PTH109
    if (root := str(find_project_root())) not in sys.path:
        sys.path.append(root)


@contextmanager
def _print_notices() -> Iterator[None]:
    """Print what the package logs, such as that it created a store, among the stages' lines."""
    from testonce.cli.terminal import NoticeHandler

    logger, handler = logging.getLogger("testonce"), NoticeHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _is_full_disk(error: BaseException | None) -> bool:
    """Return whether a full disk caused `error`. Libraries wrap or only quote the OS's error."""
    while error is not None:
        if re.search("No space left on device|Disk quota exceeded|or disk is full", str(error)):
            return True
        error = error.__context__
    return False


def _report_error(error: Exception) -> int:
    """Print `error` as one line without secrets, and return its exit code."""
    from testonce.cli.terminal import one_line

    message = one_line(without_secrets(str(error)))
    if _is_full_disk(error):
        remedy = message if isinstance(error, UnloggedError) else "Free some space, and run again."
        print(f"error: The disk is full. {remedy}", file=sys.stderr)
        return 1
    if isinstance(error, TestonceError):
        print(f"error: {message}", file=sys.stderr)
        return error.exit_code
    cause = f"{type(error).__name__}: {message}"[:500]
    print(f"error: {cause} (TESTONCE_DEBUG=1 shows the traceback)", file=sys.stderr)
    return 1
