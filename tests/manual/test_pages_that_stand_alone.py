"""The tutorial, the Hydra page and the retraining page work word for word, as they show."""

import gzip
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import pytest

from testonce.tracking.isolation import QUIET_ENVIRONMENT
from tests.manual import plan
from tests.manual.pages import blocks_of, words_of
from tests.manual.reader import exit_code_of
from tests.servers import LOOPBACK, free_port, running

TUTORIAL_PORT = "5001"
SETTING_UP = ("make install", "source .venv", "mkdir ../census", "cd ../census")
"""The tutorial's steps that the test's own environment and folder stand in for."""


class Terminal:
    """Carries out a page's shell commands in the working directory, and returns what they print."""

    def __init__(self, request, servers):
        self.request, self.servers, self.port = request, servers, str(free_port())
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = os.environ | QUIET_ENVIRONMENT | {"PATH": path}
        self.capsys = request.getfixturevalue("capsys")

    def enter(self, line):
        if line.startswith(SETTING_UP):
            return ""
        program, *words = shlex.split(line.replace(TUTORIAL_PORT, self.port))
        if program == "testonce":
            return self.run_testonce(line)
        if program == "cp":
            table = self.request.getfixturevalue("shared_data") / "adult/adult.csv"
            Path(Path(words[0]).name).write_bytes(gzip.compress(table.read_bytes(), 1))
        elif program == "export":
            self.environment.update(word.split("=", 1) for word in words)
        elif program == "mlflow":
            command = [sys.executable, "-m", "mlflow", *words]
            server = running(command, Path("server.log"), ready=self.is_up, env=self.environment)
            self.servers.enter_context(server)
        else:
            done = subprocess.run(
                [program, *words], env=self.environment, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, done.stderr
            return done.stdout
        return ""

    def run_testonce(self, line):
        code = exit_code_of([_fill_in_id(word) for word in words_of(line)])
        printed = "".join(self.capsys.readouterr())
        assert code == plan.EXIT_CODES.get(line, 0), printed
        return printed

    def is_up(self):
        try:
            return urlopen(f"http://{LOOPBACK}:{self.port}/ping", timeout=5).status == 200
        except (URLError, TimeoutError):
            return False


def _fill_in_id(word):
    """LINEAR_ID stands for the run in the folder `linear`, and SWEEP_ID for the one sweep."""
    if not (placeholder := re.search(r"([A-Z]+)_ID", word)):
        return word
    is_sweep = placeholder[1] == "SWEEP"
    [path] = Path().glob(f"{'sweeps/*' if is_sweep else placeholder[1].lower()}/summary.json")
    summary = json.loads(path.read_text(encoding="utf-8"))
    return word.replace(placeholder[0], summary["sweep_id" if is_sweep else "run_id"])


def lines_not_printed(shown, printed):
    """Ids differ from run to run, spacing does not count, and `...` stands for any text."""

    def plain(text):
        return " ".join(re.sub(r"(?<!\.)\b[0-9a-f]{8}(?:[0-9a-f]{8})*\b", "ID", text).split())

    def is_printed(line):
        return re.search(".*".join(map(re.escape, plain(line).split("..."))), plain(printed))

    return [line for line in shown.splitlines() if not is_printed(line)]


def test_output_that_differs_from_the_page_is_noticed():
    shown = "run 0f5ec5be\n...\nroc_auc  0.909 ...\naccuracy 0.839"
    printed = "run 5397f241\nroc_auc 0.909 0.900 to 0.917\naccuracy 0.866"
    assert lines_not_printed(shown, printed) == ["accuracy 0.839"]


@pytest.mark.slow
@pytest.mark.parametrize("page", plan.STANDALONE_PAGES)
def test_the_page_works_word_for_word(page, project, request, monkeypatch):
    monkeypatch.setenv("TESTONCE_DEBUG", "1")
    printed, differences = "", []
    with ExitStack() as servers:
        terminal = Terminal(request, servers)
        for block in blocks_of(page):
            if block.file:
                block.save(None)
            elif block.language == "sh":
                printed = "".join(terminal.enter(line) for line in block.lines)
            elif block.language == "text" and (lines := lines_not_printed(block.text, printed)):
                differences.append(f"The page shows {lines}, but the output was:\n{printed}")
    assert not differences, "\n\n".join(differences)
