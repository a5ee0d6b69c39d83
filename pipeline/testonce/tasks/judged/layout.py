"""Find the columns of a table of verdicts, and parse the verdicts as numbers."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Floats, Value
from testonce.data.column_types import read_as_text
from testonce.data.table import Table, normalise_name
from testonce.tasks.text.segments import parse_texts

_INPUT_NAMES = ("instruction", "prompt", "context", "question", "input", "reference")
_OUTPUT_NAMES = ("output", "response", "answer")
_PAIR_NAMES = [
    *((f"{stem}_{a}", f"{stem}_{b}") for stem in _OUTPUT_NAMES for a, b in ("12", "ab")),
    ("length_1", "length_2"),
]
_LENGTH_NAME = re.compile(r"len|chars|characters|words|tokens|size", re.IGNORECASE)
_NUMBER = re.compile(r"[+\-−]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?")
_NO_VERDICT = {"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_WORDS = {
    **dict.fromkeys(("yes", "true", "pass", "correct", "right", "good", "win", "a"), 1.0),
    **dict.fromkeys(("tie", "draw"), 0.5),
    **dict.fromkeys(("no", "false", "fail", "incorrect", "wrong", "bad", "loss", "b"), 0.0),
}


class JudgedSystem(Value):
    """The columns that belong to one entry of `data.score`."""

    score: str
    human: str | None
    swapped: str | None = None
    output: str | None = None


class VerdictLayout(Value):
    """What the columns of a table of verdicts hold."""

    systems: list[JudgedSystem]
    shares_outputs: bool
    """Whether the entries are judges of the same outputs, and not one judge of several systems."""
    pair: list[str] = []
    inputs: list[str] = []
    """The texts that a judge or a person reads before the output."""
    lengths: list[str] = []
    """Those of the outputs' columns that hold a length in place of the text."""

    @classmethod
    def find(cls, table: Table, config: Config) -> Self:
        """Find the columns that the settings name or that have customary names."""
        data, settings = config.data, config.judged
        by_name = {normalise_name(name): name for name in table.frame.columns}

        def find_all(names: Sequence[str], key: str) -> list[str]:
            return [table.find(name, key) for name in names]

        def having(names: Sequence[str]) -> list[str]:
            found = (by_name.get(normalise_name(name)) for name in names)
            return [name for name in found if name is not None and name not in (*scores, *humans)]

        targets = [data.target] if isinstance(data.target, str) else data.target or []
        scores, humans = find_all(data.score, "data.score"), find_all(targets, "data.target")
        humans = humans[:1] if len(set(humans)) == 1 else humans
        outputs, pair = (
            find_all(settings.output, "judged.output"),
            find_all(settings.pair, "judged.pair"),
        )
        swapped = find_all(settings.swapped, "judged.swapped")
        if not (outputs or pair):
            pair = next((found for each in _PAIR_NAMES if len(found := having(each)) == 2), [])
        if not (outputs or swapped):
            found = having([f"{name}{gap}swapped" for name in scores for gap in "_ "])
            swapped = found if len(found) == len(scores) else []
        is_pair = bool(pair or swapped)
        if not (outputs or is_pair) and len(scores) < 2:
            outputs = having(_OUTPUT_NAMES)[:1]
        if settings.rubric is not None:
            if not (outputs or pair):
                raise InputError(
                    "judged.rubric needs something to judge. Name each system's column in "
                    "judged.output, or two columns to choose between in judged.pair."
                )
            scores = [f"{name} (judged)" for name in outputs] or ["(judge)"]
            swapped = ["(judge, swapped)"] * bool(pair)
        if len(set(named := [*scores, *humans, *swapped])) < len(named):
            repeated = next(name for name in named if named.count(name) > 1)
            raise InputError(f"{repeated!r} is named twice. Each verdict needs its own column.")
        is_shared = len(humans) < 2 and len(outputs) < 2
        is_shared &= len(scores) == 1 or bool(humans or outputs or is_pair)
        for key, names in (("data.target", humans), ("judged.output", outputs)):
            if names and len(names) != (1 if is_shared else len(scores)):
                raise InputError(
                    f"{key} names {len(names)} of the columns, but there are {len(scores)} "
                    "systems. List one for each, in the same order."
                )
        if swapped and len(swapped) != len(scores):
            raise InputError("judged.swapped needs a column for each of data.score, in order.")

        def pick(names: list[str], position: int) -> str | None:
            return names[min(position, len(names) - 1)] if names else None

        judged = [*outputs, *pair]
        inputs = find_all(data.text, "data.text") or having(_INPUT_NAMES)
        return cls(
            systems=[
                JudgedSystem(
                    score=name,
                    human=pick(humans, i),
                    swapped=pick(swapped, i),
                    output=pick(outputs, i),
                )
                for i, name in enumerate(scores)
            ],
            shares_outputs=is_shared,
            pair=pair,
            inputs=[name for name in inputs if name not in judged],
            lengths=[name for name in judged if _holds_lengths(table, name)],
        )

    @property
    def is_pair(self) -> bool:
        """Whether a verdict says which of two outputs is better."""
        return bool(self.pair) or self.systems[0].swapped is not None

    @property
    def rated_systems(self) -> list[JudgedSystem]:
        """The entries whose outputs differ, and so each need their own human verdicts."""
        return self.systems[:1] if self.shares_outputs else self.systems

    def list_texts(self, system: JudgedSystem) -> list[str]:
        """Return the columns that hold the text of what was judged."""
        names = self.pair or ([] if system.output is None else [system.output])
        return [name for name in names if name not in self.lengths]

    def compare_lengths(self, table: Table, system: JudgedSystem) -> Floats:
        """Return 1 for each longer output and -1 for each shorter one, or else NaN or 0."""

        def measure(name: str) -> Floats:
            if name in self.lengths:
                return pd.to_numeric(read_as_text(table, name)).to_numpy(np.float64)
            return np.array([len(text.strip()) for text in parse_texts(table.frame[name])], float)

        if self.pair:
            return np.sign(measure(self.pair[0]) - measure(self.pair[1]))
        if system.output is None:
            return np.full(len(table.frame), np.nan)
        lengths = measure(system.output)
        above, middle = lengths > np.nanmedian(lengths), lengths == np.nanmedian(lengths)
        return np.where(np.isnan(lengths), np.nan, 2.0 * (above if above.any() else middle) - 1)


