import base64
import gzip
import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from testonce.config.data import ReadSettings
from testonce.core import limits
from testonce.core.errors import InputError
from testonce.data.column_types import read_as_text
from testonce.data.readers import read_tables, without_credentials
from testonce.data.readers.lines import read_line_files
from testonce.tasks.llm.corpus import find_corpus_files, stream_texts
from testonce.tasks.multiple_choice.io import find_mmlu_files
from tests.data.readers.samples import CLEAN, EXPECTED, cells, converted, read, write

PACKED = gzip.compress(CLEAN.encode(), mtime=0)
CHECKSUM = hashlib.sha256(PACKED).hexdigest()


def test_a_folder_is_read_in_counting_order_without_its_clutter(tmp_path):
    write(tmp_path, "a,b\nx,10\n", "part10.csv")
    write(tmp_path, "B ;A\n2;y\n", "part2.CSV")
    write(tmp_path, "a,b\n", "part3.csv")
    for clutter in ("notes.txt", ".hidden.csv", "_SUCCESS", "~$part2.xlsx"):
        write(tmp_path, "not a table", clutter)
    table = read(tmp_path, file_column="file")
    assert cells(table) == [["2", "y", "part2.CSV"], ["10", "x", "part10.csv"]]
    assert table.where(1) == "part10.csv, line 2"
    assert "left out 'notes.txt'" in table.notes[0]


def test_a_glob_under_a_folder_with_brackets(tmp_path):
    for month in ("jan", "feb"):
        write(tmp_path, f"a,b\n{month},1\n", f"data [new]/{month}/rows.csv")
    table = read(tmp_path / "data [new]" / "**" / "*.csv", file_column="file")
    assert table.frame["file"].tolist() == ["feb/rows.csv", "jan/rows.csv"]


def test_a_partitioned_dataset_gets_its_column_back(tmp_path):
    EXPECTED.to_parquet(tmp_path, partition_cols=["city"])
    found = converted(read(tmp_path))[EXPECTED.columns].sort_values("amount", ignore_index=True)
    assert_frame_equal(found, EXPECTED.sort_values("amount", ignore_index=True))


def test_sources_of_different_formats_are_aligned(tmp_path):
    train = write(tmp_path, "id,Flag\n007,True\n8,False\n")
    test = pd.DataFrame({"flag": [True], "ID": [2**60 + 1]})
    table, counts = read_tables(ReadSettings(), [str(train), test])
    assert counts == [2, 1]
    assert read_as_text(table, "id").tolist() == ["007", "8", str(2**60 + 1)]
    assert converted(table)["Flag"].tolist() == [1, 0, 1]
    assert table.where(2) == "the DataFrame, row 1"


def test_files_that_write_numbers_differently_are_not_misread(tmp_path):
    write(tmp_path, "a,b\n1.5,x\n2.125,y\n", "1.csv")
    write(tmp_path, "a;b\n3,5;x\n4,25;y\n5,75;y\n", "2.csv")
    with pytest.raises(InputError, match=r"both decimal marks"):
        converted(read(tmp_path))


def test_a_source_that_lacks_a_column_is_named(tmp_path):
    paths = [write(tmp_path, "a,y\n1,2\n", "train.csv"), write(tmp_path, "a\n1\n", "test.csv")]
    with pytest.raises(InputError, match=r"test\.csv lacks 'y', which .*train\.csv has"):
        read_tables(ReadSettings(), list(map(str, paths)))


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("tabel.csv", {}, r"Did you mean .*table\.csv"),
        ("*.parquet", {}, "No file matches"),
        ("empty", {}, "holds no table"),
        ("table.csv/x", {}, "Cannot read"),
        ("table.csv", {"checksum": CHECKSUM}, "not the one in data.checksum"),
        ("table.csv", {"file_column": "City"}, "already has a column"),
    ],
)
def test_a_wrong_path_is_explained(tmp_path, path, settings, message):
    write(tmp_path, CLEAN)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        read(tmp_path / path, **settings)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.logins.append(self.headers["Authorization"])
            self.send_response(404 if "absent" in self.path else 200)
            if "unsized" not in self.path:
                self.send_header("Content-Length", str(len(PACKED) + ("cut" in self.path)))
            self.end_headers()
            self.wfile.write(PACKED)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.logins, site.host = [], f"127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()


