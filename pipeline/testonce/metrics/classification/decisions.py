"""Declare the metrics of predicted classes: precision, recall, F1, accuracy and the like.

Their totals are those of `tally_decisions`: TP, FN and FP, shape (3, classes, resamples).

For the rates and their macro and micro averages, see Sokolova and Lapalme (2009). The F-score goes
back to van Rijsbergen (1979), and balanced accuracy is as in Brodersen et al. (2010). The Matthews
(1975) correlation takes Gorodkin's (2004) form for many classes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from testonce.core.types import Floats
from testonce.metrics.base import About, Formula, Metric, RowTest, Wilson, apply_formula
from testonce.metrics.classification.predictions import (
    ClassificationPredictions,
    describe_undefined_classes,
    is_constant,
    mean_of_defined,
    tally_decisions,
    trials_of_mean,
)
from testonce.metrics.tallies import mean, tally_of_mean, total_weight


@dataclass(frozen=True, kw_only=True)
class Rate:
    """A function of one class's TP, FN and FP, from which several metrics are declared."""

    name: str
    title: str
    formula: Callable[[Floats, Floats, Floats], Floats]
    trials: Callable[[Floats, Floats, Floats], Floats]
    undefined: str
    """The reason for having no value, with `{}` for the class."""
    binomial: bool = True
    jaccard: bool = False
    about: About

    def of_class(self, index: int, label: str) -> Metric[ClassificationPredictions]:
        """Declare the rate of one class against the rest."""
        return Metric(
            name=self.name,
            title=self.title,
            higher_is_better=True,
            tally=tally_decisions,
            formula=lambda totals: self.formula(*totals[:, index]),
            undefined=self.undefined.format(repr(label)),
            interval=Wilson(
                lambda totals: self.trials(*totals[:, index]), self.binomial, self.jaccard
            ),
            is_exact=is_constant if self is RECALL else None,
            row_test=_mcnemar_test(index, index) if self is RECALL else None,
            about=self.about,
        )

    def averaged(
        self, how: str, weights: Formula, about: About
    ) -> Metric[ClassificationPredictions]:
        """Declare the rate's mean over classes. `weights` gives their weights from the totals."""

        def by_class(totals: Floats) -> Floats:
            return self.formula(*totals)

        return Metric(
            name=f"{self.name}_{how}",
            title=f"{self.title} ({how})",
            higher_is_better=True,
            tally=tally_decisions,
            formula=lambda totals: mean_of_defined(by_class(totals), weights(totals)),
            undefined="it is undefined for every class that occurs",
            remark=lambda totals: describe_undefined_classes(apply_formula(by_class, totals)),
            interval=Wilson(
                lambda totals: trials_of_mean(self.trials(*totals), weights(totals)),
                jaccard=self.jaccard,
            ),
            about=about,
        )


def _mcnemar_test(among: int, predicted: int) -> RowTest[ClassificationPredictions]:
    """Return McNemar's test for the share of the true class `among` that gets one prediction."""
    return RowTest("McNemar", lambda p: [1.0 * (p.prediction[p.target == among] == predicted)])


PRECISION = Rate(
    name="precision",
    title="Precision",
    formula=lambda tp, fn, fp: tp / (tp + fp),
    trials=lambda tp, fn, fp: tp + fp,
    undefined="no row is predicted as {}",
    about=About(
        "TP / (TP + FP): the share of flagged rows that are positive.",
        "A false alarm is costly.",
        "Flagging only the surest row makes it perfect. It falls as positives get rarer.",
    ),
)

RECALL = Rate(
    name="recall",
    title="Recall",
    formula=lambda tp, fn, fp: tp / (tp + fn),
    trials=lambda tp, fn, fp: tp + fn,
    undefined="no row is truly {}",
    about=About(
        "TP / (TP + FN): the share of positives that are flagged.",
        "A miss is costly.",
        "Flagging every row makes it perfect.",
    ),
)

F1 = Rate(
    name="f1",
    title="F1",
    formula=lambda tp, fn, fp: 2 * tp / (2 * tp + fn + fp),
    trials=lambda tp, fn, fp: tp + fn + fp,
    undefined="no row is truly {0} or predicted as {0}",
    jaccard=True,
    about=About(
        "2 TP / (2 TP + FP + FN): the harmonic mean of precision and recall.",
        "Positives are rare, and nothing is known of the costs.",
        "It ignores true negatives, and changes with prevalence and with which class is positive.",
    ),
)


