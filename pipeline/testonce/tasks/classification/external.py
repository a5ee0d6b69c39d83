"""Read and check a classifier's labels and scores that were computed elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Bools, Floats, Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import match_labels, normalise_label
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.runtime.decisions import UNKNOWN_CLASS_MARGIN, ClassHead, ScoreKind
from testonce.runtime.system import with_both_classes
from testonce.splitting.base import TRAIN

_SUM_TOLERANCE = 0.011  # what probabilities written to two decimals can lose
_RANGE_TOLERANCE = 1e-6  # how far single-precision arithmetic can take a probability beyond 0 or 1


def find_extra_classes(
    external: PredictionTable, truth: Sequence[str], rows: Ints
) -> tuple[list[str], list[str]]:
    """Return the labels that are predicted or scored but never true, and warnings about them."""
    table = external.table
    positions = np.concatenate([repeat[rows] for repeat in external.seeds.values()])
    warnings = []
    extra: dict[str, str] = {}
    for system in external.systems:
        scored = match_labels(system.scores or {}, truth)
        extra |= {normalise_label(label): label for label, code in scored.items() if code < 0}
        if system.prediction is None:
            continue
        predicted = read_as_text(table, system.prediction).iloc[np.sort(positions)].dropna()
        firsts = predicted.drop_duplicates()
        unknown = firsts[[code < 0 for code in match_labels(firsts, truth).values()]]
        if unknown.empty:
            continue
        where, label = table.where(unknown.index[0]), unknown.iloc[0]
        message = f"{where}: {system.prediction!r} predicts {label!r}, which the truth never has"
        stays_binary = len(truth) == 2 and (system.score or external.settings.positive) is not None
        if stays_binary or (len(unknown) == len(firsts) and len(truth) > 1):
            raise InputError(
                f"{message}: it has {quote_names(truth)}. Use those, or give scores in data.score."
            )
        warnings.append(f"{message}. It counts as a class of its own.")
        extra |= {normalise_label(label): label for label in unknown}
    return list(extra.values()), warnings


def read_decisions(
    external: PredictionTable, column: str, classes: Sequence[str], positions: Ints
) -> Ints:
    """Read a column of predicted labels as positions among the classes."""
    written = read_as_text(external.table, column).iloc[positions]
    external.require(written.notna().to_numpy(), positions, f"{column!r} is empty")
    codes, labels = pd.factorize(written)
    known = np.array([*match_labels(labels, classes).values()], dtype=np.intp)[codes]
    external.require(
        known >= 0, positions, f"{column!r} is none of the labels {quote_names(classes)}"
    )
    return known


def find_score_columns(
    system: SystemColumns, classes: Sequence[str], reject: int | None = None
) -> list[str]:
    """Return a system's score columns: one for each class in order, or the positive class's.

    The class `reject` needs none.
    """
    if system.scores is None:
        if system.score is not None and len(classes) > 2:
            raise InputError(
                f"There are {len(classes)} classes, so data.score must be the prefix of a column "
                f"for each, as p_ is of p_{classes[0]}."
            )
        return [] if system.score is None else [system.score]
    by_code = {
        code: system.scores[label] for label, code in match_labels(system.scores, classes).items()
    }
    if lacking := [label for code, label in enumerate(classes) if code not in {*by_code, reject}]:
        raise InputError(
            f"data.score has no column for the labels {quote_names(lacking)}, only "
            f"{quote_names(system.scores.values())}. Add one for each."
        )
    return [by_code[code] for code in range(len(classes)) if code in by_code]


def in_unit_range(scores: Floats) -> Bools:
    """Return whether each score can be a probability, allowing for floating-point error."""
    return (scores >= -_RANGE_TOLERANCE) & (scores <= 1 + _RANGE_TOLERANCE)


def read_scores(
    external: PredictionTable, columns: list[str], positions: Ints
) -> tuple[Floats, ScoreKind]:
    """Read scores as an array of shape (n_rows, n_classes), and say which kind they are."""
    scores = np.column_stack([external.numbers(name, positions) for name in columns])
    if not in_unit_range(scores).all():
        return with_both_classes(scores, "margins"), "margins"
    scores = scores.clip(0, 1)
    if len(columns) > 1:
        sums_to_one = np.abs(scores.sum(axis=1) - 1) <= _SUM_TOLERANCE * np.sqrt(len(columns) / 2)
        external.require(sums_to_one, positions, "the probabilities do not sum to 1")
    return with_both_classes(scores, "probabilities"), "probabilities"


def inspect_binary_scores(
    external: PredictionTable, rows: Rows, config: Config, classes: Sequence[str], why_positive: str
) -> dict[str, Any]:
    """Check the scores of two classes, and return what they add to the task's problem."""
    if why_positive.startswith("the "):  # neither the labels' words nor data.positive say so
        _check_guessed_positive(external, rows, classes, why_positive)
    if rows.given is not None or config.decision.threshold is not None:
        return {}
    thresholds = _thresholds_by_prevalence(external, rows, classes[1])
    return {"thresholds": thresholds} if thresholds else {}


