"""Answer Hydra's flags that show a config and run nothing: `--cfg`, `--info` and completion."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from testonce.config.compose import HELPERS, Composition
from testonce.config.hydra_adapter import hydra_state, to_plain
from testonce.config.hydra_keys import list_hydra_keys
from testonce.config.keys import all_keys
from testonce.config.parse import Layer, flatten
from testonce.config.tree import ConfigSources
from testonce.core.errors import InputError, suggest_name
from testonce.tasks.registry import TASKS
from testonce.utils.secrets import without_secrets

_TOPICS = {
    "all": ("plugins", "searchpath", "defaults-tree", "defaults"),
    "config": ("searchpath", "defaults-tree", "defaults"),
}
"""What `--info` prints before the config."""
_SHELLS = ("bash", "zsh", "fish")


def show_config(composition: Composition, arguments: Namespace) -> None:
    """Print what `--cfg` or `--info` asks for, without credentials."""
    if arguments.info:
        with composition.tree.explain_errors():
            for topic in _TOPICS.get(arguments.info, (arguments.info,)):
                print(composition.tree.composer.describe(topic), end="")
        if arguments.info not in _TOPICS:
            return
        print("\nConfig\n******")
    shown: Any = {}
    if arguments.cfg in ("hydra", "all"):
        shown["hydra"] = _read_hydra(composition, resolve=arguments.resolve)
    if arguments.cfg != "hydra":
        shown |= _read_job(composition, resolve=arguments.resolve)
    from testonce.recording.stored_config import scrub_secrets

    shown = _hide_secrets(scrub_secrets("", shown))
    if arguments.package not in (None, "_global_"):
        for name in arguments.package.split("."):
            if not isinstance(shown, dict) or name not in shown:
                hint = suggest_name(name, shown) if isinstance(shown, dict) else ""
                raise InputError(f"The config has no {arguments.package}. {hint}".strip())
            shown = shown[name]
        if not isinstance(shown, dict | list):
            print(shown)
            return
        print(f"# @package {arguments.package}")
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True), end="")


def _hide_secrets(value: Any) -> Any:
    """Hide credentials in every text, whatever its key."""
    if isinstance(value, dict):
        return {key: _hide_secrets(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_hide_secrets, value))
    hidden = without_secrets(str(value))
    return value if hidden == str(value) else hidden


def _read_job(composition: Composition, *, resolve: bool) -> Layer:
    """Return the validated config. Unless `resolve` is set, interpolations stay as written."""
    unresolved = {key: v for key, v in flatten(composition.stated) if "${" in str(v) or v == "???"}
    if unresolved and not resolve:
        composition.require_known_keys()
        return {k: v for k, v in to_plain(composition.hydra_config).items() if k != "hydra"}
    values = composition.config.model_dump(mode="json", by_alias=True)
    if helpers := [key for key in composition.stated if key not in values]:
        whole = composition.hydra_config
        with hydra_state(whole):
            values |= {key: _resolve_what_can_be(whole, key) for key in helpers}
    return values


def _read_hydra(composition: Composition, *, resolve: bool) -> Layer:
    whole = composition.hydra_config
    with hydra_state(whole):
        values = _resolve_what_can_be(whole, "hydra") if resolve else to_plain(whole.hydra)
    for name in ("help", "hydra_help", "overrides"):  # a typed word may hold a credential
        del values[name]
    del values["job"]["override_dirname"]
    values["mode"] = values["mode"].name
    return dict(values)


def _resolve_what_can_be(node: Any, key: Any) -> Any:
    """Resolve a value that no run may need. One that cannot be resolved stays as written."""
    try:
        value = node[key]
        if OmegaConf.is_dict(value):
            return {name: _resolve_what_can_be(value, name) for name in value}
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_list(value) else value
    except OmegaConfBaseException:
        return to_plain(node)[str(key)]


def handle_completion(words: Sequence[str], plain_words: Sequence[str]) -> None:
    """Install, uninstall or answer shell completion. `plain_words` are the commands and flags."""
    action, _, shell = words[0].partition("=") if len(words) == 1 else ("", "", "")
    if action not in ("install", "uninstall", "query") or shell not in _SHELLS:
        raise InputError(
            f"--shell-completion takes install=SHELL or uninstall=SHELL, for {', '.join(_SHELLS)}."
        )
    if action != "query":
        ConfigSources([]).composer.print_completion_script(action, shell)
        return
    line = os.environ.get("COMP_LINE", "")
    with suppress(InputError, ValueError):  # a line that is half typed need not make sense yet
        print(
            *complete(line[: int(os.environ.get("COMP_POINT") or len(line))], plain_words), sep="\n"
        )


def complete(line: str, plain_words: Sequence[str]) -> list[str]:
    """Return the words that the last one of a command line may become."""
    words = shlex.split(line)[1:]
    word = "" if line.endswith(" ") or not words else words.pop()
    if words and words[-1] in ("--config-dir", "-cd"):
        return []  # the shell then offers paths
    tree = ConfigSources([_find_flags(words)])
    sign = word[: len(word) - len(word.lstrip("+~"))]
    key, equals, _ = word[len(sign) :].partition("=")
    if equals:
        found = [f"{sign}{key}={value}" for value in _list_values(tree, key)]
    else:
        names = [*(name for name, _ in all_keys()), *list_hydra_keys(), *_list_groups(tree)]
        end = "" if sign == "~" else "="
        # Offer a section before its keys, as Hydra does.
        found = [
            f"{sign}{name[: dot + 1]}"
            if (dot := name.find(".", len(key))) >= 0
            else sign + name + end
            for name in [*names, f"{HELPERS}."]
        ]
        found += [
            each for each in plain_words if each.startswith("-") == bool(words or word[:1] == "-")
        ]
    return sorted({each for each in found if each.startswith(word)})


def _find_flags(words: Sequence[str]) -> Layer:
    names = {"--config-dir": "config_dir", "-cd": "config_dir"}
    pieces = [piece for word in words for piece in word.split("=", 1)]
    flags = {names[a]: b for a, b in pairwise(pieces) if a in names}
    if not flags and {"--config-name", "-cn"} & set(pieces):
        return {"config_dir": "conf"}
    return flags


def _list_groups(tree: ConfigSources, parent: str = "") -> Iterator[str]:
    for name in tree.composer.list_groups(parent):
        group = f"{parent}/{name}".lstrip("/")
        is_internal = group.startswith("hydra/") or (parent == "model" and name in TASKS)
        if not is_internal:
            if tree.list_options(group) and group != "hydra":
                yield group
            yield from _list_groups(tree, group)


def _list_values(tree: ConfigSources, key: str) -> list[str]:
    if key == "task":
        return list(TASKS)
    field = dict(all_keys()).get("calibration.method" if key == "calibration" else key)
    annotation = None if field is None else field.annotation
    values = tree.list_options(key) if key else []
    for member in (annotation, *get_args(annotation)):
        if get_origin(member) is Literal:
            values += map(str, get_args(member))
        elif member is bool:
            values += ["true", "false"]
    return values
