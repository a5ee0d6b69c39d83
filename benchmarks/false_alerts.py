"""How often monitoring alerts on stable data, and whether it sees a drift.

    python benchmarks/false_alerts.py [customers] [messages] [adult] [bank] [bank_in_order]
        [--champions N] [--large]

`customers` and `messages` are synthetic. The others are read from the folder that TESTONCE_DATA
names. It prints a Markdown table, and exits 1 if a goal is missed.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import testonce
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.config.schema import TrackingSettings
from testonce.core.types import Progress
from testonce.data.examples.support_intents import DRIFT_MONTH, generate
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.evaluate import evaluate_new_data
from testonce.tracking import registry
from testonce.tracking.isolation import isolated
from testonce.tracking.runs import Run
from testonce.tracking.store import Store

MOST_FALSE_ALERTS = 0.01
SMALL, LARGE = 500, 100_000
QUICK = {"preset": "quick", "stop_after": "test"}
LINEAR = {"model": "linear", "validation": "holdout", "baselines.small_model": False}
FEW_RESAMPLES = {"metrics.resamples": 200}


class Champion:
    """A tested model, in a store of its own."""

    def __init__(self, empty_store, table, settings, recipe=LINEAR):
        folder = Path(tempfile.mkdtemp(dir=empty_store.parent))
        uri = str(shutil.copy(empty_store, folder))
        place = {"tracking.uri": uri, "out": folder / "run", "data.path": table}
        with (  # drawing takes most of the time, and decides nothing
            mock.patch("testonce.recording.recorder.render_documents", return_value={}),
            mock.patch("testonce.recording.recorder.render_figures", return_value={}),
        ):
            result = testonce.run(QUICK, FEW_RESAMPLES, recipe, settings, place)
        store = Store.open(TrackingSettings(uri=uri))
        version = registry.register(store, "model", Run.find(store, result.run_id).record())
        registry.set_champion(store, "model", version)
        self.model = MonitoredModel.find(store, "model")

    def alerts(self, table, rows=None):
        """The names of the signals that alert, for each period."""
        config = compose([parse_mapping({"monitor.period": rows} | FEW_RESAMPLES)])
        findings = evaluate_new_data(config, table, self.model, Progress())
        return [[signal.name for signal in period.alerts] for period in findings.periods]


def customer_table(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 8)), columns=[f"x{i}" for i in range(8)]).assign(
        spend=np.where(rng.random(rows) < 0.05, np.nan, rng.lognormal(4, 1, rows)),
        calls=rng.poisson(1, rows),
        plan=rng.choice(["basic", "plus", "pro"], rows, p=[0.7, 0.25, 0.05]),
        town=[f"t{number}" for number in rng.zipf(1.3, rows) % 2000],
        autopay=rng.random(rows) < 0.4,
    )
    risk = table.x0 + table.x1 / 2 + table.calls / 2 - table.autopay - 1.5
    return table.assign(churned=rng.random(rows) < 1 / (1 + np.exp(-risk)))


def customers(store, seed, large):
    settings = {"data.target": "churned", "data.subgroups": ["plan", "x2"]}
    champion = Champion(store, customer_table(3000, [seed, 0]), settings)
    yield "stable", SMALL, champion.alerts(customer_table(20 * SMALL, [seed, 1]), SMALL)
    if large:
        yield "stable", LARGE, champion.alerts(customer_table(LARGE, [seed, 2]))


def messages(store, seed, large):
    settings = {"experiment": "support_intents", "data.loader": None}
    champion = Champion(store, generate(3 * seed, months=6), settings)
    months = champion.alerts(generate(3 * seed + 1, messages_per_month=SMALL))
    yield "stable", SMALL, months[: DRIFT_MONTH - 1]
    yield "drift", SMALL, months[DRIFT_MONTH - 1 :]
    if large:
        yield "stable", LARGE, champion.alerts(generate(3 * seed + 2, 1, LARGE))


def adult(store, seed, large):
    people = pd.read_csv(Path(os.environ["TESTONCE_DATA"], "adult", "adult.csv"), index_col=0)
    people = people.sample(frac=1, random_state=seed).reset_index(names="person")
    settings = {"data.target": "income", "data.id": "person", "data.subgroups": ["gender", "race"]}
    champion = Champion(store, people[:5000], settings)
    yield "stable", SMALL, champion.alerts(people[5000:20_000], SMALL)


def read_calls():
    file = Path(os.environ["TESTONCE_DATA"], "bank_marketing", "bank-additional-full.csv.gz")
    return pd.read_csv(file, sep=";")


def bank(store, seed, large):
    calls = read_calls().sample(frac=1, random_state=seed).reset_index(names="call")
    settings = {"data.target": "y", "data.id": "call", "data.drop": "duration"}
    yield "stable", SMALL, Champion(store, calls[:5000], settings).alerts(calls[5000:20_000], SMALL)


def bank_in_order(store, seed, large):
    """The champion learns from the first half of the calls, which are in order of time."""
    calls = read_calls()
    settings = {"data.target": "y", "data.drop": "duration", "split.seed": seed}
    yield "drift", SMALL, Champion(store, calls[:20_000], settings).alerts(calls[:41_000], SMALL)


@isolated()
def main():
    sources = {each.__name__: each for each in (customers, messages, adult, bank, bank_in_order)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=["customers", "messages"])
    parser.add_argument("--champions", type=int, default=10)
    parser.add_argument("--large", action="store_true", help=f"add periods of {LARGE:,} rows")
    arguments, met, stable = parser.parse_args(), True, []
    print("| Data | State | Rows a period | Champions | Periods that alert | Commonest signals |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "mlflow.db")
        Store.open(TrackingSettings(uri=str(store)))
        for name in arguments.sources:
            found = defaultdict(list)
            for seed in range(arguments.champions):
                for state, rows, periods in sources[name](store, seed, arguments.large):
                    found[state, rows] += periods
            for (state, rows), periods in found.items():
                alerting = sum(map(bool, periods))
                common = Counter(signal for period in periods for signal in period).most_common(3)
                print(
                    f"| {name} | {state} | {rows:,} | {arguments.champions} | {alerting} of "
                    f"{len(periods)} | {', '.join(f'{s} ({n})' for s, n in common)} |",
                    flush=True,
                )
                if state == "stable":
                    stable += map(bool, periods)
                else:
                    met &= alerting / len(periods) > 0.5
    if stable:  # together, since one alert is over 1% of a table with fewer than 100 periods
        print(f"| all | stable | | | {sum(stable)} of {len(stable)} | |")
        met &= sum(stable) <= MOST_FALSE_ALERTS * len(stable)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
