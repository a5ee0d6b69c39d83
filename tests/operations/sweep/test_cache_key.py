import importlib
from pathlib import Path

import pytest

from testonce.config.compose import compose
from testonce.config.parse import parse_arguments
from testonce.operations.sweep.cache_key import inputs_digest


def digest(*words, data="rows"):
    importlib.invalidate_caches()
    return inputs_digest(compose([parse_arguments(words)]), data)


def test_notices_data_and_config_but_not_where_a_job_runs():
    plain = digest()
    assert digest("out=a", "compute.jobs=3", "test.reopen=why", "sweep.test=all") == plain
    assert len({plain, digest("seeds=2"), digest("card.limits=x"), digest(data="other")}) == 4
    assert digest("compute.share_own_code=true") != plain  # it can change a fit


@pytest.mark.parametrize(
    "word", ["model._target_=own_model.Model", "preprocess.steps=[{_target_:own_model.Step}]"]
)
def test_notices_the_code_that_a_target_imports_however_late(tmp_path, monkeypatch, word):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_parts").mkdir()
    files = {
        "own_model.py": "def fit():\n    from own_parts.depth import DEPTH\n",
        "own_parts/depth.py": "import own_constants\n",
        "own_constants.py": "DEPTH = 1\n",
        "unrelated.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    changed = {}
    for name, text in files.items():
        before = digest(word)
        (tmp_path / name).write_text(f"{text}x = 2\n")
        changed[name] = digest(word) != before
    assert changed == dict.fromkeys(files, True) | {"unrelated.py": False}


def test_notices_a_file_that_the_config_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("words").write_text("one")
    before = digest("model.params.vocabulary=words")
    Path("words").write_text("two")
    assert digest("model.params.vocabulary=words") != before
