import bz2
import csv
import gzip
import io
import lzma
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from testonce.config.data import ReadSettings
from testonce.core.errors import InputError
from testonce.data.column_types import read_as_text
from testonce.data.readers.formats import read_content
from tests.data.readers.samples import CLEAN, EXPECTED, cells, converted, read, write

HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
SEMICOLONS = CLEAN.replace(",", ";")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
MESSY = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",")
    .replace("1234", "1.234")
    .replace("12000", "12.000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "all quoted": QUOTED,
    "quoted and padded": QUOTED.replace('","', '" , "'),
    "quoted with tabs": QUOTED.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + HEADER + "\n  \n" + BODY + ",,,,\n\n",
    "bare separators": HEADER + ",,,,\n" + BODY + ",,,,\n",
    "title": "Customers, 2024\n\n" + CLEAN,
    "padded title": "Customers,,,,\n" + CLEAN,
    "export details": "Exported,2024-05-01,by,script\nRows,4\n\n" + CLEAN,
    "comments": "# one, two, three\n# four\n" + CLEAN,
    "group names": "Who,Money,,When,What\n" + CLEAN,
    "units": HEADER + ",EUR,pieces,,\n" + BODY,
    "dashes for units": HEADER + ",-,-,,\n" + BODY,
    "totals": CLEAN + "Total,1255,12048,,\n",
    "repeated header": HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "code fence": f"```csv\n{CLEAN}```\n",
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after the rows": HEADER + BODY.replace("\n", ",\n"),
    "separator after the header": HEADER.replace("\n", ",\n") + BODY,
    "empty first column": "".join("," + line for line in [HEADER, *ROWS]),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
}


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_reads_as_the_clean_one(tmp_path, name):
    assert_frame_equal(converted(read(write(tmp_path, MESSY[name], "no_extension"))), EXPECTED)


@pytest.mark.parametrize("name", ["title", "units", "totals", "repeated header", "cp1252"])
def test_what_is_left_out_or_guessed_is_noted(tmp_path, name):
    assert len(read(write(tmp_path, MESSY[name])).notes) == 1
    assert read(write(tmp_path, CLEAN)).notes == []


@pytest.mark.slow
@given(
    rows=st.lists(st.lists(st.text('ab ,;\t"\né', min_size=1), min_size=3, max_size=3), min_size=1),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_is_read_back(rows, separator, quoting):
    rows = [[f"x{cell}" for cell in row] for row in rows]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows([["p", "q", "r"], *rows])
    assert cells(read_content(buffer.getvalue().encode(), "t", ReadSettings())) == rows


def test_labels_stay_as_written(tmp_path):
    table = read(write(tmp_path, "label,prediction\nNA,NA\nNone,NA\n007,7\n7,7\n"))
    assert read_as_text(table, "label").tolist() == ["NA", "None", "007", "7"]
    assert read_as_text(table, "prediction").tolist() == ["NA", "NA", "7", "7"]


@pytest.mark.parametrize(
    "texts",
    [
        ['"wait here', "all clear", 'he said go"', "the end"],
        ['"wait here"', "all clear", "he said go", "the end"],
        ['"wait," she said', 'a 5" disk', '""', '"'],
    ],
)
def test_stray_quotes_in_a_tsv_are_text(tmp_path, texts):
    content = "reference\thypothesis\n" + "".join(f"{text}\tsome words\n" for text in texts)
    assert read(write(tmp_path, content)).frame["reference"].tolist() == texts


def test_quotes_escaped_with_backslashes(tmp_path):
    table = read(write(tmp_path, 'text,n\n"say \\"a, b\\" now",1\nplain,2\n'))
    assert table.frame["text"].tolist() == ['say "a, b" now', "plain"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a\tb\n"x\t1\ny\t2\tmore\nz"\t3\nw\t4\n', "line 3 has 3 fields where the table has 2"),
        ("a,b,c\n1,2,3\n4,two\nlines,5\n6,7,8\n", "line 3 has 2 fields .* a line break"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4 has 2 fields .* cut short"),
        ("a,b,c\n1,2,3\n4,5,6\n\nSource: a survey\n", "line 5 has 1 field .* a remark"),
        ("a,b,c\n1,2,3,4\n5,6,7,8\n", "line 2 has 4 fields"),
        ('a,b\n"x, y",1\n"open,2\nz,3\n', "line 3: a quotation mark opens"),
        ("a,b\n", "no data rows"),
        (" \n", "is empty"),
        (",,\n,,\n", "is empty"),
        ("<!DOCTYPE html><html>", "web page"),
        (bytes(range(256)) * 4, "data.loader"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cut short"),
        ("a,b\nöö,üü\n".encode() + b"\xe9,x\n", "line 3: these bytes are not utf-8"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, content))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["£5", "naïve"]),
        ("cp1252", ["São Paulo", "Århus", "it’s 25 °C"]),
        ("cp1250", ["Białystok", "Łódź"]),
        ("cp1251", ["Привет", "Мир"]),
        ("cp932", ["東京都", "こんにちは"]),
        ("cp1252", ["5 µg"]),
        ("iso8859-2", ["Śląsk", "Dąbrowa", "Gdańsk", "Świętokrzyskie"]),
        ("euc_jis_2004", ["東京都", "さいたま市", "つくば市"]),
        ("mac-roman", [f"Grüße für {i} schöne Käufer" for i in range(30)]),
        ("cp866", ["Москва", "Самара", "Воронеж"]),
    ],
)
def test_a_legacy_encoding_is_found_among_many_numbers(tmp_path, encoding, words):
    rows = [f"{word};{i * 3.7:.2f}\n" for i, word in enumerate(["Oslo"] * 500 + words)]
    table = read(write(tmp_path, "".join(["a;b\n", *rows]).encode(encoding)))
    assert table.frame["a"].tolist()[500:] == words
    assert table.dialect == f" ({encoding}, separated by semicolons)"


