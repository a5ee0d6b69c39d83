import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline

import testonce
from testonce.api.progress import report_progress
from testonce.api.sources import read_sources
from testonce.data.readers.frames import from_frame
from tests.compatibility.write_store import unpack
from tests.projects import churn

STORES = sorted((Path(__file__).parents[1] / "compatibility/stores").glob("*.tar.xz"))
TABLES = ("metrics", "subgroups", "systems", "comparisons", "checks", "predictions", "splits")


@pytest.fixture(scope="module")
def result(shared_project):
    return shared_project.run(None, "data.subgroups=region", model="linear", seeds=2)


@pytest.mark.slow
def test_the_tables_hold_what_the_summary_says(result):
    area = result.summary["metrics"]["validation"]["roc_auc"]
    row = result.metrics.set_index(["partition", "metric"]).loc["validation", "roc_auc"]
    assert [row["value"], row["ci_low"], row["ci_high"]] == [area["value"], *area["ci"]]
    first = result.predictions.query("system == 'model' and seed == 0")
    assert row["deployed"] == pytest.approx(roc_auc_score(first["target"], first["score"]))
    north = result.subgroups.query("group == 'north' and metric == 'roc_auc'")["value"].item()
    assert north == result.summary["subgroups"]["region"]["north"]["roc_auc"]["value"]
    assert result.checks["check"].tolist() == list(result.summary["checks"])
    assert set(result.comparisons["b"]) == {"majority", "small_model"}
    assert set(result.predictions["partition"]) == {"validation"}
    assert result.splits["partition"].value_counts()["test"] == result.summary["rows"]["test"]


@pytest.mark.slow
def test_the_model_predicts_raw_rows_of_any_library(result):
    first = result.predictions.query("system == 'model' and seed == 0")
    rows = churn().iloc[first["row"]]
    for table in (rows, pl.from_pandas(rows)):
        scores = result.model.predict(table)["score"]
        assert scores.tolist() == pytest.approx(first["score"].tolist())
    assert isinstance(result.model.pipeline, Pipeline)
    with pytest.raises(testonce.InputError, match="needs the column 'plan'"):
        result.model.predict(rows.drop(columns="plan"))


@pytest.mark.slow
def test_a_figure_draws_its_chart_under_its_title(result):
    figure = result.figures["validation_performance_roc"]
    [axes], [title] = figure.axes, figure.texts
    assert axes.get_position().y1 < title.get_position()[1] < 1
    assert axes.lines[0].get_ydata()[-1] == 1
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(KeyError, match="validation_performance_roc"):
        result.figures["validation_performance_rock"]


@pytest.mark.slow
def test_a_run_loads_whole_without_its_folder_and_can_be_tested(result):
    listed = testonce.runs().set_index("run_id").loc[result.run_id]
    measured = result.summary["metrics"]["validation"][listed["metric"]]["value"]
    assert (listed["stage"], listed["validation"]) == ("freeze", measured)
    assert testonce.load(result.run_id).folder == result.folder
    shutil.rmtree(result.folder)
    loaded = testonce.load(result.run_id)
    assert loaded.summary == result.summary
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert "srcdoc" in loaded._repr_html_()
    with pytest.raises(testonce.InputError, match="read a DataFrame"):
        loaded.open_test()
    assert "test" in set(loaded.open_test(data=pl.from_pandas(churn())).metrics["partition"])


@pytest.mark.slow
@pytest.mark.parametrize("archive", STORES, ids=lambda path: path.name)
def test_the_runs_of_earlier_releases_are_listed_and_loaded(project, archive):
    unpack(archive, project.folder)
    listed = testonce.runs()
    assert len(listed) >= 1
    for run in listed.itertuples():
        loaded = testonce.load(run.run_id)
        measured = loaded.metrics.set_index(["partition", "metric"])["value"]
        assert measured["validation", run.metric] == pytest.approx(run.validation)
        assert all(len(getattr(loaded, name)) for name in ("checks", "predictions", "splits"))
        assert set(loaded.model.features) <= set(pd.read_csv(f"{run.task}.csv").columns)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        pa.Table.from_pandas,
        lambda frame: pa.Table.from_pandas(frame).to_reader(),
    ],
)
def test_polars_and_arrow_tables_are_read_as_the_dataframe_is(convert):
    frame = churn(50).assign(
        plan=lambda rows: rows["plan"].astype("category"),
        key=pd.array([None, *range(2**60, 2**60 + 49)], dtype="Int64"),
        day=pd.date_range("2024-01-01", periods=50),
    )
    read = read_sources([], {"data": {"path": convert(frame)}})[1]
    expected = from_frame(frame, "").frame
    pd.testing.assert_frame_equal(from_frame(read, "").frame, expected, check_categorical=False)


@pytest.mark.parametrize(
    ("wanted", "switch", "shown"),
    [(None, "", False), (True, "0", True), (None, "1", True), (False, "1", False)],
)
def test_a_script_shows_progress_only_on_request(capsys, monkeypatch, wanted, switch, shown):
    monkeypatch.setenv("TESTONCE_PROGRESS", switch)
    with report_progress(wanted) as progress:
        progress.stage("read", "a\x1b[2Jb")
    assert capsys.readouterr() == ("", "read     a [2Jb\n" * shown)


def test_a_notebook_finds_the_settings_in_the_signature():
    for function in (testonce.run, testonce.score, testonce.split, testonce.SealedSplit.freeze):
        assert {"data", "metric", "seeds", "progress"} <= {*inspect.signature(function).parameters}


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, testonce; print(*{'mlflow', 'pandas', 'sklearn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
