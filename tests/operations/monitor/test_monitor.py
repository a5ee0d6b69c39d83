import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import recall_score, roc_auc_score

import testonce
from testonce.cli.main import main
from testonce.core.errors import InputError
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.history import list_monitoring_calls
from testonce.recording.persistence import load_deployed
from tests.operations.monitor.champions import Workspace, alerted, dated
from tests.projects import QUICK, churn

HISTORY = dated(2000, 0, "2024-01-01", days=360)
ROLES = {"data.target": "churned", "data.id": "customer", "data.time": "day"}
JANUARY, FEBRUARY = dated(500, 1, "2025-01-01"), dated(500, 2, "2025-02-01")


@pytest.fixture(scope="module")
def system(workspace):
    settings = {"data.path": HISTORY, "data.subgroups": ["region", "tenure"], "metric": "roc_auc"}
    workspace.register_champion("churn", ROLES, settings, {"stop_after": "test"})
    return load_deployed(MonitoredModel.find(workspace.store, "churn").run, unpickle=False)


@pytest.fixture
def watch(workspace, system):
    return lambda table, settings=None: workspace.monitor("churn", table, settings)


@pytest.fixture(scope="module")
def plain(workspace):
    """An untested champion of a table without ids or times, and its rows' partitions."""
    table = churn(1500, seed=7).rename(columns={"churned": "left"})
    result = workspace.register_champion("plain", {"data.path": table, "data.target": "left"})
    return table, pd.read_parquet(result.folder / "splits.parquet")["partition"].to_numpy()


@pytest.mark.slow
def test_new_rows_are_scored_and_known_rows_left_out(watch, system):
    summary = watch(pd.concat([HISTORY, JANUARY]).sample(frac=1, random_state=0)).summary
    rows, (period,) = summary["rows"], summary["periods"]
    assert (rows["monitored"], rows["trained_on"] + rows["tested_on"]) == (500, 2000)
    assert 250 < rows["tested_on"] < 350
    assert (period["name"], period["labelled"], summary["alerts"]) == ("2025-01", 1, [])
    made, truth = system.predict(JANUARY), JANUARY.churned == "yes"
    assert period["metrics"]["roc_auc"]["value"] == pytest.approx(roc_auc_score(truth, made.score))
    north = JANUARY.region == "north"
    assert period["subgroups"]["region"]["north"]["recall"]["value"] == pytest.approx(
        recall_score(truth[north], made.prediction[north] == "yes")
    )
    assert all(signal["p"] is not None for signal in period["signals"])


