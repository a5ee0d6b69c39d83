"""CoNLL files and columns of tags, as people write them."""

import pandas as pd
import pytest

import testonce
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.tasks.tagging.task import Tagging

CLEAN = "New\tB-LOC\nYork\tI-LOC\n#\tO\n\n#1\tO\nAda\tB-PER\n"
TAGS = ["B-LOC I-LOC O", "O B-PER"]


@pytest.fixture
def read(tmp_path):
    def read(gold=CLEAN, system=CLEAN, **tagging):
        for name, text in {"gold": gold, "system": system or ""}.items():
            (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        data = {"references": str(tmp_path / "gold"), "systems": [str(tmp_path / "system")]}
        config = Config(
            task="tagging", data=data | ({} if system else {"systems": []}), tagging=tagging
        )
        return Tagging.read_source(config, None, scoring=True)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\t", " "),
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        "\n" + CLEAN.replace("\n\n", "\n\t\n\n") + "\n\n",
        "-DOCSTART- -X- -X- O\n\n" + CLEAN.replace("\t", " NNP B-NP "),
        "# text = New York O\n1 New B-LOC\n2 York I-LOC\n3 # O\n\n# id = 2\n1 #1 O\n2 Ada B-PER",
    ],
)
def test_a_file_reads_the_same_in_any_usual_layout(read, text):
    frame = read(text).table.frame
    assert frame.tags.tolist() == frame.system.tolist() == TAGS
    assert frame.tokens.tolist() == ["New York #", "#1 Ada"]


def test_a_system_may_give_tags_alone_in_its_own_names(read):
    system = "B-GPE\nI-GPE\nB-MISC\n\nO\nB-PER\n"
    source = read(system=system, rename={"GPE": "LOC", "MISC": "O"})
    assert source.table.frame.system.tolist() == TAGS


def test_one_file_may_hold_both_tags_but_a_chunk_is_no_prediction(read):
    frame = read("Ada B-PER O\nBo B-PER B-PER\n", None).table.frame
    assert (frame.tags[0], frame.prediction[0]) == ("B-PER B-PER", "O B-PER")
    with pytest.raises(InputError, match="Name the tags to measure"):
        read("Ada B-NP B-PER\n. O O\n", None)


def test_documents_are_resampled_where_the_file_marks_them(read):
    text = f"-DOCSTART- O\n\n{CLEAN}\n" * 2
    source = read(text, text)
    assert source.table.frame[source.settings.group].factorize()[0].tolist() == [0, 0, 1, 1]
    assert read(text, text, resample="sentence").settings.group is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"system": CLEAN.replace("#1\tO\n", "")}, "system, line 5: this sentence has 1 tokens"),
        ({"system": CLEAN + "\nx\tO\n"}, "system has 3 sentences, but gold has 2"),
        ({"system": CLEAN.replace("\tB-PER", "")}, "system, line 6: 'Ada' is no tag"),
        ({"gold": "a 0\nb 1\n", "system": "a 0\nb 0\n"}, "tagging.names"),
        ({"gold": "a DET\nb NOUN\n", "system": "a DET\nb VERB\n"}, "task=classification"),
        ({"gold": "\n\n"}, "holds no tokens"),
        ({"resample": "document"}, "needs -DOCSTART-"),
    ],
)
def test_a_fault_is_named_with_its_line(read, files, message):
    with pytest.raises(InputError, match=message):
        read(**files)


@pytest.mark.parametrize(
    "cells",
    [
        TAGS,
        [tags.split() for tags in TAGS],
        [str(tags.split()) for tags in TAGS],
        [[1, 2, 0], [0, 3]],
        ["[1 2 0]", "[0, 3]"],
    ],
)
def test_a_column_may_hold_lists_their_texts_or_numbers(cells):
    frame = pd.DataFrame({"tokens": ["['New', 'York', \"'s\"]", "a b"], "y": cells, "p": cells})
    names = {"names": ["O", "B-LOC", "I-LOC", "B-PER"]}
    config = Config(task="tagging", data={"target": "y", "prediction": "p"}, tagging=names)
    frame = Tagging.read_source(config, frame, scoring=True).table.frame
    assert frame.y.tolist() == frame.p.tolist() == TAGS
    assert frame.tokens[0] == "New York 's"


@pytest.mark.parametrize(
    "data",
    [
        {"references": "gold.txt", "systems": "new.txt"},
        {"path": "gold.conll"},
        {"path": pd.DataFrame({"y": TAGS, "p": TAGS}), "target": "y", "prediction": "p"},
    ],
)
def test_without_a_task_the_error_names_it(project, data):
    with pytest.raises(InputError, match="task=tagging"):
        testonce.score(data=data)
