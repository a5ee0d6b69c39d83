"""Claims that a row's source does not support, or contradicts, by an entailment model."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from testonce.analyses.context import Context
from testonce.analyses.llm import flags
from testonce.analyses.llm.judges import entailment_judge
from testonce.analyses.llm.texts import sentences, words
from testonce.analyses.phrases import counted, note
from testonce.analyses.thinning import thinned
from testonce.core.arrays import Floats
from testonce.core.estimate import Estimate
from testonce.core.section import Highlight, Section
from testonce.data.table import folded
from testonce.metrics.generated import Generated

Entailment = Callable[[Sequence[tuple[str, str]]], Floats]
"""From pairs of a passage and a claim to the probabilities of entailment and contradiction."""
Verdict = Literal["supported", "unsupported", "contradicted"]

TITLE = "Grounding"
_WINDOW_WORDS = 120
_MOST_WINDOWS = 4
_FEWEST_WORDS = 3
_SURE = 0.5
_METHOD = (
    f"Each statement of {_FEWEST_WORDS} words or more is a claim. {{model}} reads it against the "
    f"{_MOST_WINDOWS} stretches of the source that share most words with it. The judge errs, most "
    "of all on arithmetic, on pronouns and on claims that join distant passages; it counts "
    "greetings and refusals as unsupported; and a supported claim can still be false."
)


def claims(output: str) -> list[str]:
    """A bare word or two states nothing that a judge could weigh without the question."""
    statements = [sentence for sentence in sentences(output) if not sentence.endswith(("?", "？"))]
    return [statement for statement in statements if len(words(statement)) >= _FEWEST_WORDS]


def windows(passage: str) -> list[str]:
    """Stretches of whole sentences that a judge can read at once. Neighbours overlap."""
    found: list[str] = []
    current: list[str] = []
    for piece in (piece for sentence in sentences(passage) for piece in _pieces(sentence)):
        if current and len(words(" ".join([*current, piece]))) > _WINDOW_WORDS:
            found.append(" ".join(current))
            current = current[-1:]
        current.append(piece)
    return [*found, " ".join(current)] if current else found


def judge_claims(
    cases: Iterable[tuple[Sequence[str], str]], entailment: Entailment
) -> list[dict[str, Verdict]]:
    """For each pair of a source's windows and an output, the verdict on each of its claims."""
    nearest = [
        {claim: _nearest(claim, stretches) for claim in claims(output)}
        for stretches, output in cases
    ]
    pairs = list(
        dict.fromkeys((w, claim) for case in nearest for claim, near in case.items() for w in near)
    )
    scores = dict(zip(pairs, entailment(pairs) if pairs else [], strict=True))

    def verdict(claim: str, near: list[str]) -> Verdict:
        # Judges doubt some sentences even where the source has them word for word.
        if any(scores[w, claim][0] >= _SURE or _quotes(claim, w) for w in near):
            return "supported"
        # Entailment models call any unrelated pair a contradiction, so it must be on the topic.
        if any(scores[w, claim][1] >= _SURE and _shared(claim, w) >= 0.5 for w in near):
            return "contradicted"
        return "unsupported"

    return [{claim: verdict(claim, near) for claim, near in case.items()} for case in nearest]


def grounding(context: Context[Generated], entailment: Entailment | None = None) -> Section:
    settings = context.settings.llm
    context, sampled = thinned(context, settings.rows)
    entailment = entailment or entailment_judge(settings.entailment_model)
    sources = [[w for passage in row for w in windows(passage)] for row in _passages(context)]
    judged = {}
    for name, seeds in flags.outputs_to_check(context).items():
        cases = [case for outputs in seeds for case in zip(sources, outputs, strict=True)]
        found = judge_claims(cases, entailment)
        judged[name] = [found[i : i + len(sources)] for i in range(0, len(found), len(sources))]

    def share_with(seeds: list[list[dict[str, Verdict]]], *verdicts: Verdict) -> Estimate:
        wanted = set(verdicts)
        return flags.share(context, [[wanted & {*row.values()} for row in s] for s in seeds])

    rates = {
        name: {
            "With a claim that is not supported": share_with(seeds, "unsupported", "contradicted"),
            "With one that is contradicted": share_with(seeds, "contradicted"),
        }
        for name, seeds in judged.items()
    }
    own = judged[context.outputs.name]
    if not any(row for seeds in judged.values() for seed in seeds for row in seed):
        reason = "No output makes a claim: each is empty, a question or a word or two."
        return Section(title=TITLE, status="not_applicable", text=[reason])
    lacking, contradicted = rates[context.outputs.name].values()
    conclusion = (
        f"{flags.in_percent(lacking)} of the outputs make a claim that their source does not "
        f"support, and {flags.in_percent(contradicted)} one that it contradicts."
    )
    silent, sourceless = sum(not row for row in own[0]), sum(not row for row in sources)
    remarks = note(
        f"{counted(silent, 'output')} with no claim cannot be flagged." if silent else None,
        f"{counted(sourceless, 'row')} with no source can support none." if sourceless else None,
        sampled,
    )
    faults = [
        (int(row), claim, verdict)
        for seed in own
        for row, verdicts in zip(context.outputs.sample.rows, seed, strict=True)
        for claim, verdict in verdicts.items()
        if verdict != "supported"
    ]
    faults.sort(key=lambda fault: fault[2] != "contradicted")
    return Section(
        title=TITLE,
        text=[conclusion, _METHOD.format(model=settings.entailment_model)],
        highlights=[Highlight(text=conclusion)] if lacking.value else [],
        tables=[
            flags.rates_table("Share of outputs", rates, remarks),
            *flags.examples("Claims without support", ["Row", "Claim", "Verdict"], faults),
        ],
    )


def _passages(context: Context[Generated]) -> list[list[str]]:
    """Each row's passages: its source, or the cells of the columns that were named."""
    names, frame = context.settings.llm.grounding, context.rows.frame
    if isinstance(names, bool):
        sources = context.outputs.seeds[0].sources
        assert sources is not None  # checked before the run
        return [[source] for source in sources]
    by_name = {folded(name): name for name in frame.columns}
    cells = frame[[by_name[folded(name)] for name in names]].fillna("").astype(str)
    return [[passage for cell in row for passage in _listed(cell)] for row in cells.to_numpy()]


def _listed(cell: str) -> list[str]:
    """A cell holds one passage, or a JSON list of them."""
    try:
        parsed = json.loads(cell) if cell.startswith("[") else None
    except ValueError:
        parsed = None
    return list(map(str, parsed)) if isinstance(parsed, list) else [cell]


def _pieces(sentence: str) -> list[str]:
    """Text without full stops is cut, so that the judge does not cut it unseen."""
    parts = -(-len(words(sentence)) // (_WINDOW_WORDS // 2))
    gap = " " if sentence.count(" ") >= parts else ""
    units = np.array(sentence.split(" ") if gap else list(sentence), dtype=object)
    return [gap.join(part) for part in np.array_split(units, max(parts, 1))]


def _quotes(claim: str, window: str) -> bool:
    return folded(claim) in map(folded, claims(window))


def _shared(claim: str, window: str) -> float:
    """The share of a claim's words that the window has too."""
    own = set(words(claim))
    return len(own.intersection(words(window))) / max(len(own), 1)


def _nearest(claim: str, stretches: Sequence[str]) -> list[str]:
    return sorted(stretches, key=lambda window: -_shared(claim, window))[:_MOST_WINDOWS]
