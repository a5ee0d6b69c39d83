"""Whole commands beside their peers, in wall time, on an otherwise idle machine.

    python benchmarks/speed_of_runs.py [start] [daily] [adult] [store]

`daily` needs `make benchmark-tools`, and `adult` the file that `make demo` fetches.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from commands import command, python, verdict
from daily_loop import subscribers
from scale import table

HERE = Path(__file__).resolve().parent
ADULT = HERE.parent / "data/adult.csv.gz"
SMALL = ("data.target=label", "preset=quick", "validation=holdout", "stop_after=test")


def start(folder):
    def seconds(*words, exit_code=0):
        return median(python(*words, cwd=folder, exit_code=exit_code).seconds for _ in range(5))

    peer = seconds("-c", "import mlflow")
    for word, exit_code in (("--help", 0), ("data.pth=a.csv", 2)):
        ours = seconds("-m", "testonce", word, exit_code=exit_code)
        yield f"`{word}` ÷ `import mlflow`", f"{ours:.2f} s, {peer:.2f} s", ours / peer, 0.5


def daily(folder):
    """The first round creates the stores and warms the caches. Then the four take turns."""
    subscribers(np.random.default_rng(0)).to_csv(folder / "table.csv", index=False)
    ours = ("-m", "testonce", "data.path=table.csv", "data.target=churn")
    programs = {name: (HERE / "daily_loop.py", name, "table.csv") for name in ("bare", "skore")}
    programs |= {"quick run": (*ours, "preset=quick"), "default run": ours}
    rounds = [
        {name: python(*words, cwd=folder).seconds for name, words in programs.items()}
        for _ in range(10)
    ]
    seconds = {name: median(each[name] for each in rounds[1:]) for name in programs}
    for name, goal in (("skore", None), ("quick run", 1.3), ("default run", 2.2)):
        figures = f"{seconds[name]:.1f} s, {seconds['bare']:.1f} s"
        yield f"{name} ÷ bare script", figures, seconds[name] / seconds["bare"], goal


def adult(folder):
    """A first run lists the fits, and warms the caches. Every run creates a store of its own.

    testonce and the script without SHAP take turns. The script with SHAP is slow, and runs once.
    """
    words = ("experiment=adult", f"data.path={ADULT}", "stop_after=test")
    python(HERE / "plain_adult.py", "list", *words, "compute.jobs=1", cwd=folder)
    own, peers = [], {"default": [], "unexplained": []}
    for modes in (["unexplained"], ["unexplained"], peers):
        shutil.rmtree(folder / "outputs")
        own.append(command(*words, cwd=folder).seconds)
        for mode in modes:
            (folder / f"explain-{mode == 'default'}.db").unlink(missing_ok=True)
            peers[mode].append(python(HERE / "plain_adult.py", mode, ADULT, cwd=folder))
    for mode, costs in peers.items():
        ours, peer = median(own), median(cost.seconds for cost in costs)
        name = f"Adult ÷ plain script ({mode}, {costs[0].output.split()[-1]} fits)"
        yield name, f"{ours:.1f} s, {peer:.1f} s", ours / peer, 1


def store(folder):
    """The million rows have the small table's columns, so the ledger has to compare the two."""
    rng = np.random.default_rng(0)
    crowded, empty = folder / "crowded", folder / "empty"
    table(1_000_000, rng).to_parquet(folder / "large.parquet")
    for number in range(20):
        table(1000, rng).to_csv(folder / f"{number}.csv", index=False)
    for home in (crowded, empty):
        home.mkdir()
        command("data.path=../0.csv", *SMALL, "seeds=5", cwd=home)
    python(HERE / "crowd_store.py", cwd=crowded)
    seconds = {crowded: [], empty: []}
    for number in range(15, 20):
        for home, times in seconds.items():
            times.append(command(f"data.path=../{number}.csv", *SMALL, cwd=home).seconds)
    ours, base = map(median, seconds.values())
    yield "crowded store ÷ nearly empty one", f"{ours:.1f} s, {base:.1f} s", ours / base, 1.1


if __name__ == "__main__":
    rows = []
    parts = {part.__name__: part for part in (start, daily, adult, store)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows += parts[name](Path(scratch))
    verdict(rows)
