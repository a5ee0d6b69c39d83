"""What a sweep varies, read from words in Hydra's sweep grammar."""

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

from testonce.config.compose import CONF, built_in_model, compose
from testonce.config.layers import Layer, from_arguments, merge
from testonce.config.model import Range
from testonce.config.schema import Config
from testonce.core.errors import InputError

Point = dict[str, str]
"""A job's value for each key that varies, as it would be typed."""

MOST_JOBS = 1000
# These hold for the whole sweep, so a comma in one of them is only a comma.
_NEVER_SWEPT = ("out", "stop_after", "tracking", "sweep", "test", "card")
_FUNCTION = re.compile(r"(choice|range|interval|glob|tag|sort|shuffle|int|float|str|bool)\(.*\)")
_TOKEN = re.compile(r"""(?<![^,\[{(: ])(?:'[^']*'|"[^"]*")|\\.|.""", re.DOTALL)


@dataclass(frozen=True)
class Space:
    fixed: Sequence[Layer]
    axes: dict[str, list[str] | Range]

    @classmethod
    def read(cls, files: Sequence[Layer], words: Sequence[str]) -> Self:
        """Of two words with one key, the later wins."""
        fixed: list[str] = []
        axes: dict[str, list[str] | Range] = {}
        for word in words:
            key, _, text = word.lstrip("+").partition("=")
            options = partial(_options, key, files, words)
            values = [text] if key.split(".")[0] in _NEVER_SWEPT else _values(key, text, options)
            if isinstance(values, list) and len(values) == 1:
                fixed.append(f"{key}={values[0]}")
                axes.pop(key, None)
            else:
                axes[key] = values
        return cls([*files, from_arguments(fixed)], axes)

    @property
    def size(self) -> float:
        return math.prod(len(v) if isinstance(v, list) else math.inf for v in self.axes.values())

    def config(self, point: Point) -> Config:
        """The config of a single run with these words."""
        *files, typed = self.fixed
        varied = from_arguments(f"{key}={text}" for key, text in point.items())
        return compose([*files, merge(typed, varied)])

    def grid(self) -> list[Point]:
        if spans := [key for key, values in self.axes.items() if isinstance(values, Range)]:
            raise InputError(
                f"{spans[0]} is an interval, which has no grid. Add sweep.trials=20 to search it."
            )
        if self.size > MOST_JOBS:
            raise InputError(
                f"That makes {self.size:,} jobs, and the most is {MOST_JOBS:,}. Sweep fewer "
                "values, or search among them with sweep.trials=20."
            )
        return [
            dict(zip(self.axes, values, strict=True))
            for values in itertools.product(*map(_landmarks, self.axes.values()))
        ]

    def landmarks(self) -> Iterator[Point]:
        """The first point, and from there each listed value and each end of an interval."""
        first = {key: _landmarks(values)[0] for key, values in self.axes.items()}
        yield first
        for key, values in self.axes.items():
            yield from (first | {key: text} for text in _landmarks(values)[1:])


def _landmarks(values: list[str] | Range) -> list[str]:
    return values if isinstance(values, list) else [str(values.low), str(values.high)]


def _options(key: str, files: Sequence[Layer], words: Sequence[str]) -> list[str]:
    """What `glob` chooses from. Of models, the task's own that need no download."""
    if key != "model":
        return sorted(file.stem for file in (CONF / key).glob("*.yaml"))
    named = [word for word in words if re.fullmatch(r"\+*(task|experiment)=\w+", word)]
    layers = [*files, from_arguments(named)]
    task = compose(
        [{k: each[k] for k in ("task", "experiment") if k in each} for each in layers]
    ).task
    kinds = sorted(file.stem for file in (CONF / key / task).glob("*.yaml"))
    return [kind for kind in kinds if built_in_model(task, kind).name is None]


def _values(key: str, text: str, options: Callable[[], list[str]]) -> list[str] | Range:
    # Plain lists are cut here, since Hydra's parser would retype 1.10 and refuse größe.csv.
    listed = re.fullmatch(r"choice\((.*)\)", text)
    pieces = _split(listed[1] if listed else text)
    if len(pieces) == 1 and _FUNCTION.fullmatch(pieces[0]):
        return _evaluated(key, pieces[0], options)
    if len(pieces) > 1 and "" in pieces:
        raise InputError(f"{key}={text} has an empty value. Write {key}=a,b without spaces.")
    return list(dict.fromkeys(pieces)) if listed or len(pieces) > 1 else [text]


def _split(text: str) -> list[str]:
    """Cut at the commas outside quotes and brackets."""
    pieces, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token == "," and depth <= 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def _evaluated(key: str, text: str, options: Callable[[], list[str]]) -> list[str] | Range:
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        value = override.value()
        if isinstance(value, IntervalSweep):
            assert value.start is not None and value.end is not None
            return Range(low=value.start, high=value.end, log="log" in value.tags)
        if isinstance(value, Glob):
            found = value.filter(options())
        elif override.is_sweep_override():
            found = list(itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1))
        else:
            found = [text]
    except ValidationError as error:
        raise InputError(
            f"{key}={text} needs a start below its end, and above 0 on a log scale."
        ) from error
    except HydraException as error:
        cause = " ".join(str(error).split("\nSee ")[0].split())
        raise InputError(f"Cannot read the sweep {key}={text}: {cause}") from error
    if not 0 < len(found) <= MOST_JOBS:
        raise InputError(f"{key}={text} must give between 1 and {MOST_JOBS:,} values.")
    return list(dict.fromkeys(found))
