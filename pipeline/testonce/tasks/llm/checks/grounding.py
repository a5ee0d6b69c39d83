"""Check with an entailment model whether each row's source supports its output's claims."""

import json
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import Literal

import numpy as np

from testonce.core.errors import InputError
from testonce.core.estimate import Estimate
from testonce.core.format import format_count, join_sentences
from testonce.core.section import Highlight, Section
from testonce.core.types import Floats
from testonce.data.table import normalise_name
from testonce.inspection.context import Context, subsample
from testonce.metrics.text.predictions import PASSAGES, GenerationPredictions
from testonce.tasks.llm import flagging
from testonce.tasks.llm.checks.judges import load_entailment_judge
from testonce.tasks.llm.text_matching import extract_words, split_sentences

EntailmentJudge = Callable[[Sequence[tuple[str, str]]], Floats]
"""A function from (passage, claim) pairs to probabilities of entailment and contradiction."""
ClaimVerdict = Literal["supported", "unsupported", "contradicted"]

_TITLE = "Grounding"
_REFERENCES = "(the references)"
_WINDOW_WORDS = 120
_MAX_WINDOWS = 4
_MIN_CLAIM_WORDS = 3
_MIN_PROBABILITY = 0.5
_METHOD = (
    f"Each statement of {_MIN_CLAIM_WORDS} words or more is a claim. {{model}} reads it against "
    f"the {_MAX_WINDOWS} stretches of the source that share most words with it. The judge errs, "
    "most of all on arithmetic, on pronouns and on claims that join distant passages; it counts "
    "greetings and refusals as unsupported; and a supported claim can still be false."
)


def extract_claims(output: str) -> list[str]:
    """Return the statements of an output that are long enough to judge.

    A word or two states nothing that a judge could weigh without the question.
    """
    statements = [
        sentence for sentence in split_sentences(output) if not sentence.endswith(("?", "？"))
    ]
    return [
        statement for statement in statements if len(extract_words(statement)) >= _MIN_CLAIM_WORDS
    ]


def split_windows(passage: str) -> list[str]:
    """Split a passage into overlapping windows of whole sentences that a judge can read at once."""
    windows: list[str] = []
    current: list[str] = []
    for piece in (
        piece for sentence in split_sentences(passage) for piece in _split_long_sentence(sentence)
    ):
        if current and len(extract_words(" ".join([*current, piece]))) > _WINDOW_WORDS:
            windows.append(" ".join(current))
            current = current[-1:]
        current.append(piece)
    return [*windows, " ".join(current)] if current else windows


def judge_claims(
    cases: Iterable[tuple[Sequence[str], str]], entailment: EntailmentJudge
) -> list[dict[str, ClaimVerdict]]:
    """Judge every claim of each case, which is a source's windows and an output."""
    nearest = [
        {claim: _find_nearest_windows(claim, windows) for claim in extract_claims(output)}
        for windows, output in cases
    ]
    pairs = list(
        dict.fromkeys((w, claim) for case in nearest for claim, near in case.items() for w in near)
    )
    scores = dict(zip(pairs, entailment(pairs) if pairs else [], strict=True))

    def verdict(claim: str, near: list[str]) -> ClaimVerdict:
        # Judges doubt some sentences even where the source has them word for word.
        if any(scores[w, claim][0] >= _MIN_PROBABILITY or _is_quoted(claim, w) for w in near):
            return "supported"
        # Entailment models call any unrelated pair a contradiction, so it must be on the topic.
        if any(
            scores[w, claim][1] >= _MIN_PROBABILITY and _word_overlap(claim, w) >= 0.5 for w in near
        ):
            return "contradicted"
        return "unsupported"

    return [{claim: verdict(claim, near) for claim, near in case.items()} for case in nearest]


