"""Test reading and scoring generated text."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sacrebleu

import testonce
from testonce.config.parse import parse_mapping
from testonce.config.tasks import BleuSettings
from testonce.core.errors import InputError
from testonce.core.outputs import Outputs, Sample
from testonce.data.examples.notices import generate
from testonce.inspection.context import Context
from testonce.metrics.text.generation import generation_metrics
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.generation.analyses.scores import analyse_bleu, analyse_segment_scores
from tests.tasks.scoring import read_for_score

QUICK = {"task": "generation", "metrics.resamples": 100}
COLUMNS = {"data.target": "y", "data.prediction": "p"}


def score_texts(frame=None, settings=COLUMNS):
    """The task and its first system's payload, without a run."""
    task, context = read_for_score(frame, parse_mapping(QUICK | settings))
    return task, context.outputs.seeds[0]


@pytest.mark.slow
def test_the_example(project):
    result = testonce.score({"experiment": "notices", "metrics.resamples": 100})
    table, summary = generate(), result.summary
    for name, estimates in summary["systems"].items():
        references = [list(table.reference_a), list(table.reference_b)]
        expected = sacrebleu.corpus_bleu(list(table[name]), references).score
        assert estimates["bleu"]["value"] == pytest.approx(expected)
    assert "groups" in summary["metrics"]["test"]["rougeL"]["method"]
    assert [pair["p_adjusted"] < 0.05 for pair in summary["comparisons"][1:]] == [True, True]
    assert set(summary["subgroups"]["domain"]) == {"shops", "travel", "weather"}
    report = (result.folder / "report.html").read_text(encoding="utf-8")
    assert "nrefs:2|case:mixed|eff:no|tok:13a|smooth:exp" in report
    assert "chrF: nrefs:2|" in report
    assert "This is the score of careful, the first of the 3 systems given." in report
    assert "to fill in" not in report.partition("Key to the rating sheet")[2]
    card = (result.folder / "model_card.md").read_text(encoding="utf-8")
    # Every card's note on what is stored mentions categories.
    card = card.replace("common categories and words appear as they were written", "")
    assert not [text for text in ("## Calibration", "## Decisions", "categories") if text in card]
    record = json.loads((result.folder / "record.json").read_text(encoding="utf-8"))
    assert "failed" not in {s["status"] for s in record["evidence"]["test"]["sections"].values()}


@pytest.mark.slow
def test_line_files_are_scored_and_their_runs_compared(project):
    table = generate(documents=6)
    for name in ("source", "reference_a", "careful", "hasty"):
        Path(name).write_text("\r\n".join([*table[name], ""]), encoding="utf-8", newline="")
    files = {"data.references": "reference_a", "generation.source": "source", "metric": "ROUGE-L"}
    runs = [testonce.score(QUICK, files, {"data.systems": name}) for name in ("careful", "hasty")]
    (pair,) = testonce.compare(*(run.run_id for run in runs)).summary["comparisons"]
    first, second = (run.summary["metrics"]["test"]["rougeL"]["value"] for run in runs)
    assert (pair["metric"], pair["difference"]) == ("rougeL", pytest.approx(first - second))
    stored = pd.read_parquet(runs[1].folder / "predictions.parquet").sort_values("row")
    assert list(stored.prediction) == list(table.hasty)
    assert "source" not in stored


def test_none_is_text_and_an_empty_output_counts(tmp_path):
    (tmp_path / "t.csv").write_text('y,p\nNone,None\nNA,NA\nnull,\n"a b\nc d","c d\na b"\n')
    task, payload = score_texts(settings=COLUMNS | {"data.path": str(tmp_path / "t.csv")})
    assert task.metrics["rougeLsum"].value(payload) == 3 / 4


def test_a_line_without_any_reference_is_named(tmp_path):
    (tmp_path / "ref").write_text("a\n \nc\n")
    paths = dict.fromkeys(("data.references", "data.systems"), str(tmp_path / "ref"))
    with pytest.raises(InputError, match="ref, line 2: 'reference' is empty"):
        score_texts(settings=paths)


