"""Write blinded rating sheets for generated text.

A sheet shows the outputs in a shuffled order, under codes. Its key says whose output each line is.
"""

import hashlib
import json

import numpy as np
import pandas as pd

from testonce.config.tasks import DEFAULT_RUBRIC, RatingsSettings
from testonce.core.format import format_count, join_names
from testonce.core.section import Cell, ResultTable, Section
from testonce.core.types import Ints, Value
from testonce.inspection.context import Context
from testonce.inspection.tables import TableColumns, to_rows
from testonce.metrics.text.predictions import GenerationPredictions, segment_scores

KEY_FORMAT = 1
PRACTICE = "practice"
KEY_COLUMNS = ("code", "stage", "system", "row", "unit", "format", "about")
"""A key's first columns. Those after them are automatic metrics, and then subgroups."""

_DEFAULT_LEVELS = {"1": "very poor", "2": "poor", "3": "fair", "4": "good", "5": "excellent"}
_CODE_LETTERS = "bcdfghjkmnpqrstvwxz"
"""No spreadsheet takes a code of these for a number, a date or a word."""
_CODE_LENGTH = 10
_SheetLine = tuple[int, str]
"""A segment's position, and a system."""


class KeyMetadata(Value):
    """The facts about a whole sheet, which its key holds as JSON in its first line."""

    criteria: list[str]
    levels: list[str]
    scores: list[str]
    corpus_scores: dict[str, dict[str, float]]
    """Automatic scores on the rated segments together, by metric and system."""


def build_rating_sheet(
    settings: RatingsSettings, context: Context[GenerationPredictions]
) -> Section:
    """Draw a stratified sample of outputs, and return its sheet, rubric and key as tables."""
    if not settings.sheet.enabled:
        return Section.switched_off("Human evaluation", "ratings.sheet=true")
    outputs, generator = context.outputs, np.random.default_rng(0)
    payloads = {name: next(iter(seeds.values())) for name, seeds in outputs.systems.items()}
    rubric, levels = (
        settings.sheet.rubric or DEFAULT_RUBRIC,
        settings.levels or list(_DEFAULT_LEVELS),
    )

    chosen = _sample_stratified(context, settings.sheet.items, generator)
    lines = [(int(position), name) for position in chosen for name in payloads]
    lines = [lines[index] for index in generator.permutation(len(lines))]
    spare = np.setdiff1d(np.arange(len(outputs.sample)), chosen)
    practice_positions = generator.permutation(spare)[: settings.sheet.practice]
    practice = [
        (int(index), list(payloads)[turn % len(payloads)])
        for turn, index in enumerate(practice_positions)
    ]

    stages = [PRACTICE] * len(practice) + ["rate"] * len(lines)
    lines = [*practice, *lines]
    codes = [_hash_line(line, int(outputs.sample.rows[line[0]]), payloads) for line in lines]
    sheet: TableColumns = {"code": [*codes], "stage": [*stages], **_collect_texts(lines, payloads)}
    sheet |= {name: [""] * len(lines) for name in (*rubric, "rater", "comment")}

    scores, corpus_scores = _score_lines(context, lines, payloads, chosen)
    metadata = KeyMetadata(
        criteria=[*rubric], levels=levels, scores=[*scores], corpus_scores=corpus_scores
    )
    positions = [position for position, _ in lines]
    facts: list[list[Cell]] = [
        [*codes],
        [*stages],
        [name for _, name in lines],
        outputs.sample.rows[positions].tolist(),
        outputs.sample.units[positions].tolist(),
        [KEY_FORMAT] * len(lines),
        [metadata.model_dump_json(), *[""] * (len(lines) - 1)],
    ]
    key = dict(zip(KEY_COLUMNS, facts, strict=True)) | scores
    for name, groups in outputs.subgroups.items():
        key[f"{name} (data)" if name in (*key, "rater") else name] = groups[positions].tolist()

    strata = join_names([*outputs.subgroups, "length"])
    return Section(
        title="Human evaluation",
        text=[
            f"The rating sheet has {format_count(len(chosen), 'segment')} of "
            f"{len(outputs.sample):,}, drawn in proportion by {strata}, with a line for each of "
            f"{format_count(len(payloads), 'system')}, shuffled and without names. It starts with "
            f"{format_count(len(practice), 'practice line')} from other segments.",
            "Give each rater a copy of the sheet and the rubric, and keep the key from them. Then: "
            "testonce score task=ratings data.path=FOLDER_OF_FILLED_SHEETS ratings.key=KEY",
        ],
        tables=[
            _build_sheet_table(
                "rating_sheet", "Rating sheet", sheet, "Raters fill it in.", quotes_rows=True
            ),
            _tabulate_rubric(rubric, levels, custom_levels=bool(settings.levels)),
            _build_sheet_table(
                "rating_key", "Key to the rating sheet", key, "Keep it as it is written."
            ),
        ],
    )


