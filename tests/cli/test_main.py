"""Parsing the command line."""

import subprocess
import sys

import pytest

from testonce.cli.commands import HANDLERS
from testonce.cli.main import COMMANDS, OVERVIEW, main, parse_command_line


def test_every_command_has_a_handler():
    assert list(HANDLERS) == list(COMMANDS)


@pytest.mark.parametrize(
    "line", ["-m a.yaml x=1,2", "a.yaml -m x=1,2", "run a.yaml x=1,2 --multirun"]
)
def test_an_option_may_stand_anywhere_and_run_may_be_left_out(line):
    arguments = parse_command_line(line.split())
    assert (arguments.command, arguments.multirun) == ("run", True)
    assert arguments.words == ["a.yaml", "x=1,2"]


@pytest.mark.parametrize(
    ("line", "port"), [("ui", 5000), ("ui --port 80 out=a", 80), ("ui out=a --port=81", 81)]
)
def test_the_port_is_read(line, port):
    assert parse_command_line(line.split()).port == port


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score -m", "-m sweeps over models, so only testonce run and retrain take it."),
        ("a.yaml --force out=a", "There is no option --force. Settings are written key=value."),
        ("--multi a=1", "There is no option --multi."),
        ("-model=forest", "Settings are written key=value."),
        ("--keys=all", "There is no option --keys=all."),
        ("--data.path=a.csv", "There is no option --data.path=a.csv."),
        ("status --port 80", "There is no option --port."),
        ("ui --port", "--port takes a number from 1 to 65534."),
        ("ui --port 65535", "--port takes a number from 1 to 65534."),
        ("ui --port=-1", "--port takes a number from 1 to 65534."),
        ("scroe --force", "There is no command 'scroe'. Did you mean 'score'?"),
    ],
)
def test_a_bad_option_exits_2_with_one_line(line, message, capsys):
    assert main(line.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("", OVERVIEW),
        ("-h", OVERVIEW),
        ("scroe --force --help", OVERVIEW),
        ("run -h", COMMANDS["run"]),
        ("test 0123 --help", COMMANDS["test"]),
    ],
    ids=["nothing", "short", "after errors", "run", "test"],
)
def test_help_is_printed(line, text, capsys):
    assert main(line.split()) == 0
    assert capsys.readouterr().out == text


@pytest.mark.parametrize(("option", "start"), [("--version", "testonce "), ("--keys", "task ")])
def test_the_version_and_the_keys_are_printed(option, start, capsys):
    assert main([option]) == 0
    assert capsys.readouterr().out.startswith(start)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "absent"),
    [
        ("--help", {"hydra", "numpy", "pydantic", "rich"}),
        ("tune.trails=3", {"mlflow", "pandas", "sklearn"}),
    ],
)
def test_help_and_a_mistyped_key_import_nothing_heavy(word, absent, tmp_path):
    code = f"import sys, testonce.cli.main as m; m.main([{word!r}]); print('\\n', *sys.modules)"
    ended = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert absent & set(ended.stdout.splitlines()[-1].split()) == set()
