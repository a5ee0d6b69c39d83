"""Whether gated runs in a row spend a look, and how the gate judges them.

    python benchmarks/gated_runs.py [--runs 50]

The table is synthetic, and grows by ten rows before each run. Every fifth run loses its best
columns, and the others only change the regularisation. It exits 1 if a look was spent.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import testonce
from testonce.config.schema import TrackingSettings
from testonce.sealing.entries import LookEntry, read_entries
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store

FIRST_ROWS, STEP = 800, 10
QUICK = {"preset": "quick", "model": "linear", "validation": "holdout", "metrics.resamples": 100}


def make_table(rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 4)).round(4), columns=[*"abcd"])
    return table.assign(y=1.5 * table.a + table.b + table.c / 2 + rng.logistic(size=rows) > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    runs = parser.parse_args().runs
    table, verdicts = make_table(FIRST_ROWS + STEP * runs), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        # Drawing is half of a small run's time, and has no part in a gate.
        patch("testonce.report.html.to_svg", lambda chart: '<svg width="1pt"/>'),
        patch("testonce.report.files.to_png", lambda chart: b""),
    ):
        uri = str(Path(folder, "mlflow.db"))
        common = QUICK | {"tracking.uri": uri, "data.target": "y", "out": Path(folder, "run")}
        testonce.retrain(common, {"data.path": table[:FIRST_ROWS], "registry.name": "model"})
        ledger = MlflowLedger(Store.open(TrackingSettings(uri=uri)))

        def count_looks():
            return sum(isinstance(entry, LookEntry) for entry in read_entries(ledger))

        before = count_looks()
        for number in range(1, runs + 1):
            kind = "harmless" if number % 5 else "harmful"
            change = {"model.params.C": number / 10} if number % 5 else {"data.drop": ["a", "b"]}
            gated = {"gates.baseline": "models:/model@champion", "out": Path(folder, str(number))}
            try:
                testonce.run(
                    common, gated, change, {"data.path": table[: FIRST_ROWS + STEP * number]}
                )
                verdicts[kind, "passed"] += 1
            except testonce.GateError:
                verdicts[kind, "failed"] += 1
        spent = count_looks() - before
    for (kind, verdict), count in sorted(verdicts.items()):
        print(f"{kind} changes that {verdict}: {count}")
    print(f"looks spent by {runs} gated runs: {spent}")
    return int(spent > 0)


if __name__ == "__main__":
    sys.exit(main())
