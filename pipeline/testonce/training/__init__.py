"""Preprocessing, models, tuning, calibration and decision rules."""
