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


def fitted_by(folder):
    log = Path(folder) / "fits"
    return [int(line) for line in log.read_text().split()] if log.exists() else []
