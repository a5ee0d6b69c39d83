"""Two years of a drifting table, month by month, with nobody stepping in but to roll back."""

import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import testonce
from testonce.cli.main import main
from testonce.core.record import Record
from testonce.report.verdict import suggest_next_command
from tests.operations.retrain.drifting import START, drifting_orders, extract
from tests.operations.retrain.helpers import champion, looks

ORDERS = drifting_orders(months=25)
SETTINGS = """\
preset: quick
model: linear
validation: holdout
baselines: {small_model: false}
metrics: {resamples: 100}
data: {path: orders.csv, target: returned, id: order, time: day}
split: {label_delay: 30d}
registry: {name: returns}
"""
RETRAIN = ["retrain", "orders.yaml", "retrain.window=240d"]
SCHEMA_CHANGE, SWEEPS, SWEPT_RETRAINING, MONITORED = 18, (9, 20), (13, 14, 15), (10, 16, 21)


class Replay:
    def __init__(self, project):
        self.project, self.summaries, self.tested = project, {}, []
        self.rolled_back, self.newest_tested = None, {}
        (project.folder / "orders.yaml").write_text(SETTINGS)

    def begin_month(self, month):
        self.table = extract(ORDERS, START + pd.DateOffset(months=month))
        if month >= SCHEMA_CHANGE:
            self.table = self.table.drop(columns="weight")
        self.project.save(self.table, "orders.csv")

    def retrain(self, name, *words):
        assert main([*RETRAIN, *words, f"out=retrained/{name}"]) == 0
        summary = self.summaries[name] = self.project.summary(f"retrained/{name}")
        if summary["run_id"] is not None:
            job = "".join(str(each["job"]) for each in summary.get("winners", []))
            if job:  # `testonce test` would refuse the job that lost
                lost = self.project.record(f"retrained/{name}/{1 - int(job)}")
                assert lost["stage"] == "freeze"
                assert suggest_next_command(Record.model_validate(lost)) is None
            folder = self.project.folder / "retrained" / str(name) / job
            rows = pd.read_parquet(folder / "predictions.parquet")
            rows = rows.query("partition == 'test' and system == 'model'")
            self.tested.append(rows.assign(name=name, decision=summary["decision"]))
            developed = pd.read_parquet(folder / "splits.parquet").query("partition == 'train'")
            assert (
                self.table["day"].iloc[developed["row"]].agg(lambda d: d.max() - d.min()).days < 240
            )
            if summary["decision"] == "promoted":
                self.newest_tested[champion("returns")] = self.table["day"].iloc[rows["row"]].max()
        return summary["decision"]

    def roll_back(self, month):
        """Even with enough fresh rows at hand, the same settings must not come straight back."""
        self.rolled_back = champion("returns")
        assert main(["retrain", "registry.name=returns", "retrain.champion=previous"]) == 0
        restored = champion("returns")
        for attempt in ("first", "second"):
            assert self.retrain(f"{month} {attempt}") == "nothing_new"
            assert "was rolled back" in self.summaries[f"{month} {attempt}"]["reasons"][0]
        assert champion("returns") == restored != self.rolled_back

    def offer_useless_challenger(self):
        """Labels turn to noise as another column goes, so that only the floors can refuse."""
        noise = drifting_orders(months=3, seed=1)
        noise["order"] = "x" + noise["order"]
        noise["day"] += ORDERS["day"].max() - START + pd.Timedelta(days=1)
        noise["returned"] = ORDERS["returned"][-len(noise) :].to_numpy()
        table = extract(pd.concat([ORDERS, noise], ignore_index=True), noise["day"].max())
        self.table = table.drop(columns=["weight", "channel"])
        self.project.save(self.table, "orders.csv")
        before = champion("returns")
        assert (self.retrain("noise"), champion("returns")) == ("kept", before)
        gates = {gate["name"]: gate["passed"] for gate in self.summaries["noise"]["gates"]}
        assert gates.keys() == {"trivial", "decisions"}
        assert not gates["trivial"]

    def count_labels(self):
        """The labels that the monitor measured, and those that came after the champion's test."""
        summary = testonce.monitor({"registry.name": "returns", "data.path": "orders.csv"}).summary
        since = self.table[self.table["day"] > self.newest_tested[champion("returns")]]
        measured = sum(round(each["labelled"] * each["rows"]) for each in summary["periods"])
        return measured, since["returned"].count()


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_two_years_unattended(project):
    replay, labels = Replay(project), []
    for month in range(2, 26):
        replay.begin_month(month)
        if month in SWEEPS:  # it seals the newest labelled rows
            assert main(["orders.yaml", "-m", "model.params.C=0.1,1"]) == 0
        if month in MONITORED:
            labels.append(replay.count_labels())
        if month == 11:
            replay.roll_back(month)
        elif month in SWEPT_RETRAINING:
            replay.retrain(month, "-m", "model.params.C=0.1,1")
        else:
            replay.retrain(month)
    measured, arrived = zip(*labels, strict=True)
    assert measured == arrived
    assert sum(measured) > 500

    summaries, tested = replay.summaries, pd.concat(replay.tested)
    assert tested["id"].is_unique
    assert len(looks()) == len(replay.tested)
    assert tested["target"].tolist() == ORDERS.set_index("order")["returned"][tested["id"]].tolist()
    for _, rows in tested.query("decision == 'promoted'").groupby("name"):
        assert roc_auc_score(rows["target"], rows["score"]) > 0.7
        assert balanced_accuracy_score(rows["target"], rows["prediction"]) > 0.6

    fitted = {name: each for name, each in summaries.items() if each["run_id"] is not None}
    promoted = [name for name, each in fitted.items() if each["decision"] == "promoted"]
    assert {each["primary"] for each in fitted.values()} == {"roc_auc"}
    assert any("sweep_id" in each for each in fitted.values())
    assert any(11 < month < SCHEMA_CHANGE for month in promoted)
    after_change = fitted[min(month for month in fitted if month >= SCHEMA_CHANGE)]
    assert after_change["decision"] == "promoted"
    assert "cannot score these rows" in after_change["reasons"][0]
    assert max(fitted) >= 22
    for each in summaries.values():
        assert each["run_id"] or (each["waiting"]["rows"] > 0 and each["waiting"]["until"])

    versions = {int(v.version): v for v in project.client.search_model_versions()}
    assert len(versions) == len(promoted)
    assert versions[int(replay.rolled_back)].tags["testonce.decision"] == "rolled_back"
    newest, score = versions[len(promoted)], fitted[max(promoted)]["metrics"]["test"]
    assert float(newest.tags["testonce.score"]) == pytest.approx(
        score["roc_auc"]["value"], abs=1e-5
    )
    assert "orders.csv" in newest.description
    assert "better than the baseline majority" in newest.description

    history = testonce.history({"registry.name": "returns"})
    decisions = history.summary["decisions"]
    assert [each["run_id"] for each in decisions if each["decision"] != "rolled_back"] == [
        each["run_id"] for each in fitted.values()
    ]
    assert history.summary["versions"][int(replay.rolled_back) - 1]["status"] == "rolled_back"
    alerted = {each["period"] for each in history.summary["alerts"]} - {None}
    page = (history.folder / "report.html").read_text("utf-8")
    assert f"rolled back from version {replay.rolled_back}" in page
    assert alerted
    assert all(period in page for period in alerted)

    replay.offer_useless_challenger()
    assert pd.concat(replay.tested)["id"].is_unique
