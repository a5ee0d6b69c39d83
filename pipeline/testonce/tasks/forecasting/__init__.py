"""Forecasting of one or many series, backtested over rolling origins."""
