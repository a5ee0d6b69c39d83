"""How often generated text has each flaw that rules see, with examples and a review sheet."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from testonce.analyses.cells import identities
from testonce.analyses.context import Context
from testonce.analyses.marking import pointed_at, row_name
from testonce.analyses.masking import excerpt, mask
from testonce.analyses.phrases import counted, joined, note, percent, with_interval
from testonce.analyses.rates import rate
from testonce.analyses.review_results import review_results
from testonce.analyses.review_sheet import remarks_to_fill, sample_for_review, sheet_of
from testonce.analyses.text_flaws import EMPTY, NAME, NEED_SOURCE, RULES, Names, Segment, Span
from testonce.analyses.thinning import thinned
from testonce.config.slicing import ErrorSettings
from testonce.core.estimate import Estimate
from testonce.core.section import Cell, Highlight, Section, Table
from testonce.metrics.generated import Generated

CODES = [*RULES, "contradiction", "poor style", "other", "no error"]
_EXAMPLES = 3
_REACH = 200
_NOTABLE = 0.05

Flaws = list[dict[str, Span]]
"""For each row, the place of each flaw by its code."""


def generation_errors(context: Context[Generated]) -> Section:
    context = _with_our_codes(context)
    reviewed = review_results(context, None)
    context, sampled = thinned(context, context.settings.errors.max_rows)
    outputs = context.outputs
    first = outputs.seeds[0]
    names = None
    if first.sources is not None:
        names = Names.of([texts[0] for texts in first.references], first.sources.tolist())
    codes, unmeasured = _measurable(first, names)
    flaws = _flaws(context, names)
    rates = {
        system: {code: _rate(context, seeds, code) for code in codes}
        for system, seeds in flaws.items()
    }
    own = flaws[outputs.name][0]
    text, highlights = _conclusion(outputs.name, rates[outputs.name], own)
    tables = [_rates(rates), _rules(codes), _examples(context, own, codes), _sheet(context, own)]
    return Section(
        title="Generation errors",
        text=[*(reviewed.text if reviewed else []), note(text, unmeasured, sampled) or ""],
        highlights=[*highlights, *_empty_elsewhere(outputs.name, rates)],
        tables=[table for table in (*tables, *(reviewed.tables if reviewed else [])) if table.rows],
    )


def _with_our_codes(context: Context[Generated]) -> Context[Generated]:
    """The default coding scheme is that of classifiers."""
    errors = context.settings.errors
    if errors.categories != ErrorSettings().categories:
        return context
    errors = errors.model_copy(update={"categories": CODES})
    return replace(context, settings=context.settings.model_copy(update={"errors": errors}))


def _measurable(payload: Generated, names: Names | None) -> tuple[list[str], str | None]:
    if payload.sources is None:
        return [code for code in RULES if code not in NEED_SOURCE], (
            "Copying and unsupported numbers, dates and names were not looked for: they need the "
            "source text, in generation.source or data.text."
        )
    if names is None:
        return [code for code in RULES if code != NAME], (
            "Unsupported names were not looked for, as capitals do not mark names in these texts."
        )
    return list(RULES), None


def _flaws(context: Context[Generated], names: Names | None) -> dict[str, list[Flaws]]:
    """By system and seed."""
    systems, first = context.outputs.systems, context.outputs.seeds[0]
    found: dict[str, list[Flaws]] = {name: [[] for _ in seeds] for name, seeds in systems.items()}
    for row in range(len(first)):
        source = None if first.sources is None else first.sources[row]
        segment = Segment(first.references[row], source, names)
        for name, seeds in systems.items():
            for flaws, payload in zip(found[name], seeds.values(), strict=True):
                flaws.append(segment.flaws(payload.hypotheses[row]))
    return found


def _rate(context: Context[Generated], seeds: Sequence[Flaws], code: str) -> Estimate:
    flags = [np.array([code in row for row in flaws]) for flaws in seeds]
    return rate(flags, context.outputs.sample, context.measuring)


def _conclusion(
    system: str, rates: dict[str, Estimate], flaws: Flaws
) -> tuple[str, list[Highlight]]:
    caution = (
        "The rules are heuristics: they miss what needs understanding, such as a contradiction, "
        "and flag some sound outputs."
    )
    flagged = sum(map(bool, flaws))
    if not flagged:
        return f"No rule flags any output of {system}. {caution}", []
    values = {code: found.value for code, found in rates.items() if found.value}
    ranked = sorted(values, key=lambda code: -values[code])
    shares = joined([f"{code} ({percent(values[code])})" for code in ranked[:3]])
    text = f"Rules flag {flagged:,} of the {counted(len(flaws), 'output')} of {system}, most often"
    highlights = [
        Highlight(
            text=f"{with_interval(rates[code], percent)} of the outputs of {system} are "
            + ("empty." if code == EMPTY else f"flagged by a heuristic for: {code}."),
            level="warning" if code == EMPTY else "note",
        )
        for code in ranked
        if code == EMPTY or values[code] >= _NOTABLE
    ]
    return f"{text} for: {shares}. {caution}", highlights


def _empty_elsewhere(first: str, rates: dict[str, dict[str, Estimate]]) -> list[Highlight]:
    """A system that failed to answer would otherwise pass for one that writes badly."""
    shares = [
        f"{system} ({percent(share)})"
        for system, found in rates.items()
        if system != first and (share := found[EMPTY].value)
    ]
    return [Highlight(text=f"There are empty outputs from {joined(shares)}.")] if shares else []


def _rates(rates: dict[str, dict[str, Estimate]]) -> Table:
    codes = list(next(iter(rates.values())))
    rates = {name: {code: _in_percent(of[code]) for code in codes} for name, of in rates.items()}
    if len(rates) < len(codes):
        columns = ["Flaw", *rates]
        rows: list[list[Cell]] = [[code, *(of[code] for of in rates.values())] for code in codes]
    else:
        columns = ["System", *(code.capitalize() for code in codes)]
        rows = [[system, *found.values()] for system, found in rates.items()]
    title = "Outputs flagged by heuristics, in percent"
    return Table(name="flaw_rates", title=title, columns=columns, rows=rows)


def _in_percent(share: Estimate) -> Estimate:
    """Most flaws are too rare for three decimals of a share."""
    value = None if share.value is None else 100 * share.value
    ci = None if share.ci is None else (100 * share.ci[0], 100 * share.ci[1])
    return Estimate(value=value, ci=ci, method=share.method, n=share.n, reason=share.reason)


def _rules(codes: list[str]) -> Table:
    rows: list[list[Cell]] = [[code, RULES[code]] for code in codes]
    return Table(name="flaw_rules", title="The heuristics", columns=["Flaw", "Rule"], rows=rows)


def _examples(context: Context[Generated], flaws: Flaws, codes: list[str]) -> Table:
    outputs = context.outputs
    payload = outputs.seeds[0]
    given = {"Reference": [texts[0] for texts in payload.references]}
    if payload.sources is not None:
        given = {"Source": payload.sources.tolist()} | given
    rows: list[list[Cell]] = [
        [
            code,
            row_name(outputs, row),
            *(excerpt(texts[row], 2 * _REACH) for texts in given.values()),
            _shown(payload.hypotheses[row], flaws[row][code]),
        ]
        for code in codes
        for row in _flagged(flaws, code)[:_EXAMPLES]
    ]
    return Table(
        name="flaw_examples",
        title=f"Flagged outputs of {outputs.name}",
        columns=["Flaw", "Row" if outputs.ids is None else "Id", *given, "Output"],
        rows=rows,
        note="They are drawn at random. Underlined is what the rule found.",
        quotes_rows=True,
    )


def _shown(text: str, span: Span) -> Cell:
    if span[0] == span[1] or mask(text) != text:  # masking would move the span
        return excerpt(text, 2 * _REACH)
    return pointed_at(text, *span, _REACH)


def _flagged(flaws: Flaws, code: str) -> list[int]:
    rows = [row for row, found in enumerate(flaws) if code in found]
    return list(np.random.default_rng(1).permutation(rows).tolist())


def _sample(flaws: Flaws, size: int) -> dict[int, str]:
    """At least half are drawn from all outputs: no rule finds a contradiction or poor style."""
    shuffled = np.random.default_rng(0).permutation(len(flaws)).tolist()
    in_turn = chain.from_iterable(zip_longest(*(_flagged(flaws, code) for code in RULES)))
    flagged = ((row, "flagged") for row in in_turn if row is not None)
    return sample_for_review(shuffled, size, [(flagged, size // 2)])


def _sheet(context: Context[Generated], flaws: Flaws) -> Table:
    outputs, payload = context.outputs, context.outputs.seeds[0]
    sampled = _sample(flaws, context.settings.errors.sample)
    rows = np.array(list(sampled), dtype=np.intp)
    columns = identities(outputs, rows)
    if payload.sources is not None:
        columns["source"] = payload.sources[rows].tolist()
    columns["reference"] = ["\n".join(texts) for texts in payload.references[rows]]
    columns["output"] = payload.hypotheses[rows].tolist()
    columns |= remarks_to_fill(outputs.partition, list(sampled.values()))
    columns["tags"] = ["; ".join(code for code in RULES if code in flaws[row]) for row in rows]
    return sheet_of(columns, context.settings.errors.categories)
