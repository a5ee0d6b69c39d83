import copy
import gc
import pickle
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import testonce
from tests.projects import QUICK, churn

pytestmark = pytest.mark.slow

NUMBERS = ["tenure", "score"]


def customers(seed=0):
    """Each row has a name and a score of its own, by which it can be found anywhere."""
    table = churn(800, seed).drop(columns="spend")
    table["score"] = np.random.default_rng(seed).random(len(table))
    table["household"] = [f"h{number // 2}" for number in range(len(table))]
    return table.set_axis([f"customer {number}" for number in range(len(table))])


def split_of(table, **data):
    return testonce.split(QUICK, data={"path": table, "target": "churned", **data})


@pytest.fixture(scope="module")
def split(shared_project):
    return split_of(customers(), group="household", drop="region")


def fit(estimator, rows):
    return estimator.fit(rows[NUMBERS], rows["churned"])


def reachable_values(root):
    """Every text and number that references lead to, also inside arrays and what they view."""
    found, seen, waiting = set(), {}, [root]
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, type | ModuleType):
            continue
        seen[id(part)] = part
        if isinstance(part, str | float):
            found.add(part)
        elif isinstance(part, np.ndarray):
            waiting += [part.base, *part.ravel().tolist()]
        elif isinstance(part, FunctionType):
            waiting += [part.__closure__, part.__defaults__]
        else:
            waiting += gc.get_referents(part)
            if hasattr(type(part), "to_pylist"):
                waiting += part.to_pylist()
    return found


def test_no_test_row_is_reachable_from_the_split(split):
    table = customers()
    development = table.loc[[*split.train.index, *split.validation.index]]
    sealed = table.drop(development.index)
    found = reachable_values([split, split.freeze])
    assert len(sealed) == 120
    assert found >= {*development.index, *development["score"], *development["household"]}
    assert not found & {*sealed.index, *sealed["score"], *sealed["household"]}
    assert not reachable_values(pickle.loads(pickle.dumps(split))) & {*sealed["score"]}


def test_the_rows_come_as_the_table_has_them(split):
    assert split.features == ["tenure", "plan", "autopay", "score"]
    assert (split.target, split.classes) == ("churned", ["no", "yes"])
    for rows in (split.train, split.validation):
        expected = customers().drop(columns="region").loc[rows.index]
        pd.testing.assert_frame_equal(rows, expected)
    assert not {*split.train["household"]} & {*split.validation["household"]}


def test_a_file_gives_numbered_labels_as_numbers(shared_project):
    table = customers(1).assign(churned=lambda rows: (rows["churned"] == "yes").astype(int))
    from_file = split_of(shared_project.save(table, "numbered.csv"), group="household")
    expected = pd.read_csv("numbered.csv").loc[from_file.train.index]
    pd.testing.assert_frame_equal(from_file.train, expected)
    assert from_file.classes == [0, 1]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda split: split.train,
        lambda split: split.train.sample(frac=0.8, random_state=0),
        lambda split: split.train.reset_index(drop=True),
        lambda split: pd.concat([split.validation, split.train]),
    ],
)
def test_folds_keep_groups_together_however_the_rows_are_arranged(split, arrange):
    rows = arrange(split)
    folds, groups = list(split.cv.split(rows)), rows["household"].to_numpy()
    assert len(folds) == split.cv.get_n_splits(rows) == 5
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(rows)))
    assert not any({*groups[fit]} & {*groups[held]} for fit, held in folds)


def test_folds_refuse_rows_that_they_cannot_place(split):
    with pytest.raises(ValueError, match="cannot tell which rows"):
        list(split.cv.split(split.train.to_numpy()[:100]))


def test_folds_of_a_split_by_time_fit_on_the_past(shared_project):
    table = churn(400, seed=2).assign(day=np.random.default_rng(0).permutation(400) // 4)
    timed = split_of(table, time="day")
    for rows in (timed.train, timed.train.sort_index()):
        days = rows["day"].to_numpy()
        assert [days[fit].max() < days[held].min() for fit, held in timed.cv.split(rows)] == [
            True
        ] * 5


def test_a_search_is_frozen_as_its_best_estimator(split, shared_project):
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2, 3]}, cv=split.cv)
    nested = cross_validate(search, split.train[NUMBERS], split.train["churned"], cv=split.cv)
    assert len(nested["test_score"]) == 5
    result = split.freeze(fit(search, split.train))
    params = shared_project.client.get_run(result.run_id).data.params
    assert params["model.params.max_depth"] == str(search.best_params_["max_depth"])
    assert isinstance(result.model.pipeline, DecisionTreeClassifier)
    assert result.summary["checks"]["fitted_elsewhere"]["status"] == "passed"


