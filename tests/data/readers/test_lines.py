import gzip

import pytest

from testonce.core.errors import InputError
from testonce.data.readers.lines import read_line_files


def read(*paths, encoding=None):
    return read_line_files(list(map(str, paths)), "data.systems", encoding)


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (b"a\n\nb \n", ["a", "", "b "]),
        (b"None\nNA\n\n", ["None", "NA", ""]),
        ("\ufeffa\r\n\r\n".encode(), ["a", ""]),
        ("a\u2028b\u2029\x0b\x0c\x85c\rd\ne".encode(), ["a\u2028b\u2029\x0b\x0c\x85c\rd", "e"]),
        ("é\nb\n".encode("utf-16"), ["é", "b"]),
        (gzip.compress(b"a\nb\n", mtime=0), ["a", "b"]),
        (b"", []),
    ],
)
def test_lines_end_at_line_feeds_only(tmp_path, content, lines):
    (tmp_path / "a").write_bytes(content)
    assert read(tmp_path / "a")[0].lines == lines


def test_a_stated_encoding_is_used(tmp_path):
    (tmp_path / "a").write_bytes("łódź\n".encode("cp1250"))
    assert read(tmp_path / "a", encoding="cp1250")[0].lines == ["łódź"]


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for folder in ("new", "old"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "out.txt").write_text(folder)
    found = [(file.name, file.lines) for file in read(tmp_path / "*" / "out.txt")]
    assert found == [("new/out.txt", ["new"]), ("old/out.txt", ["old"])]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["mac.txt"], "CR alone"),
        (["mac.txt", "*.txt"], "mac.txt twice"),
        (["mak.txt"], "Did you mean .*mac.txt"),
        ([""], "is a folder"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, names, message):
    (tmp_path / "mac.txt").write_bytes(b"a\rb\r")
    with pytest.raises(InputError, match=message):
        read(*(tmp_path / name for name in names))
