import shutil

import pytest

from tests.operations.monitor.champions import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("monitoring")
    shutil.copy(empty_store, folder / "mlflow.db")
    with pytest.MonkeyPatch.context() as patch:  # drawing is half of a small run's time
        patch.setattr("testonce.report.html.to_svg", lambda chart: '<svg width="1pt"/>')
        patch.setattr("testonce.report.files.to_png", lambda chart: b"")
        yield Workspace(folder)
