"""The payload of generated text, and corpus BLEU from each segment's n-gram counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from testonce.config.generation import Tokenizer
from testonce.core.arrays import Array, Floats, Ints
from testonce.core.errors import InputError
from testonce.metrics.metric import About, Metric, Student
from testonce.metrics.tallies import Sums

ORDER = 4


@dataclass(frozen=True)
class Generated:
    """One system's texts beside their references."""

    references: Array
    """A list of texts for each row."""
    hypotheses: Array
    statistics: Floats
    """By row: both lengths, then the matched n-grams of each order, then all n-grams of each."""

    @classmethod
    def of(
        cls,
        references: Sequence[Sequence[str]],
        hypotheses: Sequence[str],
        tokenize: Tokenizer = "13a",
    ) -> Self:
        """Count each segment once. A blank reference is no reference; a blank hypothesis counts."""
        from sacrebleu.metrics.bleu import BLEU

        if len(references) != len(hypotheses):
            raise InputError(
                f"There are {len(hypotheses)} hypotheses for {len(references)} rows of "
                "references. Give one hypothesis a row, an empty one where there is no output."
            )
        # The effective order changes no count. Without it, sacreBLEU logs advice for each row.
        counter = BLEU(tokenize=tokenize, effective_order=True)
        given = np.empty(len(references), dtype=object)
        statistics = np.empty((len(references), 2 + 2 * ORDER))
        for row, (texts, hypothesis) in enumerate(zip(references, hypotheses, strict=True)):
            given[row] = [text for text in texts if text.strip()]
            if not given[row]:
                raise InputError(f"Row {row + 1} has no reference. Add one, or remove the row.")
            counted = counter.sentence_score(hypothesis, given[row])
            statistics[row] = [counted.sys_len, counted.ref_len, *counted.counts, *counted.totals]
        return cls(given, np.array(hypotheses, dtype=object), statistics)

    def __len__(self) -> int:
        return len(self.hypotheses)

    def take(self, positions: Ints) -> Self:
        return replace(
            self,
            references=self.references[positions],
            hypotheses=self.hypotheses[positions],
            statistics=self.statistics[positions],
        )

    def columns(self) -> dict[str, Array]:
        return {"target": self.references, "prediction": self.hypotheses}


def _bleu(totals: Floats) -> Floats:
    length, reference_length = totals[:2]
    matched, ngrams = totals[2 : 2 + ORDER], totals[2 + ORDER :]
    # Exponential smoothing: the k-th order without a match gets 1 / 2^k of one.
    smoothed = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0, axis=0))
    brevity = np.minimum(0, 1 - reference_length / length)
    score = 100 * np.exp(brevity + np.log(smoothed / ngrams).mean(axis=0))
    return np.where((matched[0] == 0) & (reference_length > 0), 0.0, score)


def generation_metrics() -> dict[str, Metric[Generated]]:
    bleu: Metric[Generated] = Metric(
        name="bleu",
        title="BLEU",
        higher_is_better=True,
        bounds=(0.0, 100.0),
        tally=lambda payload, _: Sums.of_columns(payload.statistics),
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
