"""One leakage check a file."""
