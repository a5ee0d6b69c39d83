"""Show the score of each fold of a cross-validation on its own."""

import numpy as np

from testonce.core.format import format_number
from testonce.core.outputs import Outputs, P
from testonce.core.section import Cell, ResultTable, Section
from testonce.metrics.base import Metric

_TITLE = "Folds"
_MAX_FOLDS = 100


def build_folds_section(metric: Metric[P], outputs: Outputs[P]) -> Section:
    """Tabulate the primary metric by fold, for each system's first seed."""
    sample, systems = outputs.sample, outputs.first_seeds().systems
    assert sample.folds is not None
    if len(numbers := np.unique(sample.folds)) > _MAX_FOLDS:
        reason = f"The {len(numbers):,} folds are too small for a score each."
        return Section.not_applicable(_TITLE, reason)
    rows: list[list[Cell]] = []
    own = []
    for number in numbers:
        held = np.flatnonzero(sample.folds == number)
        weights = sample.take(held).weights
        scores = [
            metric.value(payload.take(held), weights)
            for seeds in systems.values()
            for payload in seeds.values()
        ]
        rows.append([int(number) + 1, len(held), *scores])
        own += [] if scores[0] is None else [scores[0]]
    if not own:
        return Section.not_applicable(_TITLE, f"{metric.title} is undefined in every fold.")
    text = (
        f"In the {len(numbers)} folds, {metric.title} runs from {format_number(min(own))} to "
        f"{format_number(max(own))}. The headline pools their rows, so it need not be their mean."
    )
    table = ResultTable(
        name="folds", title=f"{metric.title} by fold", columns=["Fold", "Rows", *systems], rows=rows
    )
    return Section(title=_TITLE, text=[text], tables=[table])