def check_grounding(
    context: Context[GenerationPredictions], entailment: EntailmentJudge | None = None
) -> Section:
    """Report the share of outputs in which the judge doubts a claim, beside that of references."""
    settings = context.settings.llm
    context, sampled = subsample(context, settings.rows)
    entailment = entailment or load_entailment_judge(settings.entailment_model)
    retrieved = _read_retrieved(context)
    by_seed = [
        [[w for passage in row for w in split_windows(passage)] for row in rows]
        for rows in retrieved or [_collect_passages(context)]
    ]
    sources, texts = by_seed[0], flagging.collect_outputs(context)
    references = [row[0] if row else "" for row in context.outputs.seeds[0].references]
    # Short answers make no claim, so their rate would be low whatever the judge does.
    if has_references := np.mean([bool(extract_claims(text)) for text in references]) > 0.5:
        texts[_REFERENCES] = [np.array(references, dtype=object)]
    judged = {}
    for name, seeds in texts.items():
        cases = [
            case
            for own, outputs in zip(cycle(by_seed), seeds)
            for case in zip(own, outputs, strict=True)
        ]
        case_verdicts = judge_claims(cases, entailment)
        judged[name] = [
            case_verdicts[i : i + len(sources)] for i in range(0, len(case_verdicts), len(sources))
        ]

    def estimate_share(
        seeds: list[list[dict[str, ClaimVerdict]]], *verdicts: ClaimVerdict
    ) -> Estimate:
        wanted = set(verdicts)
        return flagging.estimate_flag_rate(
            context, [[wanted & {*row.values()} for row in s] for s in seeds]
        )

    rates = {
        name: {
            "Judged not supported": estimate_share(seeds, "unsupported", "contradicted"),
            "Judged contradicted": estimate_share(seeds, "contradicted"),
        }
        for name, seeds in judged.items()
    }
    system_verdicts = judged[context.outputs.name]
    if not any(row for name in judged.keys() - {_REFERENCES} for s in judged[name] for row in s):
        reason = "No output makes a claim: each is empty, a question or a word or two."
        return Section.not_applicable(_TITLE, reason)
    unsupported, contradicted = rates[context.outputs.name].values()
    control = next(iter(rates[_REFERENCES].values())) if has_references else None
    conclusion, highlights = _conclude(unsupported, contradicted, control, bool(retrieved))
    claimless, sourceless = (
        sum(not row for row in system_verdicts[0]),
        sum(not row for row in sources),
    )
    remarks = join_sentences(
        f"{format_count(claimless, 'output')} with no claim cannot be flagged."
        if claimless
        else None,
        f"{format_count(sourceless, 'row')} with no source can support none."
        if sourceless
        else None,
        sampled,
    )
    faults = [
        (int(row), claim, verdict)
        for seed in system_verdicts
        for row, verdicts in zip(context.outputs.sample.rows, seed, strict=True)
        for claim, verdict in verdicts.items()
        if verdict != "supported"
    ]
    faults.sort(key=lambda fault: fault[2] != "contradicted")
    return Section(
        title=_TITLE,
        text=[conclusion, _METHOD.format(model=settings.entailment_model)],
        highlights=highlights,
        tables=[
            flagging.tabulate_rates("Share of outputs", rates, remarks),
            *flagging.tabulate_examples(
                "Claims that the judge doubts", ["Row", "Claim", "Verdict"], faults
            ),
        ],
    )


def _conclude(
    unsupported: Estimate, contradicted: Estimate, control: Estimate | None, is_retrieved: bool
) -> tuple[str, list[Highlight]]:
    """Word the judge's rates as its opinion. Warn only if the references fare clearly better."""
    opinion = (
        f"An entailment model doubts a claim in {flagging.format_rate(unsupported)} of the "
        f"outputs, and sees a contradiction in {flagging.format_rate(contradicted)}."
    )
    if control is None:
        text = (
            f"{opinion} That is its opinion: no reference shows how often it doubts sound text, so "
            "read the claims."
        )
        return text, [Highlight(text=text, level="note")] if unsupported.value else []
    text = f"{opinion} It doubts one in {flagging.format_rate(control)} of the references"
    if unsupported.ci and control.ci and unsupported.ci[0] > control.ci[1]:
        text += ", which is clearly less."
        return text, [Highlight(text=text)]
    if is_retrieved:  # a reference cannot rest on a passage that the system failed to find
        text += ", read against the same passages. Poor retrieval raises both, so read the claims."
        return text, [Highlight(text=text, level="note")] if unsupported.value else []
    return f"{text}, so it does not show that the outputs are less grounded than those.", []


def _read_retrieved(context: Context[GenerationPredictions]) -> list[list[list[str]]]:
    """Return the passages that a function returned, by seed and row, if those are the source."""
    if not isinstance(context.settings.llm.grounding, bool):
        return []
    notes = [
        note for seed in context.outputs.seeds if (note := seed.get_note(PASSAGES)) is not None
    ]
    if not any(map(any, notes)):
        return []
    return [[json.loads(cell or "[]") for cell in note] for note in notes]


def _collect_passages(context: Context[GenerationPredictions]) -> list[list[str]]:
    """Return each row's passages: its source, or those in the configured columns."""
    names, frame = context.settings.llm.grounding, context.rows.frame
    if isinstance(names, bool):
        if (sources := context.outputs.seeds[0].sources) is None:
            raise InputError("The function returned no passages, and data.text names no source.")
        return [[source] for source in sources]
    by_name = {normalise_name(name): name for name in frame.columns}
    cells = frame[[by_name[normalise_name(name)] for name in names]].fillna("").astype(str)
    return [
        [passage for cell in row for passage in _parse_passages(cell)] for row in cells.to_numpy()
    ]


def _parse_passages(cell: str) -> list[str]:
    """Parse a cell that holds one passage, or a JSON list of them."""
    try:
        parsed = json.loads(cell) if cell.startswith("[") else None
    except ValueError:
        parsed = None
    return list(map(str, parsed)) if isinstance(parsed, list) else [cell]


def _split_long_sentence(sentence: str) -> list[str]:
    """Split text that has no full stops, which the judge would otherwise truncate silently."""
    parts = -(-len(extract_words(sentence)) // (_WINDOW_WORDS // 2))
    gap = " " if sentence.count(" ") >= parts else ""
    units = np.array(sentence.split(" ") if gap else list(sentence), dtype=object)
    return [gap.join(part) for part in np.array_split(units, max(parts, 1))]


def _is_quoted(claim: str, window: str) -> bool:
    """Return whether the window holds the claim word for word."""
    return normalise_name(claim) in map(normalise_name, extract_claims(window))


def _word_overlap(claim: str, window: str) -> float:
    """Compute the share of a claim's words that the window has too."""
    claim_words = set(extract_words(claim))
    return len(claim_words.intersection(extract_words(window))) / max(len(claim_words), 1)


def _find_nearest_windows(claim: str, windows: Sequence[str]) -> list[str]:
    return sorted(windows, key=lambda window: -_word_overlap(claim, window))[:_MAX_WINDOWS]
