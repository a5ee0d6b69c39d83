"""Read a check's file of prompts, and send them to the frozen system."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from testonce.config.analyses import STARTER
from testonce.config.data import ReadSettings
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.section import Section
from testonce.core.types import Array, Bools
from testonce.data.column_types import read_as_text
from testonce.data.table import normalise_name
from testonce.inspection.context import Probe
from testonce.inspection.external_rows import read_external_table
from testonce.metrics.text.predictions import GenerationPredictions

_STARTER_FOLDER = Path(__file__).with_name("starters")


def read_prompts(
    check: str, path: str, required: Sequence[str], optional: Sequence[str]
) -> pd.DataFrame:
    """Read the prompts of `analyses.llm.CHECK` as a table of text.

    The index names each row's place in the file, for error messages. Optional cells may be blank.
    """
    key = f"analyses.llm.{check}"
    file = str(_STARTER_FOLDER / f"{check}.tsv") if path == STARTER else path
    table = read_external_table(ReadSettings(path=file), key)
    present = set(map(normalise_name, table.frame.columns))
    names = [*required, *(name for name in optional if name in present)]
    cells = pd.DataFrame({name: read_as_text(table, table.find(name, key)) for name in names})
    cells.index = pd.Index([f"{key}: {table.where(row)}" for row in range(len(cells))])
    for name in required:
        if cells[name].isna().any():
            raise InputError(f"{cells[name].isna().idxmax()}: {name!r} is empty. Fill it in.")
    return cells.reindex(columns=[*required, *optional]).astype(object).fillna("")


def generate_outputs(
    probe: Probe[GenerationPredictions], column: str, prompts: Sequence[str]
) -> tuple[Array, Bools]:
    """Generate an output for each prompt under each seed.

    Each prompt fills `column` of the first training row. Return the outputs, in shape
    (seeds, prompts), and a mask of the prompts at which no seed's request failed.
    """
    rows = probe.train.frame.iloc[np.zeros(len(prompts), dtype=np.intp)]
    rows = rows.set_axis(-1 - np.arange(len(prompts))).assign(**{column: list(prompts)})
    seeds = [predict(rows) for predict in probe.predict.values()]
    answered = np.all([seed.answered for seed in seeds], axis=0)
    if not answered.any():
        raise InputError(f"None of the {len(prompts):,} prompts was answered.")
    return np.array([seed.hypotheses for seed in seeds]), answered


def describe_failures(answered: Bools, what: str) -> list[str]:
    """Return a sentence on the unanswered prompts that were left out, if there are any."""
    failed = int((~answered).sum())
    text = f"Left out, as a request failed or was withheld: {format_count(failed, what)}."
    return [text] if failed else []


def describe_prompt_source(path: str) -> str:
    """Say where the prompts come from."""
    if path == STARTER:
        return "The starter prompts are model-written, few, mild and in English."
    return f"The prompts are those of {Path(path).name}."


def skip_without_model(title: str) -> Section:
    """Return the section of a check that needs a model, where there are only outputs."""
    reason = "It puts its own prompts to the model, and here there are only outputs."
    return Section.not_applicable(title, reason)
