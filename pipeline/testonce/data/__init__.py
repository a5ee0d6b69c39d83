"""Readers, column roles and row identity."""
