"""Whole commands beside their peers, in wall time, on an otherwise idle machine.

    python benchmarks/speed_of_runs.py [start] [adult] [store]

`adult` needs the file that `make demo` fetches.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from commands import command, python, verdict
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


def adult(folder):
    """A first run lists the fits, and warms the caches. Every run creates a store of its own."""
    words = ("experiment=adult", f"data.path={ADULT}", "stop_after=test")
    python(HERE / "plain_adult.py", "list", *words, "compute.jobs=1", cwd=folder)
    shutil.rmtree(folder / "outputs")
    ours = command(*words, cwd=folder).seconds
    for mode, goal in (("default", 1), ("unexplained", None)):
        peer = python(HERE / "plain_adult.py", mode, ADULT, cwd=folder)
        name = f"Adult ÷ plain script ({mode}, {peer.output.split()[-1]} fits)"
        yield name, f"{ours:.0f} s, {peer.seconds:.0f} s", ours / peer.seconds, goal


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
    for name in sys.argv[1:] or ("start", "adult", "store"):
        with tempfile.TemporaryDirectory() as scratch:
            rows += {"start": start, "adult": adult, "store": store}[name](Path(scratch))
    verdict(rows)
