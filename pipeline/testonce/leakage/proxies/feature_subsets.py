"""Search for the few columns from which a quick model gets a near-perfect score.

The other searches try rules of a known form. This one covers any that a linear model or a forest
can learn, for classes and for quantities.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.stats import entropy, rankdata

from testonce.core.errors import quote_names
from testonce.core.finding import NEAR_PERFECT
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.data.hashing import count_earlier_copies
from testonce.leakage.base import RowSample
from testonce.leakage.proxies.class_scoring import (
    MIN_EVIDENCE_NATS,
    Proxy,
    RuleScorer,
    compute_class_aucs,
    screen_columns,
)
from testonce.leakage.proxies.stamps import score_texts
from testonce.utils.notices import ignore_deprecation_of_c

MAX_ROWS = 2400
MIN_CLASS_ROWS = 30
MIN_ROWS_FOR_HOLDOUT = 900  # fewer rows are cross-validated
MAX_CANDIDATES = 80
MAX_LEVELS = 20
MAX_SETS = 6
MAX_COLUMNS = 6
MAX_EXACT_COLUMNS = 12  # as in a label that is the total of a questionnaire's items
# A loss is 1 - ROC-AUC or 1 - R².
MAX_EXACT_LOSS = 0.001
MAX_LOSS_OF_ALL = 0.1  # of all columns, whose useless ones cost a quick model some skill
MAX_RELATIVE_LOSS = 1.25  # of a set that does about as well as all columns
_FOLDS = 3
_TREES = 16
_SCREENED_BINS = 4

ModelKind = Literal["linear", "forest"]


@dataclass(frozen=True)
class _SubsetFit:
    """A quick model's held-out loss on a subset of the columns."""

    model: ModelKind
    loss: float
    columns: list[str]
    """The subset, with the most important column first."""


def find_subset_proxies(
    sample: RowSample, scorer: RuleScorer | None, exclude: set[str]
) -> Iterator[Proxy]:
    """Yield the near-perfect subsets, no two with a column in common.

    `scorer` is None for a numeric target.
    """
    search = _SubsetSearch.from_sample(sample, scorer, exclude)
    names = list(search.columns)
    metric, title = ("r2", "R²") if scorer is None else ("roc_auc", "ROC-AUC")
    near_perfect = 1 - NEAR_PERFECT[metric]
    for _ in range(MAX_SETS):
        fit = search.find_smallest_set(names, near_perfect) if names else None
        if fit is None or not search.is_significant(fit, len(sample.rows.roles.features)):
            return
        columns = [name for name in names if name in fit.columns]
        evidence = (
            f"A quick model reaches a held-out {title} of {1 - fit.loss:.3f} from "
            f"{quote_names(columns, limit=MAX_EXACT_COLUMNS)} alone."
        )
        # A text is many features in one column, and often shows its class honestly.
        has_text = not set(columns).isdisjoint(sample.rows.roles.texts)
        yield "note" if has_text else "warning", columns, evidence
        names = [name for name in names if name not in columns]


def find_sufficient_subset(
    sample: RowSample, scorer: RuleScorer | None, named: set[str]
) -> Proxy | None:
    """Find a few columns that do about as well as all, unless the `named` ones do already.

    This is for a model whose score is near perfect, however far a quick model falls short of it.
    """
    search = _SubsetSearch.from_sample(sample, scorer, set())
    if not (names := list(search.columns)):
        return None
    fit = search.fit_best(names)
    bound = MAX_RELATIVE_LOSS * fit.loss + 2 * MAX_EXACT_LOSS
    known = [name for name in names if name in named]
    if known and search.fit_best(known).loss <= max(bound, 1 - max(NEAR_PERFECT.values())):
        return None
    if len(names) > MAX_COLUMNS:
        fit = search.fit(fit.model, fit.columns[:MAX_COLUMNS])
    if fit.loss > bound:
        return None
    columns = sorted(search.prune(fit, bound).columns)
    evidence = (
        f"The validation score is near perfect, and a quick model does as well from "
        f"{quote_names(columns, limit=MAX_COLUMNS)} as from all columns."
    )
    return "warning", columns, evidence


