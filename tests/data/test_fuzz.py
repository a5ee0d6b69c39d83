"""Whatever the bytes, a parser gives a result or an `InputError`, which is exit 2.

TESTONCE_FUZZ=20000 tries more inputs.
"""

import gzip
import io
import os
import random
from contextlib import suppress

import pandas as pd
import pytest

from testonce.config.compose import compose
from testonce.config.data import DataSettings
from testonce.config.parse import parse_arguments, parse_file
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.dataset import build_dataset
from testonce.data.readers.formats import read_content
from testonce.recording.values import RunRequest
from testonce.stages.read import read_data
from testonce.tasks.classification.task import Classification
from tests.data.readers.samples import write
from tests.tasks.scoring import read_with, values_of

pytestmark = pytest.mark.slow

TRIES = int(os.environ.get("TESTONCE_FUZZ", 60))
ODD = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;|\\{}[]():&*!#$%@/=-.09eE\x1a\x85\xff"),
    *(b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\xed\xa0\x80", b"\\ud800", b"1e999", b"9" * 5000),
    *(b"NaN", b"-inf", b"null", b"${", b"${x}", b"???", b"0000-00-00", b"9999-12-31", b"!!int "),
    *(b"sep=", b"```", b"<<: ", b"[[[", b"\xd9\xa3", b"\xc2\xb2"),
]
TABLE = pd.DataFrame(
    {
        "y": ["yes", "no", "no", "yes"],
        "amount": ["1,200.5", "3", "", "-4e2"],
        "day": ["2024-01-13", "2024-02-01", "2024-03-09", "2024-03-10"],
        "note": ['she said "no"', "two\nlines", "é", "a; b"],
    }
)
CONFIG = b"""
defaults:
  - override model: forest
data: &d {path: a.csv, target: y, subgroups: [a, b], positive: 007}
model:
  params: {max_depth: 3, rate: 1e-3}
seeds: 2
card: {population: "${data.path}"}
costs.matrix: {a: {b: 1}}
"""
ARGUMENTS = b"data.drop=[a,'b c']\nseeds=[1,2]\nmodel.params={a:1,b:[2]}\nsplit=time\nmetrics.k=5"
LINES = "Go on, 1,250 &amp; more.\r\nNone\n今天下雨 <unk>\n".encode()
TRN = b";; remark\n{ OK / { ALL RIGHT / @ } } GO (ann-1)\nSTOP NOW (ann-2)\n(bob-1)\n"
RATINGS = b"""item,system,rater,day,fluency,relevance
1,a,ann,2024-01-13,3,4
1,a,bo,2024-01-13,2.5,NA
1,a,bo,2024-01-14,3,5
2,b,ann,2024-01-13,1,
2,b,bo,2024-01-13,2,1
"""
SHEET = b"code,stage,output,fluency,rater\nbb,practice,x,,ann\ncc,rate,y,2,\ndd,rate,z,1,\n"
KEY = b"""code,stage,system,row,unit,format,about,bleu
bb,practice,a,0,0,1,"{""criteria"":[""fluency""],""levels"":[""1"",""2""],\
""scores"":[""bleu""],""corpus_scores"":{}}",9.5
cc,rate,a,1,1,1,,30
dd,rate,b,1,1,1,,20
"""
QRELS = b"# judged\n1 0 a 2\n1 0 b 0\n2 0 a 1\n2 0 c -1\n"
RUN = b"1 Q0 a 1 0.9 bm25\n1\tQ0\tc\t2\t-1e-3\tbm25 a remark\n\n2 Q0 a 1 7 bm25\n3 Q0 b 1 2 bm25\n"
MMLU = b'Sum of 1 and 1?,2,"1,1",None,007,A\r\n"Say ""no""\nnow",yes,no,1.0,NA,B\n'
FILES = {"references": "a.txt", "systems": "b.txt"}
BY_RATER = {"path": "a.csv", "target": ["fluency", "relevance"]}
BY_RATING = BY_RATER | {"item": "item", "rater": "rater", "time": "day"}
FILLED = {"task": "ratings", "data": {"path": "a.csv"}, "ratings": {"key": "key.csv"}}
SCORED = {
    "lines": ({"task": "generation", "data": FILES}, {"a.txt": LINES, "b.txt": LINES}),
    "transcripts": ({"task": "transcription", "data": FILES}, {"b.txt": LINES, "a.txt": LINES}),
    "trn": (
        {"task": "transcription", "data": FILES},
        {"a.txt": TRN, "b.txt": b"ok go (ANN-1)\nuh (bob-1)\n(ann-2)\n"},
    ),
    "qrels": ({"task": "ranking", "data": FILES}, {"a.txt": QRELS, "b.txt": RUN}),
    "run": ({"task": "ranking", "data": FILES}, {"b.txt": RUN, "a.txt": QRELS}),
    "wide ratings": ({"task": "ratings", "data": BY_RATER}, {"a.csv": RATINGS}),
    "long ratings": (
        {"task": "ratings", "data": BY_RATING, "ratings": {"system": "system"}},
        {"a.csv": RATINGS},
    ),
    "rating sheet": (FILLED, {"a.csv": SHEET, "key.csv": KEY}),
    "rating key": (FILLED, {"key.csv": KEY, "a.csv": SHEET}),
}
"""Settings and files, of which the first is mutated."""


