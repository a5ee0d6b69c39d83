"""How a classifier's answers are read. Probing depends on the task through this module alone."""

import numpy as np
import pandas as pd

from testonce.core.arrays import Array, Bools, Floats
from testonce.data.labels import folded
from testonce.metrics.classified import Classified

Answers = Classified


def same_decision(answers: Answers, reference: Answers) -> Bools:
    return np.equal(answers.prediction, reference.prediction)


def correct(answers: Answers) -> Bools:
    return np.equal(answers.prediction, answers.target)


def matching_targets(answers: Answers, written: pd.Series) -> pd.Series:
    """Labels from another file as the model spells them; missing where it has no such class."""
    loosely = {folded(name): name for name in answers.classes}
    known = {label: loosely.get(folded(label)) for label in written.dropna().unique()}
    return written.map(known | {name: name for name in answers.classes}).astype("str")


def decision_names(answers: Answers) -> Array:
    return np.array(answers.classes, dtype=object)[answers.prediction]


def lead(answers: Answers, reference: Answers) -> Floats:
    """How far the score of `reference`'s decision is ahead of the best other one."""
    if answers.scores is None:
        return same_decision(answers, reference).astype(np.float64)
    chosen = np.arange(len(answers)), reference.prediction
    others = answers.scores.copy()
    others[chosen] = -np.inf
    return np.asarray(answers.scores[chosen] - others.max(axis=1))


def support(answers: Answers, reference: Answers) -> Floats:
    """How strongly each answer backs `reference`'s decision, in the unit of `support_name`."""
    if answers.scores is None or not answers.probabilistic:
        return lead(answers, reference)
    return answers.scores[np.arange(len(answers)), reference.prediction]


def support_name(answers: Answers) -> str:
    if answers.scores is None:
        return "rate of the same decision"
    return "probability of the decision" if answers.probabilistic else "margin of the decision"


def confidence(answers: Answers) -> Floats | None:
    """The largest probability, or the gap between the two best scores. None without scores."""
    if answers.scores is None:
        return None
    ranked = np.sort(answers.scores, axis=1)
    return ranked[:, -1] if answers.probabilistic else ranked[:, -1] - ranked[:, -2]


def signal(answers: Answers) -> Floats:
    """The model's output as numbers, a row each, for finding what varies with it."""
    if answers.scores is None:
        return np.eye(len(answers.classes))[answers.prediction]
    return answers.scores
