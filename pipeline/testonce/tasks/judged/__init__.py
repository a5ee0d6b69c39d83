"""Combine the verdicts of a judge on all rows with those of people on a few."""
