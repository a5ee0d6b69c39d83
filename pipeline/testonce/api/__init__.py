"""Provide the Python interface, whose names `testonce` exports."""

from testonce.api.commands import compare, monitor, retrain, run, score
from testonce.api.history import load, runs
from testonce.api.own_loop import SealedSplit, split
from testonce.api.result import Result
from testonce.api.sources import read_sources

__all__ = [
    "Result",
    "SealedSplit",
    "compare",
    "load",
    "monitor",
    "read_sources",
    "retrain",
    "run",
    "runs",
    "score",
    "split",
]
