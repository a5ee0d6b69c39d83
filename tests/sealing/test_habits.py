"""Everyday habits against the seal, in real processes, on today's store and on a release's."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.compatibility.test_stores import unpack
from tests.forking import command
from tests.projects import churn, skip_drawing
from tests.sealing.write_store import QUICK, SETTINGS, houses, messages, readings, write

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).with_name("release-store.tar.xz")
CHURN = ("data.path=data.csv", "data.target=churned", *QUICK)


@pytest.fixture(scope="module")
def stores(tmp_path_factory, empty_store):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("today", "release")}
    unpack(RELEASE, folders["release"])
    (folders["today"] / "outputs").mkdir()
    shutil.copy(empty_store, folders["today"] / "outputs")
    with chdir(folders["today"]), pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        skip_drawing(patch)
        write()
    return folders


@pytest.fixture(params=["today", "release"])
def tested(request, stores, tmp_path):
    """A project whose tables were tested, and whose files are gone."""
    if request.param == "release":
        unpack(RELEASE, tmp_path)
    else:
        shutil.copytree(stores["today"], tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    return tmp_path


def run(folder, table, *words):
    table.to_csv(folder / "edited.csv", index=False)
    return command(folder, *words, *QUICK, "data.path=edited.csv", "out=edited")


def summary(folder, out="edited"):
    return json.loads((folder / out / "summary.json").read_text(encoding="utf-8"))


def standardised(table):
    numbers = table.select_dtypes("number")
    return table.assign(**((numbers - numbers.mean()) / numbers.std()))


def anonymous(table, target):
    return table.rename(columns={name: f"x{i}" for i, name in enumerate(table) if name != target})


EDITS = {
    "lower-cased": ("messages", lambda: messages().assign(body=lambda t: t.body.str.lower())),
    "no full stops and no id": (
        "messages",
        lambda: messages().assign(body=lambda t: t.body.str.rstrip(".")).drop(columns="ticket"),
        "data.id=null",
    ),
    "text renamed": ("messages", lambda: messages().rename(columns={"body": "text"})[1:]),
    "log1p and 1/0": (
        "churn",
        lambda: churn().assign(
            spend=lambda t: np.log1p(t.spend), churned=lambda t: (t.churned == "yes").astype(int)
        ),
    ),
    "standardised": ("churn", lambda: standardised(churn())),
    "two columns and rows": (
        "churn",
        lambda: (
            churn().dropna().assign(spend=lambda t: t.spend**0.5, tenure=lambda t: t.tenure / 12)
        ),
    ),
    "get_dummies": (
        "churn",
        lambda: pd.get_dummies(churn(), drop_first=True),
        "data.target=churned_yes",
    ),
    "log_price": (
        "houses",
        lambda: houses().assign(log_price=lambda t: np.log(t.price)).drop(columns="price"),
        "data.target=log_price",
    ),
    "target renamed": (
        "churn",
        lambda: churn().rename(columns={"churned": "y"}).drop(columns="region"),
        "data.target=y",
    ),
    "features renamed": ("churn", lambda: anonymous(churn().drop(columns="plan"), "churned")[1:]),
    "deduplicated and grown": ("readings", lambda: readings(1500)),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_table_gets_no_second_look(tested, edit):
    name, make, *words = edit
    ended = run(tested, make(), *SETTINGS[name], *words, "stop_after=test")
    assert ended.code == 4, ended.err
    assert summary(tested, name)["run_id"] in "".join(ended.err.split())
    assert "test" not in summary(tested)["metrics"]


def test_a_releases_table_is_read_again_for_better_evidence(tmp_path):
    unpack(RELEASE, tmp_path)
    table = standardised(churn()).assign(churned=lambda t: t.churned.str.upper() + "!")
    table = anonymous(table, None)
    ended = run(tmp_path, table, "data.target=x5", "data.name=new", "stop_after=test")
    assert ended.code == 4, ended.err
    assert "data.name" not in ended.err


def test_unrelated_texts_of_equal_size_open_under_the_suggested_name(tested):
    ended = run(tested, messages(seed=1), *SETTINGS["messages"], "stop_after=test")
    assert ended.code == 4
    name = ended.err[ended.err.index("data.name=") :].split()[0].rstrip(".")
    assert command(tested, "test", summary(tested)["run_id"], name).code == 0
    assert summary(tested)["test_set"]["looks"] == 1


def test_retraining_tests_no_row_of_unknown_history(tested):
    def night(*tables):
        table = pd.concat(tables).assign(
            spend=lambda t: t.spend * 1.1, tenure=lambda t: t.tenure * 30
        )
        words = ("data.target=churned", "registry.name=churn", "gates.margin=0.3")
        assert run(tested, table, "retrain", *words).code == 0
        return summary(tested)

    first = night(churn(), churn(300, seed=1))
    assert first["decision"] == "nothing_new"
    assert "may be edited rows" in first["reasons"][0]
    assert night(churn(), churn(300, seed=1), churn(400, seed=2))["decision"] != "nothing_new"
    splits = pd.read_parquet(tested / "edited/splits.parquet")
    assert splits.query("partition == 'test'").row.min() >= 900


@pytest.fixture
def frozen(project):
    """The id of a run that is frozen and not tested, and the table with its partitions."""
    project.save(churn())
    run_id = project.run("data.csv", *QUICK, out="a").run_id
    partition = pd.read_parquet("a/splits.parquet").set_index("row").partition
    return run_id, churn().assign(partition=partition, p=lambda t: 1 - t.tenure / 72)


def test_the_card_says_that_test_rows_were_developed_on(project, frozen):
    assert command(project.folder, *CHURN, "split.seed=1", "out=b").code == 0
    assert command(project.folder, "test", frozen[0]).code == 0
    theirs = pd.read_parquet("b/splits.parquet").partition
    count = ((frozen[1].partition == "test") & (theirs != "test")).sum()
    card = Path("a/model_card.md").read_text(encoding="utf-8")
    assert "The protocol held, with reservations" in card
    assert f"{project.summary('b')['run_id']} developed on {count} of these test rows" in card


@pytest.mark.parametrize("columns", [[*churn(), "p"], ["churned", "p"]], ids=["all", "two"])
def test_scoring_sealed_rows_is_a_look(project, frozen, columns):
    run_id, table = frozen
    for partition, looks in (("validation", None), ("test", 1)):
        project.save(table[table.partition == partition][columns], "scored.csv")
        words = ("data.path=scored.csv", "data.target=churned", "data.score=p", "preset=quick")
        assert command(project.folder, "score", *words, "out=s").code == 0
        assert (project.summary("s")["test_set"] or {}).get("looks") == looks
    refused = command(project.folder, "test", run_id)
    assert refused.code == 4
    assert project.summary("s")["run_id"] in "".join(refused.err.split())
