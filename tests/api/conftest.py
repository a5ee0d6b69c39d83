import shutil

import pytest

from tests.projects import Project, skip_drawing


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, empty_store):
    """One project for a whole module, whose tests share its runs."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "outputs").mkdir()
    shutil.copy(empty_store, folder / "outputs" / "mlflow.db")
    with pytest.MonkeyPatch.context() as patch:
        skip_drawing(patch)
        patch.chdir(folder)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield Project(folder)
