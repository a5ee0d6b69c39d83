"""A user's Pipeline, function or fitted model gets what it would get by hand."""

import io
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from mlflow.models import infer_signature
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from testonce.cli.main import main
from testonce.config.schema import TrackingSettings
from testonce.core.errors import InputError
from testonce.recording.drift_reference import load_reference
from testonce.runtime import storage
from testonce.runtime.foreign import Foreign
from testonce.runtime.logged import LoggedModel
from testonce.runtime.regression import ForeignRegressor
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.training.parameters import clone_quietly, get_parameters, set_parameters, set_seed
from testonce.training.user_models import build_prefit_arguments
from tests.training.helpers import develop, value

ROWS = 400
SEEN = []


def members(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "monthly fee": rng.normal(size=ROWS).round(3),
            "visits": rng.integers(30, size=ROWS),
            "partner": rng.choice(["Yes", "No"], ROWS),
            "paperless": rng.random(ROWS) < 0.5,
            "senior": rng.integers(2, size=ROWS),
            "club": rng.choice([" north", " south", " east"], ROWS),
            "floor": rng.choice([1, 4, 9], ROWS),
            "noise level": rng.normal(size=ROWS).round(3),
        }
    )
    risk = 2 * table["monthly fee"] + 2 * (table.partner == "Yes") + rng.normal(size=ROWS)
    return table.assign(churned=(risk > 1).astype(int))


def partnered(frame):
    SEEN.append(frame)
    return (frame[["partner"]] == "Yes").astype(float)


def typed_members():
    rng, table = np.random.default_rng(1), members()
    hours = pd.to_timedelta(rng.integers(9000, size=ROWS), unit="h")
    table["size"] = pd.Categorical(rng.choice([*"SML"], ROWS), [*"SML"], ordered=True)
    table["branch"] = pd.Categorical(rng.choice([3, 17], ROWS))
    table["joined"] = (pd.Timestamp("2020-01-01", tz="UTC") + hours).tz_convert("Asia/Tokyo")
    table["waited"] = hours
    table["vector"] = list(rng.normal(size=(ROWS, 2)))
    table["pet"] = pd.Series(rng.choice(["y", "n"], ROWS)).mask(rng.random(ROWS) < 0.1)
    table["pain"] = pd.Categorical(rng.choice(["None", "Mild"], ROWS), ["None", "Mild"], True)
    table["country"] = pd.Series(rng.choice(["NA", "US"], ROWS)).mask(rng.random(ROWS) < 0.1)
    table["plan"] = rng.choice(["1", "2", "3"], ROWS)
    table["stars"] = pd.Categorical(rng.integers(1, 6, ROWS), ordered=True)
    table["band"] = pd.cut(rng.normal(size=ROWS), 3)
    table["children"] = pd.array(rng.choice([0, 1, 2, None], ROWS), dtype="Int64")
    return table.join(spelt_columns())


