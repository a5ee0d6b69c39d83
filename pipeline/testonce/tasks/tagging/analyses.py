"""Analyse tagged entities: by type, by kind of error, and by whether training held them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_number, format_percent, with_interval
from testonce.core.section import (
    Cell,
    Highlight,
    IntervalChart,
    MatrixChart,
    ResultTable,
    Section,
)
from testonce.inspection.context import Context
from testonce.inspection.tables import list_row_ids, to_rows
from testonce.metrics.tagging import TaggingPredictions
from testonce.runtime.entities import Entity, join_items, split_items, write_tags
from testonce.stats.estimates import estimate

ErrorKind = Literal["missed", "spurious", "wrong type", "wrong boundary", "wrong type and boundary"]
ERROR_KINDS: tuple[ErrorKind, ...] = get_args(ErrorKind)

_MAX_DRAWN = 30
_MAX_MATRIX_TYPES = 20
_MAX_LENGTH = 4
_MAX_EXAMPLES = 8  # of each kind
_CONTEXT_TOKENS = 6
_NO_ENTITY = "(none)"

TaggingContext = Context[TaggingPredictions]


class TaggingError(NamedTuple):
    """A true entity that was not predicted as it is, or a predicted one that touches none."""

    row: int
    kind: ErrorKind
    true: Entity | None
    predicted: Entity | None


def sort_errors(payload: TaggingPredictions) -> Iterator[TaggingError]:
    """Yield one error for each true entity that is not found, and for each spurious one.

    A true entity is paired with the prediction that overlaps it, one of its own type first and
    then the one that shares the most tokens. So an entity that is cut in two is one error.
    """
    for row, (true, predicted) in enumerate(payload.entities):
        for entity in sorted(true - predicted):
            touching = [each for each in sorted(predicted) if _overlap(each, entity) > 0]
            if not touching:
                yield TaggingError(row, "missed", entity, None)
                continue
            best = max(touching, key=lambda p: (p.type == entity.type, _overlap(p, entity)))
            kind: ErrorKind = "wrong type" if best[:2] == entity[:2] else "wrong type and boundary"
            yield TaggingError(
                row, "wrong boundary" if best.type == entity.type else kind, entity, best
            )
        for entity in sorted(predicted - true):
            if all(_overlap(each, entity) <= 0 for each in true):
                yield TaggingError(row, "spurious", None, entity)


def _overlap(a: Entity, b: Entity) -> int:
    return min(a.end, b.end) - max(a.start, b.start)


def _read_tokens(context: TaggingContext) -> list[list[str]] | None:
    if not (columns := context.rows.roles.named("text")):
        return None
    return [split_items(cell) for cell in context.rows.frame[columns[0]].fillna("").tolist()]


def _measure_part(
    context: TaggingContext, keep: Callable[[int, Entity], Entity | None]
) -> list[Cell]:
    """Return the count of true entities, precision, recall and F1, on what `keep` leaves."""
    deployed = context.outputs.seeds[0]
    sides: list[list[str]] = [[], []]
    for row, pair in enumerate(deployed.entities):
        for side, entities in zip(sides, pair, strict=True):
            kept = [new for entity in entities if (new := keep(row, entity)) is not None]
            side.append(join_items(write_tags(kept, max((e.end for e in kept), default=1))))
    target, prediction = (np.array(side, dtype=object) for side in sides)
    part = replace(deployed, target=target, prediction=prediction, scheme=None)
    metrics = {name: context.metrics[name] for name in ("precision", "recall", "f1")}
    found = estimate(metrics, [part], context.outputs.sample, context.metric_settings)
    return [int(part.counts[:, :2].sum()), *found.values()]


_PART_COLUMNS = ["True entities", "Precision", "Recall", "F1"]


def analyse_types(context: TaggingContext) -> Section:
    """List the types from the weakest up, and measure entities by their length."""
    title, outputs = "Entity types, the weakest first", context.outputs
    deployed = outputs.seeds[0]
    by_type = {name: metric for name, metric in context.metrics.items() if "/" in name}
    found = estimate(by_type, [deployed], outputs.sample, context.metric_settings)
    hits, misses, alarms = deployed.counts.sum(axis=0).tolist()
    sizes = {x: (hits[i] + misses[i], hits[i] + alarms[i]) for i, x in enumerate(deployed.types)}
    f1 = {name: found[f"f1/{name}"] for name in deployed.types if sizes[name][0]}
    if not (order := sorted(f1, key=lambda name: (f1[name].value, -sizes[name][0]))):
        return Section.not_applicable(title, "These sentences have no entity of a known type.")
    overall = context.metrics["f1"].value(deployed, outputs.sample.weights) or 0.0
    weakest = f1[order[0]]
    finding = (
        f"The weakest type, {order[0]!r}, has an F1 of {with_interval(weakest)} on "
        f"{format_count(sizes[order[0]][0], 'entity', 'entities')}, against "
        f"{format_number(overall)} on all."
    )
    types = ResultTable(
        name="types",
        title=title,
        columns=["Type", "True entities", "Predicted entities", "Precision", "Recall", "F1"],
        rows=[[x, *sizes[x], found[f"precision/{x}"], found[f"recall/{x}"], f1[x]] for x in order],
    )
    chart = IntervalChart(
        name="f1_by_type",
        title="F1 by type",
        x_label="F1",
        labels=order[:_MAX_DRAWN],
        estimates=[f1[name] for name in order[:_MAX_DRAWN]],
        reference=overall,
        note="The reference line is the F1 of all entities.",
    )
    is_behind = weakest.ci is not None and weakest.ci[1] < 0.75 * overall
    return Section(
        title=title,
        text=[finding],
        highlights=[Highlight(text=finding)] if is_behind else [],
        charts=[chart],
        tables=[types, _tabulate_lengths(context)],
    )


def _tabulate_lengths(context: TaggingContext) -> ResultTable:
    def measure(length: int) -> list[Cell]:
        name = f"{length} or more" if length == _MAX_LENGTH else str(length)
        return [
            name,
            *_measure_part(
                context, lambda _, e: e if min(e.end - e.start, _MAX_LENGTH) == length else None
            ),
        ]

    return ResultTable(
        name="lengths",
        title="By the length of the entity",
        columns=["Tokens", *_PART_COLUMNS],
        rows=[row for row in map(measure, range(1, _MAX_LENGTH + 1)) if row[1]],
    )


def analyse_tagging_errors(context: TaggingContext) -> Section:
    """Sort each system's errors into kinds, and show some of the first system's."""
    outputs, deployed = context.outputs, context.outputs.seeds[0]
    errors = list(sort_errors(deployed))
    if not errors:
        return Section(title="Errors", text=["Every entity is found, and no other."])
    kinds = Counter(error.kind for error in errors)
    listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    untyped = _measure_part(context, lambda _, entity: entity._replace(type="any"))[-1]
    assert isinstance(untyped, Estimate)
    text = [
        f"There are {format_count(len(errors), 'error')}: {listed}.",
        f"If types are ignored, so that only boundaries count, F1 is {with_interval(untyped)}.",
    ]
    by_system = {
        name: Counter(error.kind for error in sort_errors(next(iter(seeds.values()))))
        for name, seeds in outputs.systems.items()
    }
    headings = [kind.capitalize() for kind in ERROR_KINDS]
    by_type = Counter(((e.true or e.predicted or Entity(0, 0, "")).type, e.kind) for e in errors)
    tables = [
        ResultTable(
            name="kinds",
            title="Errors by kind",
            columns=["System", *headings],
            rows=[[name, *(own[kind] for kind in ERROR_KINDS)] for name, own in by_system.items()],
            note="Each true entity that is not found is one error. A spurious entity shares no "
            "token with a true one.",
        ),
        ResultTable(
            name="kinds_by_type",
            title=f"Errors of {outputs.name} by type",
            columns=["Type", *headings],
            rows=[[x, *(by_type[x, kind] for kind in ERROR_KINDS)] for x in deployed.all_types],
        ),
    ]
    if (tokens := _read_tokens(context)) is not None:
        tables.append(_list_examples(context, errors, tokens))
    return Section(
        title="Errors", text=text, charts=[*_plot_confusion(deployed, errors)], tables=tables
    )


def _plot_confusion(
    payload: TaggingPredictions, errors: Sequence[TaggingError]
) -> Iterator[MatrixChart]:
    names = [*payload.all_types, _NO_ENTITY]
    if len(payload.all_types) > _MAX_MATRIX_TYPES:
        return
    counts = np.diag([*payload.counts[:, 0].sum(axis=0), 0.0])
    for error in errors:
        true, predicted = (names.index(e.type) if e else -1 for e in (error.true, error.predicted))
        counts[true, predicted] += 1
    yield MatrixChart(
        name="confusion",
        title="Entities by true and predicted type",
        x_label="Predicted",
        y_label="True",
        labels=names,
        counts=counts.tolist(),
        note="The diagonal includes entities of the right type with a wrong boundary.",
    )


def _list_examples(
    context: TaggingContext, errors: Sequence[TaggingError], tokens: list[list[str]]
) -> ResultTable:
    """List errors of every kind, the phrases that fail most often first."""

    def quote(row: int, entity: Entity | None) -> str | None:
        return entity and f"{' '.join(tokens[row][entity.start : entity.end])} ({entity.type})"

    def surround(error: TaggingError) -> str:
        spans = [entity for entity in (error.true, error.predicted) if entity]
        start = max(min(each.start for each in spans) - _CONTEXT_TOKENS, 0)
        end, words = max(each.end for each in spans) + _CONTEXT_TOKENS, tokens[error.row]
        return "… " * (start > 0) + " ".join(words[start:end]) + " …" * (end < len(words))

    keys = [(e.kind, quote(e.row, e.true), quote(e.row, e.predicted)) for e in errors]
    first, repeats = dict(zip(keys[::-1], errors[::-1], strict=True)), Counter(keys).most_common()
    shown = [
        pair
        for kind in ERROR_KINDS
        for pair in [p for p in repeats if p[0][0] == kind][:_MAX_EXAMPLES]
    ]
    columns = list_row_ids(context.outputs, np.array([first[key].row for key, _ in shown], np.intp))
    columns |= {
        "kind": [key[0] for key, _ in shown],
        "true": [key[1] for key, _ in shown],
        "predicted": [key[2] for key, _ in shown],
        "times": [count for _, count in shown],
        "context": [surround(first[key]) for key, _ in shown],
    }
    return ResultTable(
        name="examples",
        title="The commonest errors of each kind",
        columns=[heading.capitalize() for heading in columns],
        rows=to_rows(columns),
        quotes_rows=True,
    )


def analyse_unseen_entities(context: TaggingContext) -> Section:
    """Measure entities apart by whether their phrase is an entity in the training data."""
    title, known = "Seen and unseen entities", context.outputs.seeds[0].training_entities
    if known is None or (tokens := _read_tokens(context)) is None:
        reason = "The training data is unknown. Name its CoNLL files in tagging.train."
        return Section.not_applicable(title, reason)

    def is_seen(row: int, entity: Entity) -> bool:
        return " ".join(tokens[row][entity.start : entity.end]).lower() in known

    seen = _measure_part(context, lambda row, e: e if is_seen(row, e) else None)
    unseen = _measure_part(context, lambda row, e: None if is_seen(row, e) else e)
    (n_seen, _, old, _), (n_unseen, _, new, _) = seen, unseen
    assert isinstance(n_seen, int) and isinstance(n_unseen, int)
    assert isinstance(old, Estimate) and isinstance(new, Estimate)
    finding = (
        f"Recall is {with_interval(new)} on the {n_unseen:,} entities that training lacks "
        f"({format_percent(n_unseen / max(n_seen + n_unseen, 1))}), and {with_interval(old)} on "
        f"the {n_seen:,} that it holds."
    )
    table = ResultTable(
        name="seen",
        title=title,
        columns=["Entities", *_PART_COLUMNS],
        rows=[["seen", *seen], ["unseen", *unseen]],
        note="A phrase is seen if it is an entity of any type in training, whatever its case.",
    )
    is_behind = old.ci is not None and new.ci is not None and new.ci[1] < old.ci[0]
    highlights = [Highlight(text=finding)] if is_behind else []
    return Section(title=title, text=[finding], highlights=highlights, tables=[table])
