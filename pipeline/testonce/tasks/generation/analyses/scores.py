"""Break the scores of generated text down: into BLEU's parts, by segment and by system."""

import math
from functools import partial

import numpy as np

from testonce.config.tasks import BleuSettings, Tokenizer
from testonce.core.format import format_count, format_number, format_percent
from testonce.core.section import Cell, MarkedText, ResultTable, Section
from testonce.core.types import Floats
from testonce.inspection.context import Context
from testonce.metrics.base import apply_formula, row_weights
from testonce.metrics.text.bleu import BleuCount, bleu, brevity_penalty, precisions
from testonce.metrics.text.predictions import GenerationPredictions, segment_scores
from testonce.tasks.text.system_comparison import SegmentView, compare_text_systems, truncate_steps
from testonce.tasks.text.text_diff import (
    align_pieces,
    count_words,
    mark_differences,
    split_pieces,
)
from testonce.utils.pii import mask

_QUALITY_BANDS = {
    "under 10": "of almost no use",
    "10 to 20": "the gist is hard to make out",
    "20 to 30": "the gist is clear, with many errors",
    "30 to 40": "understandable to good",
    "40 to 50": "of high quality",
    "50 to 60": "adequate and fluent",
    "60 and above": "often closer to the references than a person's translation",
}
_BANDS_CAVEAT = (
    "The bands are a rule of thumb for translations. BLEU rises with the number of references and "
    "shifts with the language, the domain and the tokenizer, so only scores on one test set with "
    "one signature compare. The bands say nothing about summaries or answers."
)
MAX_SEGMENT_ROWS = 100_000
_NOTABLE_BREVITY_PENALTY = 0.95
"""A brevity penalty under this value gets a sentence in the report."""


