"""Report how often generated text has each flaw, with examples and a review sheet."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from testonce.config.analyses import ErrorSettings
from testonce.core.estimate import Estimate
from testonce.core.format import (
    format_count,
    format_percent,
    join_names,
    join_sentences,
    with_interval,
)
from testonce.core.section import Cell, Highlight, ResultTable, Section
from testonce.inspection.context import Context, subsample
from testonce.inspection.rates import estimate_rate
from testonce.inspection.review_results import summarise_review
from testonce.inspection.review_sheet import (
    build_review_columns,
    sample_for_review,
    to_review_table,
)
from testonce.inspection.tables import list_row_ids
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.generation.analyses.mentions import NameFinder, Span
from testonce.tasks.generation.analyses.text_flaws import (
    EMPTY,
    NAME,
    NEED_SOURCE,
    RULES,
    Conventions,
    FlawDetector,
)
from testonce.tasks.text.text_diff import mark_span, name_row
from testonce.utils.pii import excerpt, mask

_REVIEW_CODES = [*RULES, "contradiction", "poor style", "other", "no error"]
_EXAMPLES_PER_FLAW = 3
_CONTEXT_CHARACTERS = 200
_MIN_NOTABLE_SHARE = 0.05

Flaws = list[dict[str, Span]]
"""For each row, the place of each flaw by its code."""


def analyse_generation_errors(context: Context[GenerationPredictions]) -> Section:
    """Find the flaws in every system's outputs, and tabulate their rates."""
    context = _use_generation_codes(context)
    reviewed = summarise_review(context, None)
    context, sampled = subsample(context, context.settings.errors.max_rows)
    outputs = context.outputs
    first = outputs.seeds[0]
    sources = None if first.sources is None else first.sources.tolist()
    conventions = Conventions.of([texts[0] for texts in first.references], sources)
    codes, unmeasured = _select_measurable_codes(first, conventions.names)
    flaws = _find_flaws(context, conventions)
    rates = {
        system: {code: _estimate_flaw_rate(context, seeds, code) for code in codes}
        for system, seeds in flaws.items()
    }
    system_flaws = flaws[outputs.name][0]
    text, highlights = _summarise(outputs.name, rates[outputs.name], system_flaws)
    tables = [
        _tabulate_rates(rates),
        _tabulate_rules(codes),
        _tabulate_examples(context, system_flaws, codes),
        _build_review_sheet(context, system_flaws),
    ]
    return Section(
        title="Generation errors",
        text=[
            *(reviewed.text if reviewed else []),
            join_sentences(text, unmeasured, sampled) or "",
        ],
        highlights=[*highlights, *_warn_of_other_empty_systems(outputs.name, rates)],
        tables=[table for table in (*tables, *(reviewed.tables if reviewed else [])) if table.rows],
    )


def _use_generation_codes(
    context: Context[GenerationPredictions],
) -> Context[GenerationPredictions]:
    """Replace the default error categories, which are those of classifiers."""
    errors = context.settings.errors
    if errors.categories != ErrorSettings().categories:
        return context
    errors = errors.model_copy(update={"categories": _REVIEW_CODES})
    return replace(context, settings=context.settings.model_copy(update={"errors": errors}))


def _select_measurable_codes(
    payload: GenerationPredictions, names: NameFinder | None
) -> tuple[list[str], str | None]:
    """Return the flaws that can be looked for, and a sentence on any that cannot."""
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


def _find_flaws(
    context: Context[GenerationPredictions], conventions: Conventions
) -> dict[str, list[Flaws]]:
    """Find the flaws of every output, by system and seed."""
    systems, first = context.outputs.systems, context.outputs.seeds[0]
    by_system: dict[str, list[Flaws]] = {
        name: [[] for _ in seeds] for name, seeds in systems.items()
    }
    for row in range(len(first)):
        source = None if first.sources is None else first.sources[row]
        detector = FlawDetector(first.references[row], source, conventions)
        for name, seeds in systems.items():
            for flaws, payload in zip(by_system[name], seeds.values(), strict=True):
                flaws.append(detector.find_flaws(payload.hypotheses[row]))
    return by_system


def _estimate_flaw_rate(
    context: Context[GenerationPredictions], seeds: Sequence[Flaws], code: str
) -> Estimate:
    flags = [np.array([code in row for row in flaws]) for flaws in seeds]
    return estimate_rate(flags, context.outputs.sample, context.metric_settings)


def _summarise(
    system: str, rates: dict[str, Estimate], flaws: Flaws
) -> tuple[str, list[Highlight]]:
    caution = (
        "The rules are heuristics: they miss what needs understanding, such as a contradiction, "
        "and flag some sound outputs."
    )
    flagged = sum(map(bool, flaws))
    if not flagged:
        return f"No rule flags any output of {system}. {caution}", []
    values = {code: rate.value for code, rate in rates.items() if rate.value}
    ranked = sorted(values, key=lambda code: -values[code])
    shares = join_names([f"{code} ({format_percent(values[code])})" for code in ranked[:3]])
    text = (
        f"Rules flag {flagged:,} of the {format_count(len(flaws), 'output')} of {system}, most "
        "often"
    )
    highlights = [
        Highlight(
            text=f"{with_interval(rates[code], format_percent)} of the outputs of {system} are "
            + ("empty." if code == EMPTY else f"flagged by a heuristic for: {code}."),
            level="warning" if code == EMPTY else "note",
        )
        for code in ranked
        if code == EMPTY or values[code] >= _MIN_NOTABLE_SHARE
    ]
    return f"{text} for: {shares}. {caution}", highlights


