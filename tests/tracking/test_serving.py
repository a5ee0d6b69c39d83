"""The logged model gives the tested predictions, in whichever form the rows reach it."""

import io
import json
import os
import sys
import tempfile
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mlflow.pyfunc.scoring_server import invocations

from testonce.recording.pending import PendingUpload
from testonce.recording.persistence import FOLDER, start_saving_systems
from testonce.recording.predictions import make_predictor
from testonce.runtime import storage
from testonce.runtime.requests import as_table
from testonce.tracking.isolation import QUIET_ENVIRONMENT
from tests.servers import LOOPBACK, free_port, running
from tests.training.helpers import develop

ROWS = 160
WORDS = ["late", "broken", "fine", "quick", "très", "NA", "again", "parcel", "refund", "7", "🙂"]
START = pd.Timestamp("2021-03-01")


def hours(rng):
    return pd.Series(START + pd.to_timedelta(rng.integers(20_000, size=ROWS), unit="h"))


def choice(*values):
    return lambda rng: pd.Series(rng.choice(np.array(values, dtype=object), ROWS).tolist())


COLUMNS = {
    "whole": lambda rng: pd.Series(rng.integers(50, size=ROWS)),
    "nullable": lambda rng: pd.Series(rng.integers(50, size=ROWS), dtype="Int64"),
    "single": lambda rng: pd.Series(rng.normal(size=ROWS).round(3), dtype="float32"),
    "money": lambda rng: pd.Series([f"${v:,}" for v in rng.integers(900, 1100, size=ROWS)]),
    "flag": lambda rng: choice(True, False)(rng).astype("boolean"),
    "answer": choice("Yes", "No"),
    "plan": choice("basic", " plus", "pro, annual", 'the "best"'),
    "zip": choice("00501", "02134", "10001", "94110"),
    "size": lambda rng: choice("S", "M", "L")(rng).astype(pd.CategoricalDtype([*"SML"], True)),
    "branch": lambda rng: choice(3, 17, 40)(rng).astype("category"),
    "seen": hours,
    "zoned": lambda rng: hours(rng).dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
    "ends": choice("2024-01-31", "2022-07-01", "2023-05-17", "9999-12-31"),
    "waited": lambda rng: pd.Series(pd.to_timedelta(rng.integers(200_000, size=ROWS), unit="s")),
    "vector": lambda rng: pd.Series(rng.normal(size=(ROWS, 3)).round(4).tolist()),
    "note": lambda rng: pd.Series([" ".join(rng.choice(WORDS, 9)) for _ in range(ROWS)]),
}


def requests_for(rows):
    """The bodies that MLflow's server takes, by content type."""
    written = rows.to_json(orient="split", index=False, date_format="iso", double_precision=15)
    split = json.loads(written)
    records = [dict(zip(split["columns"], row, strict=True)) for row in split["data"]]
    bodies = [{"dataframe_split": split}, {"dataframe_records": records}, {"inputs": records}]
    # MLflow itself makes an array of each of these columns, and cannot if some lists are missing.
    if "vector" not in rows or rows["vector"].notna().all():
        columns = {name: [record[name] for record in records] for name in split["columns"]}
        bodies += [{"inputs": columns}, {"instances": records}]
    return [
        *(("application/json", json.dumps(body).encode()) for body in bodies),
        ("text/csv", rows.to_csv(index=False).encode()),
        ("application/vnd.apache.parquet", rows.to_parquet()),
    ]


def frozen(table, folder, **stated):
    """The logged model, the reloaded system, the test rows and the predictions for them."""
    prepared, candidate = develop(table, stated)
    pending = PendingUpload(Path(folder), "run")
    header = prepared.table.columns
    assert not start_saving_systems(
        pending,
        candidate.systems,
        candidate.reference_rows,
        prepared.development,
        header,
        prepared.task.adapt,
    )()
    system = storage.load(pending.artifacts / FOLDER / "0.skops")
    fitted, rows = candidate.systems["model"][0], prepared.sealed.open("system", "run", None)
    predict = make_predictor(
        prepared.task.learner(prepared.development_table), fitted.model, fitted.head
    )
    tested = pd.DataFrame(predict(rows.frame).columns())
    return mlflow.pyfunc.load_model(str(pending.model)), system, rows.positions, tested


@pytest.mark.slow
@settings(max_examples=8)
@example(set(COLUMNS), 0.1, "classification", "linear", 0)
@example({"note"}, 0.0, "classification", "linear", 1)
@given(
    st.sets(st.sampled_from(sorted(COLUMNS)), min_size=3),
    st.sampled_from([0.0, 0.15]),
    st.sampled_from(["classification", "regression"]),
    st.sampled_from(["linear", "boosting"]),
    st.integers(0, 1000),
)
def test_every_form_of_a_typed_table_gets_the_tested_predictions(names, gaps, task, kind, seed):
    rng = np.random.default_rng(seed)
    features = pd.DataFrame({name: COLUMNS[name](rng) for name in rng.permutation(sorted(names))})
    if len(names) > 1:
        features = features.assign(spend=rng.normal(size=ROWS))
    signal = sum(pd.factorize(cells.map(str).str[-6:])[0] % 2 for _, cells in features.items())
    noisy = signal + 3 * features.get("spend", 0) + rng.normal(size=ROWS)
    features = features.apply(lambda cells: cells.mask(rng.random(ROWS) < gaps))
    table = features.assign(churned=noisy if task == "regression" else noisy > np.median(noisy))
    column = "prediction" if task == "regression" else "score"
    with tempfile.TemporaryDirectory() as folder:
        model, system, positions, tested = frozen(table, folder, task=task, model=kind)
    assert {column.source for column in system.columns} == {*features}
    rows = features.iloc[positions]
    answers = [
        system.predict(rows),
        model.predict(table.iloc[positions]),
        model.predict(rows.to_dict("list")),
        model.predict(rows.to_dict("records")),
        model.predict({name: cells.to_numpy() for name, cells in rows.items()}),
        model.predict(rows[model.model_config["columns"]].to_numpy()),
        pd.concat([model.predict(row) for row in (rows.iloc[0].to_dict(), rows.iloc[1], rows[2:])]),
    ]
    with sklearn.config_context(transform_output="pandas"):
        answers.append(model.predict(rows))
    for content_type, body in requests_for(rows):
        response = invocations(body, content_type, model, model.metadata.get_input_schema())
        answers.append(pd.DataFrame(json.loads(response.response)["predictions"]))
    for number, answer in enumerate(answers):
        np.testing.assert_allclose(answer[column], tested[column], atol=1e-9, err_msg=str(number))


