"""Every task that can be fitted is monitored. The rows are synthetic."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import testonce
from testonce.data.examples import (
    deliveries,
    parcel_notes,
    quiz,
    searches,
    shop_sales,
    shoppers,
    viewings,
)
from testonce.recording.persistence import load_deployed
from testonce.tasks.registry import TASKS
from testonce.tracking import registry
from testonce.tracking.runs import Run
from tests.operations.monitor.champions import alerted
from tests.projects import QUICK, churn
from tests.tasks.llm.stand_in_server import StandIn

pytestmark = pytest.mark.slow

SEARCHES, VIEWINGS = searches.generate(queries=160), viewings.generate(users=200, films=80)
VIEWINGS = VIEWINGS.sort_values("time", ignore_index=True)
PHRASES = pd.DataFrame({"asked": [f"say number {n} please" for n in range(120)]})
PHRASES["answer"] = PHRASES.asked.str.upper()
PROMPTED = {"model": {"kind": "endpoint", "name": "clerk"}}
WRITING = PROMPTED | {
    "data.text": "asked",
    "data.target": "answer",
    "model.params.prompt": "{asked}",
}
LINEAR = {"model": "linear"}
SALES = shop_sales.generate(shops=4, days=126).sort_values("date", ignore_index=True)


def tag_capitals(sentences):
    return [
        ["B-place" if word.istitle() else "O" for word in tokens] for tokens in sentences.tokens
    ]


EXAMPLES = {
    "classification": (churn(300), LINEAR | {"data.target": "churned"}),
    "regression": (
        deliveries.generate(rows=300).drop(columns="ordered_at"),
        LINEAR | {"data.target": "minutes"},
    ),
    "clustering": (shoppers.generate(customers=300).drop(columns="segment"), {}),
    "ranking": (
        SEARCHES,
        LINEAR | {"data": {"query": "query", "item": "product", "target": "grade"}},
    ),
    "recommendation": (
        VIEWINGS,
        {"data": {"query": "user", "item": "film", "target": "rating", "time": "time"}},
    ),
    "forecasting": (
        SALES,
        {
            "model": "seasonal_naive",
            "data": {"series": "shop", "time": "date", "target": "sold"},
            "forecast.horizon": 7,
        },
    ),
    "multilabel": (parcel_notes.generate_topics(notes=240), LINEAR | {"data.target": "topics"}),
    "tagging": (
        parcel_notes.generate_entities(threads=45)[["tokens", "tags"]]
        .astype(str)
        .drop_duplicates(),
        {"data.target": "tags", "model.function": f"{__name__}.tag_capitals"},
    ),
    "question_answering": (PHRASES, WRITING),
    "generation": (PHRASES, WRITING),
    "language_model": (PHRASES[["asked"]], PROMPTED | {"data.text": "asked"}),
    "multiple_choice": (quiz.generate().sample(frac=1, random_state=0), PROMPTED),
}
"""By task, a table whose first two thirds train the champion, and the settings for that."""


@pytest.fixture(scope="module")
def train(workspace):
    """Return the function that makes a task's champion, once, and returns its later rows."""
    later = {}

    def train(task):
        if task not in later:
            table, settings = EXAMPLES[task]
            cut = 2 * len(table) // 3
            own = {"task": task, "data.path": table[:cut], "data.name": task, "stop_after": "test"}
            if settings.get("model") == PROMPTED["model"]:
                own |= {
                    "endpoint.url": server.url,
                    "inference.cache": str(workspace.folder / "cache"),
                }
            quick = {key: value for key, value in QUICK.items() if key != "validation"}
            result = testonce.run(
                quick if task == "forecasting" else QUICK,
                settings,
                own,
                workspace.next_output_settings(),
            )
            record = Run.find(workspace.store, result.run_id).record()
            version = registry.register(workspace.store, task, record)
            registry.set_champion(workspace.store, task, version)
            later[task] = table[cut:]
        return later[task]

    with StandIn() as server:
        yield train


@pytest.mark.parametrize("task", [name for name, entry in TASKS.items() if entry.can_fit])
def test_every_fittable_task_is_monitored(workspace, train, task):
    assert task in EXAMPLES, "give the task an example here"
    later, (table, settings) = train(task), EXAMPLES[task]
    summary = workspace.monitor(task, table, {"monitor.period": len(table)}).summary
    (period,) = summary["periods"]
    assert period["rows"] == pytest.approx(len(later), rel=0.05)
    assert period["labelled"] == 1
    assert period["metrics"][summary["primary"]]["value"] is not None
    assert all(s["p"] is not None for s in period["signals"] if s["kind"] == "prediction")
    if task != "recommendation":  # whose users and films keep arriving
        assert summary["alerts"] == []

    targets = settings.get("data", {}).get("target") or settings.get("data.target", "answer")
    if (bare := later.drop(columns=targets, errors="ignore")).shape != later.shape:
        assert {p["labelled"] for p in workspace.monitor(task, bare).summary["periods"]} == {0}


def test_a_ranker_is_measured_on_whole_lists_with_late_grades_and_from_a_log(workspace, train):
    later = train("ranking")
    later = later[later["query"] != later["query"].iloc[0]]
    graded = later[later["query"] < "q0140"]
    graded[["query", "product", "grade"]].to_csv(late := workspace.folder / "late.csv", index=False)
    summary = workspace.monitor(
        "ranking", later.drop(columns="grade"), {"monitor.labels": late}
    ).summary
    system = load_deployed(registry.find_champion(workspace.store, "ranking").run, unpickle=False)
    lists = graded.assign(score=system.predict(graded).score).groupby("query")
    expected = [ndcg_score([g.grade], [g.score], k=10) for _, g in lists if g.grade.any()]
    assert summary["periods"][0]["metrics"]["ndcg_at_10"]["value"] == pytest.approx(
        np.mean(expected)
    )
    assert summary["periods"][0]["labelled"] == pytest.approx(len(graded) / len(later))

    log = later.assign(shown=-system.predict(later).score)
    result = workspace.monitor("ranking", log, {"data.score": "shown", "monitor.period": 700})
    assert result.summary["periods"][0]["rows"] in later.groupby("query").size().cumsum().tolist()
    assert {alert["kind"] for alert in result.summary["alerts"]} >= {"performance"}


def test_a_recommender_alerts_when_users_choose_what_it_cannot_offer(workspace, train):
    later = train("recommendation")
    result = workspace.monitor("recommendation", later.assign(film="new " + later.film))
    assert result.summary["primary"] == "recall_at_10"
    names = {name for _, name in alerted(result)}
    assert {"Chosen items", "film: new categories"} <= names
    assert "performance" in {alert["kind"] for alert in result.summary["alerts"]}
    assert "user" not in names


def test_a_forecaster_is_measured_a_horizon_at_a_time_from_the_history(workspace, train):
    later = train("forecasting")
    summary = workspace.monitor("forecasting", SALES, {"monitor.period": "year"}).summary
    errors = SALES.groupby("shop").sold.diff(7).abs()
    scales = SALES.assign(error=errors).groupby("shop").error
    # Each week's errors are scaled by those of the weeks before it.
    origin = SALES.date - pd.to_timedelta(SALES.date.dt.day_of_week + 1, unit="D")
    known = scales.transform(lambda each: each.expanding().mean()).set_axis(
        [SALES.shop, SALES.date]
    )
    scaled = errors / known.reindex(list(zip(SALES.shop, origin, strict=True))).to_numpy()
    assert summary["periods"][0]["metrics"]["mase"]["value"] == pytest.approx(
        scaled[later.index].mean()
    )
