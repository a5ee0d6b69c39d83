"""The analyses of a clustering."""
