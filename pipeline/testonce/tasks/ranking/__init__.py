"""Ranking the items of each query."""
