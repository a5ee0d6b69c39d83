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
from testonce.config.layers import from_arguments, from_file
from testonce.core.errors import InputError
from testonce.data.dataset import build_dataset
from testonce.data.readers.formats import read_content
from testonce.tasks.classification.task import Classification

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


def test_config_files(tmp_path):
    def parse(content):
        (tmp_path / "a.yaml").write_bytes(content)
        compose([from_file(tmp_path / "a.yaml")])

    survive(parse, CONFIG)


def test_arguments():
    survive(lambda content: compose([from_arguments(os.fsdecode(content).split("\n"))]), ARGUMENTS)
