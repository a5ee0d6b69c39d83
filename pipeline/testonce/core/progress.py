"""How long work tells the user what it is doing."""


class Progress:
    """Says nothing. The command line's subclass prints."""

    def stage(self, name: str, text: str) -> None:
        """A stage begins."""

    def note(self, text: str) -> None:
        """Something that was inferred or chosen in the current stage."""

    def advance(self, done: int, total: int) -> None:
        """Part of a batch of fits is finished."""
