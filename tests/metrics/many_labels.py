"""Random multilabel and tagging predictions, with scikit-learn and seqeval as references."""

import numpy as np
from seqeval import metrics as seqeval
from sklearn import metrics as sk

from testonce.metrics.multilabel import MultilabelPredictions, from_mask
from testonce.metrics.tagging import TaggingPredictions

LABELS = ("a", "b", "c", "d")
TYPES = ("TYPE", "creative-work")


def random_multilabel(rng, rows=120, tied=False):
    truth = rng.random((rows, len(LABELS))) < [0.5, 0.3, 0.2, 0.15]
    scores = 1 / (1 + np.exp(1.2 - 2 * truth - rng.normal(size=truth.shape)))
    scores = scores.round(1) if tied else scores
    return MultilabelPredictions(
        LABELS, from_mask(truth, LABELS), from_mask(scores >= 0.5, LABELS), scores
    )


def multilabel_reference(name, p, weights=None):
    options = {"sample_weight": weights}
    rate, _, label = name.partition("/")
    rate, _, average = rate.partition("_")
    if rate in ("precision", "recall", "f1"):
        values = getattr(sk, f"{rate}_score")(
            p.truth, p.predicted, average=average or None, zero_division=np.nan, **options
        )
        return values[LABELS.index(label)] if label else values
    if name == "brier":
        pairs = zip(p.truth.T, p.scores.T, strict=True)
        return np.mean([sk.brier_score_loss(*pair, **options) for pair in pairs])
    function, second = {
        "subset_accuracy": (sk.accuracy_score, p.predicted),
        "hamming_loss": (sk.hamming_loss, p.predicted),
        "lrap": (sk.label_ranking_average_precision_score, p.scores),
        "roc_auc_macro": (sk.roc_auc_score, p.scores),
        "average_precision_macro": (sk.average_precision_score, p.scores),
    }[name]
    return function(p.truth, second, **options)


def random_tagging(rng, rows=120, positions="BI", scheme=None):
    """Tags in any order, so that many entities are not well formed."""
    tags = ["O", "O", *(f"{position}-{kind}" for position in positions for kind in TYPES)]
    true = [rng.choice(tags, rng.integers(1, 9)) for _ in range(rows)]
    noisy = [np.where(rng.random(len(t)) < 0.2, rng.choice(tags, len(t)), t) for t in true]
    sides = (np.array([" ".join(each) for each in side], dtype=object) for side in (true, noisy))
    return TaggingPredictions(TYPES, *sides, scheme)


def tagging_reference(name, p, **mode):
    true, predicted = ([tags.split() for tags in side] for side in (p.target, p.prediction))
    if name == "token_accuracy":
        return seqeval.accuracy_score(true, predicted)
    if name == "sentence_accuracy":
        entities = seqeval.sequence_labeling.get_entities
        return np.mean([entities(a) == entities(b) for a, b in zip(true, predicted, strict=True)])
    report = seqeval.classification_report(
        true, predicted, output_dict=True, zero_division=0, **mode
    )
    rate, _, kind = name.removesuffix("_macro").partition("/")
    row = kind or ("macro avg" if name.endswith("_macro") else "micro avg")
    return report[row]["f1-score" if rate == "f1" else rate]
