"""The keys under `ranking`. They define the ranking metrics of recommendation too."""

from typing import Literal

from pydantic import Field

from testonce.config.base import Settings


class RankingSettings(Settings):
    gain: Literal["linear", "exponential"] = "linear"
    """What an item adds to CG, DCG and NDCG: its grade, or 2^grade − 1."""
    relevant_from: float | None = Field(None, gt=0)
    """The lowest grade that is relevant, as trec_eval's `-l`. Default: any above 0."""
    mean: Literal["answerable", "trec_eval", "trec_eval_c"] = "answerable"
    """The queries in a mean: those that have a relevant item, or trec_eval's, with or without
    its `-c`."""
