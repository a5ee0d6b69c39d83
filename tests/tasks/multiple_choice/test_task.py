"""Test multiple choice, from its files to a whole run."""

import gzip
import json
import math
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import testonce
from benchmarks.mmlu import copy_subjects, harness_scores
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.core.errors import InputError
from testonce.data.examples import quiz
from testonce.recording.values import RunRequest
from testonce.runtime.language.interface import Reply
from testonce.stages.read import read_data
from testonce.tasks.llm.adapter import adapt_prompted
from testonce.tasks.llm.learner import build_language_model
from tests.tasks.llm.stand_in_server import StandIn

QUIZ = quiz.generate()
RIGHT = {row["question"]: row[row["answer"]] for row in QUIZ.to_dict("records")}
KEY = "sk-made-up-for-this-test"


def prepare_learner(path, **settings):
    """The rows in the file's order, and the learner."""
    frame = path if isinstance(path, pd.DataFrame) else None
    stated = {"task": "multiple_choice", "data.path": str(path) if frame is None else None}
    request = RunRequest("run", compose([parse_mapping(stated | settings)]), frame)
    found = read_data(request)
    rows, kind = found.dataset.rows, found.task_type
    task = kind(request.config, kind.problem_type.from_rows(rows, request.config, None))
    return rows.take(np.argsort(rows.positions)), task.learner(found.dataset.table)


def build_answerer(learner, train, model=None, seed=0, **params):
    return learner.build(model, learner.settings(**params), train.features, train.target, seed)


def render_prompt(answerer, rows, position):
    question = answerer.layout.questions(rows.frame)[position]
    return answerer.context(question, answerer.prompt)


def test_mmlu_is_read_whole_and_as_written(shared_data):
    rows, _ = prepare_learner(shared_data / "mmlu")
    test = rows.frame[rows.given == "test"]
    assert ((rows.given == "train").sum(), test["subject"].nunique()) == (40, 8)
    assert test["answer"].value_counts().to_dict() == {"A": 296, "B": 268, "C": 302, "D": 263}
    expected = pd.concat(
        pd.read_csv(file, header=None, dtype=str, keep_default_na=False)
        for file in sorted((shared_data / "mmlu" / "test").iterdir())
    )
    assert (
        test[["question", *"ABCD"]].to_numpy().tolist() == expected.iloc[:, :5].to_numpy().tolist()
    )