def warn_of_scores(payload: ClassificationPredictions, auc: float | None) -> list[str]:
    """Warn of binary scores that belong to the other class, or lie on another scale."""
    if payload.positive is None or auc is None:
        return []
    warnings = []
    if _ranks_backwards(auc, payload.target == 1):
        warnings.append(
            f"The scores rank the wrong way (ROC-AUC {auc:.2f}). They are read as those of "
            f"{payload.classes[1]!r}: if they are not, set data.positive."
        )
    if not payload.probabilistic and np.ptp(payload.prediction) == 0:
        warnings.append(
            "Every row gets the same decision. Set decision.threshold on the scores' scale."
        )
    return warnings


def _ranks_backwards(auc: float, is_positive: Bools) -> bool:
    """Return whether a ROC-AUC lies further below 0.5 than noise explains."""
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    return bool(auc < 0.5 - 3 * np.sqrt((len(is_positive) + 1) / (12 * positives * negatives)))


def _check_guessed_positive(
    external: PredictionTable, rows: Rows, classes: Sequence[str], why: str
) -> None:
    """Raise if every system's scores belong to the first class, not to the guessed second."""
    if rows.given is not None:
        rows = rows.take(np.flatnonzero(rows.given != TRAIN))  # training rows need no scores
    is_positive = rows.target == classes[1]
    columns = [system.score for system in external.systems if system.score is not None]
    if not columns or is_positive.all() or not is_positive.any():
        return
    areas = [
        roc_auc_score(is_positive, external.numbers(column, rows.positions)) for column in columns
    ]
    if _ranks_backwards(max(areas), is_positive):
        raise InputError(
            f"{columns[0]!r} looks like the score of {classes[0]!r}. For {classes[1]!r}, which was "
            f"taken as positive because it is {why}, its ROC-AUC is {areas[0]:.2f}. Name the class "
            f"that a high score stands for in data.positive: {classes[0]!r} or {classes[1]!r}."
        )


def _thresholds_by_prevalence(
    external: PredictionTable, rows: Rows, positive: str
) -> dict[str, float]:
    """Find a threshold for each system whose scores have none, such as points from 300 to 850.

    Neither 0.5 nor 0 divides those. The threshold flags as many rows as are positive.
    """
    share, thresholds = np.mean(rows.target == positive), {}
    for system in external.systems:
        if system.score is None or system.prediction is not None:
            continue
        positions = np.concatenate([repeat[rows.positions] for repeat in external.seeds.values()])
        scores = np.sort(external.numbers(system.score, positions))
        if 0 <= scores[0] < scores[-1] and not in_unit_range(scores).all():
            lowest_flagged = scores[-max(1, round(share * len(scores)))]
            # Where many rows tie at the lowest score, they would all be flagged.
            thresholds[system.name] = float(max(lowest_flagged, scores[scores > scores[0]][0]))
    return thresholds


def describe_thresholds(thresholds: dict[str, float]) -> str:
    """Describe in words the thresholds that were set by prevalence."""
    cuts = ", ".join(f"{threshold:g} for {name!r}" for name, threshold in thresholds.items())
    return f"positive from {cuts}, which flags about as many rows as are positive"


def align_scores(output: pd.DataFrame, head: ClassHead, classes: tuple[str, ...]) -> pd.DataFrame:
    """Rewrite an earlier model's score columns for `classes`.

    The data may since have gained classes, or have another positive one.
    """
    if classes == head.classes or head.kind == "labels":
        return output
    is_probability = head.kind == "probabilities" or head.calibrator is not None
    if len(head.classes) == 2:
        positive = output.pop("score")
        output[f"score_{head.classes[1]}"] = positive
        output[f"score_{head.classes[0]}"] = 1 - positive if is_probability else -positive
    unknown = [f"score_{label}" for label in classes if label not in head.classes]
    output[unknown] = 0.0 if is_probability else UNKNOWN_CLASS_MARGIN
    return output.assign(score=output[f"score_{classes[1]}"]) if len(classes) == 2 else output
