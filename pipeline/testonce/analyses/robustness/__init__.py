"""Whether decisions survive messy input: paired tests, and a search for the worst case."""

from testonce.analyses.robustness.analysis import robustness

__all__ = ["robustness"]