def test_the_partitions_follow_the_names_of_the_files(tmp_path):
    for number, part in enumerate(["dev", "val", "test"]):
        (tmp_path / part).mkdir()
        content = f'\ufeffQ{number},1.0,None,"a,\r\nb",x,b\r\n\r\n'.encode()
        (tmp_path / part / f"us_law_{part}.csv.gz").write_bytes(gzip.compress(content))
    rows, _ = prepare_learner(tmp_path)
    assert rows.given.tolist() == ["train", "validation", "test"]
    first = rows.frame.iloc[0][["subject", "question", *"ABC", "answer"]].tolist()
    assert first == ["us_law", "Q0", "1.0", "None", "a,\r\nb", "B"]
    assert prepare_learner(tmp_path / "test")[0].given is None
    apart = prepare_learner(tmp_path / "dev", **{"data.test_path": str(tmp_path / "val")})[0]
    assert apart.given.tolist() == ["train", "test"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Q,a,b,c,B", "line 3: each row of MMLU's files"),
        ("Q;a;b;c;d;B", "line 3: each row of MMLU's files"),
        ("A title,,,,,", "line 3: each row of MMLU's files"),
        ("Q,a,b,c,d,E", "line 3: 'answer' points past the 4 options"),
        ("Q,a,b,c,d,Paris", "line 3: 'answer' is 'Paris'"),
        (",a,b,c,d,A", "line 3: the question 'question' is empty"),
        ("Q,a,,,,A", "line 3: a question needs 2 to 26 options, not 1"),
        ('"Q,a,b,c,d,A', "line 3: unexpected end of data"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, message):
    (file := tmp_path / "art_test.csv").write_text(f'"Two\nlines",a,b,c,d,A\n{line}\n')
    with pytest.raises(InputError, match=f"art_test.csv, {message}"):
        prepare_learner(file)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_column_of_lists_gives_the_same_prompts(tmp_path, suffix):
    table = pd.DataFrame(
        {"question": ["Why {not}? ", "Who?"], "choices": [["1.0", "it's"], ["a", "b", "c"]]}
    ).assign(answer=[1, 2])
    file = tmp_path / f"quiz_test.{suffix}"
    if suffix == "jsonl":
        table.to_json(file, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(file, index=False)
    rows, learner = prepare_learner(file)
    assert render_prompt(build_answerer(learner, rows.take([0]), shots=1), rows, 1) == (
        "The following are multiple choice questions (with answers).\n\n"
        "Why {not}?\nA. 1.0\nB. it's\nAnswer: B\n\nWho?\nA. a\nB. b\nC. c\nAnswer:"
    )
    replies = np.array([Reply(logprobs=(-1, -1)), Reply(failure="HTTP 500")])
    served = learner.head()(replies)
    assert served.iloc[0].tolist() == ["A", 0.5, 0.5, 0]
    assert served.iloc[1].isna().all()
    payload = learner.task.payload_from_output(served, rows, None)
    assert (payload.prediction.tolist(), payload.failure.tolist()) == ([0, -1], [None, "no answer"])


def test_examples_follow_the_subject_and_the_seed_and_not_the_order_of_the_file():
    def examples(table, seed):
        stated = {"task": "multiple_choice"}
        request = RunRequest("run", compose([stated]), table)
        return build_answerer(learner, read_data(request).dataset.rows, seed=seed, shots=3).examples

    rows, learner = prepare_learner(QUIZ)
    assert examples(QUIZ, 0) == examples(QUIZ[::-1], 0) != examples(QUIZ, 1)
    assert {question.subject for question, _ in examples(QUIZ, 0)["opposites"]} == {"opposites"}
    borrowing = build_answerer(learner, rows.take([0, 1, 2, 50]), shots=3).examples[
        "capital_cities"
    ]
    assert [question.subject for question, _ in borrowing] == [*["opposites"] * 2, "capital_cities"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.params.shot": 1}, "There is no key model.params.shot. Did you mean 'shots'"),
        ({"model.search.shots": [1, -1]}, "model.search.shots: input should be greater"),
        ({"model.search.prompt": ["{questoin} {options}"]}, "Did you mean 'question'"),
        ({"model.search.prompt": ["{question}"]}, "must hold both"),
        ({"model.search.shots": [81]}, "only 80 training rows"),
        ({"endpoint.url": None}, "needs endpoint.url"),
        ({"model.name": None}, "Set model.name"),
    ],
)
def test_bad_settings_cost_no_request(settings, message):
    with StandIn() as server:
        stated = {"model": "endpoint", "model.name": "stand-in", "endpoint.url": server.url}
        rows, learner = prepare_learner(QUIZ, **stated | settings)
        with pytest.raises(InputError, match=message):
            learner.model_specs(rows, None)
    assert not server.requests


def test_a_fold_with_too_few_rows_shows_them_all():
    rows, learner = prepare_learner(QUIZ)
    assert len(build_answerer(learner, rows.take([0, 1]), shots=5).examples["opposites"]) == 2


@pytest.mark.slow
def test_the_scores_are_those_of_lm_evaluation_harness(shared_data, neural, tmp_path):
    folder, name = (
        copy_subjects(shared_data / "mmlu", tmp_path, questions=2),
        "distilbert/distilgpt2",
    )
    rows, learner = prepare_learner(
        folder, **{"model.name": name, "inference.cache": str(tmp_path)}
    )
    train, test = (rows.take(np.flatnonzero(rows.given == part)) for part in ("train", "test"))
    model = build_language_model(learner.task.config)
    replies = build_answerer(learner, train, model, shots=2, examples="first").ask(test.frame)
    expected = np.array(harness_scores(folder, name, shots=2))
    assert np.array([reply.logprobs for reply in replies]) == pytest.approx(expected, abs=1e-3)


def knowing(before, token):
    """Right, wherever the option stands, but only after an example and the word Answer."""
    *examples, last = before.split("\n\n")
    question = re.search(r"What is .*\?", last)
    if len(examples) < 2 or not question or not last.endswith("Answer:"):
        return math.log(0.5 if token == " A" else 0.1)
    return math.log(0.85 if f"{token.strip()}. {RIGHT[question[0]]}\n" in last else 0.05)


@pytest.mark.slow
def test_the_reload_check_notices_another_model_behind_the_cache(neural, tmp_path):
    with StandIn(logprob=knowing) as server:
        stated = {"model": "endpoint", "model.name": "x", "endpoint.url": server.url}
        rows, learner = prepare_learner(QUIZ, **stated, **{"inference.cache": str(tmp_path)})
        answerer = build_answerer(learner, rows, build_language_model(learner.task.config))
        reference = adapt_prompted(answerer).reference_predictions(rows.frame)
        server.logprob = lambda before, token: knowing(before, token) + 0.01
        assert adapt_prompted(answerer).predictions_match(rows.frame, reference)
        server.logprob = lambda before, token: -9.0
        assert not adapt_prompted(answerer).predictions_match(rows.frame, reference)
        with pytest.raises(InputError, match=r"Give endpoint\.revision a new value"):
            adapt_prompted(answerer).require_current_cache(rows.frame)
        server.logprob = lambda before, token: -len(server.requests)  # erratic, and not stale
        adapt_prompted(answerer).require_current_cache(rows.frame)


@pytest.mark.slow
def test_a_prompt_is_chosen_frozen_tested_and_served(project, neural, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    table = QUIZ[::2].reset_index(drop=True)
    table["part"] = np.resize(["train", "validation", "test", "test"], len(table))
    tested, lost = table[table["part"] == "test"], table["question"][2]

    def fault(prompt, earlier):
        return 400 if lost in prompt else None

    with StandIn(logprob=knowing, fault=fault) as server:
        result = testonce.run(
            {"task": "multiple_choice", "metrics.resamples": 100, "seeds": 2, "out": "run"},
            data={"path": project.save(table), "partition": "part"},
            model={"kind": "endpoint", "name": "stand-in", "search": {"shots": [0, 1]}},
            endpoint={"url": server.url, "key_variable": "MY_KEY", "revision": "may"},
            multiple_choice={"wordings": "{question}\n{options}\nLetter:"},
        )
        sent = "".join(request.prompt for request in server.requests)
        assert not [question for question in tested["question"] if question in sent]
        summary = result.open_test().summary
        shown = {q for r in server.requests for q in re.findall(r"What .*\?", r.prompt)[:-1]}
        assert shown <= set(table["question"][table["part"] == "train"])

        script = (
            "import json, sys, mlflow, pandas as pd\n"
            "sys.path[:] = [p for p in sys.path if not p.endswith('pipeline')]\n"
            "model = mlflow.pyfunc.load_model(sys.argv[1])\n"
            "answers = model.predict(pd.read_csv('data.csv')[3:6])['prediction'].tolist()\n"
            "print(json.dumps([answers, sys.modules['testonce'].__file__]))"
        )
        store = {"MLFLOW_TRACKING_URI": f"sqlite:///{project.folder}/outputs/mlflow.db"}
        command = [sys.executable, "-c", script, summary["system"]["model_uri"]]
        answers, package = json.loads(subprocess.check_output(command, env=os.environ | store))
    assert (answers, "runtime" in package) == (table["answer"][3:6].tolist(), True)
    assert {request.key for request in server.requests} == {KEY}

    metrics = {name: each["value"] for name, each in summary["metrics"]["test"].items()}
    assert (metrics["accuracy"], metrics["failure_rate"]) == (1, 1 / 20)
    assert metrics["ece"] == pytest.approx(0.15)
    assert summary["subgroups"]["subject"]["opposites"]["accuracy"]["value"] == 1
    report = (project.folder / "run" / "report.html").read_text(encoding="utf-8")
    for words in (
        "1 of 20 requests failed (1 × HTTP 400)",
        "reordering the options changed the answer to 0.0%",
        f"the prompt changed the answer to {(tested['answer'][1:] != 'A').mean():.1%}",
        "stand-in@may",
    ):
        assert words in report
    files = [file for file in project.folder.rglob("*") if file.is_file()]
    assert not [file for file in files if KEY.encode() in file.read_bytes()]
    assert any("openai==" in f.read_text() for f in files if f.name == "requirements.txt")


@pytest.mark.slow
def test_a_refused_look_sends_no_test_row_and_a_stale_cache_is_not_frozen(project, neural):
    table = pd.DataFrame({"text": [f"{letter * 4} {letter * 6}" for letter in "abcdefghijkl"]})
    table["part"] = np.resize(["train", "validation", "test"], len(table))
    with StandIn() as server:
        common = {"task": "language_model", "metrics.resamples": 100, "stop_after": "test"}
        common |= {"data": {"path": table, "text": "text", "partition": "part"}}
        common |= {"model": "endpoint", "endpoint.url": server.url}
        first = testonce.run(common, {"model.name": "one"})
        server.logprob, server.requests = lambda before, token: -3.0, []
        with pytest.raises(testonce.SpentTestSetError):
            testonce.run(common, {"model.name": "another"})
        sent = {request.prompt for request in server.requests}
        assert sent >= set(table["text"][table["part"] == "validation"])
        assert not sent & set(table["text"][table["part"] == "test"])
        with pytest.raises(InputError, match="its model has changed"):
            testonce.run(common, {"model.name": "one"})
    assert "Target (no target)" not in (first.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_letters_given_elsewhere_are_scored_and_compared(project):
    table = QUIZ.assign(first="a", knowing=QUIZ["answer"].mask(QUIZ.index < 8))
    common = {"task": "multiple_choice", "data.path": table, "metrics.resamples": 100}
    runs = [testonce.score(common, {"data.prediction": name}) for name in ("knowing", "first")]
    values = {name: each["value"] for name, each in runs[0].summary["metrics"]["test"].items()}
    assert (values["accuracy"], values["failure_rate"], values["ece"]) == (1, 0.1, None)
    card = (runs[1].folder / "model_card.md").read_text(encoding="utf-8")
    assert "answers A to 100.0%" in card
    (comparison,) = testonce.compare(*(run.run_id for run in runs)).summary["comparisons"]
    assert comparison["difference"] == pytest.approx(1 - (QUIZ["answer"][8:] == "A").mean())


@pytest.mark.slow
def test_a_system_gains_nothing_by_failing_on_what_it_would_get_wrong(project):
    shy = QUIZ["answer"].where(QUIZ["answer"] == "A")
    common = {"task": "multiple_choice", "metrics.resamples": 100, "out": "run"}
    table = QUIZ.assign(first="A", shy=shy)
    result = testonce.score(common, data={"path": table, "prediction": ["first", "shy"]})
    (comparison,) = result.summary["comparisons"]
    assert (comparison["difference"], comparison["verdict"]) == (0, "not distinguishable")
    assert f"on the {shy.count()} rows that every system answered" in comparison["method"]
    report = (result.folder / "report.html").read_text(encoding="utf-8")
    assert f"the request failed for {shy.isna().sum()} more rows" in report