def fbeta(beta: float) -> Rate:
    """Return the F-score in which recall counts `beta` times as much as precision."""
    recall_share = beta**2 / (1 + beta**2)

    def denominator(tp: Floats, fn: Floats, fp: Floats) -> Floats:
        return tp + recall_share * fn + (1 - recall_share) * fp

    return Rate(
        name="fbeta",
        title=f"F{beta:g}",
        formula=lambda tp, fn, fp: tp / denominator(tp, fn, fp),
        # One error moves it by at most the larger share, as if there were that many more trials.
        trials=lambda tp, fn, fp: denominator(tp, fn, fp) / max(recall_share, 1 - recall_share),
        undefined=F1.undefined,
        binomial=False,
        about=About(
            "(1 + β²) TP / ((1 + β²) TP + β² FN + FP), with β from `metrics.beta`.",
            "Recall matters more than precision (β above 1), or less (below 1).",
            "β is not a ratio of costs. Where costs are known, use `expected_cost`.",
        ),
    )


def binary_rates(
    classes: Sequence[str], positive: int, beta: float
) -> Iterator[Metric[ClassificationPredictions]]:
    """Declare precision, recall, specificity, NPV, FPR, FNR, F1 and F-beta for two classes."""
    negative = 1 - positive
    precision, recall, f1, f_beta = (
        rate.of_class(positive, classes[positive]) for rate in (PRECISION, RECALL, F1, fbeta(beta))
    )
    specificity = replace(
        RECALL.of_class(negative, classes[negative]),
        name="specificity",
        title="Specificity",
        about=About(
            "TN / (TN + FP): the share of negatives that are left alone.",
            "Beside recall, to describe a test whatever the prevalence.",
            "Where positives are rare, 0.99 can still mean that most alarms are false.",
        ),
    )
    yield from (precision, recall, specificity)
    yield replace(
        PRECISION.of_class(negative, classes[negative]),
        name="npv",
        title="Negative predictive value",
        about=About(
            "TN / (TN + FN): the share of unflagged rows that are negative.",
            "The model is used to rule cases out.",
            "Where positives are rare, it is high for any model.",
        ),
    )
    yield replace(
        specificity,
        name="fpr",
        title="False positive rate",
        higher_is_better=False,
        formula=lambda totals: 1 - specificity.formula(totals),
        row_test=_mcnemar_test(negative, positive),
        about=About(
            "FP / (FP + TN), or 1 − specificity.",
            "To compare the burden of false alarms between groups.",
            "It is not the share of alarms that are false, which is 1 − precision.",
        ),
    )
    yield replace(
        recall,
        name="fnr",
        title="False negative rate",
        higher_is_better=False,
        formula=lambda totals: 1 - recall.formula(totals),
        row_test=_mcnemar_test(positive, negative),
        about=About(
            "FN / (FN + TP), or 1 − recall.",
            "To compare misses between groups.",
            "Flagging every row makes it 0.",
        ),
    )
    yield from (f1, f_beta)


_ABOUT_MACRO = About(
    "The plain mean over the classes for which the metric is defined.",
    "Every class matters alike, however rare.",
    "A class of a few rows moves it as much as a large one. `precision_macro` leaves out classes "
    "that are never predicted, so read it beside `recall_macro`.",
)
_ABOUT_MICRO = About(
    "The metric of the counts pooled over classes. With one label a row, it equals accuracy.",
    "To compare with work that reports it.",
    "Large classes decide it.",
)
_ABOUT_WEIGHTED = About(
    "The mean over the classes for which the metric is defined, weighted by their true rows.",
    "Classes matter in proportion to their size.",
    "It hides failure on rare classes.",
)
_ABOUT_PER_CLASS = About(
    "The metric with that class as positive and all others as negative.",
    "To find the classes that fail, or to guard a costly one.",
    "Among many classes, the worst is partly bad luck: read its interval.",
)


def _macro_average(rate: Rate) -> Metric[ClassificationPredictions]:
    metric = rate.averaged("macro", lambda _: np.ones(1), _ABOUT_MACRO)
    return replace(metric, is_exact=is_constant) if rate is RECALL else metric


def averaged_rates(
    accuracy: Metric[ClassificationPredictions], beta: float
) -> Iterator[Metric[ClassificationPredictions]]:
    """Declare the macro, micro and weighted averages of precision, recall, F1 and F-beta."""
    for rate in (PRECISION, RECALL, F1, fbeta(beta)):
        yield _macro_average(rate)
        yield replace(
            accuracy, name=f"{rate.name}_micro", title=f"{rate.title} (micro)", about=_ABOUT_MICRO
        )
        yield rate.averaged("weighted", lambda totals: RECALL.trials(*totals), _ABOUT_WEIGHTED)