@pytest.mark.slow
@pytest.mark.parametrize(
    "header",
    [
        [0, 1, 2],
        [" age ", "Age", "\ufeffe\u0301te\u0301"],
        ["x", "x", ""],
        pd.MultiIndex.from_tuples([("a", "min"), ("a", "max"), ("b", "")]),
    ],
)
def test_it_takes_the_very_frame_that_it_was_trained_from(header, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=header)
    target = ("churned", "") if table.columns.nlevels > 1 else "churned"
    table[target] = table.iloc[:, 1] + rng.normal(size=ROWS) > 0
    table.index = pd.Index(rng.choice(["north", "south"], ROWS), name="region")
    model, system, positions, tested = frozen(table, tmp_path)
    assert len(system.columns) == 4
    np.testing.assert_allclose(model.predict(table)["score"].iloc[positions], tested["score"])


@pytest.mark.slow
def test_a_request_that_has_lost_a_cells_meaning_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    price = rng.integers(1000, 99_999, ROWS)
    days = hours(rng).dt.strftime("%d%m%Y")
    spelt = {
        "price": [f"{each:,}".replace(",", ".") for each in price],
        "version": choice("1.1", "1.10", "beta")(rng),
        "day": days,
    }
    table = pd.DataFrame(spelt).assign(waited=COLUMNS["waited"](rng), churned=price > 50_000)
    model, *_ = frozen(table, tmp_path, **{"data.decimal": "comma", "data.date_format": "%d%m%Y"})
    rows = table[(table["version"] != "beta") & days.str.startswith("0")]
    expected = model.predict(rows)["score"]
    assert expected.std() > 0.1
    as_csv = pd.read_csv(io.StringIO(rows.to_csv()), index_col=0)
    as_csv["waited"] = rows["waited"] // pd.Timedelta(milliseconds=1)  # as `to_json` writes it
    for name in [*spelt, "waited"]:
        with pytest.raises(ValueError, match=f"Column '{name}' holds.*(strings|date_format='iso')"):
            model.predict(rows.assign(**{name: as_csv[name]}))
    for dtype in (int, float):
        parsed = rows.assign(price=price[rows.index].astype(dtype))
        np.testing.assert_allclose(model.predict(parsed)["score"], expected)


@pytest.mark.parametrize(
    "texts", [["a", "b"], [["a"], ["b"]], np.array(["a", "b"]), pd.Series(["a", "b"])]
)
def test_a_model_of_one_column_takes_its_bare_cells(texts):
    assert as_table(texts, ["note"]).to_dict("list") == {"note": ["a", "b"]}
    assert as_table("a", ["note"]).to_dict("list") == {"note": ["a"]}


def test_rows_without_names_must_have_the_models_width():
    with pytest.raises(ValueError, match=r"need 2 values each, not 3, in this order: b, a"):
        as_table(np.zeros((4, 3)), ["b", "a"])


@pytest.mark.slow
def test_mlflow_serves_the_tested_predictions_of_a_wide_category(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"depot": rng.integers(700, size=4000), "kg": rng.gamma(2, 3, 4000)})
    table["churned"] = table.depot % 2 + rng.normal(size=4000) > 0.5
    table["depot"] = "D" + table.depot.astype(str)
    result = project.run(project.save(table), {"model": "linear"}, stop_after="test", out="run")
    system = project.summary("run")["system"]
    tested = pd.read_parquet("run/predictions.parquet")
    tested = tested.query("partition == 'test' and system == 'model'")
    logged = project.client.get_logged_model(system["model_uri"].removeprefix("models:/"))
    folder = mlflow.artifacts.download_artifacts(logged.artifact_location)
    described = mlflow.models.Model.load(folder)
    assert (described.run_id, described.model_id) == (result.run_id, logged.model_id)

    port = free_port()
    address = f"http://{LOOPBACK}:{port}"
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", folder]
    command += ["--env-manager", "local", "--host", LOOPBACK, "--port", str(port)]

    def is_up():
        try:
            return urlopen(f"{address}/ping", timeout=5).status == 200
        except (URLError, TimeoutError):
            return False

    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for uvicorn
    environment = os.environ | QUIET_ENVIRONMENT | {"PATH": path}
    with running(command, project.folder / "server.log", ready=is_up, env=environment):
        for content_type, body in requests_for(table.iloc[tested.row]):
            request = Request(f"{address}/invocations", body, {"Content-Type": content_type})
            answers = pd.DataFrame(json.load(urlopen(request, timeout=60))["predictions"])
            np.testing.assert_allclose(answers["score"], tested["score"], atol=1e-9)
