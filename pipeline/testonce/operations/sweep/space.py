"""Parse what a sweep varies from words in Hydra's sweep grammar."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep
from hydra.errors import HydraException
from pydantic import ValidationError

from testonce.config.base import Mark
from testonce.config.compose import Composition, list_trainable_models
from testonce.config.hydra_adapter import is_for_hydra
from testonce.config.keys import has_mark
from testonce.config.model import Range
from testonce.config.parse import Layer, parse_arguments
from testonce.config.schema import Config
from testonce.core.errors import InputError

Point = dict[str, str]
"""A job's value for each key that varies, as it would be typed."""

MAX_JOBS = 1000
_FUNCTION = re.compile(r"(choice|range|interval|glob|tag|sort|shuffle|int|float|str|bool)\(.*\)")
_TOKEN = re.compile(r"""(?<![^,\[{(: ])(?:'[^']*'|"[^"]*")|\\.|.""", re.DOTALL)


@dataclass(frozen=True)
class SweepSpace:
    """The config layers that all jobs share, and the values of each key that varies."""

    files: Sequence[Layer]
    fixed: Sequence[str]
    """The words that hold for all jobs."""
    axes: dict[str, list[str] | Range]

    @classmethod
    def read(cls, files: Sequence[Layer], words: Sequence[str]) -> Self:
        """Parse `hydra.sweeper.params` and then `words`. For a repeated key, the last wins."""
        if any(word.lstrip("+").startswith("hydra.run.") for word in words):
            raise InputError("hydra.run.dir is for one run. A sweep's folder is hydra.sweep.dir.")
        shared = compose_shared(files, words)
        if "params" in shared.hydra_settings.get("sweeper", {}):
            words = [*_read_params(shared), *words]
        fixed: list[str] = []
        axes: dict[str, list[str] | Range] = {}
        for word in words:
            key, _, text = word.lstrip("+").partition("=")
            options = partial(_list_glob_options, key, shared)
            values = [text] if _is_fixed(word) else _parse_values(key, text, options)
            if isinstance(values, list) and len(values) == 1:
                fixed.append(word if word.startswith("~") else f"{key}={values[0]}")
                axes.pop(key.lstrip("~"), None)
            else:
                axes[key] = values
        return cls(files, fixed, axes)

    @property
    def size(self) -> float:
        """The number of combinations, which is infinite if there is an interval."""
        return math.prod(len(v) if isinstance(v, list) else math.inf for v in self.axes.values())

    def compose_config(self, point: Point) -> Config:
        """Compose the config that a single run with the values at `point` would have."""
        return self.compose(point).config

    def compose(self, point: Point) -> Composition:
        """Compose the job at `point`, with Hydra's own settings."""
        return Composition(self.list_layers(point), multirun=True)

    def list_layers(self, point: Point) -> list[Layer]:
        """Return the config layers of the job at `point`."""
        # A key that varies may have had one value in an earlier word.
        fixed = [word for word in self.fixed if word.partition("=")[0] not in point]
        words = [*fixed, *(f"{key}={text}" for key, text in point.items())]
        return [*self.files, parse_arguments(words)]

    def grid(self) -> list[Point]:
        """Return every combination of values. Raise if there is an interval, or too many."""
        if spans := [key for key, values in self.axes.items() if isinstance(values, Range)]:
            raise InputError(
                f"{spans[0]} is an interval, which has no grid. Add sweep.trials=20 to search it."
            )
        if self.size > MAX_JOBS:
            raise InputError(
                f"That makes {self.size:,} jobs, and the most is {MAX_JOBS:,}. Sweep fewer "
                "values, or search among them with sweep.trials=20."
            )
        return [
            dict(zip(self.axes, values, strict=True))
            for values in itertools.product(*map(_list_values, self.axes.values()))
        ]

    def representative_points(self) -> Iterator[Point]:
        """Yield a few points that between them hold every value.

        Each differs from the first in one key, and an interval is represented by its ends.
        """
        first = {key: _list_values(values)[0] for key, values in self.axes.items()}
        yield first
        for key, values in self.axes.items():
            yield from (first | {key: text} for text in _list_values(values)[1:])


def _list_values(values: list[str] | Range) -> list[str]:
    return values if isinstance(values, list) else [str(values.low), str(values.high)]


def compose_shared(files: Sequence[Layer], words: Sequence[str]) -> Composition:
    """Compose `files` with the words that vary nothing. That shows whether there is a sweep."""
    fixed = [word for word in words if _is_fixed(word) or not _varies(word.partition("=")[2])]
    return Composition([*files, parse_arguments(fixed)], skip_missing=True)


def _is_fixed(word: str) -> bool:
    key = word.lstrip("+").partition("=")[0]
    return word.startswith("~") or is_for_hydra(word) or has_mark(key, Mark.NEVER_SWEPT)


def _varies(text: str) -> bool:
    return len(_split_at_commas(text)) > 1 or _FUNCTION.fullmatch(text.strip()) is not None


def _read_params(shared: Composition) -> list[str]:
    """Return `hydra.sweeper.params` as words."""
    resolved = shared.resolve_hydra("sweeper.params") or {}
    return [key if key.startswith("~") else f"{key}={text}" for key, text in resolved.items()]


def _list_glob_options(key: str, shared: Composition) -> list[str]:
    """Return what `glob` chooses from. Of the built-in models, those that need no download."""
    files = shared.tree.composer.list_options(key)
    if key != "model":
        return files
    task = str(shared.resolve({"task": shared.stated.get("task", Config().task)})["task"])
    return sorted({*files, *list_trainable_models(task)})


def _parse_values(key: str, text: str, options: Callable[[], list[str]]) -> list[str] | Range:
    """Parse the text after `key=` into a list of values or an interval."""
    # Plain lists are cut here, since Hydra's parser would retype 1.10 and refuse größe.csv.
    listed = re.fullmatch(r"choice\((.*)\)", text)
    pieces = _split_at_commas(listed[1] if listed else text)
    if len(pieces) == 1 and _FUNCTION.fullmatch(pieces[0]):
        return _evaluate_function(key, pieces[0], options)
    if len(pieces) > 1 and "" in pieces:
        raise InputError(f"{key}={text} has an empty value. Write {key}=a,b without spaces.")
    return list(dict.fromkeys(pieces)) if listed or len(pieces) > 1 else [text]


def _split_at_commas(text: str) -> list[str]:
    """Split `text` at the commas outside quotes and brackets."""
    pieces, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token == "," and depth <= 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def _evaluate_function(key: str, text: str, options: Callable[[], list[str]]) -> list[str] | Range:
    """Expand one of Hydra's sweep functions, such as `range` or `interval`."""
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        value = override.value()
        if isinstance(value, IntervalSweep):
            assert value.start is not None and value.end is not None
            return Range(low=value.start, high=value.end, log="log" in value.tags)
        if isinstance(value, Glob):
            found = value.filter(options())
        elif override.is_sweep_override():
            found = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
        else:
            found = [text]
    except ValidationError as error:
        raise InputError(
            f"{key}={text} needs a start below its end, and above 0 on a log scale."
        ) from error
    except HydraException as error:
        cause = " ".join(str(error).split("\nSee ")[0].split())
        raise InputError(f"Cannot read the sweep {key}={text}: {cause}") from error
    if not 0 < len(found) <= MAX_JOBS:
        raise InputError(f"{key}={text} must give between 1 and {MAX_JOBS:,} values.")
    return list(dict.fromkeys(found))
