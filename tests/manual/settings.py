"""Reading a command's words as the command does, without carrying it out."""

from testonce.cli.commands import read_layers, read_sweep, split_words
from testonce.cli.init import read_init_words
from testonce.cli.main import COMMANDS, parse_command_line
from testonce.config.compose import compose, compose_changes
from testonce.operations.retrain.settings import compose_retraining
from testonce.operations.scorecard import split_scorecard_flag
from testonce.operations.sweep.launcher import Launcher
from testonce.tasks.registry import get_task_class


def subcommand(words):
    return (words[0], words[1:]) if words[0] in COMMANDS else ("run", words)


def config_of(words):
    """The config, or that of a sweep's first job. Raises InputError where the command would."""
    config = configs_of(words)[0]
    get_task_class(config.task)
    return config


def configs_of(words):
    """The config, or those of some jobs of a sweep that between them hold every value."""
    arguments = parse_command_line(words)
    if arguments.command == "init":
        return [compose([read_init_words(arguments.words)])]
    if space := read_sweep(arguments):
        points = list(space.representative_points())
        Launcher.read(space.compose(points[0]))
        if arguments.command == "retrain":
            return [compose_retraining(space.list_layers(point), as_job=True) for point in points]
        return [space.compose_config(point) for point in points]
    layers = read_layers(arguments)
    if arguments.command == "retrain":
        return [compose_retraining(layers)]
    if arguments.command == "compare":
        return [compose([split_scorecard_flag(compose_changes(layers))[1]])]
    if arguments.command in ("test", "log"):
        [_] = split_words(arguments.words)[0]
        return [compose([compose_changes(layers)])]
    return [compose(layers)]