@pytest.mark.parametrize("header", ["a,b,c,d\n", "A title\n\na,b,c,d\n"])
def test_rows_may_lack_their_trailing_empty_fields(tmp_path, header):
    table = read(write(tmp_path, header + "1,2\n3,4,5\n6,7\n8,9,10,x\n11,12\n"))
    assert list(table.frame) == ["a", "b", "c", "d"]
    assert cells(table)[1:4] == [
        ["3", "4", "5", None],
        ["6", "7", None, None],
        ["8", "9", "10", "x"],
    ]
    assert "4 rows lack their last fields" in table.notes[-1]


@pytest.mark.parametrize("separator", "\t;,")
@pytest.mark.parametrize("whole", [[5], [0, 1, 2, 3, 4, 5, 8, 9], []], ids=str)
def test_short_rows_are_not_taken_for_something_else(tmp_path, separator, whole):
    rows = [[str(i % 2), f"so, so {i}", "x" if i in whole else None] for i in range(10)]
    buffer = io.StringIO()
    written = [["label", "text, raw", "note"], *(filter(None, row) for row in rows)]
    csv.writer(buffer, delimiter=separator).writerows(written)
    assert cells(read(write(tmp_path, buffer.getvalue()))) == rows


def test_marks_inside_quotes_do_not_separate(tmp_path):
    table = read(write(tmp_path, '"id","tags; all","y"\n0,"x; z",0\n1,"x; z",1\n'))
    assert cells(table) == [["0", "x; z", "0"], ["1", "x; z", "1"]]


@pytest.mark.parametrize("other", ["plain", '"two\nlines"', ' "padded, and quoted"'])
def test_leading_spaces_do_not_depend_on_other_cells(tmp_path, other):
    table = read(write(tmp_path, f'n,text\n1,  indented\n2,{other}\n3,"a, ""b"""\n'))
    assert table.frame["text"].tolist() == ["  indented", other.strip(' "'), 'a, "b"']


def test_a_stated_encoding_is_used(tmp_path):
    path = write(tmp_path, "a,b\nПривет,1\n".encode("cp1251"))
    assert cells(read(path, encoding="windows-1251")) == [["Привет", "1"]]


def test_rows_are_located_by_their_line(tmp_path):
    table = read(write(tmp_path, 'Title\n\na,b\n"two\nlines",1\n\nx,2\n'))
    assert [table.where(0), table.where(1)] == ["table.csv, line 4", "table.csv, line 7"]
    assert read(write(tmp_path, MESSY["bare separators"])).where(3) == "table.csv, line 6"


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "5.1,3.5,setosa\n4.9,3.0,setosa\n6.2,2.9,virginica\n",
        "9,2,3\n4,5,6\n",
        "ham\tSee you at the usual place\nspam\tWin a prize\nham\tFine\n",
        "7,,\n1,2,3\n4,5,6\n",
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(tmp_path, content):
    table = read(write(tmp_path, content))
    assert len(table.frame) == content.count("\n")
    assert table.frame.columns[0] == "column_1"
    assert "data.columns" in table.notes[0]


