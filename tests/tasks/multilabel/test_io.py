"""The forms in which people write sets of labels."""

import io
import json

import pandas as pd
import pytest

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.tasks.multilabel.task import Multilabel

SETS = [["a", "b"], ["b"], [], ["a", "c"]]
FLAGS = {"a": [1, 0, 0, 1], "b": [1, 1, 0, 0], "c": [0, 0, 0, 1]}


def read(columns, target="y", multilabel=None, **data):
    config = Config(task="multilabel", data={"target": target, **data}, multilabel=multilabel or {})
    source = Multilabel.read_source(config, pd.DataFrame(columns), scoring=True)
    names = [source.settings.target, *source.settings.prediction]
    cells = source.table.frame
    return [[None if pd.isna(cell) else json.loads(cell) for cell in cells[n]] for n in names]


@pytest.mark.parametrize(
    "cells",
    [
        SETS,
        [set(each) for each in SETS],
        ["b,a", "b", None, "a, c"],
        ["a|b", "b", None, "c|a|a"],
        ["a;b", "B", None, "a;c;"],
        ['["a", "b"]', '["b"]', "[]", '["c","a"]'],
        ["['a', 'b']", "('b',)", "()", "['a' 'c']"],
        ["{a,b}", "{b}", "{}", '{a,"c"}'],
        ['{"a": 1, "b": 1}', '{"a": 0, "b": 1}', "{}", '{"a": true, "c": true}'],
    ],
)
def test_a_column_of_lists_is_read_however_it_is_written(cells):
    assert read({"y": [*cells, cells[0]]}) == [[*SETS, SETS[0]]]


@pytest.mark.parametrize("cells", [["0,1", "1", None, "0,2"], pd.DataFrame(FLAGS).values.tolist()])
def test_numbers_and_positions_get_their_names(tmp_path, cells):
    (tmp_path / "names.txt").write_text("a\r\nb\r\nc\r\n\r\n")
    assert read({"y": cells}, multilabel={"names": str(tmp_path / "names.txt")}) == [SETS]


@pytest.mark.parametrize(
    ("no", "yes"), [(0, 1), (False, True), ("no", "Yes"), ("0E+00", "1E+00"), (None, "x")]
)
def test_columns_of_flags_are_merged(no, yes):
    columns = {name: [yes if flag else no for flag in flags] for name, flags in FLAGS.items()}
    assert read(columns, list(FLAGS)) == [SETS]


def test_an_empty_cell_is_unlabelled_where_no_label_is_written_out():
    assert read({"y": ["['a']", "[]", None]}) == [[["a"], [], None]]
    assert read({"a": [1, 0], "b": [0, None]}, ["a", "b"]) == [[["a"], None]]
    assert read({"y": ["a,b", None]}, multilabel={"empty": "unlabelled"}) == [[["a", "b"], None]]


@pytest.mark.parametrize(
    ("form", "prediction"),
    [("p_{}", "p_"), ("p_{}", ["p_c", "p_a", "p_b"]), ("{}_hat", ["c_hat", "b_hat", "a_hat"])],
)
def test_predicted_flags_are_paired_with_labels_by_name(form, prediction):
    columns = FLAGS | {form.format(name): FLAGS[name] for name in "cab"}
    assert read(columns, list(FLAGS), prediction=prediction) == [SETS, SETS]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"y": [["O", "B-PER"], ["O"]]}, {}, "task=tagging"),
        ({"y": ["haze road", "haze", "road"]}, {}, "multilabel.separator=space"),
        (
            {"a": [1, -1], "b": [0, 1]},
            {"target": ["a", "b"]},
            "row 2: 'a' is '-1'.*unlabelled=.?-1",
        ),
        ({"y": ["a,b"], "p": ["0,1"]}, {"prediction": "p"}, "Spell them alike"),
        (FLAGS | {"p": [0, 1, 1, 0]}, {"target": list(FLAGS), "prediction": "p"}, "3 labels"),
    ],
)
def test_what_is_in_doubt_is_refused(columns, settings, message):
    with pytest.raises(InputError, match=message):
        read(columns, **settings)


def test_names_with_spaces_are_single_labels():
    cells = pd.read_csv(io.StringIO('y\n"sci fi,film noir"\nsci fi\n'))
    assert read(cells) == [[["film noir", "sci fi"], ["sci fi"]]]
