"""Calls and models that worker processes can import."""

import os
import time
from pathlib import Path

import joblib
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info


def whereabouts(number, seconds=0.0):
    """The process, and the threads that BLAS, OpenMP and `n_jobs=-1` would use in it."""
    time.sleep(seconds)
    threads = {pool["num_threads"] for pool in threadpool_info()} | {joblib.effective_n_jobs(-1)}
    return number, os.getpid(), threads


def wait_for_company(folder, number):
    """Take a little time on every call until another process has made one too."""
    (folder / str(os.getpid())).touch()
    return whereabouts(number, 0.1 if len(list(folder.iterdir())) < 2 else 0)


def only_in(process, number):
    """Fail in any other process, as a module that was loaded from a path does."""
    if os.getpid() != process:
        raise ModuleNotFoundError("No module named 'local_model'")
    return number


class Unpicklable:
    def __reduce__(self):
        raise RuntimeError("it holds a handle")


class Logged(LogisticRegression):
    """Notes which process starts each fit, and takes its time."""

    def __init__(self, folder=None, seconds=0.0, C=1.0):
        super().__init__(C=C)
        self.folder, self.seconds = folder, seconds

    def fit(self, X, y):
        with (Path(self.folder) / "fits").open("a") as log:
            log.write(f"{os.getpid()}\n")
        time.sleep(self.seconds)
        return super().fit(X, y)


PENALTY = {"C": 1e-6}


class ReadsGlobal(LogisticRegression):
    """Takes its penalty from a global variable, as a loader or a script may have set it."""

    def fit(self, X, y):
        self.C = PENALTY["C"]
        time.sleep(0.06)
        return super().fit(X, y)


def fitted_by(folder):
    log = Path(folder) / "fits"
    return [int(line) for line in log.read_text().split()] if log.exists() else []