def test_seeds_curves_and_the_look(split, shared_project):
    models = {
        seed: fit(RandomForestClassifier(5, max_depth=3, random_state=seed), split.train)
        for seed in (7, 3)
    }
    curves = {7: {"loss": [0.9, 0.5, np.nan, 0.3]}, 3: [{"epoch": 1, "loss": 0.8}]}
    params = {"optimiser": {"rate": np.float32(0.5)}, "api_key": "secret"}
    frozen = split.freeze(models, params=params, curves=curves, calibration={"method": "none"})
    tested = frozen.open_test()

    sealed = customers().drop([*split.train.index, *split.validation.index])
    for partition, rows in (("validation", split.validation), ("test", sealed)):
        areas = [
            roc_auc_score(rows["churned"], model.predict_proba(rows[NUMBERS])[:, 1])
            for model in models.values()
        ]
        assert tested.summary["metrics"][partition]["roc_auc"]["per_seed"] == pytest.approx(areas)
    assert "test" not in frozen.summary["metrics"]

    client = shared_project.client
    parent = client.get_run(frozen.run_id)
    assert parent.data.params["model.params.optimiser.rate"] == "0.5"
    assert "secret" not in parent.data.params.values()
    condition = f"tags.mlflow.parentRunId = '{frozen.run_id}'"
    children = client.search_runs([parent.info.experiment_id], condition)
    logged = {
        child.data.params["seed"]: {
            point.step: point.value
            for point in client.get_metric_history(child.info.run_id, "training/loss")
        }
        for child in children
    }
    assert logged == {"7": {0: 0.9, 1: 0.5, 3: 0.3}, "3": {1: 0.8}}
    assert "development_training_curve_1" in frozen.figures
    with pytest.raises(testonce.SpentTestSetError):
        split.freeze(models[3]).open_test()


def test_a_model_fitted_on_the_validation_rows_is_refused(split):
    model = fit(DecisionTreeClassifier(), pd.concat([split.train, split.validation]))
    with pytest.raises(testonce.LeakageError, match="train and validation rows together"):
        split.freeze(model)


def test_a_function_that_knows_the_validation_labels_is_not_passed(split):
    model = fit(DecisionTreeClassifier(), pd.concat([split.train, split.validation]))
    result = split.freeze(lambda rows: model.predict_proba(rows[NUMBERS]))
    finding = result.summary["checks"]["fitted_elsewhere"]
    assert finding["status"] == "warning"
    assert "seems to have been fitted on the validation rows" in finding["message"]


def test_a_model_fitted_on_as_many_other_rows_is_not_passed(split):
    rows = pd.concat([split.validation, split.train]).head(len(split.train))
    model = fit(KNeighborsClassifier(1), rows)
    assert split.freeze(model).summary["checks"]["fitted_elsewhere"]["status"] == "warning"


def test_a_function_that_reads_the_split_is_stored_without_its_rows(split):
    model = fit(LogisticRegression(), split.train)
    result = split.freeze(lambda rows: model.predict_proba(rows[split.features][NUMBERS]))
    assert result.summary["checks"]["fitted_elsewhere"]["status"] == "not_applicable"
    stored = reachable_values(result.model.pipeline)
    assert "tenure" in stored
    assert not stored & {*split.train["score"]}
    with pytest.raises(testonce.InputError, match=r"cannot read split\.train"):
        split.freeze(lambda rows: rows["score"] - split.train["score"].mean())


def test_numbered_labels_need_their_classes(split):
    model = LogisticRegression().fit(split.train[NUMBERS], (split.train["churned"] == "no") * 1)
    with pytest.raises(testonce.InputError, match=r"classes=\["):
        split.freeze(model)
    result = split.freeze(model, classes=["yes", "no"], calibration={"method": "none"})
    expected = model.predict_proba(split.validation[NUMBERS])[:, 0]
    assert result.model.predict(split.validation)["score"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("models", "arguments", "message"),
    [
        ({"a": len}, {}, "under each seed"),
        ("forest", {}, "cannot predict with str"),
        (len, {"batch": len}, "batch is for"),
        (len, {"curves": {5: {"loss": [1]}}}, "seed 5"),
        (len, {"curves": {"loss": ["high"]}}, "must hold numbers"),
        (len, {"tune": {"trials": 3}}, "Remove tune"),
        (len, {"split": {"seed": 1}}, "no longer the rows"),
    ],
)
def test_what_cannot_be_frozen_is_explained(split, models, arguments, message):
    with pytest.raises(testonce.InputError, match=message):
        split.freeze(models, **arguments)


def test_a_copy_of_the_split_cannot_freeze(split):
    with pytest.raises(testonce.InputError, match=r"Call testonce\.split again"):
        copy.copy(split).freeze(len)


def test_a_leak_stops_the_split_before_any_training(shared_project):
    table = churn(400, seed=3).assign(refund=lambda rows: (rows["churned"] == "yes") * 20.0)
    with pytest.raises(testonce.LeakageError, match="refund"):
        split_of(table)


@pytest.mark.parametrize(
    ("experiment", "size", "predict"),
    [
        (
            "shop_search",
            {"queries": 60},
            lambda rows: rows.select_dtypes("number").iloc[:, 0].fillna(0),
        ),
        ("film_club", {"users": 60, "films": 40}, lambda rows: rows["film"].str[-1].map(ord)),
    ],
)
def test_tasks_of_lists_take_a_function_too(shared_project, experiment, size, predict):
    split = testonce.split(QUICK, experiment=experiment, data={"loader": size})
    assert {"query", "user"} & {*split.train}
    assert {"product", "film"} & {*split.train}
    summary = split.freeze(predict).summary
    assert summary["rows"]["validation"] == len(split.validation)
    assert 0 < summary["metrics"]["validation"][summary["primary"]]["value"] < 1