def spelt_columns():
    rng = np.random.default_rng(2)
    minutes = rng.choice(20_000, ROWS, replace=False)
    return pd.DataFrame(
        {
            "slot": rng.choice(["08:00", "12:00", "17:30"], ROWS),
            "absent": [f"{m // 60} hrs {m % 60:02} mins" for m in minutes],
            "place": [f"[{a:.2f}, {b:.2f}]" for a, b in rng.normal(size=(ROWS, 2))],
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["frame", "csv"])
@pytest.mark.parametrize("how", ["pipeline", "function"])
def test_own_code_sees_the_columns_as_pandas_gives_them(source, how, tmp_path):
    table, stated = typed_members(), {"data.categorical": ["floor"]}
    if source == "csv":
        members().join(spelt_columns()).to_csv(tmp_path / "members.csv", index=False)
        table = pd.read_csv(tmp_path / "members.csv")
        stated["data.path"] = str(tmp_path / "members.csv")
    model = make_pipeline(FunctionTransformer(partnered), LogisticRegression())
    if how == "function":
        model = lambda frame: 0.25 + partnered(frame)["partner"] / 2  # noqa: E731
    prepared, candidate = develop(None if source == "csv" else table, stated, model)
    assert value(prepared, candidate.validation) > 0.6
    storage.save(replace(candidate.systems["model"][0], head=None), tmp_path / "system.pkl")
    storage.load(tmp_path / "system.pkl").model.respond(prepared.development.frame)
    expected = table.drop(columns="churned").iloc[prepared.development.positions]
    seen, expected = (frame.reset_index(drop=True) for frame in (SEEN[-1], expected))
    if source == "frame":
        for frame in (seen, expected):
            frame["waited"] = frame["waited"].dt.as_unit("s")
            frame["joined"] = frame["joined"].dt.as_unit("s")
    pd.testing.assert_frame_equal(seen, expected)


@pytest.mark.slow
def test_own_steps_see_them_too_and_the_encoding_follows():
    step = {"_target_": "sklearn.preprocessing.FunctionTransformer"}
    step["func"] = {"_target_": "hydra.utils.get_method", "path": f"{__name__}.with_partnered"}
    prepared, candidate = develop(typed_members(), {"preprocess.steps": [step]})
    assert SEEN[-1]["partner"].isin(["Yes", "No"]).all()
    assert SEEN[-1]["absent"].str.endswith(" mins").all()
    assert value(prepared, candidate.validation) > 0.85
    encoder = candidate.systems["model"][0].model.pipeline["encode"]
    numbers = next(names for part, _, names in encoder.transformers_ if part == "numbers")
    assert {"absent", "waited", "place.1", "vector.1", "plan", "stars"} <= {*numbers}


def by_absence(frame):
    return frame["absent"].str.split().str[0].astype(int) / 400 * (frame["pain"] == "None")


@pytest.mark.slow
def test_text_for_own_code_is_split_alike_tested_and_served(project):
    table = typed_members()[["absent", "pain", "place", "monthly fee"]]
    chance = by_absence(table)
    table["churned"] = np.random.default_rng(0).random(ROWS) < chance
    table.to_parquet("members.parquet")
    own = {"model.function": f"{__name__}.by_absence", "calibration.method": "none"}
    frozen = project.run("members.parquet", own, "split.keep_train=true", out="own")
    assert main(["test", frozen.run_id]) == 0
    summary = project.summary("own")
    logged = mlflow.pyfunc.load_model(str(next(Path().rglob("MLmodel")).parent))
    served = logged.predict(pd.read_csv(io.StringIO(table.to_csv())))  # which blanks None
    np.testing.assert_allclose(served["score"], chance, atol=1e-6)
    assert "test" in summary["metrics"]
    reference, _ = load_reference(Run.find(Store.open(TrackingSettings()), frozen.run_id))
    assert {each.column.kind for each in reference.features} == {"category", "number"}
    built_in = develop(table)[0].assignment["partition"]
    assert pd.read_parquet("own/splits.parquet")["partition"].tolist() == built_in.tolist()


def with_partnered(frame):
    return frame.assign(partnered=partnered(frame)["partner"])


def test_padded_addresses_are_restored_without_being_stored():
    table = members().assign(club=lambda t: t.club + "@example.org")
    model = make_pipeline(FunctionTransformer(partnered), LogisticRegression())
    system = develop(table, {}, model)[1].systems["model"][0]
    assert SEEN[-1]["club"].isin(table["club"]).all()
    assert b"example.org" not in pickle.dumps(system)


def test_a_foreign_model_of_the_first_format_gets_what_it_got():
    model = Foreign.__new__(Foreign)
    state = {"as_written": {"partner": [(1.0, "Yes"), (0.0, "No")]}, "whole_numbers": ["visits"]}
    state |= {"features": ["visits", "partner"], "classes": ("0", "1"), "kind": "probabilities"}
    model.__setstate__(state | {"predictor": lambda frame: partnered(frame) / 2})
    scores = model.respond(pd.DataFrame({"partner": [1.0, 0.0], "visits": [3.0, 4.0]}))
    assert scores[:, 1].tolist() == [0.5, 0]
    assert SEEN[-1].dtypes.astype(str).to_dict() == {"visits": "int64", "partner": "str"}


NUMBERS = ["noise level", "visits", "monthly fee"]


@pytest.mark.parametrize("kind", ["lightgbm", "booster", "catboost"])
def test_a_fitted_model_gets_its_columns_by_name(kind):
    earlier, table = members(seed=1), members()[[*reversed(NUMBERS), "churned"]]
    quiet = {"n_estimators": 20, "verbose": -1}
    fitted = (
        clone_quietly(CatBoostClassifier(20)) if kind == "catboost" else LGBMClassifier(**quiet)
    )
    fitted.fit(earlier[NUMBERS], earlier.churned)
    model = fitted.booster_ if kind == "booster" else FrozenEstimator(fitted)
    prepared, candidate = develop(table, {}, model)
    scores = candidate.systems["model"][0].model.respond(prepared.development.frame)
    by_hand = fitted.predict_proba(table[NUMBERS].iloc[prepared.development.positions])
    np.testing.assert_allclose(scores, by_hand)
    with pytest.raises(InputError, match=r"it needs 'noise.level', and the features are"):
        develop(table.rename(columns={"noise level": "decibels"}), {}, model)


@pytest.mark.slow
def test_catboost_is_seeded_searched_and_quiet(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model = CatBoostClassifier(iterations=15, thread_count=1, cat_features=["partner", "club"])
    stated = {"seeds": [0, 1], "tune.trials": 2, "model.search": {"depth": [2, 3]}}
    prepared, candidate = develop(members(), stated, model)
    fitted = [system.model.pipeline[-1] for system in candidate.systems["model"].values()]
    assert [each.random_seed_ for each in fitted] == [0, 1]
    assert fitted[0].get_all_params()["depth"] in (2, 3)
    assert not candidate.facts.deterministic
    assert value(prepared, candidate.validation) > 0.85
    assert not [*tmp_path.iterdir()]
    assert not capfd.readouterr().out
    with pytest.raises(InputError, match=r"model.search.dept: .*Did you mean 'depth'"):
        develop(members(), {"model.search": {"dept": [2, 3]}}, model)
    with pytest.raises(InputError, match="CatBoostClassifier could not be fitted"):
        develop(members(), {"model.params.depth": 99}, model)


@pytest.mark.parametrize(
    ("alias", "name", "stated"),
    [
        ("eta", "learning_rate", 0.7),
        ("min_data_in_leaf", "min_child_samples", 3),
        ("sub_feature", "colsample_bytree", 0.3),
    ],
)
def test_an_alias_of_lightgbm_has_the_effect_of_its_parameter(alias, name, stated):
    table = members()

    def scores(model):
        return model.fit(table[NUMBERS], table.churned).predict(table[NUMBERS])

    expected = scores(clone_quietly(LGBMRegressor(n_estimators=5, **{name: stated})))
    pipeline = clone_quietly(make_pipeline(LGBMRegressor(n_estimators=5)))
    assert f"lgbmregressor__{alias}" in get_parameters(pipeline)
    assert not np.allclose(scores(pipeline), expected)
    set_parameters(pipeline, {f"lgbmregressor__{alias}": stated})
    for model in (pipeline, clone_quietly(LGBMRegressor(n_estimators=5, **{alias: stated}))):
        np.testing.assert_allclose(scores(model), expected)


def test_a_seed_replaces_one_under_another_name():
    assert set_seed(LGBMRegressor(seed=7), 1).get_params()["seed"] == 1
    assert set_seed(CatBoostClassifier(random_seed=7), 1).get_params() == {"random_seed": 1}


class Doubler(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return 2.0 * model_input["dose"]


@pytest.mark.slow
def test_a_signature_of_whole_numbers_cuts_no_fraction(tmp_path):
    whole = pd.DataFrame({"dose": [0, 1, 2]})
    saving = {"signature": infer_signature(whole), "pip_requirements": []}
    line = LinearRegression().fit(whole, 2 * whole.dose)
    mlflow.sklearn.save_model(line, tmp_path / "line", serialization_format="pickle", **saving)
    mlflow.pyfunc.save_model(tmp_path / "function", python_model=Doubler(), **saving)
    table = pd.DataFrame({"dose": np.tile([0.9, 1.5], 100), "churned": np.arange(200.0)})
    table["dose"] += np.arange(200)
    prepared, _ = develop(table, {"task": "regression"})
    rows = prepared.development

    def respond(name, **stored):
        archive = shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
        logged = LoggedModel(np.fromfile(archive, dtype=np.uint8), **stored)
        return ForeignRegressor(
            **build_prefit_arguments(logged, rows, prepared.development_table)
        ).respond(rows.frame)[:, 0]

    np.testing.assert_allclose(respond("line"), 2 * rows.frame["dose"])
    np.testing.assert_allclose(
        respond("line", format=1), 2 * np.floor(rows.frame["dose"]), atol=1e-9
    )
    with pytest.raises(ValueError, match=r"'dose' is long, which cannot hold \d+\.[59]"):
        respond("function")
