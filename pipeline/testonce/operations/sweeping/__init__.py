"""Sweeps: many jobs to freeze on one split, a leaderboard on validation, and one look."""