def _warn_of_other_empty_systems(
    first: str, rates: dict[str, dict[str, Estimate]]
) -> list[Highlight]:
    """Warn of other systems' empty outputs, which would otherwise pass for bad writing."""
    shares = [
        f"{system} ({format_percent(share)})"
        for system, by_code in rates.items()
        if system != first and (share := by_code[EMPTY].value)
    ]
    return [Highlight(text=f"There are empty outputs from {join_names(shares)}.")] if shares else []


def _tabulate_rates(rates: dict[str, dict[str, Estimate]]) -> ResultTable:
    codes = list(next(iter(rates.values())))
    rates = {
        name: {code: _scale_to_percent(by_code[code]) for code in codes}
        for name, by_code in rates.items()
    }
    if len(rates) < len(codes):
        columns = ["Flaw", *rates]
        rows: list[list[Cell]] = [
            [code, *(by_code[code] for by_code in rates.values())] for code in codes
        ]
    else:
        columns = ["System", *(code.capitalize() for code in codes)]
        rows = [[system, *by_code.values()] for system, by_code in rates.items()]
    title = "Outputs flagged by heuristics, in percent"
    return ResultTable(name="flaw_rates", title=title, columns=columns, rows=rows)


def _scale_to_percent(share: Estimate) -> Estimate:
    """Turn a share into percent, since most flaws are too rare for three decimals of a share."""
    value = None if share.value is None else 100 * share.value
    ci = None if share.ci is None else (100 * share.ci[0], 100 * share.ci[1])
    return Estimate(value=value, ci=ci, method=share.method, n=share.n, reason=share.reason)


def _tabulate_rules(codes: list[str]) -> ResultTable:
    rows: list[list[Cell]] = [[code, RULES[code]] for code in codes]
    return ResultTable(
        name="flaw_rules", title="The heuristics", columns=["Flaw", "Rule"], rows=rows
    )


def _tabulate_examples(
    context: Context[GenerationPredictions], flaws: Flaws, codes: list[str]
) -> ResultTable:
    outputs = context.outputs
    payload = outputs.seeds[0]
    inputs = {"Reference": [texts[0] for texts in payload.references]}
    if payload.sources is not None:
        inputs = {"Source": payload.sources.tolist()} | inputs
    rows: list[list[Cell]] = [
        [
            code,
            name_row(outputs, row),
            *(excerpt(texts[row], 2 * _CONTEXT_CHARACTERS) for texts in inputs.values()),
            _quote_flaw(payload.hypotheses[row], flaws[row][code]),
        ]
        for code in codes
        for row in _shuffle_flagged_rows(flaws, code)[:_EXAMPLES_PER_FLAW]
    ]
    return ResultTable(
        name="flaw_examples",
        title=f"Flagged outputs of {outputs.name}",
        columns=["Flaw", "Row" if outputs.ids is None else "Id", *inputs, "Output"],
        rows=rows,
        note="They are drawn at random. Underlined is what the rule found.",
        quotes_rows=True,
    )


def _quote_flaw(text: str, span: Span) -> Cell:
    if span[0] == span[1] or mask(text) != text:  # masking would move the span
        return excerpt(text, 2 * _CONTEXT_CHARACTERS)
    return mark_span(text, *span, _CONTEXT_CHARACTERS)


def _shuffle_flagged_rows(flaws: Flaws, code: str) -> list[int]:
    rows = [row for row, row_flaws in enumerate(flaws) if code in row_flaws]
    return list(np.random.default_rng(1).permutation(rows).tolist())


def _sample_rows(flaws: Flaws, size: int) -> dict[int, str]:
    """Sample rows for review.

    At least half are drawn from all outputs, since no rule finds a contradiction or poor style.
    """
    shuffled = np.random.default_rng(0).permutation(len(flaws)).tolist()
    in_turn = chain.from_iterable(
        zip_longest(*(_shuffle_flagged_rows(flaws, code) for code in RULES))
    )
    flagged = ((row, "flagged") for row in in_turn if row is not None)
    return sample_for_review(shuffled, size, [(flagged, size // 2)])


def _build_review_sheet(context: Context[GenerationPredictions], flaws: Flaws) -> ResultTable:
    outputs, payload = context.outputs, context.outputs.seeds[0]
    sampled = _sample_rows(flaws, context.settings.errors.sample)
    rows = np.array(list(sampled), dtype=np.intp)
    columns = list_row_ids(outputs, rows)
    if payload.sources is not None:
        columns["source"] = payload.sources[rows].tolist()
    columns["reference"] = ["\n".join(texts) for texts in payload.references[rows]]
    columns["output"] = payload.hypotheses[rows].tolist()
    columns |= build_review_columns(outputs.partition, list(sampled.values()))
    columns["tags"] = ["; ".join(code for code in RULES if code in flaws[row]) for row in rows]
    return to_review_table(columns, context.settings.errors.categories)
