"""Build the table of verdicts, from its own columns, filled sheets and a rubric judge."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.problem import Usage
from testonce.core.types import Floats
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.tasks.judged.layout import VerdictLayout, parse_verdicts
from testonce.tasks.judged.rubric import choose_levels, run_judge
from testonce.tasks.judged.sheet import read_sheets
from testonce.tasks.llm.base import restrict_features


@dataclass
class VerdictTable(Table):
    """A table whose verdicts are parsed as numbers, with what was learnt in reading it."""

    layout: VerdictLayout | None = None
    usage: Usage | None = None
    warnings: list[str] = field(default_factory=list)


def read_verdicts(config: Config, source: Source) -> Source:
    """Return the source with every verdict as a number, and the texts as its only features."""
    table, layout = source.table, VerdictLayout.find(source.table, config)
    levels = choose_levels(config, layout)
    humans = dict.fromkeys(each.human for each in layout.systems if each.human is not None)
    columns = {name: parse_verdicts(table, name, config.data, levels) for name in humans}
    if config.judged.sheets:
        layout = _add_sheets(layout, columns, read_sheets(config, table, layout, levels))
    usage, warnings = None, list[str]()
    if config.judged.rubric is not None:
        asked, usage, warnings = run_judge(config, table, layout)
        table = replace(table, frame=table.frame.join(pd.DataFrame(asked)))
    for name in (n for each in layout.systems for n in (each.score, each.swapped) if n is not None):
        columns[name] = parse_verdicts(table, name, config.data, levels)
        if np.isnan(columns[name]).all():
            raise InputError(f"{table.source} has no verdict in {name!r}. Check data.score.")
    frame = table.frame.assign(**columns)
    parsed = VerdictTable(
        frame,
        table.source,
        table.notes,
        table.origins,
        layout=layout,
        usage=usage,
        warnings=warnings,
    )
    scores, target = [each.score for each in layout.systems], layout.systems[0].human
    source = replace(source, table=parsed).with_settings(target=target, score=scores, drop=[])
    outputs = (name for each in layout.systems for name in layout.list_texts(each))
    source = restrict_features(source, texts=list(dict.fromkeys([*layout.inputs, *outputs])))
    source = source.with_settings(drop=[n for n in source.settings.drop if n not in scores])
    return source.without_target() if target is None else source


def _add_sheets(
    layout: VerdictLayout, columns: dict[str, Floats], filled: list[Floats]
) -> VerdictLayout:
    """Add the sheets' verdicts to `columns`, and return the layout with any new column named."""
    names = [each.human or f"(people on {each.score})" for each in layout.rated_systems]
    for name, verdicts in zip(names, filled, strict=True):
        own = columns.get(name, verdicts)
        columns[name] = np.where(np.isnan(own), verdicts, own)
    names *= len(layout.systems) // len(names)
    systems = [
        s.model_copy(update={"human": n}) for s, n in zip(layout.systems, names, strict=True)
    ]
    return layout.model_copy(update={"systems": systems})
