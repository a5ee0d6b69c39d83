"""The keys under `recommendation`."""

from testonce.config.base import Settings


class RecommendationSettings(Settings):
    min_rating: float | None = None
    """A lower rating is seen but not liked: it is not relevant, and adds only to popularity."""
    leave_last_out: bool = False
    """Test on each user's last item, and validate on the one before. It leaks the future."""
    history: str | None = None
    """For `score`: the table of training interactions, which gives catalogue and popularity."""
