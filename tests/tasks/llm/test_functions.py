"""A user's own function as the model of generation and of question answering."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.config.compose import compose
from testonce.core.errors import InputError
from testonce.core.record import Record
from testonce.data.examples.order_search import generate
from testonce.data.table import Table
from testonce.recording.values import RunRequest
from testonce.stages.read import read_data
from testonce.tasks.llm.functions import build_function_spec
from testonce.tasks.llm.writing import describe_generation_problems
from tests.tasks.scoring import read_for_score

TABLE = pd.DataFrame({"question": ["a?", "b?", "c?"], "year": [1, 2, 3], "answer": list("ABC")})
RAG = """
import json
from pathlib import Path

from wording import PREFIX

INDEX = Path(__file__).with_name("index.json")
calls = []


def answer(question, top_k=0):
    calls.append(question)
    if "Order 1001" in question:
        raise KeyError(question)
    found = [v for k, v in json.loads(INDEX.read_text()).items() if k == question][:top_k]
    return PREFIX + "".join(found), [f"It is {each}." for each in found]
"""


def writer_of(function=None, *layers):
    config = compose([{"task": "generation", "data": {"target": "answer"}}, *layers])
    dataset = read_data(RunRequest("run", config, TABLE)).dataset
    spec = build_function_spec(config, function, dataset.rows, dataset.table, "question")
    return spec.estimator, dataset.rows.frame.sort_index()


def replies_of(function=None, *layers):
    estimator, rows = writer_of(function, *layers)
    return estimator.model.ask(rows)


def forget_modules():
    for name in ("rag", "wording"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "rag.py").write_text(RAG)
    (tmp_path / "wording.py").write_text("PREFIX = ''")
    yield tmp_path
    forget_modules()


def typed(query: str):
    return {"answer": query[0].upper(), "source_documents": [SimpleNamespace(page_content=query)]}


async def waiting(question):
    return question[0].upper(), [{"text": question}]


@pytest.mark.parametrize(
    "function",
    [
        typed,
        waiting,
        lambda question, year: (question[0].upper() * isinstance(year, int), question),
        lambda row: {"text": row["question"][0].upper(), "passages": [row["question"]]},
        lambda rows: [(q[0].upper(), [q]) for q in rows["question"]],
        lambda rows: (rows["question"].str[0].str.upper(), [[q] for q in rows["question"]]),
        lambda rows: pd.DataFrame(
            {"text": rows["question"].str[0].str.upper(), "passages": rows["question"]}
        ),
    ],
)
def test_each_way_to_take_rows_and_to_return_passages_is_understood(function):
    found = [(reply.text, reply.passages) for reply in replies_of(function)]
    assert found == [("A", ("a?",)), ("B", ("b?",)), ("C", ("c?",))]


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (lambda rows: "one text", {}, "returned a str. Return a list"),
        (lambda question: {"reply": "x"}, {}, r"returned the keys \['reply'\]"),
        (lambda question, answer: answer, {}, "'answer', which is the reference"),
        (lambda rows: rows["answer"], {}, "failed on each of the first rows.*KeyError"),
        (lambda question, k: "", {}, "set model.params.k"),
        (typed, {"model": {"params": {"k": 1}}}, "has no such parameter"),
        (typed, {"model": {"name": "gpt2"}}, "no use for model.name"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_before_the_run(function, settings, message):
    with pytest.raises(InputError, match=message):
        replies_of(function, settings)


def test_a_row_that_raises_fails_alone_and_is_not_quoted():
    replies = replies_of(lambda rows: [{"a?": "A", "c?": "C"}[q] for q in rows["question"]])
    assert [reply.failure for reply in replies] == [None, "the function raised KeyError", None]


@pytest.mark.parametrize(
    ("task", "metric"), [("generation", "rouge1"), ("question_answering", "exact_match")]
)
def test_a_function_gains_nothing_by_raising_at_hard_rows(task, metric):
    table = pd.DataFrame({"answer": ["x", "x", "x", "no answer"], "said": "x"})
    data = {"target": "answer", "prediction": "said"}
    rules = {"generation": {"rules": {"max_words": 3}}}
    task, _ = read_for_score(table, {"task": task, "data": data}, rules)
    failures = np.array(["", "HTTP 500", *["the function raised KeyError"] * 2], dtype=object)
    notes = {"failure": failures, "truncated": np.zeros(4), "unfinished": np.zeros(4)}
    payload = task.build_payload(Table(table, "t"), table, ["x", "", "", ""], notes)
    for each in (payload, task.restore(pd.DataFrame(payload.columns()))):
        found = [task.metrics[name].value(each) for name in (metric, "instructions_followed")]
        assert found == pytest.approx([1 / 3, 1 / 3])
    lost, wrong = describe_generation_problems(payload)
    assert lost.startswith("1 of 4 requests failed")
    assert wrong.startswith("2 of 4 rows count as wrong, since the function raised KeyError.")


def test_only_a_function_that_takes_a_seed_differs_by_seed():
    estimator, rows = writer_of(lambda question, seed=0: seed)
    assert estimator.set_params(random_state=3).model.ask(rows)[0].text == "3"
    estimator, rows = writer_of(typed)
    keys = estimator.model.list_keys(rows)
    assert estimator.set_params(random_state=3).model.list_keys(rows) == keys


def test_the_cache_follows_the_code_the_arguments_and_the_index(folder):
    def texts(index, top_k=1):
        forget_modules()
        (folder / "index.json").write_text(json.dumps(index))
        model = {"function": "rag.answer", "params": {"top_k": top_k}}
        estimator, rows = writer_of(None, {"model": model})
        rows = pd.concat([rows, rows.assign(question="d?")[:1]])  # which no trial asks for
        return [reply.text for reply in estimator.model.ask(rows)], "d?" in sys.modules["rag"].calls

    assert texts({"a?": "A", "d?": "D"}) == (["A", "", "", "D"], True)
    assert texts({"a?": "A", "d?": "D"}) == (["A", "", "", "D"], False)
    assert texts({"a?": "A", "d?": "D"}, top_k=0) == (["", "", "", ""], True)
    assert texts({"a?": "X", "d?": "Y"}) == (["X", "", "", "Y"], True)
    (folder / "wording.py").write_text("PREFIX = str()")
    assert texts({"a?": "X", "d?": "Y"}) == (["X", "", "", "Y"], True)


@pytest.mark.slow
def test_a_function_is_tuned_frozen_and_tested_from_its_own_folder(project):
    table = generate(120)[["question", "answers"]]
    index = {row.question: row.answers[0] for row in table.itertuples() if row.answers}
    (project.folder / "index.json").write_text(json.dumps(index))
    frozen = testonce.run(
        task="question_answering",
        data={"path": table},
        model={"function": "rag.answer", "search": {"top_k": [0, 1]}},
        seeds=2,
        metrics={"resamples": 100},
    )
    parts = pd.read_parquet(frozen.folder / "splits.parquet").set_index("row")["partition"]
    assert set(table["question"][parts.index[parts == "test"]]).isdisjoint(sys.modules["rag"].calls)
    forget_modules()
    tested = frozen.open_test()

    record = Record.model_validate_json((tested.folder / "record.json").read_bytes())
    sections = record.evidence["test"].sections
    assert record.system.params["top_k"] == 1
    for evidence in record.evidence.values():
        found = evidence.metrics
        assert found["token_f1"].value == pytest.approx(1 - found["failure_rate"].value)
    assert sections["retrieval"].overall.value == 1
    assert sections["robustness"].highlights  # it looks questions up to the letter
    assert [key for key, section in sections.items() if section.status == "failed"] == []
    usage = tested.summary["usage"]
    assert usage["requests"] >= tested.summary["rows"]["validation"] - 1
    assert usage["prompt_tokens"] is None

    testonce.retrain({"registry.name": "rag", "retrain.champion": tested.run_id})
    later = generate()[120:][["question", "answers"]]
    later["answers"] = later["answers"].map(lambda golds: next(iter(golds), None))
    watched = testonce.monitor({"registry.name": "rag", "data.path": later}).summary
    [period] = watched["periods"]  # of questions that the index lacks
    assert period["labelled"] == later["answers"].notna().mean() < 1
    assert period["metrics"]["token_f1"]["value"] == 0


@pytest.mark.slow
def test_a_small_rag_system_goes_from_its_config_to_a_tested_card(neural, project):
    tested = testonce.run(
        {"experiment": "order_search", "data.loader.rows": 60, "stop_after": "test"},
        {"analyses.robustness": False, "metrics.resamples": 100},
    )
    summary = tested.summary
    assert summary["metrics"]["test"]["token_f1"]["value"] > 0.6
    assert summary["systems"]["majority"]["token_f1"]["value"] < 0.5
    assert summary["usage"]["prompt_tokens"] > summary["usage"]["completion_tokens"] > 0
    assert summary["usage"]["latency_ms"]["p95"] > 1
    card = next(tested.folder.glob("*card.md")).read_text("utf-8")
    assert "order_search.answer" in card
    assert "The test set was opened once" in card
