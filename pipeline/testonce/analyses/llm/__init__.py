"""Checks of what a language model writes, one a file."""
