"""A blinded, shuffled and stratified sheet on which people rate generated texts."""

import hashlib
import json

import numpy as np
import pandas as pd

from testonce.analyses.cells import Columns, as_rows
from testonce.analyses.context import Context
from testonce.analyses.phrases import counted, joined
from testonce.config.ratings import RUBRIC, RatingsSettings
from testonce.core.arrays import Ints
from testonce.core.section import Cell, Section, Table
from testonce.data.rating_sheets import FORMAT, KEY_COLUMNS, PRACTICE, About
from testonce.metrics.generated import Generated, segment_scores

_LEVELS = {"1": "very poor", "2": "poor", "3": "fair", "4": "good", "5": "excellent"}
_LETTERS = "bcdfghjkmnpqrstvwxz"
"""No spreadsheet takes a code of these for a number, a date or a word."""
_CODE_LENGTH = 10

_Line = tuple[int, str]
"""A segment's position, and a system."""


def rating_sheet(settings: RatingsSettings, context: Context[Generated]) -> Section:
    if not settings.sheet.enabled:
        return Section(title="Human evaluation", status="off", text=["It is switched off."])
    outputs, generator = context.outputs, np.random.default_rng(0)
    payloads = {name: next(iter(seeds.values())) for name, seeds in outputs.systems.items()}
    rubric, levels = settings.sheet.rubric or RUBRIC, settings.levels or list(_LEVELS)

    chosen = _stratified(context, settings.sheet.items, generator)
    lines = [(int(position), name) for position in chosen for name in payloads]
    lines = [lines[at] for at in generator.permutation(len(lines))]
    spare = np.setdiff1d(np.arange(len(outputs.sample)), chosen)
    tried = generator.permutation(spare)[: settings.sheet.practice]
    practice = [(int(at), list(payloads)[turn % len(payloads)]) for turn, at in enumerate(tried)]

    stages = [PRACTICE] * len(practice) + ["rate"] * len(lines)
    lines = [*practice, *lines]
    codes = [_code(line, int(outputs.sample.rows[line[0]]), payloads) for line in lines]
    sheet: Columns = {"code": [*codes], "stage": [*stages], **_texts(lines, payloads)}
    sheet |= {name: [""] * len(lines) for name in (*rubric, "rater", "comment")}

    scores, corpus_scores = _scores(context, lines, payloads, chosen)
    about = About(criteria=[*rubric], levels=levels, scores=[*scores], corpus_scores=corpus_scores)
    positions = [position for position, _ in lines]
    facts: list[list[Cell]] = [
        [*codes],
        [*stages],
        [name for _, name in lines],
        outputs.sample.rows[positions].tolist(),
        outputs.sample.units[positions].tolist(),
        [FORMAT] * len(lines),
        [about.model_dump_json(), *[""] * (len(lines) - 1)],
    ]
    key = dict(zip(KEY_COLUMNS, facts, strict=True)) | scores
    for name, groups in outputs.subgroups.items():
        key[f"{name} (data)" if name in (*key, "rater") else name] = groups[positions].tolist()

    strata = joined([*outputs.subgroups, "length"])
    return Section(
        title="Human evaluation",
        text=[
            f"The rating sheet has {counted(len(chosen), 'segment')} of {len(outputs.sample):,}, "
            f"drawn in proportion by {strata}, with a line for each of "
            f"{counted(len(payloads), 'system')}, shuffled and without names. It starts with "
            f"{counted(len(practice), 'practice line')} from other segments.",
            "Give each rater a copy of the sheet and the rubric, and keep the key from them. Then: "
            "testonce score task=ratings data.path=FOLDER_OF_FILLED_SHEETS ratings.key=KEY",
        ],
        tables=[
            _table("rating_sheet", "Rating sheet", sheet, "Raters fill it in.", quotes_rows=True),
            _rubric(rubric, levels, own_levels=bool(settings.levels)),
            _table("rating_key", "Key to the rating sheet", key, "Keep it as it is written."),
        ],
    )


def _stratified(context: Context[Generated], count: int, generator: np.random.Generator) -> Ints:
    """Evenly spaced through the segments in the order of their strata. Each has the same chance."""
    payload = context.outputs.seeds[0]
    if len(payload) <= count:
        return np.arange(len(payload))
    texts = [each[0] for each in payload.references] if payload.sources is None else payload.sources
    thirds = np.ceil(pd.Series([len(text) for text in texts]).rank(pct=True) * 3)
    strata = [pd.factorize(groups, sort=True)[0] for groups in context.outputs.subgroups.values()]
    order = np.lexsort([generator.random(len(payload)), thirds, *reversed(strata)])
    return order[((np.arange(count) + generator.random()) * len(payload) / count).astype(np.intp)]


def _code(line: _Line, row: int, payloads: dict[str, Generated]) -> str:
    """It depends on the output, so that another run's key does not fit."""
    position, system = line
    named = json.dumps([row, system, payloads[system].hypotheses[position]])
    digest = hashlib.sha256(named.encode()).digest()[:_CODE_LENGTH]
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest)


def _texts(lines: list[_Line], payloads: dict[str, Generated]) -> Columns:
    """A reference sways raters, so it is shown only where there is no source."""
    first = next(iter(payloads.values()))
    shown: Columns
    if first.sources is None:
        shown = {"reference": [first.references[position][0] for position, _ in lines]}
    else:
        shown = {"source": [first.sources[position] for position, _ in lines]}
    return shown | {"output": [payloads[name].hypotheses[position] for position, name in lines]}


def _scores(
    context: Context[Generated], lines: list[_Line], payloads: dict[str, Generated], chosen: Ints
) -> tuple[Columns, dict[str, dict[str, float]]]:
    """Each line's automatic scores, and each system's on the rated segments together."""
    positions = np.unique([position for position, _ in lines])
    scores: Columns = {}
    corpus_scores = {}
    for name, metric in context.metrics.items():
        if name.endswith(("_precision", "_recall")) or metric.higher_is_better is None:
            continue
        own = {system: segment_scores(metric, p.take(positions)) for system, p in payloads.items()}
        values = [own[system][np.searchsorted(positions, at)] for at, system in lines]
        scores[name] = [float(value) if np.isfinite(value) else None for value in values]
        whole = {system: metric.value(p.take(chosen)) for system, p in payloads.items()}
        corpus_scores[name] = {system: v for system, v in whole.items() if v is not None}
    return scores, corpus_scores


def _rubric(rubric: dict[str, str], levels: list[str], *, own_levels: bool) -> Table:
    scale = [*levels] if own_levels else [f"{level} {word}" for level, word in _LEVELS.items()]
    columns: Columns = {
        "criterion": [*rubric],
        "question": [*rubric.values()],
        "ratings, lowest first": ["; ".join(scale)] * len(rubric),
    }
    return _table("rubric", "Rubric", columns, "Raters read it first.")


def _table(
    name: str, title: str, columns: Columns, note: str, *, quotes_rows: bool = False
) -> Table:
    return Table(
        name=name,
        title=title,
        columns=[*columns],
        rows=as_rows(columns),
        note=note,
        sheet=True,
        quotes_rows=quotes_rows,
    )
