"""Corpus BLEU from each segment's n-gram counts."""

from dataclasses import dataclass

import numpy as np

from testonce.config.generation import Tokenizer
from testonce.core.arrays import Floats
from testonce.metrics.generated import Generated, Pooled
from testonce.metrics.metric import About, Metric, Student

__all__ = ["Generated", "generation_metrics"]

ORDER = 4


@dataclass(frozen=True)
class _Count:
    tokenize: Tokenizer

    def __call__(self, payload: Generated) -> Floats:
        from sacrebleu.metrics.bleu import BLEU

        counter = BLEU(tokenize=self.tokenize, effective_order=True)
        counted = map(counter.sentence_score, payload.hypotheses, payload.references)
        return np.array([[c.sys_len, c.ref_len, *c.counts, *c.totals] for c in counted])


def _bleu(totals: Floats) -> Floats:
    length, reference_length = totals[:2]
    matched, ngrams = totals[2 : 2 + ORDER], totals[2 + ORDER :]
    # Exponential smoothing: the k-th order without a match gets 1 / 2^k of one.
    smoothed = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0, axis=0))
    brevity = np.minimum(0, 1 - reference_length / length)
    score = 100 * np.exp(brevity + np.log(smoothed / ngrams).mean(axis=0))
    return np.where((matched[0] == 0) & (reference_length > 0), 0.0, score)


def generation_metrics(tokenize: Tokenizer = "13a") -> dict[str, Metric[Generated]]:
    bleu: Metric[Generated] = Metric(
        name="bleu",
        title="BLEU",
        higher_is_better=True,
        bounds=(0.0, 100.0),
        tally=Pooled(_Count(tokenize)),
        formula=_bleu,
        undefined=f"no hypothesis is long enough to hold a {ORDER}-gram",
        interval=Student(),
        about=About(
            "Corpus BLEU as sacreBLEU computes it: the geometric mean of the pooled 1- to 4-gram "
            "precisions, times the brevity penalty. Case counts, smoothing is exponential, and "
            "`metrics.tokenize` names the tokenizer.",
            "To compare translation systems on one test set.",
            "It misses paraphrase and meaning, and does not compare across languages, tokenizers "
            "or numbers of references.",
        ),
    )
    return {bleu.name: bleu}