def per_class_rates(classes: Sequence[str]) -> Iterator[Metric[ClassificationPredictions]]:
    """Declare each class's precision, recall and F1, under names such as `recall/LABEL`."""
    for rate in (PRECISION, RECALL, F1):
        for index, label in enumerate(classes):
            yield replace(
                rate.of_class(index, label),
                name=f"{rate.name}/{label}",
                title=f"{rate.title} of {label}",
                about=_ABOUT_PER_CLASS,
            )


def _row_count(totals: Floats) -> Floats:
    """Count the rows from the totals, shape (resamples,)."""
    tp, fn, _ = totals
    return np.asarray((tp + fn).sum(axis=0))


def _matthews(totals: Floats) -> Floats:
    """Compute the Matthews correlation from the totals, shape (resamples,)."""
    tp, fn, fp = totals
    true, predicted = tp + fn, tp + fp
    covariance = tp.sum(axis=0) * _row_count(totals) - (true * predicted).sum(axis=0)
    # Written so that a single class gives exactly 0, whatever the rounding of the weights.
    spreads = [(side * (side.sum(axis=0) - side)).sum(axis=0) for side in (true, predicted)]
    # Rows without an answer are a predicted class of their own.
    unanswered = (fn - fp).sum(axis=0)
    spreads[1] += 2 * predicted.sum(axis=0) * unanswered * (unanswered > 1e-9 * fn.sum(axis=0))
    return np.asarray(covariance / np.sqrt(spreads[0] * spreads[1]))


def _matthews_trials(totals: Floats) -> Floats:
    """Compute how many trials the Matthews correlation is worth, shape (resamples,).

    An error moves it by 2 / n with two equal classes, and by little over 1 / n with many.
    """
    rows = totals.sum(axis=0)
    return np.asarray(trials_of_mean(rows) * np.maximum(1, 2 - 2 / (rows > 0).sum(axis=0)))


ACCURACY: Metric[ClassificationPredictions] = Metric(
    name="accuracy",
    title="Accuracy",
    higher_is_better=True,
    tally=tally_decisions,
    formula=lambda totals: totals[0].sum(axis=0) / _row_count(totals),
    interval=Wilson(_row_count, binomial=True),
    row_test=RowTest("McNemar", lambda p: [1.0 * (p.prediction == p.target)]),
    about=About(
        "The share of rows that are predicted right.",
        "Classes are of similar size, and all errors cost alike.",
        "At 1% prevalence, never flagging anything scores 0.99.",
    ),
)

BALANCED_ACCURACY = replace(
    _macro_average(RECALL),
    name="balanced_accuracy",
    title="Balanced accuracy",
    about=About(
        "The mean recall of the classes that occur.",
        "Classes differ in size, and each matters alike.",
        "It can be high while nearly every alarm for a rare class is false.",
    ),
)

MCC: Metric[ClassificationPredictions] = Metric(
    name="mcc",
    title="Matthews correlation",
    higher_is_better=True,
    bounds=(-1.0, 1.0),
    tally=tally_decisions,
    formula=_matthews,
    undefined="the truth or the predictions have only one class",
    interval=Wilson(_matthews_trials),
    about=About(
        "The correlation between true and predicted classes; 0 is chance.",
        "One number has to reflect every cell of the confusion matrix.",
        "It changes with prevalence, and is undefined for a model that always says the same.",
    ),
)


def selection_rate(positive: int) -> Metric[ClassificationPredictions]:
    """Declare the share of rows that are predicted positive."""
    return Metric(
        name="selection_rate",
        title="Selection rate",
        higher_is_better=None,
        tally=tally_decisions,
        formula=lambda totals: (totals[0, positive] + totals[2, positive]) / _row_count(totals),
        interval=Wilson(_row_count, binomial=True),
        row_test=RowTest("McNemar", lambda p: [1.0 * ((p.prediction == positive) & ~p.unanswered)]),
        about=About(
            "The share of rows that are predicted positive.",
            "To size a workload, or to check demographic parity.",
            "It says nothing of whether the right rows are selected.",
        ),
    )


def expected_cost(costs: Floats) -> Metric[ClassificationPredictions]:
    """Declare the mean cost of a row, for `costs` of shape (true classes, predicted classes).

    See Elkan (2001).
    """
    return Metric(
        name="expected_cost",
        title="Expected cost",
        higher_is_better=False,
        bounds=(float(costs.min()), float(costs.max())),
        tally=lambda p, _: tally_of_mean(costs[p.target, p.prediction]),
        formula=mean,
        interval=Wilson(total_weight),
        about=About(
            "The mean cost a row, from `costs`. It lies between the least and the greatest cost, "
            "and is below 0 where the gains outweigh the costs.",
            "The costs of errors are known, even roughly.",
            "It holds only at the prevalence of these rows; see `metrics.prevalence`.",
        ),
    )
