"""New rows against the champion, period by period."""
