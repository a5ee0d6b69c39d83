"""Generators of synthetic example data."""
