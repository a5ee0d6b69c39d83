"""Write a random sample of rows for people to rate, and read their verdicts back.

A line's code is a hash of its row and its outputs, so that no key has to be kept.
"""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from testonce.config.data import ReadSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.section import Cell, ResultTable, Section
from testonce.core.types import Floats
from testonce.data.column_types import read_as_text
from testonce.data.table import Table
from testonce.inspection.context import Context
from testonce.inspection.external_rows import read_external_table
from testonce.metrics.verdicts import JudgedVerdicts
from testonce.runtime.columns import to_text
from testonce.tasks.judged.layout import JudgedSystem, VerdictLayout, parse_verdicts
from testonce.tasks.judged.rubric import choose_levels, name_pair

FORMAT = 1
"""Each code begins with it."""
_KEY, _TITLE = "judged.sheets", "Rows for people to rate"


def _list_codes(
    layout: VerdictLayout, system: JudgedSystem, frame: pd.DataFrame, id_column: str | None
) -> list[str]:
    """Return the code of each row's line. The index of `frame` is the position in the file."""
    keys = frame.index if id_column is None else to_text(frame[id_column])
    owner = "" if layout.shares_outputs else system.output or system.score
    texts = [to_text(frame[name]).fillna("") for name in layout.list_texts(system)]
    lines = (
        json.dumps([owner, str(key), *shown]) for key, *shown in zip(keys, *texts, strict=True)
    )
    return [f"v{FORMAT}x{hashlib.sha256(line.encode()).hexdigest()[:12]}" for line in lines]


def build_verdict_sheet(
    config: Config, layout: VerdictLayout, context: Context[JudgedVerdicts]
) -> Section:
    """Draw rows that lack a human verdict, and list them without the judge's."""
    if not config.judged.sheet_rows:
        return Section.switched_off(_TITLE, "judged.sheet_rows=100")
    outputs, systems = context.outputs, layout.rated_systems
    lacking = np.array([~next(iter(outputs.systems[s.score].values())).rated for s in systems])
    if not lacking.any():
        return Section.not_applicable(_TITLE, "People have rated every row.")
    generator = np.random.default_rng(0)
    drawn = generator.permutation(np.flatnonzero(lacking.any(axis=0)))[: config.judged.sheet_rows]
    frame, id_column = context.rows.frame.iloc[drawn], context.rows.roles.id
    codes = [_list_codes(layout, system, frame, id_column) for system in systems]
    levels = choose_levels(config, layout)
    texts = [layout.list_texts(system) for system in systems]
    headings = [f"output {name}" for name in name_pair(levels)] if layout.pair else ["output"]
    # Without the outputs, a rater has to look them up, and so has to know whose they are.
    is_named = len(systems) > 1 and not texts[0]
    cells = frame[list({*layout.inputs, *(n for names in texts for n in names)})].fillna("")
    lines: list[list[Cell]] = [
        [
            codes[i][row],
            str(frame.index[row] + 1 if id_column is None else frame[id_column].iloc[row]),
            *[systems[i].score] * is_named,
            *(str(cells[name].iloc[row]) for name in (*layout.inputs, *texts[i])),
            "",
            "",
        ]
        for row, position in enumerate(drawn)
        for i in generator.permutation(len(systems))
        if lacking[i, position]
    ]
    columns = ["code", "row" if id_column is None else "id", *["system"] * is_named]
    columns += [*layout.inputs, *headings[: len(texts[0])], "verdict", "comment"]
    scale = f"one of {', '.join(levels)}" if levels else "a verdict on the judge's scale"
    text = (
        f"The sheet has {format_count(len(drawn), 'row')}, drawn at random from those that no "
        f"person has rated, without the judge's verdicts. Have people write {scale} in the column "
        f"“verdict”, from the top down and without skipping the hard ones. Then score again with "
        f"{_KEY}=FILE."
    )
    table = ResultTable(
        name="sheet",
        title="Sheet for people's verdicts",
        columns=columns,
        rows=lines,
        note="People fill it in.",
        sheet=True,
        quotes_rows=True,
    )
    return Section(title=_TITLE, text=[text], tables=[table])


def read_sheets(
    config: Config, table: Table, layout: VerdictLayout, levels: Sequence[str]
) -> list[Floats]:
    """Return the verdicts of the filled sheets for each rated system, lined up with the table.

    Where several people rated a line, its verdict is their mean.
    """
    id_column = config.data.id and table.find(config.data.id, "data.id")
    codes = [_list_codes(layout, each, table.frame, id_column) for each in layout.rated_systems]
    known, parts = {code for each in codes for code in each}, []
    for path in config.judged.sheets:
        sheet = read_external_table(ReadSettings(path=path), _KEY)
        verdicts = parse_verdicts(sheet, sheet.find("verdict", _KEY), config.data, levels)
        written = read_as_text(sheet, sheet.find("code", _KEY)).fillna("").str.lower()
        if (strange := np.flatnonzero(~np.isnan(verdicts) & ~written.isin(known))).size:
            raise InputError(
                f"{sheet.where(strange[0])}: the code {written.iloc[strange[0]]!r} fits no row of "
                f"{table.source}. Score the outputs that the sheet was written for, with the same "
                "data.id, judged.output and judged.pair."
            )
        if np.isnan(verdicts).all():
            raise InputError(
                f"{_KEY}: {sheet.source} has no verdict. Fill in its column 'verdict'."
            )
        parts.append(pd.Series(verdicts, index=written.to_numpy()).dropna())
    by_code = pd.concat(parts).groupby(level=0).mean()
    return [np.asarray(by_code.reindex(each), np.float64) for each in codes]
