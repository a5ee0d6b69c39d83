"""Assign whole components to parts of given shares, stratified by class.

Rows with several labels are stratified iteratively, the rarest label first, as in Sechidis,
Tsoumakas and Vlahavas (2011).
"""

import numpy as np
from scipy.sparse import csr_array

from testonce.core.types import Array, Floats, Hashes, Ints
from testonce.data.hashing import mix
from testonce.splitting.codes import sort_components
from testonce.splitting.duplicate_groups import UNASSIGNED

_TOLERANCE = 0.02  # of what a part should hold of a class


def assign_parts(
    components: Ints,
    keys: Hashes,
    classes: Array,
    shares: Floats,
    seed: int,
    fixed_parts: Ints | None = None,
    *,
    train_first: bool = True,
) -> Ints:
    """Return each row's part, as a position in `shares`. `fixed_parts` presets some of them.

    `classes` holds each row's code, shape (rows,), or a mask of its labels, shape (rows, labels).

    A component's place in the random order comes from the seed and the lowest key of its rows.
    Components of unequal size can miss the shares, so the best of several attempts is kept. Unlike
    packing the largest first, that does not send every large group to train.

    With `train_first`, a class that cannot reach every part at least reaches the first.
    """
    parts = np.full(len(components), UNASSIGNED) if fixed_parts is None else fixed_parts.copy()
    free = parts == UNASSIGNED
    if not free.any():
        return parts
    rows, labels = _list_memberships(classes)
    is_free = free[rows]
    pinned = np.zeros((labels.max() + 1, len(shares)))
    np.add.at(pinned, (labels[~is_free], parts[rows[~is_free]]), 1)
    codes, draw_keys = sort_components(components[free], keys[free])
    owners = codes[(np.cumsum(free) - 1)[rows[is_free]]]
    stratifier = _Stratifier(owners, labels[is_free], pinned, shares, train_first)

    work = len(draw_keys) + 1000 * len(stratifier.rounds)
    attempts = 1 if len(draw_keys) == len(owners) else min(max(200_000 // work, 8), 64)
    candidates = []
    for attempt in range(attempts):
        assigned, counts = stratifier.assign(mix(mix(draw_keys, seed % 2**64), attempt))
        candidates.append((stratifier.imbalance(counts), assigned))
        if candidates[-1][0] == (0, 0):
            break
    assigned = min(candidates, key=lambda tried: tried[0])[1]
    pinned_rows = np.bincount(parts[~free], minlength=len(shares)).astype(float)
    _fill_empty_parts(assigned, np.bincount(codes).astype(float), pinned_rows, shares * len(parts))
    parts[free] = assigned[codes]
    return parts


def _list_memberships(classes: Array) -> tuple[Ints, Ints]:
    """Return the row and the class of each membership.

    Among several labels, having none is a further class, and so is being a row at all. The last
    gets no round, but makes the parts' sizes count in the choice between attempts.
    """
    if classes.ndim == 1:
        return np.arange(len(classes)), classes
    further = [~classes.any(axis=1), np.ones(len(classes), dtype=bool)]
    rows, labels = np.nonzero(np.column_stack([classes, *further]))
    return rows, labels


class _Stratifier:
    """Assigns components in one round for each class, the rarest first.

    A component is assigned in the round of its rarest class.
    """

    def __init__(
        self, components: Ints, classes: Ints, pinned: Floats, shares: Floats, train_first: bool
    ) -> None:
        table = csr_array(
            (np.ones(len(components)), (components, classes)), (components.max() + 1, len(pinned))
        )
        spread = np.bincount(table.indices, minlength=len(pinned))
        by_rarity = np.argsort(spread, kind="stable")
        round_of = np.minimum.reduceat(np.argsort(by_rarity)[table.indices], table.indptr[:-1])
        order = np.argsort(round_of, kind="stable")
        numbers, starts = np.unique(round_of[order], return_index=True)
        self.rounds = [
            (label, members, table[members].tocoo())
            for label, members in zip(by_rarity[numbers], np.split(order, starts[1:]), strict=True)
        ]
        self._pinned, self._train_first = pinned, train_first
        self._wanted = np.outer(pinned.sum(axis=1) + table.sum(axis=0), shares)

    def assign(self, draw_keys: Hashes) -> tuple[Ints, Floats]:
        """Return each component's part, and the number of rows by class and part."""
        parts, counts = np.empty(len(draw_keys), dtype=np.intp), self._pinned.copy()
        shortfall = np.zeros(counts.shape[1])  # what rounding has cost each part so far
        for label, members, cells in self.rounds:
            order = np.argsort(draw_keys[members], kind="stable")
            sizes = cells.data[cells.col == label][order]
            lacking = self._wanted[label] - counts[label]
            assigned = _fill_quotas(sizes, _apportion(lacking, sizes.sum(), shortfall))
            _fill_empty_parts(assigned, sizes, counts[label], self._wanted[label])
            if self._train_first and not counts[label, 0] and assigned.all():
                assigned[0] = 0
            parts[members[order]] = assigned
            np.add.at(counts, (cells.col, parts[members][cells.row]), cells.data)
            shortfall += self._wanted[label] - counts[label]
        return parts, counts

    def imbalance(self, counts: Floats) -> tuple[int, float]:
        """Return how often a part lacks a class, and how far the counts are from those wanted."""
        due = self._wanted > 0
        wanted, got = self._wanted[due], counts[due]
        excess = np.maximum(np.abs(got - wanted) - np.maximum(1, _TOLERANCE * wanted), 0)
        # Rounded, so that the last bits of a sum cannot choose between two attempts.
        return int((got == 0).sum()), round(float((excess**2 / wanted).sum()), 6)


def _apportion(lacking: Floats, rows: float, shortfall: Floats) -> Floats:
    """Return whole numbers that add up to `rows`, in proportion to what each part lacks."""
    lacking = lacking.clip(0)
    exact = np.round(lacking * rows / lacking.sum(), 6)
    quotas: Floats = np.floor(exact)
    remainders = np.where(exact > quotas, np.round(exact - quotas + shortfall, 6), -np.inf)
    quotas[np.argsort(-remainders, kind="stable")[: round(rows - quotas.sum())]] += 1
    return quotas


def _fill_quotas(sizes: Floats, quotas: Floats) -> Ints:
    """Lay the components end to end, and give each to the part that its middle falls in."""
    return np.searchsorted(np.cumsum(quotas), np.cumsum(sizes) - sizes / 2)


def _fill_empty_parts(assigned: Ints, sizes: Floats, pinned: Floats, wanted: Floats) -> None:
    """Move a small component to each part that has none yet, from a part that can spare one."""
    places = len(wanted)
    for part in np.flatnonzero((wanted > 0) & (pinned == 0)):
        components = np.bincount(assigned, minlength=places)
        spare = (components > 0) & (components + (pinned > 0) > 1)
        if not components[part] and spare.any():
            surplus = np.bincount(assigned, sizes, places) + pinned - wanted
            donors = np.flatnonzero(assigned == np.where(spare, surplus, -np.inf).argmax())
            assigned[donors[sizes[donors].argmin()]] = part
