"""Declare the metrics of multilabel predictions.

The definitions are those of Zhang and Zhou (2014), and agree with scikit-learn's.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from testonce.core.outputs import Payload, take_rows
from testonce.core.types import Array, Bools, Floats, Ints
from testonce.metrics.base import (
    About,
    Logit,
    Metric,
    RowTest,
    UndefinedError,
    Wilson,
    apply_formula,
    mean_loss,
)
from testonce.metrics.classification.discrimination import (
    average_precision_by_class,
    roc_auc_by_class,
    tally_rankings,
)
from testonce.metrics.classification.predictions import (
    MIN_CONSTANT_ROWS,
    ClassificationPredictions,
    mean_of_defined,
    trials_of_mean,
)
from testonce.metrics.label_rates import (
    RATES,
    describe_partial_mean,
    macro_rate,
    pooled_rate,
    rates_by_label,
    tally_counts,
)
from testonce.metrics.tallies import Draws, Sums, Tally, mean, tally_of_mean, total_weight


def encode_set(labels: Iterable[str]) -> str:
    """Write a set of labels as a sorted JSON list, so that equal sets are equal texts.

    >>> encode_set(["joy", "anger", "joy"])
    '["anger", "joy"]'
    """
    return json.dumps(sorted(set(labels)), ensure_ascii=False)


def decode_sets(cells: Array) -> Array:
    """Return each text of `encode_set` as a list, shape (rows,). A missing one is empty."""
    codes, distinct = pd.factorize(cells)
    lists: list[list[str]] = [*map(json.loads, distinct), []]
    return np.fromiter((list(lists[code]) for code in codes), dtype=object, count=len(codes))


def list_labels(cells: Array) -> set[str]:
    """Return all labels in texts of `encode_set`, shape (rows,)."""
    return {label for cell in pd.factorize(cells)[1] for label in json.loads(cell)}


def to_mask(cells: Array, labels: Sequence[str]) -> Bools:
    """Tell which of `labels` each text of `encode_set` holds, shape (rows, labels)."""
    codes, distinct = pd.factorize(cells)
    places = {label: place for place, label in enumerate(labels)}
    mask = np.zeros((len(distinct) + 1, len(labels)), dtype=bool)
    for row, cell in zip(mask, distinct, strict=False):
        row[[places[label] for label in json.loads(cell) if label in places]] = True
    return np.asarray(mask[codes])


def from_mask(mask: Bools, labels: Sequence[str]) -> Array:
    """Write each row of a mask, shape (rows, labels), as `encode_set` does."""
    keys = np.array([row.tobytes() for row in np.packbits(mask, axis=1)], dtype=object)
    codes, names = pd.factorize(keys)[0], np.array(labels, dtype=object)
    firsts = np.unique(codes, return_index=True)[1]
    return np.asarray(np.array([encode_set(names[row]) for row in mask[firsts]], object)[codes])


@dataclass(frozen=True)
class MultilabelPredictions(Payload):
    """One system's label sets and scores beside the true sets.

    `target` and `prediction` hold texts of `encode_set`, shape (rows,). They may name further
    labels, such as one that only test rows have, and those count as errors.
    """

    labels: tuple[str, ...]
    target: Array
    prediction: Array
    scores: Floats | None = None
    """Each label's score, shape (rows, labels)."""
    probabilistic: bool = True
    thresholds: tuple[float, ...] = ()
    """The score from which each label is predicted, where that is known."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, positions: Ints) -> Self:
        """Return the rows at these positions, shape (taken,)."""
        return take_rows(self, positions)

    def columns(self) -> dict[str, Array]:
        """Return the columns to store in predictions.parquet, each of shape (rows,)."""
        columns = {"target": decode_sets(self.target), "prediction": decode_sets(self.prediction)}
        if self.scores is not None:
            columns |= {f"score_{name}": self.scores[:, i] for i, name in enumerate(self.labels)}
        return columns

    @cached_property
    def all_labels(self) -> tuple[str, ...]:
        """`labels`, and then any others that these rows name."""
        named = list_labels(self.target) | list_labels(self.prediction)
        return (*self.labels, *sorted(named.difference(self.labels)))

    @cached_property
    def truth(self) -> Bools:
        """Which labels are true, shape (rows, all labels)."""
        return to_mask(self.target, self.all_labels)

    @cached_property
    def predicted(self) -> Bools:
        """Which labels are predicted, shape (rows, all labels)."""
        return to_mask(self.prediction, self.all_labels)

    def of_label(self, index: int) -> ClassificationPredictions:
        """Return the predictions of one of `labels`, as those of a binary classifier."""
        scores = None if self.scores is None else self.scores[:, index]
        return ClassificationPredictions(
            (f"not {self.labels[index]}", self.labels[index]),
            self.truth[:, index].astype(np.intp),
            self.predicted[:, index].astype(np.intp),
            None if scores is None else np.column_stack([1 - scores, scores]),
            self.probabilistic,
            positive=1,
        )


def _require_scores(payload: MultilabelPredictions) -> Floats:
    """Return the scores, shape (rows, labels), or raise `UndefinedError`."""
    if payload.scores is None:
        raise UndefinedError("the system gives no scores")
    return payload.scores


def _is_constant(payload: MultilabelPredictions) -> bool:
    if payload.scores is None or len(payload) < MIN_CONSTANT_ROWS:
        return False
    return bool((payload.scores == payload.scores[0]).all())


def _tally_decisions(payload: MultilabelPredictions, weights: Floats) -> Sums:
    """Tally TP, FN and FP, for totals of shape (3, all labels, resamples)."""
    truth, predicted = payload.truth, payload.predicted
    return tally_counts(np.stack([truth & predicted, truth & ~predicted, ~truth & predicted], 1))


def _tally_row_f1(payload: MultilabelPredictions, weights: Floats) -> Sums:
    """Tally the rows with an F1, their sum of it, and all rows: shape (3, resamples)."""
    sizes = payload.truth.sum(axis=1) + payload.predicted.sum(axis=1)
    f1 = 2 * (payload.truth & payload.predicted).sum(axis=1) / np.maximum(sizes, 1)
    return Sums.of_columns(np.column_stack([sizes > 0, f1, np.ones(len(f1))]))


def _describe_empty_rows(totals: Floats) -> str | None:
    """Say what the totals of `_tally_row_f1`, shape (3, 1), leave out."""
    if (share := 1 - totals[0, 0] / totals[2, 0]) < 1e-9:
        return None
    return f"without the {share:.1%} of rows that have no true and no predicted label"


def _tally_hamming(payload: MultilabelPredictions, weights: Floats) -> Sums:
    """Tally all decisions and the wrong ones, for totals of shape (2, resamples)."""
    wrong = (payload.truth != payload.predicted).sum(axis=1)
    return Sums.of_columns(np.column_stack([np.full(len(wrong), len(payload.labels)), wrong]))


def _tally_lrap(payload: MultilabelPredictions, weights: Floats) -> Sums:
    """Tally each row's average precision. A label without a score is ranked last."""
    from scipy.stats import rankdata

    scores, truth = _require_scores(payload), payload.truth
    unscored = ((0, 0), (0, truth.shape[1] - scores.shape[1]))
    places = rankdata(np.pad(-scores, unscored, constant_values=np.inf), "max", axis=1)
    among_true = rankdata(np.where(truth, places, np.inf), "max", axis=1)
    counts = truth.sum(axis=1)
    precisions = (truth * among_true / places).sum(axis=1) / np.maximum(counts, 1)
    return tally_of_mean(np.where(counts > 0, precisions, 1.0))


