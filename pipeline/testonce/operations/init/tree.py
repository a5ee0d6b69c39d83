"""Write the commented YAML files of a new config tree, and replace no file."""

import json
import os
import re
import shlex
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from testonce.config.compose import escape, list_trainable_models
from testonce.config.json_schema import read_schema
from testonce.config.tree import CONF
from testonce.core.errors import InputError, quote_names
from testonce.leakage.structure.candidates import StructureCandidate
from testonce.operations.init.survey import TableSurvey
from testonce.recording.stored_config import scrub_secrets

_WIDTH, _MAX_LISTED_COLUMNS, _MAX_SWEPT_MODELS = 100, 40, 3
_SCHEMA = "schema.json"
_GLOBAL = f"# @package _global_\n# yaml-language-server: $schema=../{_SCHEMA}\n"

_CONFIG = """\
# yaml-language-server: $schema={schema}
# What all runs share. `testonce --keys` lists every key, and `--cfg job` shows a run's values.
defaults:
  - split: auto
  - model: auto
  - _self_
  - data: {name}
  - experiment: null

# seeds: 5
# tracking: {{experiment: {name}}}
"""

_EXPERIMENT = """\
# One model on this table: {command}
defaults:
  - override /data: {name}
  - override /model: {model}

# Candidates for the search over the model's hyperparameters.
tune:
  trials: 8
"""

_SWEEP = """\
# Each model in turn, ranked on validation rows: {command}_sweep
# It ends with the command that tests the winner, once.
defaults:
  - override /data: {name}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: {models}
"""


@dataclass(frozen=True)
class NewConfigTree:
    """The place of one table's files."""

    folder: Path
    name: str
    """The option that chooses the table, and its experiment."""

    @classmethod
    def plan(cls, folder: Path, title: str) -> "NewConfigTree":
        """Name the files after the table. Raise InputError if one of them exists."""
        name = re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:60]
        # Hydra reads `2024` or `null` as no name, and a built-in experiment keeps its own.
        is_text = name[:1].isalpha() and yaml.safe_load(name) == name and name not in ("inf", "nan")
        if not is_text or (CONF / "experiment" / f"{name}.yaml").exists():
            name = f"my_{name or 'table'}"
        tree = cls(folder, name)
        if taken := [str(path) for path in tree._own_paths if os.path.lexists(path)]:
            raise InputError(
                f"init replaces no file, and found {quote_names(taken)}. Edit or remove what is "
                "there, or give the table another name with data.name=NAME."
            )
        return tree

    @property
    def command(self) -> str:
        """The command that runs the experiment. With `_sweep` at its end, it runs the sweep."""
        return f"testonce --config-dir {shlex.quote(str(self.folder))} experiment={self.name}"

    @property
    def _own_paths(self) -> list[Path]:
        names = [f"data/{self.name}", f"experiment/{self.name}", f"experiment/{self.name}_sweep"]
        return [self.folder / f"{name}.yaml" for name in names]

    def write(self, survey: TableSurvey, settings: Mapping[str, Any]) -> dict[Path, bool]:
        """Write the files, and return whether each is new. Those that tables share may exist."""
        models = _list_models(survey.config.task)
        shared = {"name": self.name, "command": " ".join(self.command.splitlines())}
        texts = [
            _render_table(survey, settings),
            _EXPERIMENT.format(**shared, model=models[0]),
            _SWEEP.format(**shared, models=",".join(models)),
        ]
        files = {self.folder / "config.yaml": _CONFIG.format(name=self.name, schema=_SCHEMA)}
        files |= {path: _GLOBAL + text for path, text in zip(self._own_paths, texts, strict=True)}
        files[self.folder / _SCHEMA] = read_schema()
        try:
            for path in files:
                path.parent.mkdir(parents=True, exist_ok=True)
            return {path: _create(path, text) for path, text in files.items()}
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"Cannot write to {error.filename}: {error.strerror}. Run init in another folder."
            ) from error


def require_no_secrets(settings: Mapping[str, Any]) -> None:
    """Raise InputError if the settings, as they were typed, hold a credential."""
    for section, values in settings.items():
        if scrub_secrets(section, values) != values:
            raise InputError(
                f"A setting under {section} holds a login or a query, which init would write to a "
                "file. Put the value in a variable, and give '${oc.env:NAME}' in its place."
            )


