"""Define a monitored signal, and the rule by which it alerts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from testonce.stats.paired import holm_adjust

SignalKind = Literal[
    "schema", "feature", "text", "relation", "prediction", "performance", "subgroup"
]
_LEADING_KINDS = ("schema", "performance", "subgroup")


@dataclass(frozen=True)
class Signal:
    """One comparison of a period with the champion's reference, such as of a feature or a metric.

    Its fields are written to summary.json under these names.
    """

    name: str
    kind: SignalKind
    effect: float | None = None
    """The share of rows that moved, or how much worse a metric is. None only with a `reason`."""
    min_effect: float = 0.0
    """The smallest effect that may alert."""
    p: float | None = None
    """The p of its test, or None where there is nothing to test, as for a missing column."""
    p_adjusted: float | None = None
    """The p after Holm's correction for all signals of the period."""
    alert: bool = False
    detail: str = ""
    """The change in words."""
    unquoted: str | None = None
    """The detail without values from the new rows, where it names any."""
    reason: str | None = None
    """Why nothing was compared, if nothing was."""
    distances: dict[str, float] = field(default_factory=dict)
    """Further distances between the distributions. They are reported, and decide nothing."""
    column: str | None = None
    """The feature that it is about, if it is about one."""
    impact: float | None = None
    """The share of predictions that this feature's drift changes. Measured where it alerts."""
    new: bool | None = None
    """For an alert, whether the last call of `monitor` did not give it."""

    @property
    def is_harm(self) -> bool:
        """Whether it compares a measured metric, and not the inputs or the predictions."""
        return self.kind in ("performance", "subgroup")


def rank_urgency(signal: Signal) -> tuple[float, ...]:
    """Return the key that sorts alerts first: schema, metrics, and then drift by its impact."""
    kind = (
        _LEADING_KINDS.index(signal.kind) if signal.kind in _LEADING_KINDS else len(_LEADING_KINDS)
    )
    impact = -1.0 if signal.impact is None else signal.impact
    return (
        not signal.alert,
        signal.alert * kind,
        -impact,
        signal.effect is None,
        -(signal.effect or 0),
    )


def sort_by_urgency(signals: Iterable[Signal]) -> list[Signal]:
    """Sort signals by `rank_urgency`."""
    return sorted(signals, key=rank_urgency)


def decide_alerts(signals: Sequence[Signal], alpha: float) -> list[Signal]:
    """Return the signals with their adjusted p, and with alerts set.

    A signal alerts if its effect is large enough and, after Holm's correction, significant at
    `alpha`.

    Examples
    --------
    >>> age = Signal("age", "feature", effect=0.3, min_effect=0.1, p=0.001)
    >>> plan = Signal("plan", "feature", effect=0.02, min_effect=0.1, p=0.001)
    >>> [signal.alert for signal in decide_alerts([age, plan], alpha=0.01)]
    [True, False]
    """
    adjusted = iter(holm_adjust([signal.p for signal in signals if signal.p is not None]))
    judged = []
    for signal in signals:
        if signal.p is not None and signal.effect is not None:
            p = next(adjusted)
            large = signal.effect >= signal.min_effect - 1e-12
            signal = replace(signal, p_adjusted=p, alert=large and p <= alpha)
        judged.append(signal)
    return judged
