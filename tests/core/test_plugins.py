import pytest

from testonce.core.errors import InputError
from testonce.core.plugins import instantiate, locate


@pytest.mark.parametrize(
    ("source", "cause"),
    [("def check(:", "SyntaxError"), ("raise KeyError('URL')", "KeyError: 'URL'")],
)
def test_a_module_that_does_not_import_is_bad_input(tmp_path, monkeypatch, source, cause):
    (tmp_path / "own_checker.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=rf"^key: cannot import own_checker\.check: {cause}"):
        locate("own_checker.check", "key")


@pytest.mark.parametrize("entry", [{"a": "${x}"}, {"a": "${x"}, {"a": "???"}, {"_partial_": 3}])
def test_an_entry_that_hydra_refuses_is_bad_input(entry):
    with pytest.raises(InputError, match=r"^key: cannot build builtins\.dict: "):
        instantiate({"_target_": "builtins.dict", **entry}, "key")