def test_a_url_with_a_checksum_is_downloaded_once(server, tmp_path):
    url = f"http://{server.host}/my data.csv.gz"
    for _ in range(2):
        assert_frame_equal(converted(read(url, checksum=f"sha256:{CHECKSUM}")), EXPECTED)
    assert len(server.logins) == 1
    write(tmp_path, "damaged", f"testonce/downloads/{CHECKSUM}")
    assert_frame_equal(converted(read(url, checksum=CHECKSUM)), EXPECTED)


def test_a_url_without_a_checksum_is_not_cached_and_hides_its_login(server, tmp_path):
    table = read(f"http://ann:secret@{server.host}/t.csv.gz?token=secret")
    assert server.logins == [f"Basic {base64.b64encode(b'ann:secret').decode()}"]
    assert table.source == f"http://{server.host}/t.csv.gz"
    assert CHECKSUM in table.notes[0]
    assert "secret" not in table.notes[0] + table.where(0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "message"), [("absent", "answered 404"), ("cut", "broke off"), ("t", CHECKSUM)]
)
def test_a_failed_download_leaves_nothing(server, tmp_path, file, message):
    with pytest.raises(InputError, match=message) as raised:
        read(f"http://ann:secret@{server.host}/{file}", checksum="0" * 64)
    assert "secret" not in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", ["sized", "unsized"])
def test_a_download_is_bounded(server, monkeypatch, file):
    assert_frame_equal(converted(read(f"http://{server.host}/{file}")), EXPECTED)
    monkeypatch.setattr(limits, "FILE_BYTES", replace(limits.FILE_BYTES, maximum=50))
    with pytest.raises(InputError, match="more than 50 bytes"):
        read(f"http://{server.host}/{file}")


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("postgresql://ann:se/c?r@et@db:5432/shop?password=x", "postgresql://db:5432/shop"),
        ("postgresql://ann@corp:secret@db/shop", "postgresql://db/shop"),
        ("https://token@example.org/a.csv#x", "https://example.org/a.csv"),
        ("https://example.org:8080/repo@v1/a.csv", "https://example.org:8080/repo@v1/a.csv"),
        ("data/a@b?.csv", "data/a@b?.csv"),
    ],
)
def test_credentials_are_never_shown(address, shown):
    assert without_credentials(address) == shown


READERS = {
    "table": read,
    "database": lambda path: read(path, sql="SELECT 1"),
    "lines": lambda path: read_line_files([path], "data.references", None),
    "corpus": lambda path: find_corpus_files([path], "analyses.llm.corpus"),
    "mmlu": lambda path: find_mmlu_files(f"{path}_test.csv", None),
}


@pytest.mark.parametrize("path", ["~no such file", "x" * 300], ids=["tilde", "overlong"])
@pytest.mark.parametrize("reader", READERS)
def test_an_odd_path_is_bad_input(reader, path):
    with pytest.raises(InputError, match=path):
        READERS[reader](path)


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, CLEAN, "~old.csv")
    assert_frame_equal(converted(read("~old.csv")), EXPECTED)


def test_a_corpus_that_is_nested_too_deeply_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="levels of nesting"):
        list(stream_texts(write(tmp_path, "[" * 100_000, "a.json"), "analyses.llm.corpus"))


def test_a_checksum_that_a_loader_bypasses_is_noted(tmp_path):
    table = read(write(tmp_path, CLEAN), loader="pandas.read_csv", checksum=CHECKSUM)
    assert table.notes == ["pandas.read_csv is not checked: data.checksum is for a file or a URL."]
