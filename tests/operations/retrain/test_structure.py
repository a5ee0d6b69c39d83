"""Retraining keeps to the group that was inferred for a dataset."""

import pandas as pd
import pytest

from testonce.operations.retrain import run
from tests.operations.retrain.helpers import retrain_on
from tests.operations.retrain.test_run import before, crash
from tests.splitting.structures import shuffled, visits

SETTINGS = {"data.target": "y", "task": "regression", "gates.margin": 1000}


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_the_inferred_group_holds_on_later_nights_and_after_a_crash(project, monkeypatch):
    table = shuffled(visits())
    returning = table[table.who.isin(table.who.unique()[:20])].assign(y=lambda t: t.y + 0.25)
    others = table.assign(who="new" + table.who, y=table.y - 0.125)
    others[others.columns.difference(["who", "y"])] += 0.5
    grown = pd.concat([table, returning, others], ignore_index=True)
    inferred = {"kind": "group", "group": "who", "time": None, "inferred": True}
    assert retrain_on(table, SETTINGS).summary["split"] == inferred

    before(monkeypatch, run.Retrainer, "_decide", crash)
    with pytest.raises(RuntimeError, match="power cut"):
        retrain_on(grown, SETTINGS)
    summary = retrain_on(grown, SETTINGS, "out=second").summary
    assert (summary["split"], summary["test_set"]["looks"]) == (inferred, 2)
    partition = pd.read_parquet("second/splits.parquet").partition
    assert grown.who[partition == "test"].str.startswith("new").all()
