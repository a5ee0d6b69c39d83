import gc
import os
import random
import shutil
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

pytest_plugins = ["tests.servers"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
# Hypothesis also draws the constants of whichever of our modules have been imported, so a test's
# examples would depend on the tests before it. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants


def pytest_configure():
    """Collect garbage seldom, as the command line does."""
    gc.set_threshold(100_000)


def pytest_collection_finish():
    """Spare each later collection of garbage a search of every imported object."""
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    """Hand out the files of slow tests first, so that the workers finish together."""
    if hasattr(config, "workerinput"):
        tests = Counter(item.path for item in items)
        slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
        items.sort(key=lambda item: (-slow[item.path] / tests[item.path], item.path))


def pytest_runtest_setup():
    """Seed the global generators, from which estimators without a `random_state` draw."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002


def missing(what):
    """Skip for want of something that CI has, and fail if CI lacks it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("TESTONCE_DATA")
    if not folder or not Path(folder).is_dir():
        missing("the real datasets, in the folder that TESTONCE_DATA names")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("TESTONCE_CHROMIUM") or shutil.which("chromium")
    if program is None:
        missing("chromium on PATH, or in TESTONCE_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Creating a store takes seconds, so tests copy this one."""
    from testonce.config.schema import TrackingSettings
    from testonce.tracking.store import Store

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    Store.open(TrackingSettings(uri=str(path)))
    return path


@pytest.fixture
def project(tmp_path, monkeypatch, empty_store, request):
    from tests.projects import Project, skip_drawing

    if "browser" not in request.fixturenames:
        # Drawing is half of a small run's time. The report's own tests draw for real.
        skip_drawing(monkeypatch)
    (tmp_path / "outputs").mkdir()
    shutil.copy(empty_store, tmp_path / "outputs" / "mlflow.db")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Project(tmp_path)


@pytest.fixture(scope="session")
def neural():
    """For tests that load real models from the hub, or compare with a peer that does."""
    if not all(map(find_spec, ["torch", "transformers", "bert_score", "lm_eval", "nbclient"])):
        missing("the neural extra and its peers: make .venv/installed-models")
