"""testonce run"""

import warnings
from typing import Literal

from testonce.cli import terminal
from testonce.cli.arguments import read_layers
from testonce.config.compose import compose


def main(words: list[str]) -> int:
    return develop("run", words)


def develop(command: Literal["run", "score"], words: list[str]) -> int:
    config = compose(read_layers(words))
    from testonce import protocol
    from testonce.cli.results import show_run
    from testonce.stages.request import Request

    with terminal.TerminalProgress() as progress, warnings.catch_warnings(action="ignore"):
        journal = protocol.run(Request(command, config, progress=progress))
    show_run(journal, config.tracking.uri)
    return 0
