"""Subcommands, exit codes, progress and terminal tables."""