def test_only_known_rows_is_no_alert_and_says_so(watch):
    result = watch(HISTORY)
    assert result.summary["periods"] == result.summary["alerts"] == []
    assert "nothing was monitored" in (result.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_drift_alerts_in_its_period_exits_5_and_is_logged(workspace, system, capsys):
    moved = FEBRUARY.assign(spend=FEBRUARY.spend + 40, plan=FEBRUARY.plan.replace("pro", "<b>x"))
    pd.concat([JANUARY, moved]).drop(columns="churned").to_csv(
        workspace.folder / "a.csv", index=False
    )
    words = ["monitor", "registry.name=churn", f"tracking.uri={workspace.uri}"]
    out = workspace.folder / "cli"
    assert main([*words, f"data.path={workspace.folder / 'a.csv'}", f"out={out}"]) == 5
    summary = json.loads((out / "summary.json").read_text(encoding="utf-8"))
    assert {alert["period"] for alert in summary["alerts"]} == {"2025-02"}
    assert {"spend", "plan: new categories", "Score"} <= {a["name"] for a in summary["alerts"]}
    assert "'<b>x'" in capsys.readouterr().out
    assert "<b>x" not in (out / "report.html").read_text(encoding="utf-8")
    first, second = workspace.store.client.get_metric_history(summary["run_id"], "drift/spend")
    assert (first.step, second.step) == (1, 2)
    assert first.value < 0.1 < second.value
    assert pd.Timestamp(second.timestamp, unit="ms") == pd.Timestamp("2025-02-01")
    JANUARY.to_csv(workspace.folder / "b.csv", index=False)
    assert main([*words, f"data.path={workspace.folder / 'b.csv'}", f"out={out}"]) == 0


@pytest.mark.slow
def test_a_change_in_the_labels_alone_shows_in_metrics_but_not_in_the_estimate(watch):
    flipped = JANUARY.assign(churned=JANUARY.churned.map({"yes": "no", "no": "yes"}))
    before, after = watch(JANUARY).summary, watch(flipped).summary
    assert {alert["kind"] for alert in after["alerts"]} == {"performance", "subgroup"}
    period = before["periods"][0]
    assert after["periods"][0]["estimated"] == period["estimated"]
    measured = period["metrics"]["accuracy"]["value"]
    assert period["estimated"]["accuracy"] == pytest.approx(measured, abs=0.05)


@pytest.mark.slow
def test_served_scores_take_the_champions_rule_and_late_labels(workspace, watch, system):
    made = system.predict(JANUARY)
    log = JANUARY[["customer", "day"]].assign(p=made.score)
    late = JANUARY[["customer", "churned"]].sample(200, random_state=0)
    stray = pd.DataFrame({"customer": ["nobody"], "churned": ["yes"]})
    path = workspace.folder / "late.csv"
    pd.concat([late, late[:5], stray]).to_csv(path, index=False)
    summary = watch(log, {"data.score": "p", "monitor.labels": path}).summary
    (period,) = summary["periods"]
    assert (period["labelled"], summary["alerts"]) == (0.4, [])
    assert period["metrics"]["recall"]["value"] == pytest.approx(
        recall_score(late.churned, made.prediction[late.index], pos_label="yes")
    )
    assert any("match no id" in warning for warning in summary["warnings"])
    pd.concat([late, late[:1].assign(churned="maybe")]).to_csv(path, index=False)
    with pytest.raises(InputError, match="another 'churned'"):
        watch(log, {"data.score": "p", "monitor.labels": path})


@pytest.mark.slow
def test_served_predictions_count_and_not_what_the_champion_would_say(watch):
    found = alerted(watch(JANUARY.assign(said="yes"), {"data.prediction": "said"}))
    assert {("2025-01", "Predicted class"), ("2025-01", "Specificity")} <= found


@pytest.mark.slow
def test_schema_changes(watch):
    changed = JANUARY.drop(columns="plan").assign(
        tenure=JANUARY.tenure.astype(str).mask(JANUARY.index % 20 == 0, "soon"),
        churned=JANUARY.churned.mask(JANUARY.index % 10 == 0, "paused"),
        coupon=1,
    )
    result = watch(changed)
    expected = {("2025-01", "tenure: unreadable"), ("2025-01", "New labels")}
    assert {(None, "Missing columns"), *expected} <= alerted(result)
    assert result.summary["periods"][0]["metrics"] == {}
    assert any("'coupon'" in warning for warning in result.summary["warnings"])


def shifted(table):
    """Tenure matters to the model, and the region does not."""
    return table.assign(tenure=table.tenure + 25, region="north")


@pytest.mark.slow
def test_drift_is_ranked_by_its_impact_and_put_in_a_sentence(watch, system):
    unlabelled = shifted(JANUARY).drop(columns="churned")
    watched = watch(unlabelled)
    summary = watched.summary
    first, second = (alert for alert in summary["alerts"] if alert["column"])
    assert (first["name"], second["name"]) == ("tenure", "region")
    assert first["effect"] < second["effect"]
    before, after = (
        system.predict(JANUARY),
        system.predict(unlabelled.assign(region=JANUARY.region)),
    )
    moved = (after.score - before.score).abs() > before.score.std() / 4
    assert first["impact"] == pytest.approx(
        (moved | (before.prediction != after.prediction)).mean(), abs=0.1
    )
    assert second["impact"] < 0.2
    sentence = summary["periods"][0]["sentence"]
    assert sentence.startswith("'tenure' and 'region' moved, which changes")
    assert sentence.endswith("so label a sample of these rows.")
    page = (watched.folder / "report.html").read_text(encoding="utf-8")
    assert "so label a sample of these rows." in page.split("<li>")[1].partition("</li>")[0]


@pytest.mark.slow
def test_only_harm_fails_if_asked_and_ignored_columns_are_silent(watch):
    harm, muted = {"monitor.fail_on": "harm"}, {"monitor.ignore": "Region"}
    drifted = watch(JANUARY.assign(region="north"), harm).summary
    assert (drifted["failed"], drifted["alerts"][0]["name"]) == (False, "region")
    assert drifted["periods"][0]["sentence"].endswith("so no action is needed.")
    assert watch(JANUARY.assign(region="west"), muted).summary["alerts"] == []
    flipped = JANUARY.assign(churned=JANUARY.churned.map({"yes": "no", "no": "yes"}))
    harmed = watch(flipped, harm | muted).summary
    assert harmed["failed"]
    assert harmed["periods"][0]["sentence"].endswith("so retrain.")
    assert not [alert for alert in harmed["alerts"] if "region" in alert["name"]]
    assert watch(JANUARY.drop(columns="region"), harm | muted).summary["failed"]
    assert not watch(flipped, {"monitor.fail_on": "never"}).summary["failed"]


@pytest.mark.slow
def test_alerts_are_new_once_and_can_follow_the_previous_period(workspace, watch):
    def inputs(result):
        return {(a["period"], a["name"]): a["new"] for a in result.summary["alerts"] if a["column"]}

    march, april = (shifted(dated(500, n, f"2025-0{n}-01")) for n in (3, 4))
    table = pd.concat([FEBRUARY, march, april.assign(spend=april.spend * 2)]).drop(
        columns="churned"
    )
    watch(FEBRUARY)
    first = watch(table[:1000])
    assert inputs(first) == {("2025-03", "tenure"): True, ("2025-03", "region"): True}
    second = watch(table)
    assert [alert for alert, new in inputs(second).items() if new] == [("2025-04", "spend")]
    assert (len(inputs(second)), second.summary["last_call"]) == (5, first.run_id)
    last = list_monitoring_calls(workspace.store, "churn")[-1]
    assert [a["new"] for a in last.alerts] == [a["new"] for a in second.summary["alerts"]]

    previous = {"monitor.reference": "previous"}
    stepwise = watch(table, previous)
    assert {*inputs(stepwise)} == {*inputs(first), ("2025-04", "spend")}
    assert [p["reference"] for p in stepwise.summary["periods"]] == [
        "champion",
        "2025-02",
        "2025-03",
    ]
    latest = watch(table, previous | {"monitor.since": "2025-04-01"})
    assert inputs(latest) == {("2025-04", "spend"): False}


@pytest.mark.slow
def test_a_change_in_how_columns_relate_alerts_though_no_column_moves(watch):
    tied = (
        JANUARY.sort_values("tenure").assign(spend=np.sort(JANUARY.spend)).drop(columns="churned")
    )
    alerts = [alert for alert in watch(tied).summary["alerts"] if alert["kind"] != "prediction"]
    assert [alert["kind"] for alert in alerts] == ["relation"]
    assert {"'tenure'", "'spend'"} <= {*alerts[0]["detail"].split()}


@pytest.mark.slow
def test_latency_and_a_kpi_beside_the_metric(watch):
    table = dated(1200, 3, "2025-01-06", days=49)
    table = table.assign(ms=np.arange(1200.0), kept=table.churned == "no")
    table.loc[:9, "day"] = pd.NaT
    settings = {"period": "week", "since": "2025-01-13", "latency": "ms", "kpi": "kept"}
    summary = watch(table, {"monitor": settings}).summary
    periods, week = summary["periods"], table[table.day.between("2025-01-13", "2025-01-19")]
    assert [period["name"] for period in periods] == [f"2025-W0{n}" for n in range(3, 9)]
    assert (summary["rows"]["no_time"], summary["rows"]["earlier"]) == (10, 162)
    assert periods[0]["tracked"]["latency_p95"] == pytest.approx(week.ms.quantile(0.95))
    assert periods[0]["tracked"]["kpi"] == pytest.approx(week.kept.mean())
    pairs = [(p["tracked"]["kpi"], p["metrics"]["roc_auc"]["value"]) for p in periods]
    assert summary["correlations"]["kpi"]["value"] == pytest.approx(spearmanr(pairs).statistic)


@pytest.mark.slow
def test_a_sealed_test_set_gives_up_no_label(workspace, plain):
    table, partition = plain
    sealed = int(np.sum(partition == "test"))
    summary = workspace.monitor("plain", table).summary
    assert (summary["rows"]["trained_on"], summary["rows"]["sealed"]) == (1500 - sealed, sealed)
    assert [(p["labelled"], p["metrics"]) for p in summary["periods"]] == [(0, {})]
    log = table.loc[partition == "test", ["left"]].assign(said="yes")
    summary = workspace.monitor("plain", log, {"data.prediction": "said"}).summary
    assert summary["periods"][0]["metrics"] == {}
    assert any("sealed test set" in warning for warning in summary["warnings"])


@pytest.mark.slow
def test_an_experiment_on_the_live_table_takes_no_label_from_the_monitor(workspace, watch):
    later = dated(600, 9, "2026-01-01")
    result = workspace.run(ROLES, {"data.path": pd.concat([HISTORY, later]), "stop_after": "split"})
    summary = watch(later).summary
    assert result.summary["rows"]["test"] > summary["rows"]["sealed"] == 0
    assert summary["periods"][0]["metrics"]["roc_auc"]["n"] == 600


@pytest.mark.slow
def test_an_untested_champion_is_denied_its_own_test_set_alone(workspace, plain):
    table, partition = plain
    grown = pd.concat([table, churn(500, seed=11).rename(columns={"churned": "left"})])
    workspace.run({"data.path": grown, "data.target": "left", "stop_after": "split"})
    rows = workspace.monitor("plain", grown).summary["rows"]
    assert rows["sealed"] == np.sum(partition == "test")


@pytest.mark.slow
def test_periods_of_rows(workspace, plain):
    fresh = churn(700, seed=8).rename(columns={"churned": "left"})
    summary = workspace.monitor("plain", fresh, {"monitor.period": 400}).summary
    assert [period["rows"] for period in summary["periods"]] == [
        400,
        summary["rows"]["monitored"] - 400,
    ]
    assert summary["rows"]["monitored"] > 690
    assert (summary["partition"], summary["alerts"]) == ("validation", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"registry.name": None}, "registry.name=NAME"),
        ({"registry.name": "other"}, "has no champion"),
        ({"data.path": pd.DataFrame({"a": [1]})}, "none of the champion's columns"),
        ({"data.time": "dya"}, "Did you mean 'day'"),
        ({"data.time": "plan"}, "neither dates nor numbers"),
        ({"data.path": JANUARY.drop(columns="day"), "monitor.period": "week"}, "needs dates"),
        ({"data.path": JANUARY.drop(columns="customer"), "monitor.labels": "x.csv"}, "by id"),
        ({"monitor.period": "fortnight"}, "a number of rows"),
        ({"monitor.period": 0}, "a number of rows"),
        ({"monitor.since": "soon"}, "2025-01-31"),
        ({"monitor.kpi": "plan"}, "not a number"),
        ({"monitor.ignore": "spnd"}, "Did you mean 'spend'"),
        ({"data.drop": "spend"}, "name it in monitor.ignore"),
        ({"data.subgroups": "plan"}, "'plan' in data.subgroups has no effect"),
    ],
)
def test_bad_input_names_the_way_out(watch, settings, message):
    with pytest.raises(InputError, match=message):
        watch(JANUARY, settings)


def test_the_new_rows_must_be_named(watch):
    with pytest.raises(InputError, match="Name the new rows"):
        watch(None)


@pytest.mark.slow
def test_a_champion_from_retraining_is_monitored(project):
    workspace, history = Workspace(project.folder / "outputs"), HISTORY[:1000]
    settings = {"registry.name": "churn", "data.path": history, "model": "linear"}
    testonce.retrain(QUICK, ROLES, settings, workspace.next_output_settings())
    summary = workspace.monitor("churn", pd.concat([history, JANUARY])).summary
    assert (summary["partition"], summary["rows"]["monitored"]) == ("test", 500)
    assert summary["periods"][0]["labelled"] == 1
