"""A beam search for the rules under which errors are most surprisingly frequent."""

from dataclasses import dataclass
from math import comb, log

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr

from testonce.analyses.excess_errors import error_correlation
from testonce.analyses.slice_rules import Attributes, Condition, Rule
from testonce.core.arrays import Bools, Floats, Ints
from testonce.core.outputs import Sample
from testonce.metrics.metric import row_weights

_MOST_CONDITIONS = 3
_MOST_RULES = 5
_BEAM = 20
_MOST_CANDIDATES = 1_000
_LEAST_ODDS = 1.5
"""A slice is of interest if its odds of error are this many times those expected."""
_FEWEST_UNITS = 5

Indices = tuple[int, ...]


@dataclass(frozen=True)
class Found:
    rules: list[Rule]
    conditions: int

    def rivals(self, rule: Rule) -> int:
        """How many rules as short as this one there were to choose from."""
        return sum(comb(self.conditions, size) for size in range(1, len(rule) + 1))


def find_rules(attributes: Attributes, wrong: Bools, sample: Sample, min_rows: int) -> Found:
    """Take the best rule, expect its errors from then on, and search again."""
    search = _Search(attributes, wrong, sample, min_rows)
    rules: list[Rule] = []
    while len(rules) < _MOST_RULES and (best := search.best()):
        rules.append(tuple(search.conditions[index] for index in best))
        search.expect(best)
    return Found(rules, search.offered)


class _Search:
    def __init__(self, attributes: Attributes, wrong: Bools, sample: Sample, min_rows: int) -> None:
        self._wrong, self._min_rows = wrong, min_rows
        self._units = np.unique(sample.units, return_inverse=True)[1]
        self._correlation = error_correlation(wrong, self._units)
        self._weights = row_weights(len(wrong), sample.weights)
        self._expected = np.full(len(wrong), np.average(wrong, weights=self._weights))
        self.conditions = list(attributes.conditions())
        self.offered = len(self.conditions)
        if self.offered > _MOST_CANDIDATES:
            self.conditions = self._most_promising(attributes)
        self._meets = np.zeros((len(wrong), len(self.conditions)), dtype=bool)
        for index, condition in enumerate(self.conditions):
            self._meets[:, index] = attributes.meets(condition)
        # The best of many conditions gains about this much by chance, so each must earn it.
        self._price = 0.75 * log(max(self.offered, 10))

    def best(self) -> Indices:
        """Empty if no rule is worth its length."""
        best: Indices = ()
        best_score, beam = 0.0, [best]
        for size in range(1, _MOST_CONDITIONS + 1):
            scores: dict[Indices, float] = {}
            weak = set()
            for stem in beam:
                rows = self._rows(stem)
                surprise, is_weak = self._surprise(rows, self._meets[rows])
                for index in np.argsort(-surprise, kind="stable")[:_BEAM].tolist():
                    if index not in stem and surprise[index] > 0:
                        rule = tuple(sorted((*stem, index)))
                        scores[rule] = surprise[index] - size * self._price
                        if is_weak[index]:
                            weak.add(rule)
            ranked = sorted(scores, key=lambda rule: (-scores[rule], rule))
            for rule in ranked:
                if scores[rule] > best_score and rule in weak and self._widespread(rule):
                    best, best_score = rule, scores[rule]
                    break
            beam = ranked[:_BEAM]
        return best

    def expect(self, rule: Indices) -> None:
        """Raise what is expected of its rows, so that the next rule must add something new."""
        rows = self._rows(rule)
        weights, right = self._weights[rows], 1 - self._expected[rows]
        self._expected[rows] = 1 - right * (weights @ ~self._wrong[rows]) / (weights @ right)

    def _surprise(self, rows: Ints, meets: Bools) -> tuple[Floats, Bools]:
        """For each column of `meets`, the log likelihood ratio of its rate to the expected one."""
        weights = self._weights[rows]
        terms = np.stack([weights, self._wrong[rows], self._expected[rows]]) * weights
        terms = np.vstack([np.ones(len(rows)), weights, terms])
        count, weight, squared, errors, expected_errors = terms @ meets
        usable = (count >= self._min_rows) & (weight > 0)
        weight, squared = np.where(usable, weight, 1), np.where(usable, squared, 1)
        size = weight**2 / squared
        if self._correlation > 0:
            # Rows of one unit partly repeat each other's evidence.
            by_unit = csr_array((np.ones(len(rows)), (self._units[rows], np.arange(len(rows)))))
            crowding = ((by_unit @ meets) ** 2).sum(axis=0) / np.maximum(count, 1)
            size /= 1 + self._correlation * np.maximum(crowding - 1, 0)
        rate, expected = (errors / weight).clip(0, 1), (expected_errors / weight).clip(0, 1)
        divergence = rel_entr(rate, expected) + rel_entr(1 - rate, 1 - expected)
        surprise = np.where(usable & (rate > expected), size * divergence, 0.0)
        weak = rate * (1 - expected) >= _LEAST_ODDS * expected * (1 - rate)
        # Rounding lets rules that cover the same rows tie, so that the first one wins.
        return surprise.round(6), weak

    def _most_promising(self, attributes: Attributes) -> list[Condition]:
        rows = np.arange(attributes.count)
        alone = [self._surprise(rows, attributes.meets(c)[:, None])[0][0] for c in self.conditions]
        kept = np.argsort(np.negative(alone), kind="stable")[:_MOST_CANDIDATES]
        return [self.conditions[index] for index in np.sort(kept)]

    def _rows(self, rule: Indices) -> Ints:
        return np.flatnonzero(self._meets[:, list(rule)].all(axis=1))

    def _widespread(self, rule: Indices) -> bool:
        """A rule that only describes a few customers says nothing about the next ones."""
        return len(np.unique(self._units[self._rows(rule)])) >= _FEWEST_UNITS
