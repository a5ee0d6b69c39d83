"""An empty target cell may be a label, or one that has not arrived. The rows are synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import testonce
from testonce.config.compose import validate
from testonce.config.data import DataSettings
from testonce.core.errors import InputError
from testonce.core.problem import Problem
from testonce.data.readers import read_table
from testonce.metrics.text.answers import NO_ANSWER
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.empty_targets import flag_awaited_labels, read_like_champion
from testonce.operations.monitor.new_data import (
    LateLabels,
    NewData,
    find_empty_targets,
    read_labels,
)
from testonce.operations.retrain import reference_models
from testonce.tasks.question_answering.task import QuestionAnswering
from tests.projects import QUICK

pytestmark = pytest.mark.slow

LABELS = np.array(["late", "broken"])
NONE = {"multilabel": {"empty": "none"}}


def notes(rows, seed):
    """Return a row a day with plain lists of labels, in which an empty cell means none."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    flags = table.to_numpy() + 0.8 * rng.normal(size=(rows, 2)) > 0
    return table.assign(
        id=[f"n{seed}-{number}" for number in range(rows)],
        day=pd.date_range(f"{2020 + seed}-01-01", periods=rows),
        topics=[",".join(LABELS[row]) or None for row in flags],
    )


TOPICS = {"task": "multilabel", "data.target": "topics", "data.id": "id", "data.drop": "day"}
NEW = notes(80, seed=1)
IS_EMPTY = NEW.topics.isna().to_numpy()


@pytest.fixture(scope="module")
def champion(workspace):
    settings = {"data.path": notes(200, seed=0), "stop_after": "test"}
    workspace.register_champion("topics", TOPICS, settings)
    return MonitoredModel.find(workspace.store, "topics")


def trained_with(champion, empty_targets, **sections):
    """Return the champion as if its run had read other empty cells, or had other settings."""
    facts = champion.record.data.model_copy(update={"empty_targets": empty_targets})
    changes = {
        name: getattr(champion.config, name).model_copy(update=keys)
        for name, keys in sections.items()
    }
    record = champion.record.model_copy(update={"data": facts})
    return replace(champion, record=record, config=champion.config.model_copy(update=changes))


def labelled(champion, table, late=None, **settings):
    """Return which rows count as labelled."""
    config = validate(settings)
    new_data = NewData.read(config, table, champion)
    late = late and LateLabels.read(str(late), config, new_data, champion)
    read = read_labels(new_data, late, champion).labelled
    empty, used = find_empty_targets(new_data, late, champion), np.ones(len(table), dtype=bool)
    awaited, _ = flag_awaited_labels(config, champion, empty, used, read, new_data.read_times())
    return (read & ~awaited).tolist()


def test_rows_without_a_label_are_measured_once_the_user_has_said_so(workspace, champion):
    log, served = NEW.assign(served="late"), {"data.prediction": "served"}
    with pytest.raises(InputError, match=rf"empty in {IS_EMPTY.sum()} new rows.*empty=none"):
        workspace.monitor("topics", log, served)
    (period,) = workspace.monitor("topics", log, served | NONE).summary["periods"]
    truth = NEW.topics.str.get_dummies(",")[LABELS]
    assert period["labelled"] == 1
    assert period["metrics"]["f1_micro"]["value"] == pytest.approx(
        f1_score(truth, [[1, 0]] * len(NEW), average="micro")
    )


def test_what_the_champions_run_stated_holds_unless_the_command_states_otherwise(champion):
    stated = trained_with(champion, 50, **NONE)
    assert all(labelled(stated, NEW))
    assert labelled(stated, NEW, multilabel={"empty": "unlabelled"}) == [*~IS_EMPTY]


def test_an_empty_cell_has_not_arrived_if_it_was_no_label_to_the_champion(champion):
    assert labelled(trained_with(champion, None), NEW) == [*~IS_EMPTY]


def test_an_empty_cell_has_not_arrived_if_the_table_writes_empty_lists(champion):
    written = NEW.assign(topics=NEW.topics.fillna("[]").mask(NEW.index >= 70))
    assert labelled(champion, written) == [True] * 70 + [False] * 10


