"""Carry out `testonce init`."""

import os
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from testonce.cli import terminal
from testonce.config.compose import compose
from testonce.config.parse import Layer, parse_arguments
from testonce.core.errors import InputError, quote_names

_SECTIONS = ("task", "data", "split", "leakage", "tracking")


def read_init_words(words: Sequence[str]) -> Layer:
    """Return the settings, with the table as `data.path`. A path may hold an equals sign."""
    settings = [w for w in words if re.match(r"\+*[\w.]+=", w) and not os.path.lexists(w)]
    settings[:0] = [f"data.path={word}" for word in words if word not in settings]
    if sum(word.startswith("data.path=") for word in settings) != 1:
        raise InputError("Name one table: testonce init DATA, as in testonce init churn.csv.")
    layer = parse_arguments(settings)
    compose([layer])
    if others := [key for key in layer if key not in _SECTIONS]:
        raise InputError(
            f"init takes the keys under {quote_names(_SECTIONS)}. Set {others[0]} in the files "
            "that it writes."
        )
    return layer


def handle_init(arguments: Namespace) -> int:
    """Write a tree of configs for a table."""
    if arguments.config_name:
        raise InputError("init names its primary config config.yaml. Remove --config-name.")
    settings = read_init_words(arguments.words)
    config = compose([settings])
    from testonce.data.readers import without_credentials
    from testonce.operations.init.survey import survey_table
    from testonce.operations.init.tree import NewConfigTree, require_no_secrets
    from testonce.recording.stored_config import name_dataset

    require_no_secrets(settings)
    folder = Path(arguments.config_dir or "conf").expanduser()
    tree = NewConfigTree.plan(
        folder, name_dataset(config, without_credentials(str(config.data.path)))
    )
    with terminal.show_progress() as progress:
        survey = survey_table(config, guess_task="task" not in settings, progress=progress)
    written = tree.write(survey, settings)

    if (guess := survey.guess) is not None:
        terminal.print_line(
            f"{guess.name!r}, for {guess.task}. That is a guess: check it.", "target"
        )
    for candidate in survey.structure.adopted if survey.structure else []:
        terminal.print_line(f"It follows the {candidate.role} in {candidate.description}.", "split")
    for candidate in survey.structure.select("open") if survey.structure else []:
        text = (
            f"There may be a {candidate.role} in {candidate.description}. Choose in the data file."
        )
        terminal.print_line(text, "split")
    for path, is_new in written.items():
        terminal.print_line(str(path), "wrote" if is_new else "kept")
    terminal.print_line(f"One model: {tree.command}", "next")
    terminal.print_line(f"A sweep: {tree.command}_sweep", "next")
    return 0
