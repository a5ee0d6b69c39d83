"""What a user asks for: run, test, score, compare, sweep, retrain, monitor and status."""
