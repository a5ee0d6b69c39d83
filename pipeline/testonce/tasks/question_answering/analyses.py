"""Sort wrong answers by kind, and tell failures of retrieval from those of reading."""

import json
import re

import numpy as np

from testonce.core.format import format_count, format_percent, with_interval
from testonce.core.section import Cell, Highlight, MarkedText, ResultTable, Section
from testonce.core.types import Array
from testonce.inspection.context import Context
from testonce.inspection.rates import estimate_rate, estimate_rate_within
from testonce.metrics.text.answers import NO_PREDICTION, AnswerScore, AnswerScorer, holds_tokens
from testonce.metrics.text.predictions import PASSAGES, GenerationPredictions, segment_scores
from testonce.stats.estimates import estimate_by_group
from testonce.tasks.question_answering.io import QUESTION_NAMES, find_named
from testonce.tasks.text.system_comparison import SegmentView, compare_text_systems
from testonce.tasks.text.text_diff import count_words, name_row
from testonce.utils.pii import excerpt

_RIGHT, _TOO_LONG = "right", "too long"
_KINDS = {
    "no prediction": "The system's file has no answer for the question.",
    "made up": "It answers a question that has no answer.",
    "abstained": "It declines a question that has an answer.",
    _TOO_LONG: "It holds a gold answer, and further words.",
    "too short": "It is a part of a gold answer.",
    "overlapping": "It shares some words with a gold answer.",
    "different": "It shares no word with any gold answer.",
}
_QUESTION_WORD = re.compile(r"\b(how m(?:any|uch)|what|which|who|when|where|why|how)(?:m|se)?\b")
_EXAMPLES_PER_KIND = 4
_MAX_CHARACTERS = 300
_MIN_WORDY_SHARE = 0.25


def classify_answers(scorer: AnswerScorer, payload: GenerationPredictions) -> Array:
    """Return each answer's kind of error, or `right`, shape (rows,)."""
    exact, f1, contains, part, answerable, abstained = payload.statistics(scorer).T > 0
    missing = payload.hypotheses == NO_PREDICTION
    conditions = [exact, missing, ~answerable, abstained, contains, part, f1]
    *kinds, different = _KINDS
    return np.select(conditions, [_RIGHT, *kinds], different)


def analyse_answer_errors(scorer: AnswerScorer, context: Context[GenerationPredictions]) -> Section:
    """Report the share of each kind of wrong answer, with examples."""
    outputs, title = context.outputs, "Wrong answers"
    payload = outputs.seeds[0]
    kinds = classify_answers(scorer, payload)
    counts = {kind: count for kind in _KINDS if (count := int((kinds == kind).sum()))}
    if not counts:
        return Section(title=title, text=["Every answer matches a gold answer."])
    ranked = sorted(counts, key=lambda kind: -counts[kind])
    shares = {
        k: estimate_rate([kinds == k], outputs.sample, context.metric_settings) for k in ranked
    }
    conclusion = (
        f"{sum(counts.values()):,} of {format_count(len(kinds), 'answer')} match no gold answer. "
        f"The commonest kind, with {counts[ranked[0]]:,}, is “{ranked[0]}”: "
        f"{_KINDS[ranked[0]][0].lower()}{_KINDS[ranked[0]][1:]}"
    )
    highlights = [Highlight(text=conclusion, level="note")]
    if (wordy := counts.get(_TOO_LONG, 0) / len(kinds)) >= _MIN_WORDY_SHARE:
        text = (
            f"{format_percent(wordy)} of the answers hold a gold answer among further words, which "
            "exact match and token F1 count against them. contains_answer does not."
        )
        highlights.insert(0, Highlight(text=text))
    table = ResultTable(
        name="kinds",
        title="Kinds of wrong answers",
        columns=["Kind", "Meaning", "Answers", "Share of all questions"],
        rows=[[kind, _KINDS[kind], counts[kind], shares[kind]] for kind in ranked],
    )
    questions = _read_questions(context)
    examples: list[list[Cell]] = [
        [
            name_row(outputs, row),
            kind,
            *([] if questions is None else [excerpt(questions[row], _MAX_CHARACTERS)]),
            excerpt(payload.hypotheses[row], _MAX_CHARACTERS),
            excerpt(" | ".join(payload.references[row]), _MAX_CHARACTERS),
        ]
        for kind in ranked
        for row in np.flatnonzero(kinds == kind)[:_EXAMPLES_PER_KIND].tolist()
    ]
    shown = ResultTable(
        name="examples",
        title="Examples of each kind",
        columns=["Row", "Kind", *["Question"] * (questions is not None), "Answer", "Gold answers"],
        rows=examples,
        quotes_rows=True,
    )
    return Section(
        title=title,
        text=[conclusion],
        highlights=highlights,
        tables=[table, *_tabulate_question_words(context, questions), shown],
    )


