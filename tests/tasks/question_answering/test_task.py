import json

import numpy as np
import pandas as pd
import pytest

from testonce.core.errors import InputError
from testonce.data.examples.order_search import generate
from testonce.metrics.text.answers import NO_ANSWER, NO_PREDICTION, AnswerScorer, answer_metrics
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.question_answering.analyses import classify_answers
from tests.tasks.scoring import read_for_score, values_of

TASK = {"task": "question_answering"}
COLUMNS = TASK | {"data": {"target": "answers", "prediction": "said"}}
QUESTIONS = pd.DataFrame(
    {
        "id": ["q1", "q2", "q3", "q4"],
        "question": ["Who?", "When?", "Where?", "Why?"],
        "answers": [["Ada's team", "the team"], ["1970"], [], ["rain, wind"]],
        "said": ["A team.", "in 1970", "", "sun"],
    }
)
SQUAD = {
    "bert_ensemble": (83.1401, 89.8277),
    "slqa_ensemble": (77.9768, 85.5506),
    "rnet_ensemble": (77.1338, 85.3754),
    "match_lstm_ensemble": (57.6396, 69.5135),
    "logistic_regression": (36.0379, 49.2680),
}


def scores(table, *layers):
    found = values_of(*read_for_score(table, *layers))
    return found["exact_match"], round(found["token_f1"], 4), found.get("abstention_recall")


@pytest.mark.slow
def test_it_reproduces_the_scores_of_five_systems_on_squad(shared_data):
    folder = shared_data / "squad_subset"
    files = [str(folder / f"pred_{name}.json") for name in SQUAD]
    data = {"path": str(folder / "questions.jsonl.gz"), "target": "answers", "systems": files}
    task, context = read_for_score(None, TASK, {"data": data})
    for seeds, expected in zip(context.outputs.systems.values(), SQUAD.values(), strict=True):
        found = [100 * task.metrics[name].value(seeds[0]) for name in ("exact_match", "token_f1")]
        assert found == pytest.approx(expected, abs=5e-5)
    assert len(np.unique(context.outputs.sample.units)) == 200
    assert task.warnings(seeds[0], context.outputs.sample) == [
        "The system's file lacks 1 answer. Each counts as wrong."
    ]


@pytest.mark.parametrize(
    "write",
    [
        list,
        json.dumps,
        repr,
        lambda golds: str(np.array(golds)),
        lambda golds: {"text": golds, "answer_start": [0] * len(golds)},
        lambda golds: str({"text": np.array(golds, object), "answer_start": np.arange(len(golds))}),
        lambda golds: [{"text": gold, "answer_start": 0} for gold in golds],
    ],
)
def test_gold_answers_are_read_however_their_list_is_written(write):
    table = QUESTIONS.assign(answers=list(map(write, QUESTIONS["answers"])))
    assert scores(table, COLUMNS) == (0.5, 0.6667, 1)


def test_squads_own_files_are_joined_by_id(tmp_path):
    qas = [
        {"id": row.id, "question": row.question, "answers": [{"text": a} for a in row.answers]}
        for row in QUESTIONS.itertuples()
    ]
    files = {
        "dev.json": {"data": [{"title": "t", "paragraphs": [{"context": "c", "qas": qas}]}]},
        "all.json": dict(zip(QUESTIONS["id"][::-1], QUESTIONS["said"][::-1], strict=True)),
        "some.json": [{"id": "q1", "prediction_text": "team"}],
        "other.json": {"x": "team"},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content, indent=1))

    def scored(name):
        data = {"path": str(tmp_path / "dev.json"), "systems": str(tmp_path / name)}
        return scores(None, TASK, {"data": data})

    assert scored("all.json") == (0.5, 0.6667, 1)
    assert scored("some.json") == (0.25, 0.25, 0)  # to give no answer is not to abstain
    with pytest.raises(InputError, match="has none of the ids"):
        scored("other.json")


def test_an_empty_cell_is_a_question_without_an_answer_unless_empty_lists_say_that():
    plain = QUESTIONS.assign(answers=["team", "1970", None, "rain"])
    assert scores(plain, COLUMNS) == (0.5, 0.6667, 1)
    with pytest.raises(InputError, match="row 3: 'answers' is empty"):
        scores(plain, COLUMNS, {"question_answering": {"empty": "unlabelled"}})
    with pytest.raises(InputError, match="row 2: 'answers' is empty"):
        scores(QUESTIONS.assign(answers=[["team"], None, [], ["rain"]]), COLUMNS)


def test_unspaced_scripts_are_matched_by_character():
    table = pd.DataFrame({"answers": ["北京大学", "上海"], "said": ["北京", "上海。"]})
    assert scores(table, COLUMNS) == (0.5, 0.8333, None)


@pytest.mark.parametrize(
    ("gold", "said", "kind"),
    [
        ("the U.S. Navy", "US navy", "right"),
        ("A", "a.", "right"),
        ("A", "", "abstained"),
        (NO_ANSWER, "Unanswerable.", "right"),
        (NO_ANSWER, "Lyon", "made up"),
        (NO_ANSWER, NO_PREDICTION, "no prediction"),
        ("Lyon", "No answer", "abstained"),
        ("Lyon", "It is Lyon.", "too long"),
        ("early 1970s", "1970s", "too short"),
        ("early 1970s", "late 1970s", "overlapping"),
        ("art", "start", "different"),
    ],
)
def test_each_answer_has_its_kind(gold, said, kind):
    payload = GenerationPredictions.of([[gold]], [said])
    assert classify_answers(AnswerScorer(no_answer=("unanswerable",)), payload)[0] == kind


def test_running_out_of_tokens_is_not_abstaining():
    payload = GenerationPredictions.of(
        [[NO_ANSWER]] * 2, ["", ""], notes={"unfinished": np.array([0.0, 1])}
    )
    assert answer_metrics(AnswerScorer())["exact_match"].value(payload) == 0.5


def test_whole_sentences_are_pointed_out():
    task, context = read_for_score(generate(60), TASK, {"data": {"prediction": "sentence"}})
    assert values_of(task, context)["contains_answer"] == 50 / 60
    assert "83.3% of the answers hold a gold" in task.analyses["errors"](context).highlights[0].text
    assert "never abstains" in task.warnings(context.outputs.seeds[0], context.outputs.sample)[0]


def test_short_answers_under_generation_point_here_and_do_not_lead_with_bleu():
    table = pd.DataFrame({"answers": [["Lyon", "in Lyon"], "1970", "a red fox"]})
    table["said"] = ["Lyon", "1970", "a red fox"]
    task, context = read_for_score(table, COLUMNS, {"task": "generation"})
    assert values_of(task, context)[task.primary.name] == 1
    [warning] = task.warnings(context.outputs.seeds[0], context.outputs.sample)
    assert "task=question_answering" in warning
