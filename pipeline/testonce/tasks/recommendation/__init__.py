"""Recommending items to users, from their interactions."""
