"""How time and memory grow with the rows, on synthetic data.

    python benchmarks/scale.py [table] [texts] [score]

A run has one seed, no search, and every analysis. Its CPU time inside fits, the encoding's too, is
subtracted. A run of 2,000 rows shows what the imports and the report cost at any size.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import command, python, verdict

TIMED_RUN = """
import sys, time
from testonce.cli.main import main
from testonce.training import trainer

def timed(function):
    def call(*args, **kwargs):
        start = time.process_time()
        try:
            return function(*args, **kwargs)
        finally:
            spent.append(time.process_time() - start)
    return call

spent = []
trainer.fit, trainer.encode = timed(trainer.fit), timed(trainer.encode)
code = main(sys.argv[1:])
assert spent
print(sum(spent))
sys.exit(code)
"""
RUN = ("data.target=label", "data.subgroups=region", "seeds=1", "tune.trials=0", "compute.jobs=1")
RUN += ("validation=holdout", "stop_after=test", "preprocess.char_ngrams=0")
MODEL = ("model._target_=sklearn.naive_bayes.BernoulliNB",)
REGIONS = ["north", "south", "east", "west"]


def table(rows, rng):
    numbers = rng.normal(size=(rows, 6)).round(3)
    frame = pd.DataFrame(numbers, columns=list("abcdef")).assign(
        visits=rng.poisson(4, rows),
        plan=rng.choice(["basic", "plus", "pro"], rows),
        region=rng.choice(REGIONS, rows),
        joined=np.datetime64("2020-01-01") + rng.integers(1500, size=rows),
    )
    risk = numbers[:, 0] - numbers[:, 1] + (frame.plan == "basic") + rng.logistic(size=rows)
    return frame.assign(label=np.where(risk > 1, "yes", "no"))


def texts(rows, rng):
    letters = rng.choice(list("abcdefghilmnoprstu"), (20_000, 6))
    vocabulary = np.array(["".join(word) for word in letters], dtype=object)
    chosen = (len(vocabulary) ** rng.random((rows, 12))).astype(int)  # Zipf's law
    risk = (chosen % 7 == 0).sum(axis=1) + rng.logistic(size=rows)
    return pd.DataFrame(
        {
            "text": [" ".join(words) for words in vocabulary[chosen]],
            "region": rng.choice(REGIONS, rows),
            "label": np.where(risk > 2, "yes", "no"),
        }
    )


def outside_fits(make, rows):
    with tempfile.TemporaryDirectory() as folder:
        make(rows, np.random.default_rng(0)).to_csv(Path(folder, "a.csv"), index=False)
        cost = python("-c", TIMED_RUN, "data.path=a.csv", *RUN, *MODEL, cwd=folder)
    return np.array([cost.cpu_seconds - float(cost.output.split()[-1]), cost.gigabytes])


def growth(make):
    fixed, small, large = (outside_fits(make, rows) for rows in (2000, 100_000, 1_000_000))
    for at, unit in enumerate(["s", "GB"]):
        figures = ", ".join(f"{cost[at]:.3g}" for cost in (fixed, small, large))
        name = f"{make.__name__}, {'memory' if at else 'time'}"
        yield name, f"{figures} {unit}", large[at] / small[at], 12
        yield f"{name}, less the smallest run's", "", ((large - fixed) / (small - fixed))[at], None


def score(rows=10_000_000):
    rng = np.random.default_rng(0)
    chance = rng.beta(1, 3, rows)
    frame = pd.DataFrame({"label": (rng.random(rows) < chance).astype(int), "p": chance.round(6)})
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "a.csv"), index=False)
        del frame, chance
        cost = command("score", "data.path=a.csv", "data.target=label", "data.score=p", cwd=folder)
    yield "score on ten million rows, GB", f"{cost.cpu_seconds:.0f} s", cost.gigabytes, 4


if __name__ == "__main__":
    measures = {"table": growth(table), "texts": growth(texts), "score": score()}
    verdict([row for name in sys.argv[1:] or measures for row in measures[name]])
