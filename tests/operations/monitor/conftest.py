import shutil

import pytest

from tests.operations.monitor.champions import Workspace
from tests.projects import skip_drawing


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("monitoring")
    shutil.copy(empty_store, folder / "mlflow.db")
    with pytest.MonkeyPatch.context() as patch:
        skip_drawing(patch)
        yield Workspace(folder)