def analyse_bleu(
    settings: BleuSettings,
    tokenize: Tokenizer,
    context: Context[GenerationPredictions],
    *,
    translations: bool = True,
) -> Section:
    """Tabulate each system's n-gram precisions, brevity penalty and, if it translates, its band."""
    outputs = context.outputs
    statistic = BleuCount.of(settings, tokenize)
    weights = row_weights(len(outputs.sample), outputs.sample.weights)
    first_seeds = [next(iter(seeds.values())) for seeds in outputs.systems.values()]
    totals = np.column_stack([weights @ payload.statistics(statistic) for payload in first_seeds])
    scores, penalties = (
        apply_formula(partial(bleu, settings), totals),
        apply_formula(brevity_penalty, totals),
    )
    parts = [
        scores,
        *100 * apply_formula(precisions, totals),
        penalties,
        apply_formula(_length_ratio, totals),
    ]
    orders = [f"{n}-grams, %" for n in range(1, statistic.order + 1)]
    lengths = ["Output tokens", "Reference tokens"]
    table = ResultTable(
        name="parts",
        title="BLEU and its parts",
        columns=["System", "BLEU", *orders, "Brevity penalty", "Length ratio", *lengths],
        rows=[
            [name, *_to_cells(values), *map(round, total[:2].tolist())]
            for name, values, total in zip(
                outputs.systems, np.array(parts).T, totals.T, strict=True
            )
        ],
        note="The precisions are before smoothing.",
    )
    text = [_summarise_bleu(outputs.name, scores[0], penalties[0], totals[:, 0])]
    if (
        not translations
        or context.primary.startswith("rouge")
        or not _has_bands(settings, statistic)
    ):
        return Section(
            title="BLEU",
            text=text + _warn_if_pretokenized(first_seeds[0], statistic),
            tables=[table],
        )
    bands = np.where(np.isnan(scores), -1, np.minimum(scores // 10, len(_QUALITY_BANDS) - 1))
    names = np.array(list(outputs.systems), dtype=object)
    banded = ResultTable(
        name="bands",
        title="Customary quality bands",
        columns=["BLEU", "A translation is usually", "Systems"],
        rows=[
            [*band, ", ".join(names[bands == i])] for i, band in enumerate(_QUALITY_BANDS.items())
        ],
        note=_BANDS_CAVEAT,
    )
    return Section(
        title="BLEU",
        text=text + _warn_if_pretokenized(first_seeds[0], statistic),
        tables=[table, banded],
    )


def _length_ratio(totals: Floats) -> Floats:
    return np.asarray(totals[0] / totals[1])


def _has_bands(settings: BleuSettings, statistic: BleuCount) -> bool:
    """Return whether the quality bands apply. They assume four equally weighted word orders."""
    return settings.shares == BleuSettings().shares and statistic.tokenize != "char"


def _summarise_bleu(name: str, score: float, penalty: float, totals: Floats) -> str:
    if np.isnan(score):
        return f"{name} has no BLEU, as its outputs are too short to hold n-grams of every order."
    if not totals[0]:
        return f"{name} has a BLEU of 0, as its outputs are empty."
    summary = (
        f"{name} has a BLEU of {format_number(float(score))}, and "
        f"{format_percent(totals[2] / totals[0])} of its tokens match a reference."
    )
    if penalty >= _NOTABLE_BREVITY_PENALTY:
        return summary
    return (
        f"{summary} Its outputs have {format_percent(totals[0] / totals[1])} of the references' "
        f"length, which costs {format_percent(1 - penalty)} of the score."
    )


def _warn_if_pretokenized(payload: GenerationPredictions, statistic: BleuCount) -> list[str]:
    spaced = sum(text.rstrip().endswith(" .") for text in payload.hypotheses)
    if statistic.tokenize == "none" or spaced < max(2, len(payload) / 20):
        return []
    return [
        f"{format_count(spaced, 'output')} end in a full stop after a space, as if already "
        "tokenized. Published scores are for text as people write it."
    ]


def analyse_segment_scores(context: Context[GenerationPredictions]) -> Section:
    """Tabulate the scores of each segment, for as many systems as fit in the table."""
    outputs = context.outputs
    shown = [context.primary, "bleu", "chrf", "rouge1", "rouge2", "rougeL"]
    metrics = [context.metrics[name] for name in dict.fromkeys(shown) if name in context.metrics]
    systems = list(outputs.systems)[: MAX_SEGMENT_ROWS // len(outputs.sample)]
    order = np.argsort(outputs.sample.rows)
    identifiers = {"row": outputs.sample.rows} | (
        {} if outputs.ids is None else {"id": outputs.ids}
    )
    labels = list(zip(*(map(str, values[order]) for values in identifiers.values()), strict=True))
    rows: list[list[Cell]] = []
    for name in systems:
        payload = next(iter(outputs.systems[name].values()))
        scores = np.column_stack([segment_scores(metric, payload) for metric in metrics])
        rows += [
            [*label, name, *_to_cells(values)]
            for label, values in zip(labels, scores[order].round(6), strict=True)
        ]
    text = [
        "Each segment is scored on its own, and counted from row 0. BLEU leaves out the orders "
        "that a segment is too short for. Corpus BLEU and chrF pool their counts, so they are not "
        "the means of these scores; corpus ROUGE is."
    ]
    if omitted := len(outputs.systems) - len(systems):
        text.append(
            f"The table holds at most {MAX_SEGMENT_ROWS:,} rows, which leaves out "
            f"{format_count(omitted, 'system')}."
        )
    columns = [*identifiers, "system", *(metric.name for metric in metrics)]
    table = ResultTable(
        name="scores",
        title="Each segment",
        columns=columns,
        rows=rows,
        quotes_rows="id" in identifiers,
    )
    return Section(title="Scores by segment", text=text, tables=[table] if rows else [])


def _to_cells(values: Floats) -> list[Cell]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def compare_generation_systems(context: Context[GenerationPredictions]) -> Section:
    """Compare generators by subgroup and length, and show where their outputs differ most."""
    first, metric = context.outputs.seeds[0], context.metrics[context.primary]

    def shared_texts(position: int) -> dict[str, str]:
        texts = {} if first.sources is None else {"source": first.sources[position]}
        return texts | {"reference": first.references[position][0]}

    def output(payload: GenerationPredictions, position: int) -> MarkedText:
        texts = payload.references[position][0], payload.hypotheses[position]
        steps = align_pieces(*(split_pieces(mask(text)) for text in texts))
        return mark_differences(truncate_steps(steps), with_replaced=False)

    lengths = np.array([count_words(texts[0]) for texts in first.references])
    legend = "Underlined is what differs from the first reference; struck out what is left out."
    return compare_text_systems(
        context,
        SegmentView(lengths, lambda p: segment_scores(metric, p), shared_texts, output, legend),
    )
