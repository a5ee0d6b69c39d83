"""Test the search for evaluated rows in a training corpus."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testonce.core.errors import InputError
from testonce.tasks.llm.contamination import check_contamination, measure_coverage
from testonce.tasks.llm.corpus import find_corpus_files
from tests.inspection.contexts import binary, context_of, records
from tests.tasks.llm.checks.contexts import outputs_context, read_rate

ITEMS = [
    "Which café on the old harbour road opens before the first ferry leaves?",
    "How many lanterns hang over the square during the winter market each year?",
    "Who repaired the clock of the town hall after the great storm?",
    "Too short to tell.",
]
COPY = "Quiz: WHICH CAFÉ on the old harbour\nroad opens before the first ferry leaves -- answer it."
WRITE = {
    "a.txt": lambda file: file.write_text(COPY, "utf-8"),
    "utf16.txt": lambda file: file.write_text(COPY, "utf-16"),
    "a.jsonl": lambda file: file.write_text("{}\n\n" + json.dumps({"chat": [{"said": COPY}]})),
    "a.json": lambda file: file.write_text(json.dumps([{"text": COPY}], indent=2)),
    "a.jsonl.gz": lambda file: file.write_bytes(gzip.compress(json.dumps([COPY]).encode())),
    "a.parquet": lambda file: pd.DataFrame({"n": [1], "text": [COPY]}).to_parquet(file),
}


@pytest.mark.parametrize("name", WRITE)
def test_a_planted_item_is_found_in_each_format(tmp_path, name):
    (tmp_path / "inner").mkdir()
    WRITE[name](tmp_path / "inner" / name)
    outputs, answers = ["yes", "no", "no", "no"], ["yes"] * 4
    section = check_contamination(
        outputs_context(outputs, texts=ITEMS, answers=answers, corpus=str(tmp_path))
    )
    assert records(section, "examples") == [{"Row": 0, "Words covered": 1.0}]
    assert read_rate(section) == pytest.approx(1 / 3)
    assert "1 row had no" in section.tables[0].note
    assert section.highlights[0].text.endswith("is 1.000 on them, 0.000 on the rest.")


def test_shared_words_and_phrases_are_no_overlap(tmp_path):
    text = " ".join(reversed(" ".join(ITEMS).split())) + " Who repaired the clock of the town hall"
    (tmp_path / "a.txt").write_text(f"{text}. {ITEMS[3]}", "utf-8")
    section = check_contamination(
        outputs_context(["no"] * 4, texts=ITEMS, corpus=str(tmp_path / "*.txt"))
    )
    assert (section.status, read_rate(section), section.highlights) == ("done", 0, [])


def test_references_count_and_any_task_can_be_checked(tmp_path):
    (tmp_path / "a.txt").write_text(COPY, "utf-8")
    section = check_contamination(outputs_context(["no"] * 4, answers=ITEMS, corpus=str(tmp_path)))
    assert [row["Text"] for row in records(section, "rates")] == ["any", "(references)"]
    settings, frame = {"llm": {"corpus": str(tmp_path)}}, pd.DataFrame({"question": ITEMS})
    labels = binary([0, 1, 0, 1], [0, 1, 1, 1])
    other = check_contamination(
        context_of(labels, frame=frame, texts=["question"], settings=settings)
    )
    assert len(section.highlights) == len(other.highlights) == 1


def test_short_items_are_not_called_clean(tmp_path):
    (tmp_path / "a.txt").write_text(COPY, "utf-8")
    assert (
        check_contamination(outputs_context(["no"], corpus=str(tmp_path))).status
        == "not_applicable"
    )


@given(seed=st.integers(0, 999), piece=st.integers(1, 40))
def test_coverage_equals_a_search_however_the_corpus_is_cut(seed, piece):
    rng = np.random.default_rng(seed)
    text, corpus = (list(rng.choice(["a", "b"], size)) for size in (20, 90))
    found = [i for i in range(13) if "".join(text[i : i + 8]) in "".join(corpus)]
    pieces = [" ".join(corpus[i : i + piece]) for i in range(0, 90, piece)]
    expected = len({place for start in found for place in range(start, start + 8)}) / 20
    assert measure_coverage([" ".join(text)], pieces) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "holds no words"),
        ("a.txt", b"caf\xe9 au lait", "cannot read .*a.txt"),
        ("a.bin", b"\0\1\2", "it is not text"),
        ("a.jsonl", b"{}\n{oops\n", "line 2 is not JSON"),
        ("a.txt.gz", gzip.compress(b"word " * 99, mtime=0)[:-9], "cannot read .*a.txt.gz"),
    ],
    ids=["empty", "latin-1", "binary", "broken line", "cut short"],
)
def test_a_corpus_that_cannot_be_read_is_not_called_clean(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        check_contamination(outputs_context(["no"] * 4, texts=ITEMS, corpus=str(tmp_path)))


@pytest.mark.parametrize("path", ["", "gone.txt", "*.txt"])
def test_a_corpus_that_is_not_there_is_refused(tmp_path, path):
    with pytest.raises(InputError, match=r"^corpus: "):
        find_corpus_files([str(tmp_path / path)], "corpus")
