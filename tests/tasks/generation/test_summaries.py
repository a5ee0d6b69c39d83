"""Test that summaries lead with ROUGE, and translations with BLEU and its bands."""

import json

import pandas as pd
import pytest

from testonce.data.examples import notices
from tests.tasks.scoring import read_for_score


def read_lines(path):
    return path.read_text(encoding="utf-8").splitlines()[:120]


def read_summaries(data):
    papers = [json.loads(line) for line in read_lines(data / "scitldr/test.jsonl")]
    return [paper["target"] for paper in papers], [" ".join(paper["source"]) for paper in papers]


def read_headlines(data):
    return read_lines(data / "headline_summaries/sum.ref.eng"), None


def read_translations(data):
    stem = "wmt22_en-de/generaltest2022.en-de"
    return read_lines(data / f"{stem}.ref.A.de"), read_lines(data / f"{stem}.src.en")


def read_unpunctuated_english(data):
    lines = (data / "wmt22_en-de/generaltest2022.en-de.src.en").read_text("utf-8").splitlines()
    return [line.rstrip('.?!"”) ') for line in lines if 4 < len(line.split()) < 15][:300], None


@pytest.mark.parametrize(
    ("read", "primary", "tables"),
    [
        (read_summaries, "rougeL", ["parts"]),
        (read_headlines, "rougeL", ["parts"]),
        (read_translations, "bleu", ["parts", "bands"]),
        (lambda data: (read_translations(data)[0], None), "bleu", ["parts", "bands"]),
        (read_unpunctuated_english, "bleu", ["parts", "bands"]),
    ],
)
def test_the_references_choose_the_headline(shared_data, read, primary, tables):
    references, sources = read(shared_data)
    table = pd.DataFrame({"reference": references, "output": "This is what the system wrote."})
    columns = {"target": "reference", "prediction": "output"}
    if sources is not None:
        table["source"], columns["text"] = sources, ["source"]
    task, context = read_for_score(table, {"task": "generation", "data": columns})
    assert task.primary.name == primary
    assert [table.name for table in task.analyses["bleu"](context).tables] == tables


def test_other_translations_in_the_table_are_not_taken_for_a_long_source():
    columns = {"text": "source", "target": "reference_a", "prediction": "careful"}
    task, _ = read_for_score(
        notices.generate(documents=12), {"task": "generation", "data": columns}
    )
    assert task.primary.name == "bleu"
