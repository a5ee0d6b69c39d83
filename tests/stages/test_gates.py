import numpy as np
import pandas as pd
import pytest

from testonce.cli.main import main
from testonce.config.schema import Config
from testonce.core.errors import GateError, InputError
from testonce.core.outputs import Outputs, Sample
from testonce.core.problem import Problem
from testonce.data.rows import Roles
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.recording.values import PredictedRows
from testonce.stages.gates import check_gate_settings, check_gates
from testonce.tasks.classification.task import Classification
from testonce.tasks.language_model.task import LanguageModelling, LanguageModelProblem
from tests.operations.retrain.helpers import looks
from tests.projects import churn

CLASSES = ("no", "yes")
PROBLEM = Problem(target="y", classes=CLASSES, counts=[1, 1], has_scores=False)
TRUTH = np.resize([0, 1], 100)
REGION = np.repeat(["north", "south", "island"], [50, 40, 10]).astype(object)


def judged(**gates):
    """The deployed seed errs on the last 20 rows, and the other seed on none."""
    seeds = {
        seed: ClassificationPredictions(
            CLASSES, TRUTH, TRUTH ^ (np.arange(100) >= right), positive=1
        )
        for seed, right in enumerate([80, 100])
    }
    outputs = Outputs("test", Sample.of_rows(100), {"model": seeds}, {"region": REGION})
    task = Classification(Config(gates=gates), PROBLEM)
    return check_gates(task, PredictedRows(outputs, rows=None))


def test_floors_judge_the_deployed_seed_and_losses_have_ceilings():
    gates = judged(metrics={"accuracy": 0.8, "sensitivity": 0.85, "fpr": 0.25, "fnr": 0.1})
    assert [gate.passed for gate in gates] == [True, False, True, False]
    assert gates[1].message == "recall is 0.8 on the test rows, and must be at least 0.85."


def test_the_worst_group_that_is_not_small_is_judged():
    (gate,) = judged(subgroups={"accuracy": 0.8})
    assert not gate.passed
    assert "0.75 where region = south (40 rows)" in gate.message
    assert judged(subgroups={"accuracy": 0.75})[0].passed


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ({"metrics": {"acuracy": 0.8}}, "Did you mean 'accuracy'"),
        ({"metrics": {"accuracy": 80}}, "runs from 0 to 1"),
        ({"subgroups": {"accuracy": 0.8}}, "data.subgroups"),
        ({"robustness": 0.9}, "needs a model"),
    ],
)
def test_gates_that_cannot_be_judged_are_refused(gates, message):
    task = Classification(Config(gates=gates), PROBLEM)
    with pytest.raises(InputError, match=message):
        check_gate_settings(task, Roles("y", ()), has_model=False)


def test_the_robustness_gate_is_refused_for_a_task_that_makes_no_decisions():
    config = Config(task="language_model", gates={"robustness": 0.9})
    task = LanguageModelling(config, LanguageModelProblem(target="y", text="text", runs_model=True))
    with pytest.raises(InputError, match="task=language_model makes none"):
        check_gate_settings(task, Roles("y", ()), has_model=True)


@pytest.mark.slow
def test_score_exits_5_and_still_writes_its_summary(project):
    path = project.save(pd.DataFrame({"y": TRUTH, "guess": TRUTH ^ (np.arange(100) >= 80)}))
    words = ["score", f"data.path={path}", "data.target=y", "data.prediction=guess", "out=scored"]
    assert main([*words, "preset=quick", "gates.metrics.recall=0.9"]) == 5
    assert [gate["passed"] for gate in project.summary("scored")["gates"]] == [False]


@pytest.mark.slow
def test_floors_judge_the_last_rows_that_were_measured(project, capsys):
    path, floors = project.save(churn()), ("gates.robustness=1", "gates.metrics.roc_auc=0.99")
    with pytest.raises(GateError, match=r"roc_auc is .* on the validation rows.* decisions stay"):
        project.run(path, *floors, "out=run")
    summary = project.summary("run")
    assert [(g["passed"], g["partition"]) for g in summary["gates"]] == [(False, "validation")] * 2
    assert f"{summary['metrics']['validation']['roc_auc']['value']:.4g}" in summary["stopped"]
    assert main(["test", summary["run_id"], "gates.metrics.nonsense=1"]) == 2
    assert "nonsense is not measured" in capsys.readouterr().err
    assert not looks()
    lower = ["gates.robustness=0.5", "gates.metrics.roc_auc=0.5"]
    assert main(["test", summary["run_id"], *lower]) == 0
    assert {(g["passed"], g["partition"]) for g in project.summary("run")["gates"]} == {
        (True, "test")
    }


@pytest.mark.slow
def test_a_run_that_measures_nothing_says_that_no_gate_was_judged(project):
    summary = project.run(None, "gates.metrics.roc_auc=0.99", stop_after="split").summary
    assert summary["gates"] == []
    assert any("No gate was judged" in warning for warning in summary["warnings"])


@pytest.mark.slow
def test_a_sweep_ranks_every_job_and_exits_5_if_its_winner_fails_a_floor(project):
    words = ["-m", f"data.path={project.save(churn(300))}", "data.target=churned", "preset=quick"]
    words += ["validation=holdout", "model=linear", "model.params.C=0.1,1", "compute.jobs=1"]
    assert main([*words, "gates.metrics.roc_auc=0.99", "out=sweep"]) == 5
    assert [project.summary(f"sweep/{job}")["gates"][0]["passed"] for job in (0, 1)] == [False] * 2
    assert not looks()
