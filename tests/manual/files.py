"""Small synthetic files, under the names that the pages use."""

import re
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd

from testonce.data.examples import (
    notices,
    order_questions,
    searches,
    shoppers,
    support_intents,
    viewings,
)
from tests.manual.pages import blocks_of
from tests.projects import churn


def provide(text):
    """Write each file that `text` names into the working directory, unless it is there."""
    modules = [f"{name}.py" for name in re.findall(r"_target_: (\w+)", text)]
    for name in [*re.findall(r"[\w./]+", text), *modules]:
        if name in _MAKERS and not Path(name).exists():
            _write(Path(name), _MAKERS[name]())


def _write(path, content):
    path.parent.mkdir(exist_ok=True, parents=True)
    if isinstance(content, dict):
        for name, inner in content.items():
            _write(path / name, inner)
    elif isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".jsonl":
        content.to_json(path, orient="records", lines=True)
    else:
        content.to_csv(path, index=False)


def _noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def _lines(texts):
    return "".join(f"{text}\n" for text in texts)


def _subscribers(seed=0, rows=400):
    table = churn(rows, seed).rename(columns={"churned": "Churn"})
    return table.assign(id=[f"c{seed}-{row}" for row in range(rows)])


def new_subscribers():
    return _subscribers(seed=1, rows=60).drop(columns="Churn")


def _served():
    rows = new_subscribers()
    # MLflow keeps a store open by its URI, so a relative one would outlast this folder.
    mlflow.set_tracking_uri(f"sqlite:///{Path('outputs/mlflow.db').resolve().as_posix()}")
    answers = mlflow.pyfunc.load_model("models:/churn@champion").predict(rows)
    return rows.assign(
        served_at=pd.date_range("2025-01-06", periods=len(rows), freq="4h"),
        decision=answers["prediction"],
        probability=answers["score"],
        ms=40 + _noise(len(rows)),
        revenue=rows["spend"],
    )


def _adults(rows=500):
    """Wider than the churn table, as Adult is, or the ledger would take it for an edit of that."""
    rng = np.random.default_rng(7)
    age, hours = rng.integers(18, 80, rows), rng.integers(10, 60, rows)
    is_rich = age / 20 + hours / 15 + rng.normal(size=rows) > 5.8
    return pd.DataFrame(
        {
            "age": age,
            "hours": hours,
            "gender": rng.choice(["Female", "Male"], rows),
            "race": rng.choice(["A", "B", "C"], rows),
            "education": rng.integers(1, 17, rows),
            "occupation": rng.choice(["craft", "sales", "service", "office"], rows),
            "married": rng.choice(["yes", "no"], rows),
            "gain": rng.exponential(500, rows).round(),
            "income": np.where(is_rich, ">50K", "<=50K"),
        }
    )


def _tutorial_config():
    return next(b.text for b in blocks_of("getting-started/tutorial") if b.file == "adult.yaml")


def _labelled():
    return churn(400).rename(columns={"churned": "label"})


def _scores(table, seed):
    return 1 / (1 + np.exp(1.5 - 3 * (table["label"] == "yes") + _noise(len(table), seed)))


def _predictions():
    table = _labelled()[["label", "region"]]
    return table.assign(probability=_scores(table, 1), p=_scores(table, 2), old=_scores(table, 3))


def _scored_on_the_split():
    table, splits = _labelled(), pd.read_parquet("split/splits.parquet").set_index("row")
    return table.assign(partition=splits["partition"], score=_scores(table, 1))


def _tickets(seed=0, rows=300):
    table = support_intents.generate(seed, months=1, messages_per_month=rows)
    price = (50 + 10 * _noise(len(table), seed)).round(2)
    return pd.DataFrame({"text": table["text"], "price": price, "queue": table["intent"]})


def _written_sheet(name):
    [path] = Path("outputs").glob(f"*/tables/{name}")
    return pd.read_csv(path, dtype=str, encoding="utf-8-sig")


def _reviewed():
    sheet = _written_sheet("validation_errors_review_sheet.csv")
    return sheet.assign(category=np.resize(["spelling", "negation"], len(sheet)))


def _rated(seed):
    sheet = _written_sheet("test_human_rating_sheet.csv")
    criteria = sheet.columns[sheet.isna().all()].drop(["rater", "comment"])
    rng = np.random.default_rng(seed)
    return sheet.assign(**{name: rng.integers(1, 6, len(sheet)) for name in criteria})


