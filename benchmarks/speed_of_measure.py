"""Time a first interval from `testonce.measure` in a fresh process, against importing a peer.

    python benchmarks/speed_of_measure.py [ROUNDS]

Each process imports NumPy and testonce, draws 100,000 synthetic rows and measures them. The peer
only imports `sklearn.metrics`. A first round, which fills the cache of compiled loops, is not
counted. It prints a Markdown table of medians, and exits 1 if a wall time misses the goal.
"""

import resource
import subprocess
import sys
import time

import numpy as np

GOAL = 2.0
PEER = "import sklearn.metrics"
ROWS = """
import numpy as np, testonce
rng = np.random.default_rng(0)
score = rng.random(100_000)
target = (rng.random(100_000) < score).astype(int)
"""
CALLS = (
    'measure("roc_auc", target, score=score)',
    'measure("f1", target, score > 0.5)',
    'measure("mae", target, score)',
)


def time_process(code):
    """Return the wall and the CPU seconds of a fresh process."""

    def clocks():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    start = clocks()
    subprocess.run([sys.executable, "-c", code], check=True)
    return clocks() - start


def main(rounds=7):
    programs = {PEER: PEER} | {call: f"{ROWS}assert testonce.{call}.ci" for call in CALLS}
    times = [[time_process(code) for code in programs.values()] for _ in range(rounds + 1)]
    medians = np.median(times[1:], axis=0)
    ratios = medians / medians[0]
    print("| Fresh process | Wall | Ratio | CPU | Ratio |\n|---|---|---|---|---|")
    for name, (wall, cpu), (by_wall, by_cpu) in zip(programs, medians, ratios, strict=True):
        print(f"| `{name}` | {wall:.2f} s | {by_wall:.2f} | {cpu:.2f} s | {by_cpu:.2f} |")
    return int(ratios[:, 0].max() > GOAL)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
