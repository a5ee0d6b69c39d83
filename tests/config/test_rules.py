"""A task refuses the keys that only other tasks read, unless a stored run states them."""

import pytest
import yaml

import testonce
from testonce.cli.main import main
from testonce.config.base import OnlyFor
from testonce.config.compose import apply_overrides, compose
from testonce.config.parse import parse_arguments
from testonce.config.rules import keys_of_other_tasks, refuse_keys_of_other_tasks
from testonce.config.schema import Config
from testonce.config.tree import CONF
from testonce.core.errors import InputError
from testonce.tasks.registry import TASKS
from tests.projects import QUICK, churn


def composed(words):
    return compose([parse_arguments(words.split())])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("generation.bleu.order=2", "Set task=generation, or remove generation.bleu.order."),
        ("data.rater=who", "no use for data.rater. Set task=ratings, or remove it."),
        ("metrics.k=3", "no use for metrics.k. Set task=ranking or task=recommendation"),
        ("analyses.llm.grounding=true", "no use for analyses.llm.grounding"),
        ("task=regression endpoint.timeout=5", "no use for endpoint"),
        ("ratings.system=name", "no use for ratings.system. Set task=ratings, or"),
        ("task=generation ratings.key=key.csv", "no use for ratings.key"),
        ("task=generation decision.review=0.1", "Set task=classification or task=multilabel, or"),
        ("task=transcription metrics.stem=true", "no use for metrics.stem"),
        ("task=multiple_choice preprocess.select=3", "no use for preprocess"),
        ("task=regression data.rare=drop", "no use for data.rare"),
    ],
)
def test_a_key_of_another_task_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        refuse_keys_of_other_tasks(composed(words))


@pytest.mark.parametrize(
    "words",
    [
        "task=generation ratings.sheet.items=5 ratings.levels=[bad,good] analyses.llm.corpus=a",
        "task=multiple_choice metrics.bins=5 analyses.llm.corpus=a inference.chat=true",
        "task=recommendation ranking.gain=exponential data.query=user data.item=film",
        "task=regression decision.threshold=0.3",  # regression explains this key itself
        "generation.bleu.smooth=exp",  # the default
        *(f"task={task} preset=quick" for task in TASKS),
        *(f"experiment={file.stem}" for file in (CONF / "experiment").iterdir()),
    ],
)
def test_a_key_that_the_task_reads_is_accepted(words):
    assert keys_of_other_tasks(composed(words)) == []


def test_a_section_named_after_a_task_is_only_for_some_tasks():
    sections = [Config.model_fields[task] for task in TASKS if task in Config.model_fields]
    assert all(any(isinstance(mark, OnlyFor) for mark in field.metadata) for field in sections)


def test_a_stored_value_is_tolerated_but_a_change_to_it_is_not():
    stored = composed("data.rater=who generation.bleu.order=2")
    refuse_keys_of_other_tasks(apply_overrides(stored, {"out": "elsewhere"}), stored)
    with pytest.raises(InputError, match=r"generation\.bleu\.order"):
        refuse_keys_of_other_tasks(composed("data.rater=who generation.bleu.order=3"), stored)


@pytest.mark.slow
def test_runs_that_were_stored_with_such_a_key_still_work(project, monkeypatch, capsys):
    idle = {"data.rater": "region", "generation.bleu.order": 2, "model": "linear"}
    path = project.save(churn(300))
    with pytest.raises(InputError, match=r"no use for data\.rater"):
        project.run(path, idle)
    with monkeypatch.context() as release:
        release.setattr("testonce.config.rules.task_restrictions", tuple)
        first = project.run(path, idle, out="first")
        second = project.run(path, idle, {"model.params.C": 0.01})
    stored = first.folder / "config.yaml"
    assert yaml.safe_load(stored.read_bytes())["generation"]["bleu"]["order"] == 2

    assert testonce.compare(first, second).summary["comparisons"]
    assert main(["compare", first.run_id, second.run_id, "metrics.k=3"]) == 2
    assert main(["test", first.run_id, "analyses.llm.grounding=true"]) == 2
    assert main(["test", first.run_id]) == 0

    name = {"registry.name": "churn"}
    testonce.retrain(name, {"retrain.champion": first.run_id})
    assert testonce.monitor(QUICK, name, data=churn(200, seed=1)).summary["periods"]
    with pytest.raises(InputError, match=r"no use for data\.scale"):
        testonce.monitor(name, {"data.scale": "ordinal"}, data=churn(200, seed=1))
    capsys.readouterr()
    assert main(["retrain", str(stored), "registry.name=churn"]) == 0
    assert "states data.rater, which task=classification does not read" in capsys.readouterr().out
