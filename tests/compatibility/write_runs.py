"""Write a store of tested runs with the installed testonce, one for each kind of frozen system.

    python -m tests.compatibility.write_runs tests/compatibility/runs/NAME.tar.xz GROUP

The groups are the keys of `GROUPS`. Never replace an archive. All its data is synthetic.
"""

import hashlib
import os
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

import testonce
from testonce.data.examples import (
    notices,
    order_questions,
    parcel_notes,
    quiz,
    shop_sales,
    summary_ratings,
    voice_commands,
)
from tests.compatibility.write_store import (
    ENDPOINT,
    HOME,
    QUICK,
    SETTINGS,
    pack,
    pairs,
    table,
    unpack,
)
from tests.tasks.llm.stand_in_server import StandIn
from tests.tasks.llm.tiny_models import WORDS, save_tiny

BOUGHT = {"data.target": "bought", "data.drop": ["amount", "plan", "score"]}
AMOUNT = {"task": "regression", "data.target": "amount", "data.drop": ["bought", "plan", "score"]}
QUANTILE = AMOUNT | {"costs.under_prediction": 3, "costs.over_prediction": 1}
FEATURES = ["age", "visits"]


def stand_in():
    """Return a server whose replies depend on the prompt alone."""
    return StandIn(
        reply=lambda prompt: " ".join(prompt.split()[:8]),
        logprob=lambda before, token: -1 - (len(before) * sum(token.encode()) % 17) / 7,
    )