def _squared_errors(payload: MultilabelPredictions) -> Floats:
    """Return each row's mean squared error over the labels, shape (rows,)."""
    scores = _require_scores(payload)
    if not payload.probabilistic:
        raise UndefinedError("the scores rank the rows, but are not probabilities")
    return np.asarray(((scores - payload.truth[:, : scores.shape[1]]) ** 2).mean(axis=1))


@dataclass(frozen=True)
class _LabelRankings:
    """The tallies of each label's ranking of the rows."""

    by_label: list[Tally]

    def totals(self, draws: Draws) -> Floats:
        """Return the totals of `tally_rankings`, shape (4, labels, resamples)."""
        return np.concatenate([tally.totals(draws) for tally in self.by_label], axis=1)


def _tally_label_rankings(payload: MultilabelPredictions, weights: Floats) -> _LabelRankings:
    """Sort the rows once for each label. `weights` has the shape (rows,)."""
    labels = range(_require_scores(payload).shape[1])
    return _LabelRankings([tally_rankings(payload.of_label(label), weights) for label in labels])


def _list_rates() -> Iterator[Metric[MultilabelPredictions]]:
    micro = About(
        "The metric of TP, FP and FN, each summed over all rows and labels.",
        "Every assignment of a label matters alike.",
        "Common labels decide it, so it hides those that are never found.",
    )
    macro = About(
        "The plain mean over the labels for which the metric is defined.",
        "Every label matters alike, however rare.",
        "A label of a few rows moves it as much as a common one. `precision_macro` leaves out "
        "labels that are never predicted.",
    )
    for rate in reversed(RATES):
        name, title = f"{rate.name}_micro", f"{rate.title} (micro)"
        yield pooled_rate(rate, _tally_decisions, name=name, title=title, noun="label", about=micro)
        yield macro_rate(rate, _tally_decisions, noun="label", about=macro)


