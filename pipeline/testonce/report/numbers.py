"""How numbers are written, in the report, the card and the terminal alike."""

from testonce.core.estimate import Estimate

UNDEFINED = "undefined"


def number(x: float | None) -> str:
    """Three decimals for a rate, fewer for large values, and never a false 0 or 1."""
    if x is None:
        return UNDEFINED
    if isinstance(x, int):
        return f"{x:,}"
    size = abs(x)
    if size == 0:
        return "0.000"
    if size < 1e-4 or size >= 1e12:
        return f"{x:.1e}"
    if size < 1e-3:
        return f"{x:.4f}"
    if 0.9995 <= size < 1:
        return f"{x / size * min(size, 0.9999):.4f}"
    decimals = 3 if size < 10 else 2 if size < 100 else 1 if size < 1000 else 0
    return f"{x:,.{decimals}f}"


def signed(x: float | None) -> str:
    return f"+{number(x)}" if x is not None and x > 0 else number(x)


def interval_text(ci: tuple[float, float]) -> str:
    """An end that is minute beside the interval's width is not worth an exponent."""
    low, high = (0.0 if abs(end) < 1e-4 and ci[1] - ci[0] > 0.1 else end for end in ci)
    return f"{number(low)} to {number(high)}"


def estimate_text(estimate: Estimate) -> str:
    """`0.925 (0.918 to 0.931)`, or `undefined (the reason)`."""
    if estimate.value is None:
        return f"{UNDEFINED} ({estimate.reason})" if estimate.reason else UNDEFINED
    value = number(estimate.value)
    return value if estimate.ci is None else f"{value} ({interval_text(estimate.ci)})"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"
