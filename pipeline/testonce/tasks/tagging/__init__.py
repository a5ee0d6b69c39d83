"""Sequence tagging, such as named entity recognition, judged by whole entities."""
