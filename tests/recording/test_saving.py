"""A frozen system is stored as it was at the freeze, and whole or not at all."""

import numpy as np
import pandas as pd
import pytest

from testonce.recording.pending import PendingUpload
from testonce.recording.persistence import FOLDER, MANIFEST, start_saving_systems
from testonce.recording.recorder import RunRecorder
from tests.training.helpers import develop


@pytest.mark.slow
def test_without_a_worker_the_systems_are_saved_before_any_analysis_calls_them(tmp_path):
    x = np.random.default_rng(0).normal(size=120)
    table = pd.DataFrame({"x": x, "churned": x + np.sin(np.arange(120)) > 0})
    prepared, candidate = develop(table)
    pending = PendingUpload(tmp_path, "run")
    finish = start_saving_systems(
        pending,
        candidate.systems,
        candidate.reference_rows,
        prepared.development,
        prepared.table.columns,
        prepared.task.adapt,
        in_worker=True,
    )
    assert (pending.artifacts / FOLDER / MANIFEST).exists()
    assert (pending.model / "MLmodel").exists()
    assert finish() == []


def test_a_system_that_failed_to_save_is_not_taken_for_complete(tmp_path):
    def fail():
        raise OSError("cannot write")

    recorder = RunRecorder(None, tmp_path, None, None, record=None)
    recorder._finish_saving = fail
    for _ in range(2):  # the second is the attempt to keep the results from a store that is down
        with pytest.raises(OSError, match="cannot write"):
            recorder.save(with_report=False)
