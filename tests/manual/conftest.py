import sys

import mlflow
import pytest

import testonce
from tests.manual.overlay import HOLDOUT, QUICK
from tests.manual.reader import Reader


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture
def reader(project, models, monkeypatch):
    run = testonce.run

    def run_quickly(*sources, **settings):
        holdout = [HOLDOUT] * (settings.get("experiment") != "shop_sales")  # that one backtests
        return run(*sources, settings, *QUICK, *holdout)

    monkeypatch.setattr(testonce, "run", run_quickly)
    monkeypatch.setenv("TESTONCE_DEBUG", "1")
    yield Reader(models)
    mlflow.set_tracking_uri(None)
    for module in project.folder.glob("*.py"):
        sys.modules.pop(module.stem, None)
