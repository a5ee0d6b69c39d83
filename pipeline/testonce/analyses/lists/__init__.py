"""Analyses of ranked lists, for ranking and recommendation."""
