"""The floors, the wait for rows, the window and retrain.from, beneath whole retrainings."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.config.parse import parse_arguments
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import Outputs, Sample
from testonce.core.problem import Problem
from testonce.operations.retrain import fresh_rows
from testonce.operations.retrain.floors import check_floors
from testonce.operations.retrain.settings import compose_retraining
from testonce.operations.retrain.waiting import TooFewRowsError
from testonce.stages.evaluate import measure
from testonce.tasks.registry import get_task_class
from tests.operations.retrain.helpers import champion, customers, retrain_on
from tests.projects import QUICK
from tests.splitting.tables import rows_of, table

HOURS = pd.date_range("2024-01-01", periods=1000, freq="6h")
FIRST_HALF = np.arange(1000) < 500


def floors(signal, flagged, **settings):
    """The floors on 4,000 rows, a tenth positive, of which the top share by score is flagged."""
    rng = np.random.default_rng(0)
    truth = rng.random(4000) < 0.1
    score = 1 / (1 + np.exp(-signal * truth - rng.normal(size=4000)))
    problem = Problem(target="y", classes=("no", "yes"), counts=[9, 1], has_scores=True)
    config = Config(metric="roc_auc", metrics={"resamples": 100}, **settings)
    task = get_task_class("classification")(config, problem)

    def payloads(score, decisions):
        labels = {"target": truth, "prediction": decisions}
        columns = {name: np.where(each, "yes", "no") for name, each in labels.items()}
        return {0: task.restore(pd.DataFrame({**columns, "score": score}))}

    systems = {
        "model": payloads(score, score >= np.quantile(score, 1 - flagged)),
        "majority": payloads(np.full(4000, 0.1), np.zeros(4000, dtype=bool)),
    }
    outputs = Outputs("test", Sample.of_rows(4000), systems)
    return {gate.name: gate.passed for gate in check_floors(task, outputs, measure(task, outputs))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal", "flagged", "settings", "passed"),
    [
        (2, 0.1, {}, (True, True)),
        (0, 0.1, {}, (False, False)),
        (-0.2, 0.1, {}, (False, False)),
        (2, 1, {}, (True, False)),
        (2, 0.998, {}, (True, False)),
        (2, 0.004, {"decision": {"capacity": 4, "volume": 1000}}, (True, True)),
    ],
)
def test_the_floors_need_a_gain_and_decisions_that_differ(signal, flagged, settings, passed):
    assert floors(signal, flagged, **settings) == dict(
        zip(("trivial", "decisions"), passed, strict=True)
    )


def draw(frame, needed, since=None, **settings):
    rows = rows_of(frame)
    seen = np.arange(len(frame)) < 500
    return fresh_rows.draw_fresh_split(rows, rows.target, seen, Config(**settings), needed, since)


def wait_for(*arguments, **settings):
    with pytest.raises(TooFewRowsError) as shortage:
        draw(*arguments, **settings)
    return shortage.value.wait


@pytest.mark.parametrize(
    ("needed", "split"), [(120, {}), (5000, {}), (5000, {"label_delay": "10d"})]
)
def test_the_rows_are_there_on_the_day_that_was_forecast(needed, split):
    whole = table(1000, time=HOURS)
    wait = wait_for(whole[:600], needed, split=split)
    assert wait.rows == 4 * (wait.until - HOURS[599].date()).days
    until = pd.Timestamp(wait.until)
    assert wait_for(whole[until > HOURS], needed, split=split).rows <= 4
    assert (
        "test" in draw(whole[until + pd.Timedelta(days=1) > HOURS], needed, split=split).partition
    )


@pytest.mark.parametrize(
    "settings",
    [{"retrain": {"max_wait": None}}, {"gates": {"challenger": "non_inferior", "margin": 0.01}}],
)
def test_full_power_can_be_waited_for(settings):
    wait = wait_for(table(1000, time=HOURS), 450, **settings)
    assert (wait.rows, wait.until) == (400, date(2024, 9, 6) + timedelta(days=100))


def test_without_dates_the_clock_gives_the_rate():
    now = datetime.now(UTC)
    assert wait_for(table(600), 100, now.isoformat()).until is None
    wait = wait_for(table(600), 100, (now - timedelta(days=9.5)).isoformat())
    assert (wait.rows, wait.until) == (100, now.date() + timedelta(days=10))


def test_the_window_leaves_the_test_rows_and_divides_the_recent_ones():
    frame, config = table(1000, time=HOURS), Config(retrain={"window": "50d"})
    rows, split = rows_of(frame), draw(frame, 20)
    partition = fresh_rows.limit_to_window(rows, rows.target, split, config).partition
    assert (
        partition.tolist()
        == ["too_old"] * 550 + ["train"] * 165 + ["validation"] * 35 + ["test"] * 250
    )


def test_a_window_needs_a_time():
    rows = rows_of(table(100))
    with pytest.raises(InputError, match=r"Set data\.time"):
        fresh_rows.check_split_settings(rows, rows.target, Config(retrain={"window": "50d"}))


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_a_run_gives_its_recipe_and_later_words_override_it(project):
    path = project.save(customers(600))
    data = {"path": path, "target": "churned", "drop": "weak"}
    run_id = testonce.run(QUICK, "model=linear", "model.params.C=0.5", data=data).run_id

    def config(*words):
        file = {"model": {"kind": "forest"}, "data": {"path": "new.csv"}, "registry": {"name": "a"}}
        return compose_retraining([file, parse_arguments([f"retrain.from={run_id}", *words])])

    taken = config()
    assert (taken.model.kind, taken.model.params["C"], taken.seeds) == ("linear", 0.5, [0])
    assert (taken.data.path, taken.data.target, taken.data.drop) == ("new.csv", "churned", ["weak"])
    assert (taken.stop_after, taken.validation.refit) == ("test", True)
    assert config("model.params.C=3").model.params["C"] == 3
    other = config("model=boosting").model
    assert (other.kind, "C" in other.params) == ("boosting", False)

    result = testonce.retrain({"retrain.from": run_id, "registry.name": "churn"})
    assert (result.summary["decision"], champion()) == ("promoted", "1")


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_recoded_labels_and_a_column_that_was_dropped_anyway_stop_nothing(project):
    settings = ["data.id=key", "data.drop=note", "gates.challenger=non_inferior"]
    table = customers(1400).assign(
        key=lambda t: "c" + t.index.astype(str), note=lambda t: t.index % 3
    )
    retrain_on(table[:600], *settings)
    changed = table.drop(columns="note").replace({"churned": {"yes": "left", "no": "kept"}})
    second = retrain_on(changed[:1000], *settings, "data.positive=left").summary
    assert (second["decision"], champion()) == ("promoted", "2")
    assert "judged by the floors" in second["reasons"][0]

    # Version 1 can no longer serve as the reference, and an equal model is promoted.
    third = retrain_on(changed, *settings, "data.positive=left").summary
    assert (third["decision"], third["reasons"], champion()) == ("promoted", [], "3")
    assert "reference" in third["systems"]
    with pytest.raises(InputError, match="no column 'nte'"):
        retrain_on(changed, "data.drop=nte")


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_the_registered_model_keeps_its_metric_as_the_classes_even_out(project):
    table = customers(3000).assign(key=lambda t: "c" + t.index.astype(str))
    early = table[:2000]
    early = early[(early["churned"] == "no") | (early.index % 9 == 0)]
    first = retrain_on(early, "data.id=key").summary
    assert (first["decision"], first["primary"]) == ("promoted", "average_precision")
    second = retrain_on(table, "data.id=key")
    assert second.summary["primary"] == "average_precision"
    assert "the registered model keeps" in project.record(second.folder)["primary_reason"]
