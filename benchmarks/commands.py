"""Timing whole processes, for the benchmarks beside this file."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    """The peak of resident memory."""
    output: str


def python(*words, cwd, exit_code=0):
    """Run Python with these arguments, as a user would: with bytecode cached, on a local store."""
    unset = ("PYTHONDONTWRITEBYTECODE", "MLFLOW_TRACKING_URI")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, words)], cwd=cwd, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read().decode()
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"{words} failed:\n{output}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9, output)


def command(*words, cwd, exit_code=0):
    return python("-m", "testonce", *words, cwd=cwd, exit_code=exit_code)


def verdict(rows):
    """Print what was measured beside its goal, and exit 1 if one is missed."""
    print("| measure | figures | result | at most |\n|---|---|---|---|")
    for measure, figures, result, goal in rows:
        print(f"| {measure} | {figures} | {result:.2f} | {'' if goal is None else goal} |")
    sys.exit(any(goal is not None and result > goal for _, _, result, goal in rows))
