"""Years of two digits are guessed once, noted, and kept by a frozen run."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.data.dataset import build_dataset
from testonce.data.readers import read_table
from testonce.recording.values import RunRequest
from testonce.stages.read import read_data
from testonce.tasks.classification.task import Classification
from tests.data.readers.samples import write


def dataset(years):
    settings = DataSettings(target="y")
    frame = pd.DataFrame({"due": [f"1/13/{year:02}" for year in years]})
    frame["y"] = frame.index % 2
    return build_dataset(read_table(settings, frame), None, settings, Classification.read_target)


@pytest.mark.parametrize(
    ("years", "meant"),
    [(range(20, 40), "2020 to 2039"), (range(45, 56), "1945 to 1955"), ([99, 1], "1999 to 2001")],
)
def test_the_century_is_noted(years, meant):
    assert any(f"two digits are read as {meant}" in note for note in dataset(years).notes)


def test_a_guessed_century_leaves_the_hashes_alone():
    past, future = dataset(range(45, 56)), dataset([*range(45, 56), *range(24, 45)])
    assert past.rows.features["due"].dt.year.max() == 1955
    assert future.rows.features["due"].dt.year.max() == 2055
    assert set(past.identity.rows) < set(future.identity.rows)


@pytest.mark.parametrize(("frozen_with", "guessed_later"), [(0, 2000), (2000, 0)])
def test_a_run_is_tested_with_its_own_century(tmp_path, monkeypatch, frozen_with, guessed_later):
    path = write(tmp_path, "due,y\n" + "".join(f"1/13/{45 + i},{i % 2}\n" for i in range(20)))
    request = RunRequest("run", Config(data={"path": str(path), "target": "y"}), None)
    monkeypatch.setattr("testonce.data.dates.infer_last_year", lambda years: frozen_with)
    frozen = read_data(request)
    monkeypatch.setattr("testonce.data.dates.infer_last_year", lambda years: guessed_later)
    assert not read_data(request).dataset.rows.features.equals(frozen.dataset.rows.features)
    assert_frame_equal(
        read_data(request, frozen.facts).dataset.rows.features, frozen.dataset.rows.features
    )