@pytest.mark.parametrize(
    "content",
    [
        "text,spam\nwin now,spam\nsee you,ham\n",
        "0,1,2,label\n0.5,0.1,0.9,1\n0.2,0.3,0.4,0\n",
        "0,1\n0.5,0.1\n0.2,0.3\n",
        "country,2019,2020\nPeru,1.5,2\nChad,3,4\n",
        "a,,c\nx,y,z\nu,v,w\n",
        ",a\n0,x\n1,y\n",
        "a,b\nTotal,5\nPart,2\nTotal,9\n",
        "name,a,b,c\nx,none,none,none\ny,1,2,3\nz,4,5,6\n",
        "name,a,b,c\nx,unknown,unknown,unknown\ny,1,2,3\nz,4,5,6\n",
        "a,b,c\nx,1,2\ny,,4\nTotal,,9\n",
    ],
)
def test_an_odd_header_or_row_is_not_taken_for_something_else(tmp_path, content):
    table = read(write(tmp_path, content))
    assert len(table.frame) == content.count("\n") - 1
    assert table.notes == []


@pytest.mark.parametrize("content", [BODY, CLEAN, "Customers\n" + BODY])
def test_given_names_lose_no_row(tmp_path, content):
    assert_frame_equal(converted(read(write(tmp_path, content), columns=[*EXPECTED])), EXPECTED)


def test_given_names_must_be_one_a_column(tmp_path):
    with pytest.raises(InputError, match=r"2 names, but table\.csv has 5 columns"):
        read(write(tmp_path, BODY), columns=["a", "b"])


def test_a_stated_header_overrides_the_guess(tmp_path):
    path = write(tmp_path, "a,b\nc,d\ne,f\n")
    assert cells(read(path, header=0)) == [["a", "b"], ["c", "d"], ["e", "f"]]
    assert read(path, header=2).frame.to_dict("list") == {"c": ["e"], "d": ["f"]}
    assert read(path, header=1, columns=["x", "y"]).frame["x"].tolist() == ["c", "e"]


def test_blank_and_repeated_names_are_those_of_pandas(tmp_path):
    table = read(write(tmp_path, ",a,a, b \n0,1,2,3\n"))
    assert list(table.frame) == ["Unnamed: 0", "a", "a.1", "b"]


@pytest.mark.parametrize("separator", "\t;")
@pytest.mark.parametrize("top", ["", "Report, 2024\n\np;q\n"])
def test_lists_inside_fields_are_not_cut(tmp_path, separator, top):
    table = read(write(tmp_path, f"{top}0;a,b,c\n1;c,a,b\n".replace(";", separator)))
    assert cells(table) == [["0", "a,b,c"], ["1", "c,a,b"]]


def test_one_column_keeps_its_commas(tmp_path):
    texts = ["well, no", "yes", "one, two, three", "fine", "so, so"]
    assert read(write(tmp_path, "\n".join(["text", *texts]))).frame["text"].tolist() == texts


def test_runs_of_spaces_separate_on_request(tmp_path):
    table = read(write(tmp_path, ' a   b\n 1  "x y"\n22\tz \n'), separator="space")
    assert cells(table) == [["1", "x y"], ["22", "z"]]


def test_a_very_long_field(tmp_path):
    table = read(write(tmp_path, f'text,n\n"{"word " * 50_000}\nend",1\n'))
    assert len(table.frame["text"][0]) == 250_004


def test_a_remark_beside_the_table_does_not_become_its_header(tmp_path):
    table = read(write(tmp_path, "a,b,,,\n1,2,,,\n3,4,,check,this\n5,6,,,\n"))
    assert table.frame["a"].tolist() == ["1", "3", "5"]


@pytest.mark.parametrize("text", ["go on", '"go\non"'], ids=["a row a line", "rows span lines"])
@pytest.mark.parametrize("empty", [",", '"",""', " , ", "", ",,,"])
def test_empty_rows_are_counted(tmp_path, text, empty):
    rows = ["reference,output", empty, f"{text},go", empty, ",uh", ",", "", ""]
    table = read(write(tmp_path, "\n".join(rows)))
    assert table.frame["output"].tolist() == ["go", "uh"]
    assert table.notes == ["table.csv: 3 empty rows are left out, first on line 2."]
