"""Split without leaks, tune on validation, freeze, and test once."""
