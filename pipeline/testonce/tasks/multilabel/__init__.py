"""Multilabel classification, in which a row has any number of labels."""