def messages(seed, rows=150):
    """Return texts in the tiny model's words. Each topic favours a third of them."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(3, size=rows)
    texts = [" ".join([*rng.choice(WORDS, 9), *rng.choice(WORDS[topic::3], 3)]) for topic in topics]
    return pd.DataFrame({"text": texts, "topic": np.array(["bill", "fault", "move"])[topics]})


def logged(name, estimator):
    """Save a fitted estimator as an MLflow model, and return the settings that evaluate it."""
    import mlflow.sklearn

    mlflow.sklearn.save_model(estimator, f"inputs/{name}", pip_requirements=[])
    return {"model.uri": f"inputs/{name}", "leakage.allow": ["fitted_elsewhere"]}


def tabular(url):
    """Yield the name, command, rows and settings of each run that needs no extra."""
    topic = {"data.target": "topic", "data.text": "text", "preprocess.char_ngrams": 0}
    yield "keywords", testonce.run, messages(0), topic | {"calibration.method": "temperature"}
    days = table(seed=1).assign(day=range(240))
    yield "quantile", testonce.run, days, QUANTILE | {"model": "linear", "data.time": "day"}
    forest = {"model": "forest", "model.params.n_estimators": 3}
    yield "forest", testonce.run, table(seed=2), QUANTILE | forest
    ward = {"task": "clustering", "model._target_": "sklearn.cluster.AgglomerativeClustering"}
    yield "ward", testonce.run, table(seed=3), ward | {"data.drop": ["bought", "plan"]}
    neighbours = {"task": "recommendation", "model": "neighbours"}
    yield "neighbours", testonce.run, pairs(seed=2), SETTINGS["recommendation"] | neighbours

    elsewhere, lists = table(seed=4), pairs(seed=3)
    classifier = LogisticRegression().fit(elsewhere[FEATURES], elsewhere.bought)
    regressor = Ridge().fit(elsewhere[FEATURES], elsewhere.amount)
    ranker = Ridge().fit(lists[["day", "fit"]], lists.stars)
    ranking = {"task": "ranking", "data.query": "user", "data.item": "item", "data.target": "stars"}
    yield "classifier", testonce.run, table(seed=5), BOUGHT | logged("classifier", classifier)
    yield "regressor", testonce.run, table(seed=6), AMOUNT | logged("regressor", regressor)
    yield "ranker", testonce.run, pairs(seed=4), ranking | logged("ranker", ranker)

    parts = np.resize(["validation", "test"], 240)
    rows = table(seed=7).assign(part=parts)
    rows["p"] = classifier.predict_proba(rows[FEATURES])[:, 1].round(4)
    scores = {"data.score": "p", "data.partition": "part", "calibration.method": "isotonic"}
    yield "scores", testonce.score, rows, BOUGHT | scores
    rows = table(seed=8).assign(part=parts)
    rows["guess"] = regressor.predict(rows[FEATURES]).round(2)
    predictions = {"data.prediction": "guess", "data.partition": "part"}
    yield "predictions", testonce.score, rows, AMOUNT | predictions


def scored(url):
    """Yield the runs of the tasks that measure texts and ratings made elsewhere."""
    settings = {"task": "generation", "data.text": "source", "data.target": "reference_a"}
    settings |= {"data.prediction": ["careful", "hasty"], "data.group": "document"}
    yield "translations", testonce.score, notices.generate(documents=12), settings
    settings = {"task": "transcription", "data.target": "said", "data.group": "speaker"}
    settings |= {"data.prediction": ["large", "small"]}
    yield "transcripts", testonce.score, voice_commands.generate(0, 12, 5), settings
    settings = {"task": "ratings", "data.item": "article", "data.rater": "rater"}
    settings |= {"data.target": "relevance", "data.scale": "ordinal", "ratings.system": "system"}
    yield "ratings", testonce.score, summary_ratings.generate(articles=15), settings


def prompted(url):
    """Yield the runs that prompt a model at an endpoint."""
    endpoint = {"model": "endpoint", "model.name": "stand-in", "endpoint.url": url}
    settings = {"task": "generation", "data.target": "answer", "data.text": ["question", "note"]}
    settings |= {"model.params.prompt": "{note}\n\n{question}", "model.params.shots": 1}
    yield "answers", testonce.run, order_questions.generate(60), endpoint | settings
    yield "quiz", testonce.run, quiz.generate(), endpoint | {"task": "multiple_choice"}


def neural(url):
    """Yield the runs that use a tiny local network."""
    import transformers

    tiny = {"model.name": save_tiny("inputs/tiny"), "data.text": "text"}
    tokenizer = transformers.AutoTokenizer.from_pretrained("inputs/tiny", pad_token="<s>")
    tokenizer.save_pretrained("inputs/tiny")
    settings = {"task": "language_model", "model": "huggingface"}
    yield "perplexity", testonce.run, messages(1, 60)[["text"]], tiny | settings
    tiny |= {"data.target": "topic", "baselines.small_model": False, "baselines.keywords": False}
    yield "embedding", testonce.run, messages(2), tiny | {"model": "embedding"}
    settings = {"model": "transformer", "model.params.epochs": 1}
    yield "transformer", testonce.run, messages(3), tiny | settings


def forecasts(url):
    """Yield the runs that freeze a forecaster."""
    sales = shop_sales.generate(shops=6, days=90)
    settings = {"task": "forecasting", "data.series": "shop", "data.time": "date"}
    settings |= {"data.target": "sold", "forecast.horizon": 7, "forecast.origins": 1}
    settings |= {"forecast.known": "promotion", "model.params.max_iter": 20, "validation": "auto"}
    yield "sales", testonce.run, sales, settings


def multilabel(url):
    """Yield the runs that freeze a model of several labels a row."""
    notes = parcel_notes.generate_topics(notes=200)
    settings = {"task": "multilabel", "data.target": "topics", "data.text": "note"}
    settings |= {"model": "linear", "preprocess.char_ngrams": 0}
    yield "topics", testonce.run, notes.assign(topics=notes.topics.map(",".join)), settings


GROUPS = {
    group.__name__: group for group in (tabular, scored, prompted, neural, forecasts, multilabel)
}


def write(group, url):
    """Run and test each case of a group in the current folder."""
    for name, command, rows, settings in GROUPS[group](url):
        rows.to_csv(f"{name}.csv", index=False)
        run_case(name, command, settings)


def run_case(name, command, settings):
    """Run and test one case on the file that has its name."""
    named = {"data.path": f"{name}.csv", "data.name": name, "out": name, "seeds": 1}
    return command(QUICK, named, settings, stop_after="test")


def unpack_runs(archive, folder, url):
    """Restore an archive in `folder`, with its models pointing at the server at `url`."""
    unpack(archive, folder)
    replace_in_store(folder, {HOME: folder.as_posix(), ENDPOINT: url})


def replace_in_store(folder, replacements):
    """Replace folders and addresses in stored configs and systems, and renew the checksums.

    The systems are left uncompressed, so that the archive stores their common parts once.
    """

    def replace(content):
        for old, new in replacements.items():
            content = content.replace(old.encode(), new.encode())
        return content

    artifacts = folder / "outputs/mlartifacts"
    for path in artifacts.rglob("config.yaml"):
        path.write_bytes(replace(path.read_bytes()))
    for path in artifacts.rglob("*.skops"):
        before = hashlib.sha256(path.read_bytes()).hexdigest()
        with zipfile.ZipFile(path) as packed:
            members = {name: packed.read(name) for name in packed.namelist()}
        members["schema.json"] = replace(members["schema.json"])
        with zipfile.ZipFile(path, "w") as packed:
            for name, content in members.items():
                packed.writestr(zipfile.ZipInfo(name), content)
        if (manifest := path.with_name("manifest.json")).exists():
            after = hashlib.sha256(path.read_bytes()).hexdigest()
            manifest.write_text(manifest.read_text("utf-8").replace(before, after), "utf-8")


if __name__ == "__main__":
    os.environ["LOGNAME"] = "fixture"
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), stand_in() as server:
        write(sys.argv[2], server.url)
        replace_in_store(Path.cwd(), {str(Path.cwd()): HOME, server.url: ENDPOINT})
        pack(Path.cwd(), destination, "inputs/tiny/*")