def _list_row_metrics() -> Iterator[Metric[MultilabelPredictions]]:
    yield Metric(
        name="f1_samples",
        title="F1 (per row)",
        higher_is_better=True,
        tally=_tally_row_f1,
        formula=mean,
        undefined="no label is true or predicted",
        remark=_describe_empty_rows,
        interval=Wilson(total_weight),
        about=About(
            "The mean of each row's F1 between its true and its predicted labels.",
            "Each row is served on its own, as a set of tags is.",
            "A row with no true and no predicted label has no F1, and is left out. scikit-learn "
            "does that with `zero_division=np.nan`, and by default counts it as 0.",
        ),
    )
    yield Metric(
        name="subset_accuracy",
        title="Subset accuracy",
        higher_is_better=True,
        tally=lambda payload, _: tally_of_mean(payload.target == payload.prediction),
        formula=mean,
        interval=Wilson(total_weight, binomial=True),
        row_test=RowTest("McNemar", lambda p: [1.0 * (p.target == p.prediction)]),
        about=About(
            "The share of rows whose predicted labels are exactly the true ones.",
            "A row with any error has to be done again.",
            "One wrong label of twenty counts as much as twenty.",
        ),
    )
    yield Metric(
        name="hamming_loss",
        title="Hamming loss",
        higher_is_better=False,
        tally=_tally_hamming,
        formula=mean,
        interval=Wilson(total_weight),
        about=About(
            "The share of wrong decisions among all rows and labels.",
            "A missed label and a wrong one cost alike.",
            "Where labels are rare, predicting none scores nearly 0.",
        ),
    )


def _list_score_metrics() -> Iterator[Metric[MultilabelPredictions]]:
    yield Metric(
        name="lrap",
        title="Label ranking average precision",
        higher_is_better=True,
        needs=frozenset({"scores"}),
        tally=_tally_lrap,
        formula=mean,
        interval=Wilson(total_weight),
        about=About(
            "For each true label, the share of true ones among the labels that score at least as "
            "high; averaged in each row, and then over the rows.",
            "A person picks from the best-scored labels.",
            "A row with no true label scores 1, as in scikit-learn.",
        ),
    )
    roc_auc: Metric[MultilabelPredictions] = Metric(
        name="roc_auc_macro",
        title="ROC-AUC (macro)",
        higher_is_better=True,
        needs=frozenset({"scores"}),
        tally=_tally_label_rankings,
        formula=lambda totals: mean_of_defined(roc_auc_by_class(totals)),
        undefined="no label is true for some rows and false for others",
        remark=lambda t: describe_partial_mean(apply_formula(roc_auc_by_class, t), "label"),
        interval=Logit(lambda totals: trials_of_mean(np.minimum(totals[2], totals[3]))),
        is_exact=_is_constant,
        about=About(
            "The plain mean of each label's ROC-AUC.",
            "To compare systems before thresholds are chosen.",
            "For a rare label, it can be high while most of the top rows are wrong.",
        ),
    )
    yield roc_auc
    yield replace(
        roc_auc,
        name="average_precision_macro",
        title="Average precision (macro)",
        formula=lambda totals: mean_of_defined(average_precision_by_class(totals)),
        undefined="no label is true",
        remark=lambda t: describe_partial_mean(
            apply_formula(average_precision_by_class, t), "label"
        ),
        interval=Logit(lambda totals: trials_of_mean(totals[2])),
        is_exact=None,
        about=About(
            "The plain mean of each label's average precision, also known as mAP.",
            "Labels are rare, and the rows that score highest get used.",
            "Chance level is the labels' mean prevalence, so datasets do not compare.",
        ),
    )
    yield mean_loss(
        _squared_errors,
        name="brier",
        title="Brier score",
        upper=1.0,
        needs="probabilities",
        about=About(
            "The mean squared error of the probabilities, over all rows and labels.",
            "The probabilities are used as such.",
            "Where labels are rare, it is small for any model.",
        ),
    )


def multilabel_metrics(labels: Sequence[str]) -> dict[str, Metric[MultilabelPredictions]]:
    """Declare the metrics of predictions with these labels, by name.

    >>> sets = np.array(['["a", "b"]', '["b"]', "[]"], dtype=object)
    >>> payload = MultilabelPredictions(("a", "b"), target=sets, prediction=sets[[1, 1, 2]])
    >>> multilabel_metrics(["a", "b"])["f1_micro"].value(payload)
    0.8
    """
    by_label = About(
        "The metric of that label alone.",
        "To find the labels that fail, or to guard a costly one.",
        "Among many labels, the worst is partly bad luck: read its interval.",
    )
    declared = [
        *_list_rates(),
        *_list_row_metrics(),
        *_list_score_metrics(),
        *rates_by_label(labels, _tally_decisions, one_a_row=True, about=by_label),
    ]
    return {metric.name: metric for metric in declared}