def _sample_stratified(
    context: Context[GenerationPredictions], count: int, generator: np.random.Generator
) -> Ints:
    """Draw `count` segments, evenly spaced in the order of their strata.

    Each segment has the same chance.
    """
    payload = context.outputs.seeds[0]
    if len(payload) <= count:
        return np.arange(len(payload))
    texts = [each[0] for each in payload.references] if payload.sources is None else payload.sources
    thirds = np.ceil(pd.Series([len(text) for text in texts]).rank(pct=True) * 3)
    strata = [pd.factorize(groups, sort=True)[0] for groups in context.outputs.subgroups.values()]
    order = np.lexsort([generator.random(len(payload)), thirds, *reversed(strata)])
    return order[((np.arange(count) + generator.random()) * len(payload) / count).astype(np.intp)]


def _hash_line(line: _SheetLine, row: int, payloads: dict[str, GenerationPredictions]) -> str:
    """Return a line's code. It depends on the output, so that another run's key does not fit."""
    position, system = line
    named = json.dumps([row, system, payloads[system].hypotheses[position]])
    digest = hashlib.sha256(named.encode()).digest()[:_CODE_LENGTH]
    return "".join(_CODE_LETTERS[byte % len(_CODE_LETTERS)] for byte in digest)


def _collect_texts(
    lines: list[_SheetLine], payloads: dict[str, GenerationPredictions]
) -> TableColumns:
    """Return the columns of text. A reference sways raters, so it stands in only for a source."""
    first = next(iter(payloads.values()))
    shown: TableColumns
    if first.sources is None:
        shown = {"reference": [first.references[position][0] for position, _ in lines]}
    else:
        shown = {"source": [first.sources[position] for position, _ in lines]}
    return shown | {"output": [payloads[name].hypotheses[position] for position, name in lines]}


def _score_lines(
    context: Context[GenerationPredictions],
    lines: list[_SheetLine],
    payloads: dict[str, GenerationPredictions],
    chosen: Ints,
) -> tuple[TableColumns, dict[str, dict[str, float]]]:
    """Compute each line's automatic scores, and each system's on the rated segments together."""
    positions = np.unique([position for position, _ in lines])
    scores: TableColumns = {}
    corpus_scores = {}
    for name, metric in context.metrics.items():
        if name.endswith(("_precision", "_recall")) or metric.higher_is_better is None:
            continue
        by_system = {
            system: segment_scores(metric, p.take(positions)) for system, p in payloads.items()
        }
        values = [by_system[system][np.searchsorted(positions, index)] for index, system in lines]
        scores[name] = [float(value) if np.isfinite(value) else None for value in values]
        corpus = {system: metric.value(p.take(chosen)) for system, p in payloads.items()}
        corpus_scores[name] = {system: v for system, v in corpus.items() if v is not None}
    return scores, corpus_scores


def _tabulate_rubric(
    rubric: dict[str, str], levels: list[str], *, custom_levels: bool
) -> ResultTable:
    scale = (
        [*levels]
        if custom_levels
        else [f"{level} {word}" for level, word in _DEFAULT_LEVELS.items()]
    )
    columns: TableColumns = {
        "criterion": [*rubric],
        "question": [*rubric.values()],
        "ratings, lowest first": ["; ".join(scale)] * len(rubric),
    }
    return _build_sheet_table("rubric", "Rubric", columns, "Raters read it first.")


def _build_sheet_table(
    name: str, title: str, columns: TableColumns, note: str, *, quotes_rows: bool = False
) -> ResultTable:
    return ResultTable(
        name=name,
        title=title,
        columns=[*columns],
        rows=to_rows(columns),
        note=note,
        sheet=True,
        quotes_rows=quotes_rows,
    )
