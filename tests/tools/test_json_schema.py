"""The JSON Schema, under a real validator."""

import json

import pytest
import yaml
from jsonschema import Draft7Validator
from omegaconf import OmegaConf

from testonce.cli.main import main
from testonce.config.compose import compose
from testonce.config.json_schema import read_schema
from testonce.config.keys import all_keys
from testonce.config.parse import parse_file
from testonce.config.tree import CONF
from testonce.core.errors import InputError
from tests.manual.pages import PATHS, blocks_of
from tools.json_schema import render_schema

SCHEMA = json.loads(read_schema())


def errors_in(text, section=None):
    """A config group's file is checked as its section, unless it names the global package."""
    schema = SCHEMA
    if section in SCHEMA["properties"] and section not in ("experiment", "preset"):
        schema = {"$ref": f"#/definitions/{section}", "definitions": SCHEMA["definitions"]}
    is_global = "@package _global_" in text
    values = OmegaConf.to_container(OmegaConf.create(text))  # it reads 1e-3 as editors do
    return [e.message for e in Draft7Validator(SCHEMA if is_global else schema).iter_errors(values)]


@pytest.mark.slow
def test_the_schema_is_valid_and_up_to_date(capsys):
    Draft7Validator.check_schema(SCHEMA)
    assert main(["--schema"]) == 0
    assert capsys.readouterr().out == render_schema(), "run make docs"


def test_the_packaged_files_are_accepted():
    files = [path.relative_to(CONF) for path in CONF.rglob("*.yaml")]
    errors = {f: errors_in((CONF / f).read_text(encoding="utf-8"), f.parts[0]) for f in files}
    assert len(errors) > 40
    assert {file: found for file, found in errors.items() if found} == {}


def test_the_manuals_yaml_is_accepted():
    blocks = [block for page in PATHS for block in blocks_of(page) if block.is_config]
    groups = [(block.file or "").removeprefix("conf/").split("/")[0] for block in blocks]
    errors = {b.text: errors_in(b.text, group) for b, group in zip(blocks, groups, strict=True)}
    assert len(errors) > 10
    assert {text: found for text, found in errors.items() if found} == {}


def test_an_option_of_the_users_own_is_accepted():
    assert errors_in("{data: churn, model: lgbm}") == []


def test_a_stored_config_is_accepted():
    config = compose([{"model": {"kind": "boosting"}}])
    assert errors_in(yaml.safe_dump(config.model_dump(mode="json", by_alias=True))) == []


def test_every_key_can_be_completed_with_its_meaning():
    assert [key for key, _ in all_keys() if key not in SCHEMA["properties"]] == []
    assert SCHEMA["definitions"]["split.seed"]["description"] == "The seed of the first draw."


@pytest.mark.parametrize(
    "text",
    [
        "model: forest",
        "calibration: isotonic",
        "preprocess: false",
        "analyses: {robustness: false}",
        "analyses.robustness: false",
        "seeds: 3",
        "model.params.max_depth: 8",
        "model: {_target_: sklearn.svm.SVC, C: 2}",
        "model: {search: {C: {low: 1e-3, high: 10, log: true}, penalty: [l1, l2]}}",
        "data: {positive: 007, target: no, drop: id, missing: [-999], decimal: comma}",
        "data: {loader: tables.load}",
        "metrics: {k: 5}",
        "{split: {seed: 3}, tune: {trials: '${split.seed}'}}",
        "defaults: [_self_, {override /model: forest}]",
        "{vars: {n: 2}, seeds: ['${vars.n}']}",
        "hydra: {run: {dir: results}}",
    ],
)
def test_what_testonce_reads_is_accepted(text, tmp_path):
    (file := tmp_path / "settings.yaml").write_text(text)
    compose([parse_file(file)])
    assert errors_in(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "tunes: {trials: 3}",
        "tune: {trails: 3}",
        "tune.trails: 3",
        "tune: {trials: many}",
        "tune: {trials: -1}",
        "tune: 3",
        "model: {knid: forest}",
        "model: {search: {C: {low: 1, hihg: 2}}}",
        "analyses: {robustness: {enabeld: false}}",
        "calibration: isotonc",
        "split: {kind: gruop}",
    ],
)
def test_what_testonce_refuses_is_rejected(text, tmp_path):
    (file := tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(InputError):
        compose([parse_file(file)])
    assert errors_in(text)
