"""Lists as predictions.parquet holds them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from testonce.core.arrays import Array
from testonce.metrics.ranked import UNJUDGED

_PAIR = ["query", "item"]
_OF_A_LIST = ("unit", "weight", "seed")
_ABSENT = {"target": UNJUDGED, "rank": 0, "popular_rank": -1}


def stored_rounds(stored: pd.DataFrame) -> Array | None:
    """What tells a query's lists apart."""
    return stored["fold"].to_numpy() if "fold" in stored and stored["fold"].notna().all() else None


def on_pooled_pairs(runs: Sequence[Sequence[pd.DataFrame]]) -> list[list[pd.DataFrame]] | None:
    """Each seed's lists, with a row also for the items that only other runs returned.

    Such a row changes no metric. None unless the runs were judged alike, and without folds.
    """
    firsts = [seeds[0] for seeds in runs]
    if any(stored_rounds(table) is not None for table in firsts):
        return None
    judgements = [_judgements(table) for table in firsts]
    if any(each != judgements[0] for each in judgements):
        return None
    # All have the judged queries. Any other is left out of the accuracy metrics anyway.
    shared = set.intersection(*(set(table["query"]) for table in firsts))
    pairs = pd.concat([table[_PAIR] for table in firsts]).drop_duplicates()
    pairs = pairs[pairs["query"].isin(shared)]
    return [[_on(pairs, table) for table in seeds] for seeds in runs] if shared else None


def _judgements(table: pd.DataFrame) -> tuple[set[str], set[tuple[object, ...]]]:
    """The judged queries, and the items with a gain. To the metrics, all other items are alike."""
    graded = table.loc[table["target"] > 0, [*_PAIR, "target"]]
    return set(table["query"][table["target"] >= 0]), set(graded.itertuples(index=False, name=None))


def _on(pairs: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    of_lists = [name for name in _OF_A_LIST if name in table]
    by_query = table.drop_duplicates("query")[["query", *of_lists]]
    pooled = pairs.merge(table.drop(columns=of_lists), "left", _PAIR).merge(by_query, "left")
    return pooled.fillna(_ABSENT).assign(row=np.arange(len(pooled)))
