"""Champions in a store of their own, for the tests of monitoring."""

import numpy as np
import pandas as pd

import testonce
from testonce.api import monitor
from testonce.config.schema import TrackingSettings
from testonce.tracking import registry
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from tests.projects import QUICK, churn


def dated(rows, seed, start, days=28):
    """Synthetic customers with ids of their own, spread over some days."""
    offsets = pd.to_timedelta(np.arange(rows) * days // rows, unit="D")
    ids = [f"c{seed}-{number}" for number in range(rows)]
    return churn(rows, seed).assign(customer=ids, day=pd.Timestamp(start) + offsets)


class Workspace:
    """A folder and a store in which models are made champion and monitored."""

    def __init__(self, folder):
        self.folder, self.calls = folder, 0
        self.uri = str(folder / "mlflow.db")
        self.store = Store.open(TrackingSettings(uri=self.uri))

    def next_output_settings(self):
        self.calls += 1
        return {"tracking.uri": self.uri, "out": self.folder / str(self.calls)}

    def run(self, *sources):
        return testonce.run(QUICK, {"model": "linear"}, self.next_output_settings(), *sources)

    def register_champion(self, name, *sources):
        return self.appoint(name, self.run(*sources))

    def appoint(self, name, result):
        version = registry.register(self.store, name, Run.find(self.store, result.run_id).record())
        registry.set_champion(self.store, name, version)
        return result

    def monitor(self, name, table, settings=None):
        own = {"registry.name": name, "data.path": table, "metrics.resamples": 200}
        return monitor(own, self.next_output_settings(), settings or {})


def alerted(result):
    return {(alert["period"], alert["name"]) for alert in result.summary["alerts"]}
