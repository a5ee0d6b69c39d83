"""The analyses of numeric predictions."""
