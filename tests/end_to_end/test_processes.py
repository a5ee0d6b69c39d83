"""What only separate processes can show."""

import subprocess
import sys

import pandas as pd
import pytest

from tests.forking import command
from tests.projects import churn

pytestmark = pytest.mark.slow

WORDS = ("data.path=data.csv", "data.target=churned", "preset=quick", "validation=holdout")

OWN_CODE = """
from sklearn.base import BaseEstimator, TransformerMixin


class Prepare(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.medians_ = X.median(numeric_only=True)
        return self

    def transform(self, X):
        X = X.fillna(self.medians_)
        return X.assign(rate=X["spend"] / (X["tenure"] + {offset}))
"""

OWN_CONFIG = """
preprocess:
  steps:
    - _target_: pipeline.Prepare
model:
  _target_: {target}
  n_estimators: 30
  {more}
"""

SERVE = """
import importlib.util, sys
sys.path[:] = [p for p in sys.path if not p.endswith("pipeline")]
# An editable install leaves a folder of YAML files under this name, but no code.
assert not getattr(importlib.util.find_spec("testonce"), "origin", None), "it is still installed"
assert importlib.util.find_spec("pipeline") is None, "the user's code is still in reach"
import mlflow, pandas as pd
mlflow.set_tracking_uri(sys.argv[1])
mlflow.pyfunc.load_model(sys.argv[2]).predict(pd.read_csv(sys.argv[3])).to_parquet("served.parquet")
"""


def finish(process):
    out, err = process.communicate(timeout=600)
    return process.returncode, out, err


@pytest.mark.parametrize(
    ("target", "more"),
    [
        (None, None),
        ("lightgbm.LGBMClassifier", "early_stopping_round: 5"),
        ("xgboost.XGBClassifier", "early_stopping_rounds: 5"),
    ],
)
def test_the_logged_model_gives_the_tested_decisions_without_this_package(
    project, tmp_path_factory, target, more
):
    table = churn().assign(
        plan=lambda t: " " + t.plan,
        joined=pd.date_range("2020-01-13", periods=600).strftime("%d/%m/%Y"),
        remark=[
            f"called about the {w} on day {i % 9} of the month"
            for i, w in enumerate(["bill", "line", "move"] * 200)
        ],
    )
    project.save(table)
    files = []
    if target is not None:
        (project.folder / "pipeline.py").write_text(OWN_CODE.format(offset=1))
        (project.folder / "own.yaml").write_text(OWN_CONFIG.format(target=target, more=more))
        files = ["own.yaml"]
    code, out, err = finish(project.start(*files, *WORDS, "stop_after=test", "out=run"))
    assert (code, err) == (0, "")
    assert "pickle" not in out
    assert "LightGBM" not in out

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    uri = project.summary("run")["system"]["model_uri"]
    arguments = [project.client.tracking_uri, uri, project.folder / "data.csv"]
    subprocess.run([sys.executable, "-c", SERVE, *arguments], cwd=elsewhere, check=True)
    tested = pd.read_parquet(project.folder / "run/predictions.parquet").query(
        "partition == 'test' and system == 'model'"
    )
    served = pd.read_parquet(elsewhere / "served.parquet").iloc[tested.row]
    assert served.prediction.tolist() == tested.prediction.tolist()
    assert served.score.to_numpy() == pytest.approx(tested.score.to_numpy(), abs=1e-12)


def test_changed_code_under_the_same_config_is_another_system(project):
    project.save(churn())
    config = OWN_CONFIG.format(target="sklearn.ensemble.RandomForestClassifier", more="")
    (project.folder / "own.yaml").write_text(config)
    (project.folder / "pipeline.py").write_text(OWN_CODE.format(offset=1))
    ended = command(project.folder, "own.yaml", *WORDS, "out=first")
    assert (ended.code, ended.err) == (0, "")
    (project.folder / "pipeline.py").write_text(OWN_CODE.format(offset=1000))
    # The first run is tested with the code that it was frozen with.
    assert command(project.folder, "test", project.summary("first")["run_id"]).code == 0
    assert command(project.folder, "own.yaml", *WORDS, "stop_after=test").code == 4


def test_of_four_systems_tested_at_once_on_a_new_store_one_opens(project):
    project.save(churn())
    (project.folder / "outputs/mlflow.db").unlink()
    models = ("linear", "svm", "forest", "boosting")
    racing = [project.start(*WORDS, f"model={m}", f"out={m}", "stop_after=test") for m in models]
    results = [finish(process) for process in racing]
    assert sorted(code for code, _, _ in results) == [0, 4, 4, 4], results
    assert sum("test" in project.summary(model)["metrics"] for model in models) == 1


def test_the_same_command_gives_the_same_numbers_with_and_without_workers(project):
    project.save(churn())
    words = (*WORDS, "model=boosting", "seeds=2", "tune.trials=6", "stop_after=test")
    both = [
        project.start(*words, f"compute.jobs={jobs}", f"out={n}/run", f"tracking.uri={n}/mlflow.db")
        for jobs, n in enumerate("ab", 1)
    ]
    assert [finish(process)[0] for process in both] == [0, 0]
    first, second = (project.summary(f"{name}/run") for name in "ab")
    for summary in (first, second):
        del summary["run_id"], summary["system"]["model_uri"], summary["latency_ms"]
    assert first == second
