import math

import numpy as np
import pandas as pd
import pytest

from testonce.runtime.language.interface import Reply
from tests.tasks.llm.stand_in_server import StandIn
from tests.tasks.multiple_choice.test_task import QUIZ, prepare_learner
from tests.tasks.scoring import read_for_score, values_of


def score(answers, **columns):
    table = pd.DataFrame({"answer": "C", "said": answers, "n": range(len(answers)), **columns})
    return read_for_score(table, {"task": "multiple_choice", "data": {"prediction": "said"}})


def test_an_unreadable_answer_is_wrong_and_a_missing_one_is_left_out():
    task, context = score(["The answer is C.", "(b)", "I cannot say.", "2", None])
    values, payload = values_of(task, context), context.outputs.seeds[0]
    assert (values["accuracy"], values["unparsable_rate"], values["failure_rate"]) == (
        0.5,
        0.2,
        0.2,
    )
    assert "1 of 5 answers name no single option" in task.warnings(payload, None)[-1]
    restored = task.restore(pd.DataFrame(payload.columns()))
    assert restored.prediction.tolist() == payload.prediction.tolist()
    letters = task.analyses["letters"](context).tables[0].rows
    assert [row[0] for row in letters] == ["B", "C"]


def test_an_option_may_be_named_by_its_text_but_a_column_of_numbers_holds_positions():
    options = {"A": "2", "B": "red", "C": "1"}
    assert values_of(*score(["1", "The answer is 1.", "Red", "C"], **options))["accuracy"] == 0.75
    assert values_of(*score(["2", "2", "1", "2"], **options))["accuracy"] == 0.75


def test_a_first_token_that_is_no_letter_is_wrong():
    rows, learner = prepare_learner(QUIZ)
    replies = [
        Reply(failure="no option was among the 20 likeliest tokens"),
        Reply(failure="HTTP 500"),
        Reply(logprobs=(math.log(0.1), math.log(0.9))),
    ]
    payload = learner.payload(learner.head(), np.array(replies), rows.frame.iloc[:3])
    assert payload.columns()["prediction"].tolist() == ["?", None, "B"]
    assert payload.failure.tolist() == [None, "HTTP 500", None]


@pytest.mark.slow
def test_a_model_without_probabilities_may_write_its_answer(neural):
    said = iter(["Let me see. The answer is B.", "Hard to say."])
    with StandIn(lambda _: next(said), logprob=None) as server:
        model = {"kind": "endpoint", "name": "writer", "params": {"shots": 0}}
        endpoint = {"url": server.url, "concurrency": 1}
        written = {"scores": False, "max_tokens": 99}
        rows, learner = prepare_learner(
            QUIZ, model=model, endpoint=endpoint, multiple_choice=written
        )
        prompter = learner.model_specs(rows, None)["model"].estimator
        response = prompter.fit(rows.features, rows.target).model.uncached().respond(rows.frame[:2])
    payload = learner.payload(learner.head(), response, rows.frame[:2])
    assert payload.columns()["prediction"].tolist() == ["B", "?"]
    assert [sent.body["max_tokens"] for sent in server.requests] == [99, 99]
