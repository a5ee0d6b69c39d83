"""Measure arrays directly, with no run, store or report.

Its modules import little, since a first interval should take no longer than an import does.
"""
