"""Retraining in a scratch project."""

import numpy as np
import pandas as pd

from testonce.api import retrain
from testonce.config.schema import TrackingSettings
from testonce.sealing.entries import LookEntry, read_entries
from testonce.tracking import registry
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store
from tests.projects import QUICK


def customers(rows):
    """The first `rows` of one growing table. `strong` tells more than `weak`."""
    rng = np.random.default_rng(0)
    strong, weak, noise = rng.normal(size=(3, 4000)).round(4)
    label = np.where(2 * strong + 1.5 * weak + noise > 0.5, "yes", "no")
    return pd.DataFrame({"strong": strong, "weak": weak, "churned": label}).head(rows)


def retrain_on(table, *sources):
    settings = {"data.path": table, "data.target": "churned", "registry.name": "churn"}
    return retrain(QUICK, settings, "model=linear", "gates.margin=0.2", *sources)


def store():
    return Store.open(TrackingSettings())


def champion(name="churn"):
    return registry.find_champion_version(store(), name)


def looks():
    return [e for e in read_entries(MlflowLedger(store())) if isinstance(e, LookEntry)]
