"""Whole retrainings. The slower ones run with the real datasets, as in CI."""

import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import testonce
from testonce.cli.main import main
from testonce.core.errors import GateError, InputError
from testonce.operations.retrain import comparison, run
from testonce.tracking import registry
from tests.operations.retrain.helpers import champion, customers, looks, retrain_on, store
from tests.projects import QUICK

WEAK = "data.drop=strong"
with_data_and_no_reports = pytest.mark.usefixtures("shared_data", "no_reports")


def crash(*_, **__):
    raise RuntimeError("power cut")


def before(monkeypatch, owner, name, interruption):
    """Let something else happen just before the first call of a function."""
    original = getattr(owner, name)

    def interrupted(*arguments, **keywords):
        monkeypatch.setattr(owner, name, original)
        interruption()
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.slow
def test_waiting_names_the_rows_that_another_models_look_used(project):
    retrain_on(customers(600), WEAK)
    assert "Earlier looks" not in retrain_on(customers(650)).summary["reasons"][0]
    other = retrain_on(customers(600), "registry.name=other").summary
    assert "by any model, have used 600 of its rows" in other["reasons"][0]


@pytest.mark.slow
def test_promote_wait_promote_and_restore(project, capsys):
    first = retrain_on(customers(600), WEAK)
    assert (first.summary["decision"], champion()) == ("promoted", "1")

    idle = retrain_on(customers(700), "out=idle")
    assert project.summary("idle")["decision"] == idle.summary["decision"] == "nothing_new"
    assert "100 fresh rows would give 50 test rows" in idle.summary["reasons"][0]
    assert len(looks()) == 1

    table = customers(1000)
    second = retrain_on(table)
    assert second.summary["registry"] == {"name": "churn", "champion": "2", "previous": "1"}
    assert second.summary["rows"]["test"] == 200
    predictions = pd.read_parquet(second.folder / "predictions.parquet").query(
        "partition == 'test'"
    )
    assert predictions["row"].min() >= 600
    old = predictions.query("system == 'champion'")
    assert roc_auc_score(table["churned"][old["row"]], old["score"]) == pytest.approx(
        second.summary["systems"]["champion"]["roc_auc"]["value"]
    )
    assert "Version 2 is now the champion" in (second.folder / "report.html").read_text("utf-8")

    assert main(["retrain", "registry.name=churn", "retrain.champion=previous"]) == 0
    assert main(["status"]) == 0
    assert f"churn: version 1, run {first.run_id}" in capsys.readouterr().out
    assert main(["retrain", "registry.name=churn", "retrain.champion=previous"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "registry.name=churn"),
        (["registry.name=a/b"], "registry.name"),
        (["registry.name=a", "data.test_path=t.csv"], "its own test rows"),
        (["registry.name=a", "test.reopen=why"], "fresh rows only"),
        (["registry.name=a", "split.test=0"], "needs test rows"),
        (["registry.name=a", "gates.challenger=non_inferior"], "needs gates.margin"),
        (["registry.name=a", "retrain.from=abc"], "no run 'abc'"),
        (["registry.name=a", "retrain.window=soon"], "no duration"),
        (["registry.name=a", "sweep.trials=3"], "retrain -m"),
        (
            ["registry.name=a", "hydra.mode=MULTIRUN", "metric=f1,accuracy"],
            "metric is never chosen",
        ),
        (["registry.name=a", "retrain.champion=7"], "no version 7"),
    ],
)
def test_bad_settings(project, capsys, words, message):
    assert main(["retrain", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
@with_data_and_no_reports
def test_a_kept_challenger_can_fail_the_command_and_be_pruned(project):
    first = retrain_on(customers(600))
    with pytest.raises(GateError, match="worse than the champion"):
        retrain_on(customers(1000), WEAK, "retrain.fail_if_kept=true", "out=kept")
    assert (project.summary("kept")["decision"], champion()) == ("kept", "1")

    def stored():
        return len(list(Path("outputs/mlartifacts").rglob("MLmodel")))

    ledger = looks()
    assert stored() == 2
    assert retrain_on(customers(1000), "retrain.prune=true").summary["decision"] == "nothing_new"
    assert (stored(), looks()) == (1, ledger)
    assert [first.run_id in str(p) for p in Path("outputs").rglob("frozen/manifest.json")] == [True]


@pytest.mark.slow
@with_data_and_no_reports
def test_the_first_model_needs_the_floors(project):
    result = retrain_on(customers(600), WEAK, "gates.metrics.roc_auc=0.95")
    assert (result.summary["decision"], champion()) == ("kept", None)
    assert "must be at least 0.95" in result.summary["reasons"][0]


@pytest.mark.slow
@with_data_and_no_reports
def test_the_reference_stops_a_slide(project):
    retrain_on(customers(600))
    weak = retrain_on(customers(1000), WEAK)
    retrain_on(customers(1000), f"retrain.champion={weak.run_id}")
    result = retrain_on(customers(3000), WEAK, "gates.challenger=non_inferior", "gates.margin=0.1")
    gates = {gate["name"]: gate["passed"] for gate in result.summary["gates"]}
    assert gates == {"challenger": True, "reference": False, "trivial": True, "decisions": True}
    assert champion() == "2"


@pytest.mark.slow
@with_data_and_no_reports
def test_a_champion_is_scored_fairly_under_another_positive_class_or_a_new_one(project):
    retrain_on(customers(600))
    flipped = retrain_on(customers(1000), "data.positive=no").summary
    assert flipped["systems"]["champion"]["roc_auc"]["value"] > 0.9
    table = customers(2000)
    table.loc[(table.index >= 1000) & (table["weak"] > 1), "churned"] = "paused"
    grown = retrain_on(table, "metric=accuracy").summary
    assert 0.6 < grown["systems"]["champion"]["accuracy"]["value"] < 0.85


@pytest.mark.slow
@with_data_and_no_reports
def test_the_next_run_finishes_a_crashed_look_on_data_that_has_grown(project, monkeypatch):
    retrain_on(customers(600), WEAK)
    before(monkeypatch, comparison, "check_paired_gate", crash)
    with pytest.raises(RuntimeError):
        retrain_on(customers(1000))
    assert champion() == "1"

    monkeypatch.setattr(run.protocol, "develop", crash)
    grown = customers(1400).sample(frac=1, random_state=0).reset_index(drop=True)
    result = retrain_on(grown, "gates.metrics.roc_auc=1")
    assert (result.summary["decision"], champion()) == ("promoted", "2")
    assert [entry.look.run_id for entry in looks()][1:] == [result.run_id]
    predictions = pd.read_parquet(result.folder / "predictions.parquet")
    assert grown["churned"][predictions["row"]].tolist() == predictions["target"].tolist()


@pytest.mark.slow
@with_data_and_no_reports
def test_a_crashed_look_whose_rows_are_gone_is_given_up(project, monkeypatch):
    retrain_on(customers(600), WEAK)
    before(monkeypatch, comparison, "check_paired_gate", crash)
    with pytest.raises(RuntimeError):
        retrain_on(customers(1000))
    assert retrain_on(customers(900)).summary["decision"] == "nothing_new"
    assert retrain_on(customers(1000)).summary["decision"] == "nothing_new"
    assert champion() == "1"


@pytest.mark.slow
@with_data_and_no_reports
def test_a_crash_between_ruling_and_alias_is_made_good_once(project, monkeypatch):
    retrain_on(customers(600), WEAK)
    before(monkeypatch, registry, "apply_promotion", crash)
    with pytest.raises(RuntimeError):
        retrain_on(customers(1000))
    assert champion() == "1"
    assert retrain_on(customers(1000)).summary["registry"]["champion"] == "2"
    registry.set_champion(store(), "churn", "1")
    assert retrain_on(customers(1000)).summary["registry"]["champion"] == "1"


@pytest.mark.slow
@with_data_and_no_reports
@pytest.mark.parametrize("moment", [(run, "compare_challenger"), (registry, "register")])
def test_a_run_that_is_overtaken_before_or_after_its_look_does_not_promote(
    project, monkeypatch, moment
):
    retrain_on(customers(600), WEAK)
    results = []
    before(monkeypatch, *moment, lambda: results.append(retrain_on(customers(1000))))
    results.append(retrain_on(customers(1000)))
    assert [result.summary["decision"] for result in results] == ["promoted", "nothing_new"]
    assert (len(looks()), len(project.client.search_model_versions()), champion()) == (2, 2, "2")


@with_data_and_no_reports
@pytest.mark.slow
def test_of_two_processes_one_promotes(project):
    retrain_on(customers(600), WEAK)
    words = [f"{key}={json.dumps(value)}" for key, value in QUICK.items()]
    words += [f"data.path={project.save(customers(1000))}", "data.target=churned"]
    words += ["registry.name=churn", "gates.margin=0.2", "model=linear"]
    racers = [project.start("retrain", *words, f"out={out}") for out in "ab"]
    assert [(racer.communicate()[1], racer.returncode) for racer in racers] == [("", 0)] * 2
    assert sorted(project.summary(out)["decision"] for out in "ab") == ["nothing_new", "promoted"]
    assert (len(looks()), champion()) == (2, "2")


@pytest.mark.slow
@with_data_and_no_reports
def test_only_a_tested_run_can_be_appointed(project):
    frozen = testonce.run(QUICK, data={"path": customers(600), "target": "churned"})
    with pytest.raises(InputError, match="never tested"):
        retrain_on(customers(600), f"retrain.champion={frozen.run_id}")
    frozen.open_test()
    assert (
        retrain_on(customers(600), f"retrain.champion={frozen.run_id}").summary["decision"]
        == "appointed"
    )
    assert retrain_on(customers(600)).summary["decision"] == "nothing_new"


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_on_a_shared_server(project, mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    retrain_on(customers(600))
    kept = retrain_on(customers(1000), WEAK, "retrain.prune=true")
    assert (kept.summary["decision"], champion()) == ("kept", "1")
    assert not store().client.list_artifacts(kept.run_id, "frozen")
    with pytest.raises(InputError, match="was pruned"):
        retrain_on(customers(1000), f"retrain.champion={kept.run_id}")