def test_scitldr_is_read_with_its_lists_of_references(shared_data):
    papers = pd.read_json(shared_data / "scitldr" / "test.jsonl", lines=True)
    frame = papers[["source", "target"]].assign(p=papers.source.str[0])
    settings = {"data.target": "target", "data.text": "source", "metrics.stem": True}
    task, payload = score_texts(frame, COLUMNS | settings)
    values = [round(100 * task.metrics[f"rouge{name}"].value(payload), 4) for name in "12L"]
    assert values == [31.2881, 12.3260, 24.9763]
    assert task.context["ROUGE"] == "nrefs:var|words:ascii|stem:porter|refs:best"
    assert not task.warnings(payload, Sample.of_rows(len(payload)))


@pytest.mark.parametrize(
    ("settings", "value", "warning"),
    [
        ({}, 0, None),
        ({"generation.rouge.ascii": True}, 0.5, "drops every letter"),
        ({"metrics.stem": True}, 0, "English rules"),
    ],
)
def test_rouge_keeps_the_letters_of_other_languages(settings, value, warning):
    task, payload = score_texts(pd.DataFrame({"y": ["schön"], "p": ["grün"]}), COLUMNS | settings)
    assert task.metrics["rouge1"].value(payload) == value
    found = task.warnings(payload, Sample.of_rows(1))
    assert [warning in text for text in found] == [True] * (warning is not None)


def test_further_metrics_are_measured_on_request():
    frame = pd.DataFrame({"y": ["a b c d"], "p": ["a b c e"]})
    asked = {"generation.metrics": "ROUGE-3", "gates.metrics": {"rougeS4_recall": 0.1}}
    task, payload = score_texts(frame, COLUMNS | asked)
    assert task.metrics["rouge3"].value(payload) == 0.5
    assert task.metrics["rougeS4_recall"].value(payload) == 0.5
    assert not {"rouge3", "bertscore"} & score_texts(frame)[0].metrics.keys()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (COLUMNS | {"generation.metrics": "berscore"}, "Did you mean 'bertscore'"),
        ({"data.target": "y"}, "Name the outputs"),
        ({"data.prediction": "p"}, "Name the references"),
        ({"data.target": ["y", "p"], "data.prediction": "p"}, "both a reference and"),
    ],
)
def test_what_is_missing_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        score_texts(pd.DataFrame({"y": ["a"], "p": ["b"]}), settings)


def build_context(references, **systems):
    payloads = {
        name: {0: GenerationPredictions.of(references, texts)} for name, texts in systems.items()
    }
    rows = np.arange(len(references))
    outputs = Outputs("test", Sample(rows[::-1], rows), payloads)
    return Context(outputs, None, generation_metrics(), "bleu")


def test_bleu_is_shown_with_its_parts_and_its_band():
    walk = "we walked along the river at dawn"
    context = build_context([[f"{walk} today"]], short=[walk], silent=[""], terse=["we"])
    section = analyse_bleu(BleuSettings(), "13a", context)
    parts, bands = section.tables
    assert parts.rows[0][1:] == pytest.approx([86.6878, *[100] * 4, 0.866878, 7 / 8, 7, 8], 1e-5)
    assert [row[1] for row in parts.rows[1:]] == [0, None]
    assert [row[2] for row in bands.rows] == ["silent", *[""] * 5, "short"]
    assert "costs 13.3% of the score" in section.text[0]
    assert len(analyse_bleu(BleuSettings(order=2), "13a", context).tables) == 1


def test_segments_are_listed_in_the_order_of_their_file():
    (table,) = analyse_segment_scores(build_context([["a b"], ["c d"]], system=["a b", ""])).tables
    assert table.rows == [["0", "system", *[0] * 5], ["1", "system", 100, 100, 1, 1, 1]]
