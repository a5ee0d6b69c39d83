"""What monitoring says of the bank's calls, month by month, about one fixed champion.

    TESTONCE_DATA=FOLDER python benchmarks/bank_alerts.py [--out FOLDER]

The file has no dates. Its rows are in order from May 2008, so the years follow from `month`. The
champion learns from the calls up to October 2008. It prints a Markdown table for each setting.
"""

import argparse
import os
import tempfile
from pathlib import Path

import pandas as pd

import testonce

ECONOMY = ["emp.var.rate", "cons.price.idx", "cons.conf.idx", "euribor3m", "nr.employed"]
SETTINGS = {
    "default": {},
    "muted": {"monitor.ignore": ECONOMY, "monitor.reference": "previous"},
}


def read_calls():
    file = Path(os.environ["TESTONCE_DATA"], "bank_marketing", "bank-additional-full.csv.gz")
    calls = pd.read_csv(file, sep=";").drop(columns="duration")
    month = pd.to_datetime(calls.month, format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()
    return calls.assign(date=pd.to_datetime({"year": year, "month": month, "day": 1}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="where to keep the store and the reports")
    kept, calls = parser.parse_args().out, read_calls()
    with tempfile.TemporaryDirectory() as scratch:
        folder = kept or Path(scratch)
        folder.mkdir(exist_ok=True)
        place = {"tracking.uri": str(folder / "mlflow.db"), "tracking.rows": True}
        # A random split, so that the champion has a score to lose.
        early = {
            "data.path": calls[calls.date < "2008-11-01"].drop(columns="date"),
            "data.target": "y",
        }
        quick = {"preset": "quick", "model": "linear", "split": "stratified", "metric": "roc_auc"}
        allowed = {
            "leakage.allow": ["undeclared_time", "undeclared_group"],
            "validation": "holdout",
        }
        run = testonce.run(place, early, quick, allowed, stop_after="test", out=folder / "run")
        place["registry.name"] = "bank"
        testonce.retrain(place, {"retrain.champion": run.run_id, "out": folder / "appointed"})
        later = {"data.path": calls[calls.date >= "2008-11-01"], "data.time": "date"}
        for name, settings in SETTINGS.items():
            summary = testonce.monitor(place, later, settings, out=folder / name).summary
            print(
                f"\n{name}\n\n| Month | Rows | Alerts | Of harm | Sentence |\n|---|--:|--:|--:|---|"
            )
            for period in summary["periods"]:
                alerts = [signal for signal in period["signals"] if signal["alert"]]
                harm = sum(signal["kind"] == "performance" for signal in alerts)
                cells = period["name"], period["rows"], len(alerts), harm, period["sentence"]
                print("|", " | ".join(map(str, cells)), "|")
            print("\nAlerted:", ", ".join(sorted({alert["name"] for alert in summary["alerts"]})))


if __name__ == "__main__":
    main()
