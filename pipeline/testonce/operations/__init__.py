"""What a user asks for: run, test, score, compare and status."""
