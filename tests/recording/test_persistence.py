"""A frozen system is checked wherever it is loaded, and says which libraries ran it."""

import json
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from testonce.api import monitor
from testonce.cli.main import main
from testonce.config.schema import TrackingSettings
from testonce.core.errors import InputError
from testonce.recording.environment import LibraryVersions
from testonce.recording.persistence import load_deployed
from testonce.recording.reload_check import make_synthetic_rows
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from tests.operations.retrain.helpers import customers, looks, retrain_on, store
from tests.projects import churn
from tests.training.helpers import develop


@pytest.fixture
def upgrade(monkeypatch):
    def installed(name):
        return "99.0" if name == "scikit-learn" else version(name)

    return lambda: monkeypatch.setattr("testonce.recording.environment.version", installed)


@pytest.mark.slow
def test_other_versions_are_recorded_and_other_scores_refused(project, upgrade, monkeypatch):
    frozen = project.run(project.save(churn()), {"model": "linear"}, out="run")
    run = Run.find(Store.open(TrackingSettings()), frozen.run_id)
    upgrade()
    with monkeypatch.context() as changed:
        margins = LogisticRegression.decision_function
        changed.setattr(LogisticRegression, "decision_function", lambda *a: 1.01 * margins(*a))
        pin = f"install scikit-learn=={version('scikit-learn')}"
        with pytest.raises(InputError, match=f"no longer gives the scores.*{pin}"):
            load_deployed(run, unpickle=False)
    load_deployed(run, unpickle=False)
    assert main(["test", frozen.run_id]) == 0
    record = run.record()
    assert record.environment["scikit-learn"] == version("scikit-learn")
    assert record.environment["scikit-learn at the test"] == "99.0"
    assert any("scikit-learn 99.0 (was" in warning for warning in record.warnings)
    manifest = json.loads(run.read("frozen/manifest.json"))
    assert len({tuple(scores) for scores in manifest["reference"]}) > 20


def test_a_system_without_reference_rows_is_not_said_to_pass(upgrade):
    environment = {"scikit-learn": version("scikit-learn"), "python": "3.0"}
    assert not LibraryVersions.from_run(environment, {}, checked=False).warnings("It")
    upgrade()
    (warning,) = LibraryVersions.from_run(environment, {}, checked=False).warnings("It")
    assert warning.endswith("no reference predictions to show that it behaves as it did.")


@pytest.mark.slow
def test_reference_rows_quote_nobody_and_still_reach_every_column():
    rng, table = np.random.default_rng(0), churn(1000)
    client = rng.integers(100, size=1000)
    table["client"] = [f"Marlowe{c}" for c in client]
    table["agent"] = [f"quill{c % 4}@example.org" for c in client]
    words = rng.choice(["late", "fine", "parcel", "again", "broken", "call"], (1000, 6))
    names = ["".join(rng.choice([*"xyzw"], 5)) for _ in range(1000)]
    table["note"] = [f"{' '.join(w)} Thistle{n}" for w, n in zip(words, names, strict=True)]
    prepared, candidate = develop(table, {"model": "linear", "split": "random"})
    system = candidate.systems["model"][0]
    rows = make_synthetic_rows(prepared.development, system.columns)
    assert not [word for word in ("marlowe", "quill", "thistle") if word in rows.to_csv().lower()]
    assert {"client", "agent", "note"} <= {*rows}
    for name in rows:
        shuffled = rows.assign(**{name: pd.Series(np.roll(rows[name], 1), dtype=rows[name].dtype)})
        assert not np.allclose(system.model.respond(shuffled), system.model.respond(rows)), name


@pytest.mark.slow
def test_monitor_and_retrain_check_the_champion_and_record_versions(project, upgrade, monkeypatch):
    monkeypatch.setattr("testonce.recording.recorder.render_documents", lambda *_: {})
    retrain_on(customers(500))
    new = {"registry.name": "churn", "data.path": customers(1500), "metrics.resamples": 200}
    upgrade()
    with monkeypatch.context() as changed:
        margins = LogisticRegression.decision_function
        changed.setattr(LogisticRegression, "decision_function", lambda *a: 1.01 * margins(*a))
        for operation in (lambda: monitor(new), lambda: retrain_on(customers(1500))):
            with pytest.raises(InputError, match="no longer gives the scores"):
                operation()
    assert len(looks()) == 1
    watched, retrained = monitor(new), retrain_on(customers(1500))
    assert watched.summary["libraries"]["scikit-learn"] == "99.0"
    assert Run.find(store(), retrained.run_id).record().environment["scikit-learn"] == "99.0"
    for summary in (watched.summary, retrained.summary):
        (warning,) = (each for each in summary["warnings"] if each.startswith("The champion ran"))
        assert "scikit-learn 99.0 (was" in warning
        assert "still gives its reference" in warning
