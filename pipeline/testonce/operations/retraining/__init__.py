"""Scheduled retraining: a challenger against the champion, on rows that neither has seen."""
