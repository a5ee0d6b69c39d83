"""Payloads of a prompted classifier with a reject class, and references for their metrics."""

import numpy as np
from sklearn import metrics as sk

from testonce.metrics.classification.scope import answer_metrics, scope_metrics
from tests.metrics.payloads import random_classification

REJECT = "b"


def random_rejecting(rng, rows=120):
    causes = np.array([None, "unparsable answer", "HTTP 500"])
    failures = rng.choice(causes, rows, p=[0.8, 0.15, 0.05])
    return random_classification(rng, rows, size=4).with_failures(failures)


def rejecting_metrics():
    return {metric.name: metric for metric in (*scope_metrics(1, REJECT), *answer_metrics())}


def _of_labels(function):
    def reference(payload):
        columns = payload.columns()
        return function(columns["target"].astype(str), columns["prediction"].astype(str))

    return reference


REJECTING_REFERENCES = {
    "in_scope_accuracy": _of_labels(lambda t, p: sk.accuracy_score(t[t != REJECT], p[t != REJECT])),
    "out_of_scope_recall": _of_labels(lambda t, p: sk.recall_score(t == REJECT, p == REJECT)),
    "out_of_scope_precision": _of_labels(lambda t, p: sk.precision_score(t == REJECT, p == REJECT)),
    "unparsable_rate": lambda p: np.mean(p.failure == "unparsable answer"),
    "failure_rate": lambda p: np.mean(p.failure == "HTTP 500"),
}
