"""Refuse input that is far larger than any real use, before it can exhaust the machine."""

from dataclasses import dataclass

from testonce.core.errors import InputError


@dataclass(frozen=True)
class Limit:
    """An upper bound on some size of the input, with the message for exceeding it.

    Examples
    --------
    >>> limit = Limit(3, "columns", "Leave some out.")
    >>> limit.require(3, "data.csv")
    >>> print(limit.error("data.csv"))
    data.csv has more than 3 columns. Leave some out.
    """

    maximum: int
    unit: str
    """What is counted, in the plural."""
    remedy: str
    """What the user can do, as a sentence."""

    def require(self, count: int, subject: str) -> None:
        """Raise InputError if `count` exceeds the limit. `subject` names what was counted."""
        if count > self.maximum:
            raise self.error(subject)

    def error(self, subject: str) -> InputError:
        """Return the error that says that `subject` exceeds the limit."""
        return InputError(f"{subject} has more than {self.maximum:,} {self.unit}. {self.remedy}")


FILE_BYTES = Limit(8 * 2**30, "bytes", "Evaluate on a sample, or leave out columns.")
CELLS = Limit(2_000_000_000, "cells", "Evaluate on a sample, or leave out columns.")
VOTES = Limit(20_000_000, "votes, if each row had the most", "Evaluate on a sample of the rows.")
COLUMNS = Limit(100_000, "columns", "Check that each row has a line of its own.")
JSON_KEYS = Limit(10_000, "different keys", "Give every record the same keys.")
CLASSES = Limit(10_000, "classes", "Check data.target and task, or merge rare classes.")
SUBGROUP_VALUES = Limit(100_000, "values", "Choose a coarser column for data.subgroups.")
CHARACTERS = Limit(10_000_000, "characters", "Cut it into shorter texts.")
NESTING = Limit(50, "levels of nesting", "Flatten it.")
CONFIG_VALUES = Limit(1_000_000, "values, once its aliases are expanded", "Use fewer aliases.")


def limit_unpacked_bytes(packed: int) -> Limit:
    """Return the limit on the unpacked size of a compressed file of `packed` bytes.

    No table shrinks 300-fold, unless it was made to fill the memory.
    """
    maximum = min(FILE_BYTES.maximum, max(256 * 2**20, 300 * packed))
    return Limit(maximum, "bytes once unpacked", "If it really is a table, unpack it first.")
