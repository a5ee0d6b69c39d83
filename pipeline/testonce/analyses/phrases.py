"""Numbers as they are written in the sentences of a section."""

from collections.abc import Callable

from testonce.core.estimate import Estimate


def percent(share: float) -> str:
    """A share that is neither none nor all is never rounded to look so."""
    for decimals in (1, 2, 3):
        text = f"{share * 100:.{decimals}f}"
        if share in (0, 1) or float(text) not in (0, 100):
            break
    return f"{text}%"


def points(difference: float) -> str:
    """A difference between two shares, in percentage points."""
    return f"{difference * 100:.1f}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")


def with_interval(
    estimate: Estimate, write: Callable[[float], str] = number, unit: str = ""
) -> str:
    if estimate.value is None:
        return f"undefined ({estimate.reason})"
    value = f"{write(estimate.value)} {unit}".rstrip()
    if estimate.ci is None:
        return value
    return f"{value} (95% interval {write(estimate.ci[0])} to {write(estimate.ci[1])})"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"1 {one}" if count == 1 else f"{count:,} {many or one + 's'}"


def note(*sentences: str | None) -> str | None:
    """The sentences that apply, as one note."""
    return " ".join(sentence for sentence in sentences if sentence) or None
