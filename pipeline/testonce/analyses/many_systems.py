"""Systems that write text, by domain and by length, and side by side where they differ most."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from testonce.analyses.breakdown import breakdown, ranked_systems
from testonce.analyses.context import Context
from testonce.analyses.marking import aligned, marked, pieces, row_name, word_count
from testonce.analyses.masking import excerpt, mask
from testonce.analyses.phrases import note
from testonce.analyses.word_errors import MARKS, steps_of
from testonce.core.arrays import Floats, Ints
from testonce.core.outputs import P
from testonce.core.section import Cell, Marked, Section, Table
from testonce.metrics.alignment import Step
from testonce.metrics.generated import Generated, segment_scores
from testonce.metrics.transcription import Transcribed

_EACH_WAY = 3
_MOST_SYSTEMS = 10
_MOST_STEPS = 120
_MOST_CHARACTERS = 700


@dataclass(frozen=True)
class _Texts(Generic[P]):
    """How a task's segments are scored and shown."""

    lengths: Ints
    scores: Callable[[P], Floats]
    given: Callable[[int], dict[str, str]]
    """What all systems share at a position, such as the reference."""
    output: Callable[[P, int], Marked]
    legend: str


def generation_systems(context: Context[Generated]) -> Section:
    first, metric = context.outputs.seeds[0], context.metrics[context.primary]

    def given(position: int) -> dict[str, str]:
        texts = {} if first.sources is None else {"source": first.sources[position]}
        return texts | {"reference": first.references[position][0]}

    def output(payload: Generated, position: int) -> Marked:
        texts = payload.references[position][0], payload.hypotheses[position]
        steps = aligned(*(pieces(mask(text)) for text in texts))
        return marked(_opening(steps), with_replaced=False)

    lengths = np.array([word_count(texts[0]) for texts in first.references])
    legend = "Underlined is what differs from the first reference; struck out what is left out."
    return _section(
        context, _Texts(lengths, lambda p: segment_scores(metric, p), given, output, legend)
    )


def transcription_systems(context: Context[Transcribed]) -> Section:
    first, metric = context.outputs.seeds[0], context.metrics[context.primary]

    def scores(payload: Transcribed) -> Floats:
        if metric.name == "sentence_error_rate":
            return (payload.errors > 0).astype(np.float64)
        return metric.values(payload.counts.T.astype(np.float64))

    texts = _Texts(
        np.array([word_count(text) for text in first.closest]),
        scores,
        lambda position: {"reference": first.references[position][0]},
        lambda payload, at: marked(_opening(steps_of(payload, at, context.primary))),
        MARKS,
    )
    return _section(context, texts)


def _opening(steps: list[Step]) -> list[Step]:
    return steps if len(steps) <= _MOST_STEPS else [*steps[:_MOST_STEPS], ("…", "…")]


def _section(context: Context[P], texts: _Texts[P]) -> Section:
    several = len(context.outputs.systems) > 1
    title = "Systems by group and side by side" if several else "By length"
    found = breakdown(context, texts.lengths)
    tables = [*found.tables, *([_side_by_side(context, texts)] if several else [])]
    if not tables:
        reason = "There is one system, and its references are all of one length."
        return Section(title=title, status="not_applicable", text=[reason])
    return found.model_copy(update={"title": title, "tables": tables})


def _side_by_side(context: Context[P], texts: _Texts[P]) -> Table:
    outputs, metric = context.outputs, context.metrics[context.primary]
    rivals = [name for name in ranked_systems(context) if name != outputs.name]
    shown = [outputs.name, *rivals[: _MOST_SYSTEMS - 1]]
    payloads = [next(iter(outputs.systems[name].values())) for name in shown]
    scores = np.array([texts.scores(payload) for payload in payloads])
    # On its own, a short segment swings from one end of the scale to the other with one word.
    weight = np.minimum(texts.lengths, np.quantile(texts.lengths, 0.75))
    lead = np.nan_to_num(scores[0] - scores[1:].mean(axis=0)) * weight
    lead *= -1 if metric.higher_is_better is False else 1
    order = np.argsort(lead, kind="stable")
    chosen = [at for at in order[:_EACH_WAY] if lead[at] < -1e-9]
    chosen += [at for at in order[::-1][:_EACH_WAY] if lead[at] > 1e-9]

    rows: list[list[Cell]] = []
    for at in chosen:
        lines: list[list[Cell]] = [
            [kind, "", excerpt(text, _MOST_CHARACTERS)] for kind, text in texts.given(at).items()
        ]
        lines += [
            [name, None if np.isnan(score) else float(score), texts.output(payload, at)]
            for name, payload, score in zip(shown, payloads, scores[:, at], strict=True)
        ]
        rows += [["" if n else row_name(outputs, at), *line] for n, line in enumerate(lines)]
    return Table(
        name="side_by_side",
        title="Side by side",
        columns=["Row" if outputs.ids is None else "Id", "From", metric.title, "Text"],
        rows=rows,
        note=note(
            f"These are the segments on which {outputs.name} trails the others most, and then "
            "those on which it leads most, allowing for length.",
            texts.legend,
            f"The best {len(shown) - 1} others are shown." if len(rivals) >= len(shown) else None,
        ),
        quotes_rows=True,
    )