@pytest.mark.parametrize("settings", [{}, NONE])
def test_a_table_without_any_label_has_none(champion, settings):
    assert not any(labelled(champion, NEW.assign(topics=None), **settings))
    assert not any(labelled(champion, NEW.drop(columns="topics"), **settings))


def test_a_label_delay_tells_which_rows_are_measured(champion):
    dated, delay = {"data": {"time": "day"}}, {"label_delay": "10d"}
    mature = [True] * 70 + [False] * 10
    assert labelled(champion, NEW, split=delay, **dated) == mature
    stale = delay | {"as_of": "2020-08-01"}
    assert labelled(trained_with(champion, 50, split=stale), NEW, split=stale, **dated) == mature
    assert all(labelled(champion, NEW, split=delay | {"as_of": "2021-06-01"}, **dated))


def test_late_labels_have_arrived_if_their_table_leaves_other_rows_out(champion, tmp_path):
    late, bare = tmp_path / "late.csv", NEW.drop(columns="topics")
    NEW[["id", "topics"]][:60].to_csv(late, index=False)
    assert labelled(champion, bare, late) == [True] * 60 + [False] * 20
    NEW[["id", "topics"]].to_csv(late, index=False)
    with pytest.raises(InputError, match="may not have arrived"):
        labelled(champion, bare, late)
    assert all(labelled(champion, bare, late, **NONE))


def test_columns_of_marks_are_read_as_the_champion_read_them(champion):
    marks = NEW.topics.str.get_dummies(",").map({1: "x"}.get)
    table, columns = NEW.drop(columns="topics").join(marks), {"target": LABELS.tolist()}
    assert labelled(trained_with(champion, 0), table, data=columns) == [*~IS_EMPTY]
    assert all(labelled(champion, table, data=columns, **NONE))
    assert not any(labelled(champion, table.drop(columns="late"), data=columns, **NONE))


@pytest.mark.parametrize("in_training", [None, 15])
def test_an_empty_answer_is_read_as_the_champion_read_it(champion, in_training):
    config = validate({"task": "question_answering", "data": {"target": "answer"}})
    task = QuestionAnswering(config, Problem(target="answer"))
    champion = replace(trained_with(champion, in_training), task=task, config=config)
    table = pd.DataFrame({"question": ["who", "when"], "answer": ["Ada", None]})
    source = read_like_champion(validate({}), config, table, champion)
    if in_training:
        assert source.table.frame.answer.tolist() == ["Ada", NO_ANSWER]
        assert source.empty_targets.tolist() == [False, True]
    else:
        assert source.table.frame.answer.isna().tolist() == [False, True]


def test_late_answers_need_no_column_that_only_the_checks_read(champion, tmp_path):
    checks = {
        "generation": {"rules": {"column": "rules"}},
        "analyses": {"llm": {"grounding": ["text"]}},
    }
    config = validate({"task": "question_answering", "data": {"target": "answer"}} | checks)
    task = QuestionAnswering(config, Problem(target="answer"))
    champion = replace(trained_with(champion, 5), task=task, config=config)
    (path := tmp_path / "late.csv").write_text("id,answer\na,Ada\nb,\n")
    table = read_table(DataSettings(), pd.DataFrame({"id": ["a", "b"]}))
    rows = NewData(table, DataSettings(), roles={"id": "id"})
    late = LateLabels.read(str(path), validate({}), rows, champion)
    assert late.table.frame.answer.tolist() == ["Ada", NO_ANSWER]


def test_retraining_asks_only_if_the_champion_read_no_empty_cell_as_a_label(
    workspace, champion, monkeypatch
):
    def retrain(*more):
        own = {"data.path": notes(200, seed=0), "registry.name": "topics"}
        return testonce.retrain(QUICK, TOPICS, own, workspace.next_output_settings(), *more).summary

    assert retrain()["decision"] == "nothing_new"
    record = trained_with(champion, None).record
    monkeypatch.setattr(reference_models, "require_tested", lambda _: record)
    with pytest.raises(InputError, match=r"'topics' is empty in \d+ rows.*empty=unlabelled"):
        retrain()
    assert retrain(NONE)["decision"] == "nothing_new"