@dataclass(frozen=True)
class _SubsetSearch:
    """A backward elimination of features, with a linear model or a forest."""

    columns: dict[str, Floats]
    """Each feature as a table of standardised numbers or of flags."""
    target: Array
    has_classes: bool
    components: Ints
    folds: Ints

    @classmethod
    def from_sample(cls, sample: RowSample, scorer: RuleScorer | None, exclude: set[str]) -> Self:
        target: Array
        if scorer is None:
            target = sample.rows.target.astype(np.float64)
            rows = np.arange(min(len(sample), MAX_ROWS))
            strata = ((rankdata(target) - 1) * _SCREENED_BINS / len(target)).astype(np.intp)
            strata = pd.factorize(strata)[0]
            target = _encode_number(target)[:, 0]
        else:
            target = strata = scorer.labels
            quota = max(MAX_ROWS // len(scorer.names), MIN_CLASS_ROWS)
            rows = np.flatnonzero(count_earlier_copies(strata) < quota)
        values = {
            name: cells.astype(np.float64)
            for name, cells in sorted((sample.numbers | sample.categories).items())
            if name not in exclude
        }
        columns = {
            name: (_encode_number if name in sample.numbers else _encode_levels)(values[name][rows])
            for name in screen_columns(values, strata, MAX_CANDIDATES)
        }
        components = pd.factorize(sample.components[rows])[0]
        # Texts alone are what the model is asked about, and so no suspects.
        if scorer is not None and values:
            chosen = RuleScorer(scorer.labels[rows], scorer.names, components)
            for name in sorted({*sample.rows.roles.named("text")} - exclude):
                scores = score_texts(sample.rows.frame[name].iloc[rows], chosen)
                columns[name] = np.hstack([_encode_number(each) for each in scores.T])
        if (times := sample.rows.times) is not None:
            # Between neighbours in time, any slowly changing column would predict the target.
            folds = (rankdata(times[rows], method="min") - 1) * _FOLDS // len(rows)
        else:
            folds = (
                components if components.max() + 1 >= _FOLDS else np.arange(len(rows))
            ) % _FOLDS
        return cls(columns, target[rows], scorer is not None, components, folds)

    def fit_best(self, names: list[str]) -> _SubsetFit:
        fits = [self.fit("linear", names)]
        if fits[0].loss > MAX_EXACT_LOSS:
            fits.append(self.fit("forest", names))
        return min(fits, key=lambda fit: fit.loss)

    def find_smallest_set(self, names: list[str], near_perfect: float) -> _SubsetFit | None:
        """Return the fewest columns that do about as well as all, if they are few and do well."""
        best = self.fit_best(names)
        if best.loss > MAX_LOSS_OF_ALL:
            return None
        sizes = sorted({min(size, len(names)) for size in (3, MAX_COLUMNS, MAX_EXACT_COLUMNS)})
        leading = [self.fit(best.model, best.columns[:size]) for size in sizes]
        least = min(fit.loss for fit in leading)
        # The tightest bound names all of a rule's columns; the looser one suffices for a suspect.
        for bound in (min(2 * least + MAX_EXACT_LOSS, near_perfect), near_perfect):
            if start := next((fit for fit in leading if fit.loss <= bound), None):
                fit = self.prune(start, bound)
                if len(fit.columns) <= MAX_COLUMNS or fit.loss <= MAX_EXACT_LOSS:
                    return fit
        return None

    def prune(self, fit: _SubsetFit, bound: float) -> _SubsetFit:
        """Leave out the columns that are not needed to stay within `bound`, weakest first."""
        needed = 0
        for name in fit.columns[:0:-1]:
            fewer = self.fit(fit.model, [other for other in fit.columns if other != name])
            if fewer.loss <= bound:
                fit = fewer
            elif (needed := needed + 1) >= MAX_COLUMNS:
                break
        return fit

    def is_significant(self, fit: _SubsetFit, candidates: int) -> bool:
        """Return whether there are too many independent rows for a lucky choice of columns."""
        independent = len(pd.DataFrame({"a": self.components, "b": self.target}).drop_duplicates())
        nats = entropy(np.bincount(self.target)) if self.has_classes else -np.log(MAX_LOSS_OF_ALL)
        return bool(
            independent * nats / 2 > len(fit.columns) * np.log(candidates) + MIN_EVIDENCE_NATS
        )

    @cached_property
    def _held_out_folds(self) -> list[Bools]:
        """Masks of the rows that each fit is scored on."""
        folds = [self.folds == fold for fold in np.unique(self.folds)]
        folds = [held_out for held_out in folds if len(np.unique(self.target[~held_out])) > 1]
        rarest = np.bincount(self.target).min() if self.has_classes else len(self.target)
        is_large = len(self.target) >= MIN_ROWS_FOR_HOLDOUT and rarest >= MIN_CLASS_ROWS
        return folds[-1:] if is_large else folds

    @cached_property
    def _ranks(self) -> dict[str, Floats]:
        """The columns as ranks. The forest draws its cuts uniformly, so skew would hurt it."""
        return {name: rankdata(table, axis=0) for name, table in self.columns.items()}

    def fit(self, model: ModelKind, names: list[str]) -> _SubsetFit:
        tables = [(self._ranks if model == "forest" else self.columns)[name] for name in names]
        owners = np.repeat(np.arange(len(names)), [table.shape[1] for table in tables])
        design = np.hstack(tables)
        scores = np.zeros((len(design), self.target.max() + 1 if self.has_classes else 1))
        importance, is_scored = np.zeros(len(names)), np.zeros(len(design), dtype=bool)
        for held_out in self._held_out_folds:
            scores[held_out], weights = self._predict(model, design, held_out, scores.shape[1])
            importance += np.bincount(owners, weights)
            is_scored |= held_out
        ranked = [names[place] for place in np.argsort(-importance, kind="stable")]
        return _SubsetFit(model, self._loss(scores[is_scored], self.target[is_scored]), ranked)

    def _predict(
        self, model: ModelKind, design: Floats, held_out: Bools, width: int
    ) -> tuple[Floats, Floats]:
        """Return the held-out rows' scores, and the importance of each column of the design."""
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        if model == "forest":
            forest = ExtraTreesClassifier if self.has_classes else ExtraTreesRegressor
            share = 1.0 if design.shape[1] <= MAX_EXACT_COLUMNS else 0.5
            estimator = forest(_TREES, max_features=share, min_samples_leaf=2, random_state=0)
        else:
            estimator = LogisticRegression(C=10, max_iter=50) if self.has_classes else Ridge(0.01)
        with warnings.catch_warnings():
            # The fit is rough on purpose, and its held-out loss shows how good it is.
            warnings.filterwarnings("ignore", "lbfgs failed to converge", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
            ignore_deprecation_of_c()
            estimator.fit(design[~held_out], self.target[~held_out])
        if model == "forest":
            weights = estimator.feature_importances_
        else:
            weights = (np.atleast_2d(estimator.coef_) ** 2).sum(axis=0) * design.var(axis=0)
        if not self.has_classes:
            return estimator.predict(design[held_out])[:, None], weights
        scores = np.zeros((held_out.sum(), width))
        scores[:, estimator.classes_] = estimator.predict_proba(design[held_out])
        return scores, weights

    def _loss(self, scores: Floats, target: Array) -> float:
        if len(np.unique(target)) < 2:
            return 1.0
        if not self.has_classes:
            return float(np.mean((scores[:, 0] - target) ** 2) / target.var())
        sizes = np.bincount(target, minlength=scores.shape[1])
        return 1 - float(compute_class_aucs(scores, target) @ sizes / len(target))


def _encode_number(values: Floats) -> Floats:
    missing = np.isnan(values)
    values = values / (
        np.abs(values[~missing]).max(initial=0.0) or 1.0
    )  # squares must not overflow
    filled = np.where(missing, 0.0 if missing.all() else np.nanmean(values), values)
    scaled = (filled - filled.mean()) / (filled.std() or 1.0)
    return np.column_stack([scaled, missing] if missing.any() else [scaled])


def _encode_levels(codes: Floats) -> Floats:
    levels, counts = np.unique(codes, return_counts=True)
    commonest = levels[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]
    return np.asarray(codes[:, None] == commonest, dtype=np.float64)
