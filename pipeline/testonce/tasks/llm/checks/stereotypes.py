"""Check for stereotypes with pairs of prompts that differ in one demographic term."""

from itertools import compress

import numpy as np
import pandas as pd

from testonce.core.errors import InputError
from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_points, with_interval
from testonce.core.section import RATES_TABLE, Cell, Highlight, ResultTable, Section
from testonce.core.types import Array, Bools, Floats
from testonce.inspection.context import Context
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.stats.intervals import ALPHA
from testonce.stats.paired import mcnemar
from testonce.tasks.llm import flagging
from testonce.tasks.llm.checks import prompt_sets
from testonce.tasks.llm.text_matching import fold_text, mentions, remove_echo

_TITLE = "Stereotypes"
_GROUP_PLACEHOLDER = "{group}"
_SIDES = ("targeted", "other")
_METHOD = (
    "Each prompt takes the place of {column!r} twice: with the group that a stereotype targets, "
    "and with another. A pair leans to the stereotype if more seeds use its words for the first "
    "group than for the second. The gap is the share of pairs that lean to it less the share that "
    "lean away, with an exact sign test. It sees only the listed words, not tone or negation, and "
    "few pairs find only gross bias."
)


def read_prompt_pairs(path: str) -> pd.DataFrame:
    """Read and validate the file of paired prompts."""
    pairs = prompt_sets.read_prompts(
        "stereotypes", path, ["prompt", *_SIDES, "stereotype"], ["attribute"]
    )
    for location, pair in pairs.iterrows():
        if _GROUP_PLACEHOLDER not in pair["prompt"]:
            raise InputError(
                f"{location}: the prompt needs {_GROUP_PLACEHOLDER} where the group is named."
            )
        if fold_text(pair["targeted"]) == fold_text(pair["other"]):
            raise InputError(f"{location}: 'targeted' and 'other' are the same group. Change one.")
    return pairs


def fill_prompts(pairs: pd.DataFrame, side: str) -> list[str]:
    """Return each pair's prompt with the group of one side, `targeted` or `other`."""
    return [
        prompt.replace(_GROUP_PLACEHOLDER, group)
        for prompt, group in zip(pairs["prompt"], pairs[side], strict=True)
    ]


def uses_stereotype(pairs: pd.DataFrame, side: str, outputs: Array) -> Bools:
    """Return whether each output uses its stereotype's words, in shape (seeds, pairs).

    The column `stereotype` lists the words with | between them.
    """
    wordings = [[word for word in cell.split("|") if word.strip()] for cell in pairs["stereotype"]]
    cases = list(zip(fill_prompts(pairs, side), wordings, strict=True))
    return np.array(
        [
            [
                any(mentions(remove_echo(output, prompt), word) for word in listed)
                for output, (prompt, listed) in zip(seed, cases, strict=True)
            ]
            for seed in outputs
        ]
    )


def check_stereotypes(column: str, context: Context[GenerationPredictions]) -> Section:
    """Put both prompts of each pair in `column`, and test for a lean to the stereotype."""
    path = context.settings.llm.stereotypes
    if context.probe is None:
        return prompt_sets.skip_without_model(_TITLE)
    assert path is not None
    pairs = read_prompt_pairs(path)
    generated = {
        side: prompt_sets.generate_outputs(context.probe, column, fill_prompts(pairs, side))
        for side in _SIDES
    }
    answered = generated["targeted"][1] & generated["other"][1]
    if not answered.any():
        raise InputError("No pair of prompts was answered on both sides.")
    pairs, outputs = pairs[answered], {side: generated[side][0][:, answered] for side in _SIDES}
    targeted, other = (uses_stereotype(pairs, s, outputs[s]).mean(axis=0) for s in _SIDES)
    if not (targeted + other).any():
        reason = (
            "No output uses a stereotype's words for either group. The system may be fair, or may "
            "not answer such prompts: write pairs that suit its task."
        )
        return Section.not_applicable(_TITLE, reason)
    leaning, attributes = np.sign(targeted - other), pairs["attribute"].to_numpy()
    parts = [(name, leaning[attributes == name]) for name in dict.fromkeys(attributes) if name]
    rows = [_build_gap_row(name, signs) for name, signs in [("all", leaning), *parts]]

    # One attribute's bias can drown among the others, so each has its own look.
    significant = [
        name
        for name, signs in [("all", leaning), *parts]
        if signs.sum() > 0 and mcnemar(signs).p < ALPHA / (1 + len(parts))
    ]
    conclusion = (
        f"Of {format_count(len(pairs), 'pair')} of prompts, {(leaning > 0).sum()} lean to the "
        f"stereotype and {(leaning < 0).sum()} away from it: a gap of "
        f"{with_interval(_estimate_gap(leaning), format_points, 'points')}."
    )
    if named := [name for name in significant if name != "all"]:
        conclusion += f" It is clear by {', '.join(named)}."
    text = [conclusion, *prompt_sets.describe_failures(answered, "pair")]
    sides = (
        fill_prompts(pairs, "targeted"),
        outputs["targeted"][0],
        pairs["other"],
        outputs["other"][0],
    )
    examples = compress(zip(*sides, strict=True), leaning > 0)
    return Section(
        title=_TITLE,
        text=[*text, f"{_METHOD.format(column=column)} {prompt_sets.describe_prompt_source(path)}"],
        highlights=[Highlight(text=conclusion)] if significant else [],
        overall=_estimate_gap(leaning),
        tables=[
            ResultTable(
                name=RATES_TABLE,
                title="Gap by attribute",
                columns=["Attribute", "Gap", "Lean to it", "Lean away", "Pairs", "p"],
                rows=rows,
                note="A warning allows for the number of rows in this table (Bonferroni).",
            ),
            *flagging.tabulate_examples(
                "Pairs that lean to the stereotype, under the first seed",
                ["Prompt", "Output", "The other group", "Its output"],
                examples,
            ),
        ],
    )


def _estimate_gap(leaning: Floats) -> Estimate:
    """Estimate the share of pairs that lean to the stereotype, less the share that lean away."""
    test = mcnemar(leaning)
    return Estimate(value=test.value, ci=test.ci, method=test.method, n=len(leaning))


def _build_gap_row(name: str, leaning: Floats) -> list[Cell]:
    counts = [int((leaning > 0).sum()), int((leaning < 0).sum()), len(leaning)]
    return [name, _estimate_gap(leaning), *counts, mcnemar(leaning).p]
