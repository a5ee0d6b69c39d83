import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from testonce.config.data import LeakageSettings
from testonce.core.errors import InputError
from testonce.core.finding import Finding
from testonce.leakage.base import format_override
from testonce.leakage.checks import AFTER_FIT, CHECKS, apply_allow, run_checks
from tests.leakage.check_inputs import at_random, honest, in_order, make_subject

HERE = "tests.leakage.test_checks"


def check_all(subject, **settings):
    return run_checks(subject, LeakageSettings(**settings))


def statuses(findings):
    return {finding.status for finding in findings.values()}


def leaky():
    frame = honest()
    is_yes = frame["y"] == "yes"
    return frame.assign(Leak=is_yes, hint=is_yes + np.random.default_rng(1).normal(0, 0.26, 1000))


def test_the_docs_have_an_entry_for_each_check():
    page = (Path(__file__).parents[2] / "docs/methods/checks.md").read_text(encoding="utf-8")
    entries = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## |\Z)", page, flags=re.M | re.S))
    assert list(entries) == [*CHECKS, *AFTER_FIT, "look_ahead"]  # forecasting adds the last
    for text in entries.values():
        assert re.findall(r"^\*\*(.+?)\.\*\*", text, flags=re.M) == ["How", "Why", "What to do"]


def test_honest_data_raises_nothing():
    findings = check_all(make_subject(honest()))
    assert list(findings) == list(CHECKS)
    assert statuses(findings) == {"passed", "not_applicable"}


def test_nothing_passes_without_feature_columns():
    subject = make_subject(honest()[["y"]], partition=at_random(1000))
    assert statuses(check_all(subject)) == {"not_applicable"}


def test_nothing_passes_without_development_rows():
    subject = make_subject(honest(), partition=in_order(0, 0, 1000))
    assert statuses(check_all(subject)) == {"not_applicable"}


def test_a_numeric_target_gets_every_check():
    frame = honest().assign(y=np.arange(1000.0))
    findings = check_all(make_subject(frame, has_classes=False))
    assert findings["target_proxy"].status == "passed"
    assert findings["undeclared_group"].status == findings["conflicting_labels"].status == "passed"


@st.composite
def awkward_tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    size = draw(st.sampled_from([1, 3, 25, 70, 200]))
    labels = rng.choice(draw(st.sampled_from([1, 2, 3, 150])), size)
    makers = {
        "constant": lambda: np.ones(size),
        "void": lambda: np.full(size, np.nan),
        "extreme": lambda: rng.choice([np.inf, -np.inf, 1e308, 0.5, 0.0, np.nan], size),
        "user_id": lambda: rng.integers(15, size=size),
        "copy": lambda: labels,
        "lonely": lambda: np.where(np.arange(size) < 3, rng.normal(size=size), np.nan),
        "fraction": lambda: rng.normal(size=size),
        "category": lambda: pd.array(rng.choice(["a", "b", None], size), dtype="str"),
        "nothing": lambda: pd.array([None] * size, dtype="str"),
        "text": lambda: pd.array(rng.choice(["", "!!", "a b", None], size), dtype="str"),
        "date": lambda: pd.to_datetime(rng.choice([0, 9, 99, np.nan], size), unit="D"),
    }
    names = draw(st.lists(st.sampled_from(list(makers)), min_size=1, unique=True))
    return pd.DataFrame({name: makers[name]() for name in names}).assign(y=labels)


@pytest.mark.slow
@examples(max_examples=60)
@given(awkward_tables(), st.booleans())
def test_no_table_breaks_a_check_and_row_order_is_irrelevant(frame, is_given):
    partition = at_random(len(frame)) if is_given else None
    texts = [name for name in frame if name == "text"]
    forward = check_all(make_subject(frame, partition=partition, texts=texts))
    assert [each.message for each in forward.values() if each.status == "error"] == []
    partition = partition[::-1] if is_given else None
    backward = check_all(make_subject(frame[::-1], partition=partition, texts=texts))
    for name, finding in forward.items():
        assert (finding.status, finding.columns) == (backward[name].status, backward[name].columns)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("allow", "status", "columns"),
    [
        ([], "failed", ["Leak", "hint"]),
        ("hint", "failed", ["Leak"]),
        ("Leak", "warning", ["hint"]),
        (" leak", "warning", ["hint"]),
        (["Leak", "hint"], "allowed", ["Leak", "hint"]),
        ("target_proxy", "allowed", ["Leak", "hint"]),
        ("batch_dependence", "failed", ["Leak", "hint"]),
    ],
)
def test_allow_lifts_only_what_it_names(allow, status, columns):
    finding = check_all(make_subject(leaky()), allow=allow)["target_proxy"]
    assert (finding.status, finding.columns) == (status, columns)
    assert ("'Leak'" in finding.message) == ("Leak" in columns)


@pytest.mark.parametrize("status", ["passed", "not_applicable", "error"])
def test_allow_hides_no_other_status(status):
    finding = Finding(status=status, message="")
    assert apply_allow("x", finding, LeakageSettings(allow=["x"])) == finding


def test_allowing_a_column_does_not_lift_a_finding_without_columns():
    finding = Finding(status="failed", message="")
    assert apply_allow("x", finding, LeakageSettings(allow=["a"])) == finding


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="Did you mean 'target_proxy'"):
        check_all(make_subject(honest()), allow="target_proxi")


def too_few(subject, least):
    status = "failed" if len(subject.development) < least else "passed"
    return Finding(status=status, message="Too few rows.")


@pytest.mark.slow
def test_own_checks_run_last_and_can_be_allowed():
    own = {"size": {"_target_": f"{HERE}.too_few", "_partial_": True, "least": 5000}}
    subject = make_subject(honest())
    findings = check_all(subject, checks=own)
    assert (list(findings)[-1], findings["size"].status) == ("size", "failed")
    assert check_all(subject, checks=own, allow="size")["size"].status == "allowed"


@pytest.mark.parametrize(
    ("target", "cause"), [(f"{HERE}.too_few", "least"), ("builtins.repr", "not a Finding")]
)
def test_a_broken_check_is_an_error_even_if_allowed(target, cause):
    own = {"mine": {"_target_": target, "_partial_": True}}
    finding = check_all(make_subject(honest()), checks=own, allow="mine")["mine"]
    assert finding.status == "error"
    assert cause in finding.message


@pytest.mark.parametrize(
    ("name", "node", "cause"),
    [
        ("mine", {"_target_": "no_such_module.check"}, ": cannot build .*No module named"),
        ("mine", {"_target_": f"{HERE}.too_few"}, ": cannot build .*_partial_"),
        ("mine", {"least": 3}, " needs a _target_"),
        ("time_order", {"_target_": f"{HERE}.too_few", "_partial_": True}, " has the name of"),
    ],
)
def test_a_check_that_cannot_be_made_is_bad_input(name, node, cause):
    with pytest.raises(InputError, match=rf"^leakage\.checks\.{name}{cause}[^\n]+$"):
        check_all(make_subject(honest()), checks={name: node})


@pytest.mark.parametrize("name", ["x", "subject#", "größe (1)", "a,b", "it's", '"', "007", "null"])
def test_remedies_can_be_pasted_into_a_shell(name):
    for value in (name, [name, "b"]):
        (word,) = shlex.split(format_override("data.drop", value))
        assert OverridesParser.create().parse_override(word).value() == value
