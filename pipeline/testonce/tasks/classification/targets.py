"""Read class labels, and detect targets that are not one class a row: lists and counts."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from testonce.config.data import DataSettings
from testonce.core.errors import InputError
from testonce.core.types import Floats, Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import Target, normalise_label, read_labels
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.runtime.entities import has_position

MIN_COUNT_VALUES = 8  # fewer, as in a rating of one to five stars, make fair classes
MAX_COUNT_VALUES = 20  # of more, `read_labels` warns whatever their order
MIN_TREND_SHARE = 0.7  # of the differences between the classes' mean features
MIN_PEAK_RATIO = 3.0  # rows of the commonest value, against those of either end
MAX_P = 1e-4
MIN_EVIDENT_LISTS = 3  # different cells, where the separator also occurs in plain labels

_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}", flags=re.DOTALL)
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""")
_DECIMAL = re.compile(r"-?\d+,(?:00?|50?|25|75)")
_SEPARATORS = r"[,;|\n\uff0c\uff1b\u3001]"
_CONNECTORS = r"[/\\&+]|\s(?:and|-)\s"
"""Like spaces, these also join the words of a single name, as in "R&D" or "North East"."""


def read_classes(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
    """Read a target that holds one label a row."""
    if not settings.single_label:
        refuse_label_lists(table, name)
    return read_labels(table, name, settings, non_test)


def refuse_label_lists(table: Table, column: str, classes: Collection[str] = ()) -> None:
    """Raise if a cell holds several labels. `classes` are labels known from another column."""
    cells = read_as_text(table, column).dropna().drop_duplicates()
    if len(tagged := cells[cells.map(_are_tags).astype(bool)]) > len(cells) / 2:
        raise InputError(
            f"{table.where(tagged.index[0])}: {column!r} holds a tag for each token, but "
            "classification takes one label a row. Set task=tagging."
        )
    if lists := _label_lists(cells[~cells.isin(classes)].tolist(), classes):
        first = cells[cells.isin(lists)].head(1)
        raise InputError(
            f"{table.where(first.index[0])}: {column!r} holds several labels, {first.iloc[0]!r}, "
            "but classification takes one a row. Set task=multilabel. If each such cell is one "
            "class, set data.single_label=true."
        )


def _are_tags(cell: str) -> bool:
    """Return whether a cell lists tags of entities, such as `O B-PER I-PER`."""
    items = _bracketed_items(cell) or cell.split()
    return "O" in items and any(has_position(item) and len(item) > 2 for item in items)


def _label_lists(cells: list[str], classes: Collection[str]) -> list[str]:
    """Return the distinct cells that are lists, unlike "Washington, DC", "[0, 10]" or "1,5"."""
    bracketed = {cell: items for cell in cells if len(items := _bracketed_items(cell)) > 1}
    if bracketed and not (_are_intervals(cells) or _are_one_hot(bracketed)):
        return list(bracketed)
    plain = [cell for cell in cells if cell not in bracketed]
    alone = {normalise_label(label) for label in [*plain, *classes]}
    split = _split(plain, _SEPARATORS)
    if not all(_DECIMAL.fullmatch(cell) for cell in split):
        if joined := [cell for cell, parts in split.items() if alone.issuperset(parts)]:
            return joined
        if _share_parts(list(split.values())):
            return list(split)
    return _evident_lists(plain, classes, _CONNECTORS) or _evident_lists(plain, classes, r"\s")


def _evident_lists(cells: list[str], classes: Collection[str], separators: str) -> list[str]:
    """Return the cells that are lists, for a separator that also occurs in names.

    A name keeps its parts in one order, and seldom strings three other labels together.
    """
    split = _split([*cells, *classes], separators)
    distinct = {cell: parts for cell, parts in split.items() if len(set(parts)) == len(parts)}
    alone = {normalise_label(label) for label in [*cells, *classes]}
    joined = {cell: parts for cell, parts in distinct.items() if alone.issuperset(parts)}
    pairs = {pair for parts in joined.values() for pair in combinations(parts, 2)}
    long = sum(len(parts) > 2 for parts in joined.values())
    if long >= MIN_EVIDENT_LISTS or any(pair[::-1] in pairs for pair in pairs):
        return [cell for cell in cells if cell in joined]

    orders = Counter(frozenset(parts) for parts in set(map(tuple, distinct.values())))
    reordered = {parts for parts, count in orders.items() if count > 1}
    # Order has a meaning where a part is repeated ("3+3", "3+4") or always there ("a to b").
    if not (
        len(reordered) >= MIN_EVIDENT_LISTS
        and len(distinct) == len(split)
        and not frozenset.intersection(*reordered)
    ):
        reordered &= {frozenset(distinct[label]) for label in classes if label in distinct}
    return [cell for cell in cells if frozenset(distinct.get(cell, ())) in reordered]


def _bracketed_items(cell: str) -> list[str]:
    """Return the items of a list as JSON, Python, NumPy or PostgreSQL writes it."""
    if (match := _BRACKETED.fullmatch(cell)) is None:
        return []
    inside = match[match.lastindex or 0].strip()
    if inside.startswith(("'", '"')):
        quoted = [double or single for double, single in _QUOTED.findall(inside)]
        return quoted + re.findall(r"[^\s,;]+", _QUOTED.sub("", inside))
    is_numeric = re.fullmatch(r"[\d\s.+-]+", inside) is not None and " - " not in inside
    return [
        item.strip() for item in re.split(r"\s+" if is_numeric else _SEPARATORS, inside) if item
    ]


def _are_intervals(cells: list[str]) -> bool:
    """Return whether all bracketed cells are bounds that do not overlap, like a number's bins."""
    pairs = [cell[1:-1].split(",") for cell in cells if re.match(r"[\[(]\W*(\d|[Ii]nf)", cell)]
    try:
        bounds = sorted((float(low), float(high)) for low, high in pairs)
    except ValueError:
        return False
    edges = [edge for pair in bounds for edge in pair]
    return len(bounds) > 1 and edges == sorted(edges)


def _are_one_hot(lists: dict[str, list[str]]) -> bool:
    counts = [
        Counter(normalise_label(item.rstrip(".")) for item in items) for items in lists.values()
    ]
    return all(count.keys() == {"0", "1"} and count["1"] == 1 for count in counts)


def _split(cells: list[str], separators: str) -> dict[str, list[str]]:
    """Return the parts of those cells that have several."""
    parts = (
        [normalise_label(part.strip()) for part in re.split(separators, cell) if part.strip()]
        for cell in cells
    )
    return {cell: each for cell, each in zip(cells, parts, strict=True) if len(each) > 1}


def _share_parts(lists: list[list[str]]) -> bool:
    """Return whether most parts recur, some both first and later, unlike the levels of a path."""
    counts = Counter(part for parts in lists for part in set(parts))
    moving = {parts[0] for parts in lists} & {part for parts in lists for part in parts[1:]}
    recurring = sum(count > 1 for count in counts.values())
    return len(lists) >= MIN_EVIDENT_LISTS and bool(moving) and recurring > len(counts) / 2


def warn_of_class_counts(rows: Rows) -> list[str]:
    """Point to regression if the labels are numbers whose order matters, and not codes."""
    codes, labels = pd.factorize(rows.target)
    values = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(dtype=np.float64)
    if not MIN_COUNT_VALUES <= len(labels) <= MAX_COUNT_VALUES or not np.isfinite(values).all():
        return []
    ranks = np.argsort(np.argsort(values))[codes]
    numbers = rows.frame[rows.roles.named("number")]
    if not (_has_one_peak(np.bincount(ranks)) or _features_follow_order(numbers, ranks)):
        return []
    return [
        f"Column {rows.roles.target!r} looks like a count or a measurement, from {values.min():g} "
        f"to {values.max():g}. As one of {len(labels):,} classes, a near miss is as wrong as any "
        "other. Set task=regression to predict it as a number."
    ]


def _has_one_peak(sizes: Ints) -> bool:
    """Return whether the classes' sizes rise and then fall, allowing for counting noise."""
    roots = np.sqrt(sizes)  # the root of a count has a standard deviation of about 0.5
    peak = int(roots.argmax())
    dips = [np.maximum.accumulate(side) - side for side in (roots[: peak + 1], roots[peak:][::-1])]
    ends = max(roots[0], roots[-1])
    is_tall = roots[peak] >= max(np.sqrt(MIN_PEAK_RATIO) * ends, ends + 4)
    return bool(is_tall and np.concatenate(dips).max() <= 2)


def _features_follow_order(numbers: pd.DataFrame, ranks: Ints) -> bool:
    """Return whether the classes' features differ mostly by a trend along the classes."""
    if numbers.empty:
        return False
    table = numbers.rank()
    table = ((table - table.mean()) / table.std()).fillna(0.0)
    sizes, means = np.bincount(ranks), table.groupby(ranks).mean().to_numpy()
    order = np.arange(len(sizes)) - ranks.mean()
    # Sums of squares by feature. By chance, the trend's is about 1 and the rest's 1 a class.
    trend: Floats = ((sizes * order) @ means) ** 2 / (sizes @ order**2)
    between = sizes @ means**2 - (len(sizes) - 2)
    has_trend = chdtrc(1, trend) * len(trend) < MAX_P
    differs = has_trend | (chdtrc(len(sizes) - 1, sizes @ means**2) * len(trend) < MAX_P)
    return bool(
        has_trend.any() and trend[differs].sum() >= MIN_TREND_SHARE * between[differs].sum()
    )
