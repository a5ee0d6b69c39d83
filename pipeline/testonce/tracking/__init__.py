"""Runs, models and the ledger's storage: the only package that talks to MLflow."""