def mutants(sample):
    rng = random.Random(0)
    for _ in range(TRIES):
        content = bytearray(sample)
        for _ in range(rng.choice([1, 1, 2, 3, 8])):
            at, other = (rng.randrange(len(content) + 1) for _ in range(2))
            copied = content[other : other + rng.randrange(30)]
            new = rng.choice([rng.choice(ODD), rng.choice(ODD), b"", copied, rng.randbytes(1)])
            content[at : at + rng.choice([0, 1, 1, 4, 20])] = new
        yield bytes(content)


def survive(parse, sample):
    parse(sample)
    for content in mutants(sample):
        try:
            with suppress(InputError):
                parse(content)
        except Exception as error:
            error.add_note(f"The input was {content[:2000]!r}")
            raise


def workbook():
    TABLE.to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "sample"),
    {
        "a.csv": lambda: TABLE.to_csv(index=False).encode(),
        "a.tsv": lambda: TABLE.to_csv(index=False, sep="\t").encode(),
        "a.txt": lambda: TABLE.to_csv(index=False, sep=";").encode("utf-16"),
        "a.csv.gz": lambda: gzip.compress(TABLE.to_csv().encode(), mtime=0),
        "a.jsonl": lambda: (
            TABLE.assign(x=[{"a": [1]}] * 4).to_json(orient="records", lines=True).encode()
        ),
        "a.parquet": TABLE.to_parquet,
        "a.xlsx": workbook,
    }.items(),
)
def test_tables(name, sample):
    settings = DataSettings(target="y")

    def parse(content):
        table = read_content(content, name, settings)
        build_dataset(table, None, settings, Classification.read_target)

    survive(parse, sample())


@pytest.mark.parametrize(("settings", "files"), SCORED.values(), ids=SCORED)
def test_what_score_reads(tmp_path, monkeypatch, settings, files):
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    config, mutated = Config(**settings), next(iter(files))

    def parse(content):
        (tmp_path / mutated).write_bytes(content)
        values_of(*read_with(config))

    survive(parse, files[mutated])


@pytest.mark.parametrize("part", ["dev", "test"])
def test_mmlu(tmp_path, part):
    files = {name: write(tmp_path, MMLU, f"{name}/law_{name}.csv") for name in ("dev", "test")}
    request = RunRequest("run", Config(task="multiple_choice", data={"path": str(tmp_path)}), None)

    def parse(content):
        files[part].write_bytes(content)
        read_data(request)

    survive(parse, MMLU)


def test_config_files(tmp_path):
    def parse(content):
        (tmp_path / "a.yaml").write_bytes(content)
        compose([parse_file(tmp_path / "a.yaml")])

    survive(parse, CONFIG)


def test_arguments():
    survive(lambda content: compose([parse_arguments(os.fsdecode(content).split("\n"))]), ARGUMENTS)