def _holds_lengths(table: Table, name: str) -> bool:
    cells = read_as_text(table, name).dropna()
    is_number = pd.to_numeric(cells, errors="coerce").notna()
    return bool(_LENGTH_NAME.search(name)) and len(cells) > 0 and bool(is_number.all())


def _to_number(text: str) -> float | None:
    return float(text.replace(",", ".").replace("−", "-")) if _NUMBER.fullmatch(text) else None


def value_levels(levels: Sequence[str]) -> list[float]:
    """Return what each level counts as: itself if all are rising numbers, else from 0 to 1.

    >>> value_levels(["1", "2", "3"]), value_levels(["2", "tie", "1"])
    ([1.0, 2.0, 3.0], [0.0, 0.5, 1.0])
    """
    numbers = [number for level in levels if (number := _to_number(level)) is not None]
    if len(numbers) == len(levels) and numbers == sorted(numbers):
        return numbers
    return [float(share) for share in np.linspace(0, 1, len(levels))]


def parse_verdicts(table: Table, name: str, data: DataSettings, levels: Sequence[str]) -> Floats:
    """Return a column's verdicts as numbers, with NaN where there is none."""

    def fold(text: str) -> str | float:
        word = normalise_name(text).removesuffix(".")
        return word if (number := _to_number(word)) is None else number

    known: dict[str | float, float] = dict.fromkeys(
        map(fold, [*_NO_VERDICT, *data.missing]), np.nan
    )
    known |= zip(map(fold, levels), value_levels(levels), strict=True)
    if not levels:
        known |= ((word, value) for word, value in _WORDS.items() if word not in known)
    cells = read_as_text(table, name).fillna("")
    folded = {text: fold(text) for text in cells.unique()}
    has_words = any(word in _WORDS and not np.isnan(known.get(word, 0)) for word in folded.values())
    values = {}
    for text, word in folded.items():
        # Beside words, which count from 0 to 1, a number such as 2 would be on another scale.
        if word in known:
            values[text] = known[word]
        elif isinstance(word, float) and not levels and (0 <= word <= 1 or not has_words):
            values[text] = word
        else:
            fault = (
                f"is none of {quote_names(levels, limit=12)}. Correct it"
                if levels
                else "has no place on the scale. List the verdicts, worst first, in judged.levels"
            )
            raise InputError(
                f"{table.where(int((cells == text).argmax()))}: {name!r} is {text[:60]!r}, which "
                f"{fault}, or list it in data.missing if it is no verdict."
            )
    if not levels and (words := sorted(word for word in _WORDS if word in folded.values())):
        table.note_column(name, [", ".join(f"{word} counts {known[word]:g}" for word in words)])
    return cells.map(values).to_numpy(np.float64)
