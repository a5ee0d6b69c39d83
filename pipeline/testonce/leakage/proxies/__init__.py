"""The searches behind the `target_proxy` check."""
