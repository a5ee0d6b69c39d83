"""Score short answers against their gold answers."""