def _create(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def _list_models(task: str) -> list[str]:
    """Return the task's first few built-in models, but those that need a download."""
    return list_trainable_models(task)[:_MAX_SWEPT_MODELS] or ["auto"]


def _render_table(survey: TableSurvey, settings: Mapping[str, Any]) -> str:
    """Render what the user stated and what was found, each finding under its reason."""
    config = survey.config
    found: dict[str, Any] = {"data.target": config.data.target}
    comments: dict[str, str] = {}
    if survey.guess is not None:
        others = ", ".join(map(_format_name, survey.alternatives[:5]))
        comments["data.target"] = f"A guess, since {survey.guess.reason or 'it suits the task'}. "
        comments["data.target"] += f"Check it. Others: {others}." if others else "Check it."
    for each in survey.structure.adopted if survey.structure else []:
        keys = each.settings() or {"split.kind": config.split.kind}
        found |= keys
        comments[next(iter(keys))] = f"Found: {_describe(each)}"

    values: dict[str, Any] = {"task": config.task, **settings}
    for key, value in found.items():
        section, name = key.split(".")
        if value is not None:
            values[section] = values.get(section, {}) | {name: escape(value)}
    lines = _comment(f"{survey.rows:,} rows, with the columns read as:")
    lines += _describe_columns(survey.columns)
    lines += _comment(
        "data.numeric, data.categorical and data.text correct a kind. List in data.drop what is "
        "not known yet when a prediction is due."
    )
    for section, value in values.items():
        if not isinstance(value, dict) or not value:
            lines.append(_format_entry(section, value))
            continue
        lines.append(f"{section}:")
        for name, inner in value.items():
            lines += _comment(comments.get(f"{section}.{name}", ""), "  ")
            lines.append(f"  {_format_entry(name, inner)}")
    return "\n".join([*lines, *_describe_other_structure(survey)]) + "\n"


def _describe_columns(columns: Mapping[str, str]) -> Iterator[str]:
    by_kind = defaultdict(list)
    for name, kind in columns.items():
        by_kind[kind].append(_format_name(name))
    for kind, names in by_kind.items():
        rest = len(names) - _MAX_LISTED_COLUMNS
        text = ", ".join(names[:_MAX_LISTED_COLUMNS]) + (f" and {rest:,} more" if rest > 0 else "")
        yield from _wrap(f"{kind}: {text}", "#   ", "#     ")


def _describe_other_structure(survey: TableSurvey) -> Iterator[str]:
    """Yield comments on the groups and times that the split does not follow, with their keys."""
    config, structure = survey.config, survey.structure
    doubtful = structure.select("open", "tested", "unclear", "kind") if structure else []
    for each in doubtful:
        advice = {
            "open": "A run stops until you choose this, or split=random.",
            "tested": "The split ignores it, since it was tested as it is.",
        }.get(each.verdict, "The split does not follow it.")
        yield ""
        yield from _comment(f"Possible: {_describe(each)} {advice} For {each.population}:")
        kind = "group_time" if config.data.group else "time"
        keys = each.settings() or ({"split.kind": kind} if each.role == "time" else {})
        yield from (f"# {_format_entry(key, escape(value))}" for key, value in keys.items())
    is_plain = config.split.kind == "auto" and not (
        config.data.model_dump(
            include={"group", "time", "partition", "test_path"}, exclude_none=True
        )
        or config.split.group_in
        or config.split.time_in
    )
    if is_plain and not doubtful:
        yield ""
        yield from _comment(
            "No group or time was found that the split has to follow; a run searches again. If the "
            "model will meet new groups or later dates, set data.group or data.time."
        )


def _describe(candidate: StructureCandidate) -> str:
    scores = f", since {candidate.scores}" if candidate.metric else ""
    return f"a {candidate.role} in {candidate.description}{scores}."


def _format_entry(key: str, value: object) -> str:
    return f"{key}: {_format_value(value)}"


def _format_value(value: object) -> str:
    """Format a value on one line. A text is quoted unless every reader of YAML takes it as such."""
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=sys.maxsize).strip()


def _format_name(name: str) -> str:
    return name if re.fullmatch(r"[\w.-]+", name) else _format_value(name)


def _comment(text: str, indent: str = "") -> list[str]:
    return _wrap(text, f"{indent}# ", f"{indent}# ")


def _wrap(text: str, first: str, further: str) -> list[str]:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return textwrap.wrap(
        printable,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=further,
        break_on_hyphens=False,
        break_long_words=False,
    )
