import numpy as np
import pandas as pd
import pytest

from testonce.core.binning import assign_groups
from testonce.data.rows import Roles, Rows
from testonce.recording.drift_reference import DriftReference
from testonce.runtime.columns import Column
from testonce.stages import freeze


def reference_of(frame, weights=None, subgroups=(), **kinds):
    roles = Roles("y", tuple(Column(*item) for item in kinds.items()), subgroups=subgroups)
    return DriftReference.from_rows(Rows(frame, roles, np.zeros(len(frame), np.uint64)), weights)


def test_rare_values_are_not_stored_as_text():
    frame = pd.DataFrame(
        {
            "town": ["Leeds"] * 30 + ["Eyam"],
            "note": ["please call back"] * 30 + ["please call zebedee"],
        }
    )
    stored = reference_of(frame, town="category", note="text").model_dump_json()
    assert "Leeds" in stored
    assert "please" in stored
    assert "Eyam" not in stored
    assert "zebedee" not in stored


def test_its_size_does_not_grow_with_the_rows():
    values = pd.DataFrame({"x": np.random.default_rng(0).normal(size=50_000)})
    assert len(reference_of(values, x="number").model_dump_json()) < 2000


def test_weights_give_the_mix_of_deployment():
    frame, weights = pd.DataFrame({"x": [1.0, np.nan] * 50}), np.array([9.0, 1.0] * 50)
    assert reference_of(frame, weights, x="number").features[0].missing == pytest.approx(0.1)


@pytest.mark.parametrize("dated", [False, True])
def test_new_rows_fall_into_the_subgroups_of_the_evidence(dated):
    rng = np.random.default_rng(0)
    old, new = (pd.Series([*rng.integers(*span, 300), np.nan]) for span in [(18, 80), (0, 120)])
    if dated:
        old, new = (pd.to_datetime(s * 30, unit="D").dt.as_unit("us") for s in (old, new))
    bins = reference_of(pd.DataFrame({"age": old}), subgroups=("age",)).subgroups["age"]
    assert bins.assign(new).tolist() == assign_groups(new, old).tolist()


@pytest.mark.slow
def test_a_run_survives_a_reference_that_cannot_be_stored(project, monkeypatch):
    def fail(*_, **__):
        raise OSError("disk full")

    monkeypatch.setattr(freeze, "store_reference", fail)
    result = project.run(model="linear")
    assert result.summary["stage"] == "freeze"
    assert "could not be stored: OSError: disk full" in (result.folder / "record.json").read_text()
