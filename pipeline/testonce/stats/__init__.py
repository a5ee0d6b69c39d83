"""Resampling, intervals and paired tests."""