def _read_questions(context: Context[GenerationPredictions]) -> list[str] | None:
    frame = context.rows.frame
    name = find_named(list(frame.columns), QUESTION_NAMES)
    return None if name is None else frame[name].fillna("").astype(str).tolist()


def _tabulate_question_words(
    context: Context[GenerationPredictions], questions: list[str] | None
) -> list[ResultTable]:
    """Tabulate the primary metric by the first question word, if most questions are English."""
    found = [_QUESTION_WORD.search(question.lower()) for question in questions or ()]
    words = np.array([match[1] if match else "other" for match in found], dtype=object)
    if len(set(words)) < 2 or (words == "other").mean() > 0.5:
        return []
    metric, outputs = context.metrics[context.primary], context.outputs
    by_word = estimate_by_group(
        {"": metric}, outputs.seeds, outputs.sample, words, context.metric_settings
    )
    rows: list[list[Cell]] = [
        [word, each[""].n, each[""]]
        for word, each in sorted(by_word.items(), key=lambda pair: -pair[1][""].n)
    ]
    title, columns = f"{metric.title} by question word", ["Word", "Questions", metric.title]
    return [ResultTable(name="question_words", title=title, columns=columns, rows=rows)]


def analyse_retrieval(scorer: AnswerScorer, context: Context[GenerationPredictions]) -> Section:
    """Report how often the returned passages hold a gold answer, and what follows from that."""
    title, payload = "Retrieval", context.outputs.seeds[0]
    cells, scores = payload.get_note(PASSAGES), payload.statistics(scorer)
    answerable = scores[:, AnswerScore.ANSWERABLE] > 0
    if cells is None or not any(cells[answerable]):
        return Section.not_applicable(title, "The function returned no passages.")
    found = np.array(
        [
            any(
                holds_tokens(passage, scorer.tokenize(gold))
                for passage in map(scorer.tokenize, json.loads(cell or "[]"))
                for gold in golds
            )
            for cell, golds in zip(cells, payload.references, strict=True)
        ]
    )
    sample, settings = context.outputs.sample, context.metric_settings
    right = scores[:, AnswerScore.CONTAINS] > 0
    recall = estimate_rate_within(found, answerable, sample, settings)
    wrong = answerable & ~right
    conclusion = (
        f"The returned passages hold a gold answer for {with_interval(recall, format_percent)} of "
        "the answerable questions."
    )
    if wrong.any():
        conclusion += (
            f" Of the {format_count(int(wrong.sum()), 'answer')} that hold none, "
            f"{(wrong & ~found).sum():,} lacked it in their passages, and "
            f"{(wrong & found).sum():,} missed it there."
        )
    parts = {"hold a gold answer": answerable & found, "hold none": answerable & ~found}
    table = ResultTable(
        name="by_retrieval",
        title="Answers by what was retrieved",
        columns=["The passages", "Questions", "Share of answers that hold a gold answer"],
        rows=[
            [name, int(inside.sum()), estimate_rate_within(right, inside, sample, settings)]
            for name, inside in parts.items()
        ],
    )
    method = "A passage can hold the words of a short answer by chance, so the share errs high."
    return Section(
        title=title,
        text=[conclusion, method],
        highlights=[Highlight(text=conclusion, level="note")],
        tables=[table],
        overall=recall,
    )


def compare_answering_systems(context: Context[GenerationPredictions]) -> Section:
    """Tabulate the systems by subgroup and by the gold answer's length, and side by side."""
    golds, questions = context.outputs.seeds[0].references, _read_questions(context)
    view: SegmentView[GenerationPredictions] = SegmentView(
        lengths=np.array([min(map(count_words, row)) for row in golds]),
        scores=lambda payload: segment_scores(context.metrics[context.primary], payload),
        shared_texts=lambda row: (
            ({} if questions is None else {"question": questions[row]})
            | {"gold answers": " | ".join(golds[row])}
        ),
        output=lambda payload, row: MarkedText(
            spans=[(excerpt(payload.hypotheses[row], _MAX_CHARACTERS), "same")]
        ),
        legend="",
    )
    return compare_text_systems(context, view)
