"""Test perplexity from given log-probabilities and from a model."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.cli.main import main
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.core.errors import InputError
from testonce.recording.predictions import gather_outputs, predict_all
from testonce.recording.values import RunRequest
from testonce.stages.external import read_external_predictors
from testonce.stages.read import read_data
from tests.tasks.llm.tiny_models import save_tiny, text_of

HALF, QUICK = math.log(1 / 2), {"task": "language_model", "metrics.resamples": 100}


def score_logprobs(columns, **settings):
    """The metrics and the payload of the first system, as `score` reads them."""
    stated = {"task": "language_model", "data.score": "lp"} | settings
    request = RunRequest("score", compose([parse_mapping(stated)]), pd.DataFrame(columns))
    found = read_data(request)
    rows, kind = found.dataset.rows, found.task_type
    task = kind(request.config, kind.problem_type.from_rows(rows, request.config, found.external))
    payloads = predict_all(read_external_predictors(task, found.external, rows.positions, {}), rows)
    payload = gather_outputs(task, "test", rows, payloads, reference=rows).seeds[0]
    return {name: metric.value(payload) for name, metric in task.metrics.items()}, payload


@pytest.mark.parametrize("written", [list, json.dumps, np.array, lambda x: repr([None, *x])])
def test_tokens_are_pooled_and_documents_are_not_averaged(written):
    values, payload = score_logprobs(
        {"lp": [written([HALF] * 3), written([4 * HALF]), written([])]}
    )
    assert values["perplexity"] == pytest.approx(3.363586)
    assert (payload.tokens.sum(), values["bits_per_byte"], values["failure_rate"]) == (4, None, 0)


def test_a_worked_example_from_totals_with_every_byte_counted():
    columns = {"lp": [np.log([0.3, 0.5, 0.4]).sum()], "n": [3], "text": [" e\u0301 \n"]}
    values, _ = score_logprobs(columns, **{"language_model.tokens": "n", "data.text": "text"})
    assert values["cross_entropy"] == pytest.approx(0.937804)
    assert values["perplexity"] == pytest.approx(2.554365)
    assert values["bits_per_byte"] == pytest.approx(3 * 1.352965 / 6)


def test_without_a_scored_token_there_is_no_value():
    values, _ = score_logprobs({"lp": ["[]", None], "note": ["a", "b"]})
    assert (values["perplexity"], values["failure_rate"]) == (None, 0.5)
    assert score_logprobs({"lp": ["[-1, -Infinity]"]})[0]["perplexity"] is None


@pytest.mark.parametrize(
    ("cell", "settings", "message"),
    [
        ("[0.3, 0.5]", {}, "row 1: 'lp' is above 0"),
        ("[-1, 0.5]", {}, "is above 0"),
        ("-2.5", {}, "language_model.tokens"),
        ("-2.5", {"language_model.tokens": "n"}, "not the number of scored tokens"),
        ("[-1]", {"data.target": "n"}, "has no data.target"),
    ],
)
def test_what_is_no_log_probability_is_refused(cell, settings, message):
    with pytest.raises(InputError, match=message):
        score_logprobs({"lp": [cell], "n": [0]}, **settings)


@pytest.mark.slow
def test_systems_with_other_tokens_are_compared_by_bytes_only(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"text": [text_of(5, start) for start in range(30)]})
    for name, tokens in (("words", 5), ("letters", 15), ("other_words", 5)):
        table[name] = [list(-rng.random(tokens)) for _ in range(30)]
    common = QUICK | {"data.path": table, "data.text": "text"}
    with pytest.raises(InputError, match=r"Perplexity does not compare.*metric=bits_per_byte"):
        testonce.score(common, {"data.score": ["words", "letters"]}, metric="perplexity")
    same, _ = score_logprobs(
        table, **{"data.score": ["words", "other_words"], "metric": "perplexity"}
    )
    runs = [testonce.score(common, {"data.score": name}).run_id for name in ("words", "letters")]
    with pytest.raises(InputError, match="metric=bits_per_byte"):
        testonce.compare(*runs, metric="perplexity")
    compared = testonce.compare(*runs).summary
    assert compared["comparisons"][0]["verdict"] == "better"
    assert list(compared["systems"][runs[0]]) == ["bits_per_byte", "failure_rate"]
    assert same["perplexity"] == pytest.approx(np.exp(-np.mean(table["words"].tolist())))


@pytest.mark.slow
def test_a_run_chooses_its_window_on_validation_and_tests_once(project, neural):
    rng = np.random.default_rng(0)
    texts = [
        " ".join(f"w{n}" for n in rng.integers(48, size=rng.integers(3, 30))) for _ in range(60)
    ]
    table = pd.DataFrame({"text": texts, "source": ["web", "books"] * 30})
    (project.folder / "corpus.txt").write_text("\n".join(texts[::2]))
    result = testonce.run(
        QUICK,
        {"data": {"path": project.save(table), "text": "text", "subgroups": "source"}},
        {"analyses.llm.corpus": "corpus.txt"},
        model={
            "name": save_tiny(project.folder / "tiny", uniform=True),
            "search": {"window": [4, 8]},
        },
        stop_after="test",
        out="run",
    )
    summary = result.summary
    assert summary["metrics"]["test"]["perplexity"]["value"] == pytest.approx(50, abs=1e-4)
    assert summary["subgroups"]["source"]["web"]["perplexity"]["value"] == pytest.approx(50)
    stored = pd.read_parquet(project.folder / "run" / "predictions.parquet")
    assert stored["tokens"].tolist() == [len(texts[row].split()) for row in stored["row"]]
    report = (project.folder / "run" / "report.html").read_text(encoding="utf-8")
    tokens = stored.query("partition == 'test'")["tokens"].sum()
    for words in (f"{tokens} tokens scored", "Candidate 1 of 2", "in the training corpus"):
        assert words in report


@pytest.mark.slow
def test_a_sweep_picks_no_winner_by_the_perplexity_of_other_tokens(project, neural, capsys):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.integers(48, size=8)) for _ in range(30)]
    words = ["-m", "task=language_model", "metric=perplexity", "metrics.resamples=100", "out=sweep"]
    words += [f"data.path={project.save(pd.DataFrame({'text': texts}))}", "data.text=text"]
    words += [f"model.name={save_tiny(project.folder / 'tiny')}", "compute.jobs=1"]
    main([*words, "model.params.start_token=true,false"])
    assert project.summary("sweep")["winners"] == []
    said = "".join(capsys.readouterr())
    assert "metric=bits_per_byte" in said
    assert "(None)" not in said
