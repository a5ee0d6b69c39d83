"""testonce test"""

import warnings

from testonce.cli import terminal
from testonce.cli.arguments import read_words
from testonce.config.compose import compose
from testonce.core.errors import InputError


def main(words: list[str]) -> int:
    ids, changes = read_words(words)
    if len(ids) != 1:
        raise InputError("Name one run: testonce test RUN_ID. A run prints its id as it ends.")
    from testonce.cli.results import show_run
    from testonce.operations.testing import open_test_set

    with terminal.TerminalProgress() as progress, warnings.catch_warnings(action="ignore"):
        journal = open_test_set(ids[0], changes, progress)
    show_run(journal, compose([changes]).tracking.uri)
    return 0