def _clustered():
    table = shoppers.generate(customers=150)
    clusters = pd.factorize(table["segment"])[0]
    return table.select_dtypes("number").assign(kmeans=clusters, dbscan=clusters - 1)


def _rentals():
    temp, hour = _noise(360), np.arange(360) % 6
    casual = (40 + 8 * temp + 5 * _noise(360, 1)).round()
    registered = (90 + 10 * hour + 9 * _noise(360, 2)).round()
    days = pd.date_range("2024-01-01", periods=60).repeat(6)
    columns = {"dteday": days, "hr": hour, "temp": temp, "casual": casual, "registered": registered}
    return pd.DataFrame(columns | {"cnt": casual + registered})


def _forecasts():
    sold = _rentals()["cnt"]
    return pd.DataFrame(
        {"sold": sold, "ours": sold + 5 * _noise(360, 3), "theirs": sold + 9 * _noise(360, 4)}
    )


def _candidates():
    return searches.generate(queries=30).rename(columns={"product": "doc"})


def _results():
    table = _candidates()
    return table[["query", "doc", "grade"]].assign(old=table["sales"], new=table["text_match"])


def _trec_run(system):
    rows = _results()[["query", "doc", system]].itertuples(index=False)
    return _lines(f"{query} Q0 {doc} 1 {score} {system}" for query, doc, score in rows)


def _viewings():
    return viewings.generate(users=40, films=60)


def _lists():
    table = _viewings()[1::2]
    liked = (table["rating"] >= 4).astype(int)
    return table[["user", "film"]].assign(liked=liked, score=liked + _noise(len(table)))


def _notices(**names):
    return notices.generate(documents=4)[[*names.values()]].set_axis([*names], axis=1)


def _segments(column):
    return lambda: _lines(_notices(text=column)["text"])


def _answers():
    table = order_questions.generate(rows=12).rename(columns={"note": "passages"})
    answers = "The note says " + table["answer"]
    return table.assign(answer=answers, guess=np.roll(answers, 1))


def _texts():
    table = support_intents.generate(months=1, messages_per_month=80)
    return table[["text"]].assign(source=table["channel"])


def _log_probabilities():
    table = _texts()
    return table.assign(logprobs=[[-len(word) for word in text.split()] for text in table["text"]])


_ADD_RATIOS = """\
from sklearn.base import BaseEstimator, TransformerMixin


class AddRatios(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X.assign(monthly=X["spend"] / X["tenure"])
"""

_MAKERS = {
    "churn.csv": _subscribers,
    "features.py": lambda: _ADD_RATIOS,
    "new.csv": new_subscribers,
    "served.csv": _served,
    "outcomes.csv": lambda: _subscribers(seed=1, rows=60)[["id", "Churn"]],
    "adult.yaml": _tutorial_config,
    "adult.csv": _adults,
    "adult.csv.gz": _adults,
    "data/adult.csv.gz": _adults,
    "rows.csv": _labelled,
    "scored.csv": _scored_on_the_split,
    "predictions.csv": _predictions,
    "tickets.csv": _tickets,
    "emails.csv": lambda: _tickets(1, 30),
    "chatter.csv": lambda: _tickets(2, 30).drop(columns="queue"),
    "paraphrases.csv": lambda: _tickets(3, 30).assign(paraphrase=lambda t: "Hello. " + t["text"]),
    "a.csv": _reviewed,
    "b.csv": _reviewed,
    "filled": lambda: {"first.csv": _rated(1), "second.csv": _rated(2)},
    "test_human_rating_key.csv": lambda: _written_sheet("test_human_rating_key.csv"),
    "clustered.csv": _clustered,
    "hour.csv": _rentals,
    "forecasts.csv": _forecasts,
    "qrels.txt": lambda: _lines(f"{r.query} 0 {r.doc} {r.grade}" for r in _results().itertuples()),
    "bm25.run": lambda: _trec_run("old"),
    "dense.run": lambda: _trec_run("new"),
    "lists.csv": _lists,
    "train.csv": lambda: _viewings()[::2],
    "ref.txt": _segments("reference_a"),
    **dict.fromkeys(["a.txt", "new.txt"], _segments("careful")),
    **dict.fromkeys(["b.txt", "old.txt"], _segments("hasty")),
    "answers.jsonl": _answers,
    "scored.jsonl": _log_probabilities,
}
