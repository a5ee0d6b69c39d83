"""What can be checked of the examples without running them."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from testonce.cli.main import COMMANDS, OVERVIEW
from testonce.config.tree import CONF
from testonce.core.errors import InputError
from testonce.tasks.registry import TASKS
from tests.manual import plan
from tests.manual.files import provide
from tests.manual.pages import PATHS, ROOT, blocks_of, commands_of, words_of
from tests.manual.settings import config_of, subcommand


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("DB_PASSWORD", "made-up")
    Path("churn.yaml").write_text("data: {path: churn.csv, target: Churn}", encoding="utf-8")
    provide("adult.yaml")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PATHS if blocks_of(page)])
def test_the_settings_on_a_page_are_valid(page):
    for block in blocks_of(page):
        assert block.language in ("", "sh", "bash", "python", "pycon", "yaml", "csv", "text")
        if block.language == "yaml" and str(block.file).startswith("conf/"):
            block.save(None)  # the page's commands compose it
        elif block.is_config:
            block.save("block.yaml")
            assert config_of([block.file or "block.yaml"]).model_fields_set
    in_prose = re.findall(r"`(testonce [^`]*=[^`]*)`", PATHS[page].read_text(encoding="utf-8"))
    # Following the page composes its other commands.
    not_run = [command for command in commands_of(page) if plan.reason_not_to_run(page, command)]
    for command in [*not_run, *in_prose]:
        config_of(words_of(command))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_a_commands_help_are_valid(name):
    examples = re.findall(r"^  (testonce .*)", COMMANDS[name], re.MULTILINE)
    assert {subcommand(words_of(example))[0] for example in examples} == {name}
    for example in examples:
        config_of(words_of(example))


def test_the_overview_names_every_command_and_task_and_starts_with_valid_examples():
    synopses, examples = OVERVIEW.split("Start with:")
    assert re.findall(r"^  testonce \[?(\w+)", synopses, re.MULTILINE) == [*COMMANDS]
    assert [task for task in TASKS if task not in OVERVIEW] == []
    commands = re.findall(r"^  (testonce .*)", examples, re.MULTILINE)
    assert commands
    for command in commands:
        config_of(words_of(command))


@pytest.mark.parametrize(
    "command",
    [
        "testonce data.taget=Churn",
        "testonce score task=translation",
        "testonce -m model=linear,forrest",
        "testonce -m model=linear,forest hydra/launcher=slurm",
        "testonce retrain churn.yaml",
        "testonce compare RUN_ID RUN_ID metrc=f1",
        "testonce ui --prot 5000",
    ],
)
def test_a_faulty_example_is_noticed(command):
    with pytest.raises(InputError):
        config_of(words_of(command))


def test_the_schedules_commands_are_valid():
    for path in (ROOT / "docs/operations/schedules").iterdir():
        [command] = re.findall(r"testonce (?:retrain|run) [^>\n]*", path.read_text("utf-8"))
        config = config_of(words_of(command))
        assert config.registry.name == "churn" or config.gates.baseline == "models:/churn@champion"


def test_some_page_runs_each_experiment():
    run = [c for page in PATHS for c in commands_of(page) if not plan.reason_not_to_run(page, c)]
    named = set(re.findall(r" experiment=(\w+)", " ".join(run)))
    files = [Path(block.file) for page in PATHS for block in blocks_of(page) if block.file]
    own = {file.stem for file in files if file.parent.name == "experiment"}
    assert named - own == {path.stem for path in (CONF / "experiment").glob("*.yaml")}


@pytest.mark.parametrize(("page", "part"), plan.ELSEWHERE)
def test_a_command_that_cannot_run_here_is_still_shown_and_has_its_test(page, part):
    assert any(part in command for command in commands_of(page))
    file, test = plan.ELSEWHERE[page, part][1].split("::")
    assert f"def {test}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")


def test_other_programs_are_accounted_for_and_what_they_name_exists():
    lines = [line for page in PATHS for block in blocks_of(page) for line in block.lines]
    programs = {next(word for word in shlex.split(line) if "=" not in word) for line in lines}
    assert programs - {"testonce"} <= plan.OTHER_PROGRAMS.keys()

    text = "\n".join(path.read_text(encoding="utf-8") for path in PATHS.values())
    scripts = re.findall(r"python (?:-m )?benchmarks[./](\w+)", text)
    assert [name for name in scripts if not (ROOT / f"benchmarks/{name}.py").exists()] == []
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    targets = re.findall(r"(?:^|`)make ([\w-]+)(?=`|$|  )", text, re.MULTILINE)
    assert [target for target in targets if f"\n{target}:" not in makefile] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = ",".join(re.findall(r'pip install "\.\[([\w,]+)\]"', text)).split(",")
    assert set(extras) <= project["optional-dependencies"].keys()
