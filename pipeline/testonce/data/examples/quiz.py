"""A synthetic quiz, made from templates. No question comes from a real exam."""

from collections.abc import Callable
from random import Random

import pandas as pd

_KINDS = {
    "an animal": ["horse", "rabbit", "eagle", "salmon", "tiger", "goat", "spider", "whale"],
    "a colour": ["yellow", "purple", "green", "crimson", "grey", "blue", "pink", "brown"],
    "a fruit": ["banana", "cherry", "mango", "pear", "plum", "apricot", "lemon", "grape"],
    "a tool": ["hammer", "wrench", "chisel", "drill", "shovel", "pliers", "rake", "saw"],
    "a vehicle": ["bus", "tram", "bicycle", "lorry", "tractor", "ferry", "van", "scooter"],
}

_Question = tuple[str, list[str]]
"""With its options, the right one first."""


def _arithmetic(random: Random) -> _Question:
    a, b = random.randint(6, 60), random.randint(2, 40)
    errors = random.sample([-5, -3, -2, -1, 1, 2, 3, 10], 3)
    return f"What is {a} plus {b}?", [str(a + b + error) for error in (0, *errors)]


def _word_meanings(random: Random) -> _Question:
    kinds = random.sample(sorted(_KINDS), 4)
    return f"Which of these is {kinds[0]}?", [random.choice(_KINDS[kind]) for kind in kinds]


def generate(seed: int = 0, questions: int = 200) -> pd.DataFrame:
    """Two subjects in turn, with the columns `subject`, `question`, `A` to `D` and `answer`."""
    random, rows = Random(seed), []
    makers: list[Callable[[Random], _Question]] = [_arithmetic, _word_meanings]
    for number in range(questions):
        make = makers[number % len(makers)]
        text, options = make(random)
        shuffled = dict(zip("ABCD", random.sample(options, len(options)), strict=True))
        answer = next(letter for letter, option in shuffled.items() if option == options[0])
        subject = make.__name__.lstrip("_")
        rows.append({"subject": subject, "question": text, **shuffled, "answer": answer})
    return pd.DataFrame(rows)
