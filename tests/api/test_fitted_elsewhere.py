"""A model that comes fitted, and predictions whose test rows are held back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import testonce
from testonce.api.sources import fill_in_test_predictions
from testonce.config.data import DataSettings
from tests.projects import QUICK, churn

pytestmark = pytest.mark.slow


def by_tenure(rows):
    return 1 - rows["tenure"] / 72


def test_a_fitted_model_gets_all_rows_until_the_table_is_split_for_training(project):
    table = churn()
    divided = project.run(table, model=by_tenure)
    assert [divided.summary["rows"][name] for name in ("train", "validation", "test")] == [
        0,
        300,
        300,
    ]
    assert not any("no training row" in warning for warning in divided.summary["warnings"])
    assert set(divided.systems["system"]) >= {"majority", "small_model"}

    ordinary = project.run(table, stop_after="split").splits["partition"]
    is_held = ordinary != "train"
    assert divided.splits["partition"][is_held].equals(ordinary[is_held])
    assert project.run(table, model=by_tenure).splits["partition"].equals(ordinary)

    sealed = table[divided.splits["partition"] == "test"]
    area = divided.open_test().summary["metrics"]["test"]["roc_auc"]["value"]
    assert area == pytest.approx(roc_auc_score(sealed["churned"], by_tenure(sealed)))


def test_a_model_to_fit_needs_its_train_rows(project):
    with pytest.raises(testonce.InputError, match=r"split\.keep_train=false is for"):
        project.run(split={"keep_train": False})


def scored():
    table = churn()
    partition = np.resize(["train", "train", "validation", "test"], len(table))
    noise = np.random.default_rng(0).uniform(0, 0.01, len(table))
    return table.assign(part=partition, risk=by_tenure(table) + noise)


def score(table, **settings):
    data = {"path": table, "target": "churned", "partition": "part", "score": "risk"}
    return testonce.score(QUICK, data=data, **settings)


def held_back(table):
    return table.assign(risk=table["risk"].mask(table["part"] == "test"))


def test_held_back_predictions_are_supplied_at_the_one_look(project):
    table = scored()
    sealed = table[table["part"] == "test"]
    frozen = score(held_back(table))
    with pytest.raises(testonce.InputError, match="Supply them at the look"):
        frozen.open_test()
    with pytest.raises(testonce.InputError, match="3 rows, and there are 150"):
        frozen.open_test(predictions=[0.1, 0.2, 0.3])
    with pytest.raises(testonce.InputError, match="'Risk' was 'risk' at the freeze"):
        frozen.open_test(data=table.rename(columns={"risk": "Risk"}))

    tested = frozen.open_test(predictions=sealed["risk"].iloc[::-1])
    area = tested.summary["metrics"]["test"]["roc_auc"]["value"]
    assert area == pytest.approx(roc_auc_score(sealed["churned"], sealed["risk"]))
    assert frozen.open_test(data=project.save(table)).summary["test_set"]["looks"] == 1
    with pytest.raises(testonce.InputError, match="has changed since"):
        frozen.open_test(predictions=1 - sealed["risk"])
    with pytest.raises(testonce.SpentTestSetError):
        score(held_back(table)).open_test(predictions=1 - sealed["risk"])


def test_an_array_follows_the_test_rows_whatever_their_index():
    table = pd.DataFrame({"part": ["train", "validation", "test", "test", "test"], "risk": 0.0})
    table = table.assign(y=[0, 1, 0, 1, 0]).set_axis([0, 0, 2, 0, 1])  # as pd.concat leaves it
    settings = DataSettings(target="y", partition="part", score=["risk"])

    def fill(predictions):
        return fill_in_test_predictions(table, predictions, settings)["risk"].tolist()[2:]

    assert fill([0.1, 0.2, 0.3]) == [0.1, 0.2, 0.3]
    assert fill(pd.Series([0.3, 0.2, 0.1], index=[1, 0, 2])) == [0.1, 0.2, 0.3]
    with pytest.raises(testonce.InputError, match="may count the test rows or name them"):
        fill(pd.Series([0.1, 0.2, 0.3]))


def test_test_predictions_come_whole_or_not_at_all(project):
    table = scored()
    table.loc[3, "risk"] = np.nan
    with pytest.raises(testonce.InputError, match="row 4: 'risk' is empty"):
        score(table)


@pytest.mark.parametrize("method", ["sigmoid", "none"])
def test_changed_validation_scores_are_noticed(project, method):
    table = scored()
    frozen = score(table, calibration={"method": method})
    if method == "none":  # as a run that stored no digest of them
        [stored] = project.folder.glob(f"outputs/mlartifacts/{frozen.run_id}/*/record.json")
        stored.write_text(stored.read_text().replace("validation_predictions", "unknown"))
    changed = table.assign(risk=table["risk"].mask(pd.Series(table.index == 2), 0.123))
    with pytest.raises(testonce.InputError, match=r"has changed since.*not its predictions"):
        frozen.open_test(data=changed)
    assert frozen.open_test().summary["stage"] == "test"
