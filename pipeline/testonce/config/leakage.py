"""The keys under `leakage`."""

from typing import Any

from testonce.config.base import Names, Settings


class LeakageSettings(Settings):
    allow: Names = []
    """Columns or checks that you vouch for. Their findings stop nothing, and show on the card."""
    checks: dict[str, dict[str, Any]] = {}
    """Your own checks by name: each a `_target_` that makes a callable from Subject to Finding."""
