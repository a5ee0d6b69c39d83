"""Transcribing speech or handwriting."""
