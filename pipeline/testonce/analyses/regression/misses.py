"""The rows that are missed by most, and the rules that mark them out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from testonce.analyses.cells import as_rows, identities, summaries
from testonce.analyses.context import Context
from testonce.analyses.phrases import counted, note, number, percent
from testonce.analyses.rates import as_binary
from testonce.analyses.slices import slices
from testonce.analyses.thinning import thinned
from testonce.core.section import Highlight, Section, Table
from testonce.metrics.regression import Regressed

_TITLE = "Errors"
_EXAMPLES = 10
_LARGE = 0.8
"""The quantile of the errors' sizes above which slices count one as an error."""
_FEW = 0.01
_DOMINANT = 0.5
_ROWS_TO_WARN = 100


def largest_misses(context: Context[Regressed]) -> Section:
    context, sampled = thinned(context, context.settings.errors.max_rows)
    deployed, outputs = context.outputs.seeds[0], context.outputs
    sizes = np.abs(deployed.errors)
    if not sizes.any():
        return Section(title=_TITLE, text=["Every prediction is exact."])
    ranked = np.argsort(-sizes, kind="stable")
    weights = 1.0 if outputs.sample.weights is None else outputs.sample.weights
    squares, few = weights * (sizes / sizes.max()) ** 2, math.ceil(_FEW * len(sizes))
    share = float(squares[ranked[:few]].sum() / squares.sum())
    finding = (
        f"{percent(share)} of the squared error comes from the worst {few:,} of "
        f"{counted(len(sizes), 'row')}."
    )
    dominant = share >= _DOMINANT and len(sizes) >= _ROWS_TO_WARN
    advice = "Check those targets, and read the mean absolute error too." if dominant else None

    worst = ranked[: min(_EXAMPLES, np.count_nonzero(sizes))]
    columns = identities(outputs, worst) | {
        "target": deployed.target[worst].tolist(),
        "prediction": deployed.prediction[worst].tolist(),
        "error": deployed.errors[worst].tolist(),
    }
    columns |= summaries(context.rows, worst)
    table = Table(
        name="largest_errors",
        title="The largest errors",
        columns=[heading.capitalize() for heading in columns],
        rows=as_rows(columns),
        quotes_rows=True,
    )
    return Section(
        title=_TITLE,
        text=[note(finding, advice, sampled) or ""],
        highlights=[Highlight(text=f"{finding} {advice}", level="note")] if dominant else [],
        tables=[table],
    )


def weak_slices(context: Context[Regressed]) -> Section:
    """The slices of classification, where an error is a miss among the largest fifth."""
    outputs = context.outputs
    sizes = np.abs(outputs.seeds[0].errors)
    least = float(np.quantile(sizes, _LARGE))
    missed = as_binary(np.zeros(len(sizes), dtype=bool), sizes > least)
    untyped: Any = outputs
    as_classes: Any = replace(
        context, outputs=replace(untyped, systems={outputs.name: {0: missed}})
    )
    section = slices(as_classes)
    if section.status != "done":
        return section
    meaning = f"An error here is a miss by more than {number(least)}, as the worst fifth are."
    return section.model_copy(
        update={
            "text": [f"{section.text[0]} {meaning}", *section.text[1:]],
            "highlights": [
                each.model_copy(update={"text": f"{each.text} {meaning}"})
                for each in section.highlights
            ],
        }
    )
