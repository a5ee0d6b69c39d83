"""The places of systems, as far as their paired tests can tell them apart."""

from collections.abc import Collection, Sequence

Wins = Collection[tuple[str, str]]
"""The winner and the loser of each significant comparison."""


def clusters(ranked: Sequence[str], wins: Wins) -> list[int]:
    """As at WMT, a new cluster starts where every system above beats every system below."""
    numbers = [1]
    for cut in range(1, len(ranked)):
        apart = all((above, below) in wins for above in ranked[:cut] for below in ranked[cut:])
        numbers.append(numbers[-1] + apart)
    return numbers


def rank_range(name: str, ranked: Sequence[str], wins: Wins) -> str:
    """The places that its wins and losses leave open, such as `2–4`."""
    best = 1 + sum((other, name) in wins for other in ranked)
    worst = len(ranked) - sum((name, other) in wins for other in ranked)
    return str(best) if best == worst else f"{best}–{worst}"
