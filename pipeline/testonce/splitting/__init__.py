"""Partitions, folds and duplicate clusters."""
