"""Fit a calibration and a threshold for each label on held-out scores.

A label with few positives cannot support either, so it gets those of all labels together. The
validation predictions are cross-fitted: no row is decided by a rule that saw its labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names
from testonce.core.format import format_count
from testonce.core.outputs import Sample
from testonce.core.section import Cell, ResultTable, Section
from testonce.core.types import Bools, Floats
from testonce.data.labels import find_label
from testonce.metrics.aliases import canonical_name
from testonce.metrics.base import row_weights
from testonce.metrics.multilabel import MultilabelPredictions, from_mask, to_mask
from testonce.runtime.calibrators import Calibrator
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.multilabel import LabelHead
from testonce.runtime.system import with_both_classes
from testonce.splitting.codes import compute_row_keys
from testonce.splitting.stratify import assign_parts
from testonce.tasks.multilabel.problem import apply_head
from testonce.training.calibrators import CalibrationMethod, fit_calibrator
from testonce.training.learner import FittedHead, HeldOutScores

MIN_POSITIVES = 10
"""The held-out positives from which a label gets a calibration and a threshold of its own."""
_FOLDS = 5
_MAX_POOLED_CELLS = 50_000
_MIN_PROBABILITY = 1e-7
_GOALS = {"f1_micro": "F1 (micro)", "f1_macro": "its F1", "hamming_loss": "Hamming loss"}


@dataclass(frozen=True)
class _Cuts:
    """The thresholds that part some scores, from above the highest to the lowest."""

    thresholds: Floats
    hits: Floats
    flagged: Floats

    @classmethod
    def of(cls, scores: Floats, truth: Bools, weights: Floats) -> "_Cuts":
        """Count the flagged rows and the hits at each cut. Arguments have the shape (rows,)."""
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        # Halfway to the next score, so that rounding carries no row across.
        between = (ranked[ends] + np.append(ranked[ends[1:]], ranked[-1] - 2e-9)) / 2
        return cls(
            np.append(ranked[0] + 1e-9, between),
            np.append(0, np.cumsum((weights * truth)[order])[ends]),
            np.append(0, np.cumsum(weights[order])[ends]),
        )

    @property
    def f1(self) -> Floats:
        """The F1 at each cut."""
        return np.asarray(2 * self.hits / np.maximum(self.flagged + self.hits[-1], 1e-12))

    def choose(self, values: Floats) -> float:
        """Return the highest threshold at which `values` is greatest."""
        return float(self.thresholds[np.round(values, 12).argmax()])


def choose_common_threshold(scores: Floats, truth: Bools, weights: Floats) -> tuple[float, float]:
    """Return the one threshold with the best micro F1 on (rows, labels), and that F1."""
    pooled = _Cuts.of(scores.ravel(), truth.ravel(), np.repeat(weights, scores.shape[1]))
    return pooled.choose(pooled.f1), float(pooled.f1.max())


@dataclass(frozen=True)
class LabelHeadFitter:
    """Fits the heads of one problem, by the config's `calibration` and `decision`."""

    config: Config
    labels: tuple[str, ...]
    primary: str

    @cached_property
    def goal(self) -> str:
        """The metric that the thresholds are chosen for."""
        if (stated := self.config.decision.metric) is not None:
            if (name := canonical_name(stated)) not in _GOALS:
                raise InputError(
                    f"decision.metric={stated} cannot choose each label's threshold. Set "
                    "f1_micro, f1_macro or hamming_loss."
                )
            return name
        if self.primary in ("hamming_loss", "brier"):
            return "hamming_loss"
        return "f1_macro" if self.primary.endswith("_macro") or "/" in self.primary else "f1_micro"

    def read_by_label(self, key: str) -> dict[int, float]:
        """Return the value that a key of `decision` gives each label, by the label's position."""
        value = getattr(self.config.decision, key)
        if isinstance(value, dict):
            return {find_label(k, self.labels, f"decision.{key}"): v for k, v in value.items()}
        return {} if value is None else dict.fromkeys(range(len(self.labels)), value)

    def untuned_head(self, kind: ScoreKind) -> LabelHead:
        """Return the head that cuts scores at any stated thresholds, and else at even odds."""
        thresholds = np.full(len(self.labels), 0.0 if kind == "margins" else 0.5)
        fixed = self.read_by_label("threshold")
        if kind == "probabilities" and not all(0 <= value <= 1 for value in fixed.values()):
            raise InputError("The scores are probabilities, so decision.threshold lies in 0 to 1.")
        thresholds[list(fixed)] = list(fixed.values())
        return LabelHead(self.labels, kind, thresholds)

    def fit(
        self, kind: ScoreKind, held: Sequence[HeldOutScores], *, calibrate: bool = True
    ) -> list[FittedHead[MultilabelPredictions]]:
        """Fit a head to each seed's scores. The first seed's choose the calibration method."""
        rows, target = held[0].rows, held[0].rows.frame[held[0].rows.roles.target]
        if kind == "labels":
            if self.config.decision != type(self.config.decision)() or (
                self.config.calibration.method not in ("auto", "none")
            ):
                raise InputError(
                    "The model gives labels only, and decision and calibration need scores. "
                    "Remove those keys."
                )
            head = self.untuned_head(kind)
            payloads = (apply_head(head, each.response, target) for each in held)
            return [FittedHead(head, each, decision="as the model gives") for each in payloads]
        truth, weights = to_mask(rows.target, self.labels), row_weights(len(rows), rows.weights)
        shares, keys = np.full(_FOLDS, 1 / _FOLDS), compute_row_keys(rows)
        folds = assign_parts(held[0].components, keys, truth, shares, 0, train_first=False)
        masks = [mask for fold in np.unique(folds) if not (mask := folds == fold).all()]
        seeds = [_HeldLabels(self, kind, each.response, truth, weights, masks) for each in held]
        method = seeds[0].choose_method() if calibrate else "none"
        return [seed.fit(method, target) for seed in seeds]

    def choose_thresholds(
        self, kind: ScoreKind, scores: Floats, truth: Bools, weights: Floats
    ) -> Floats:
        """Choose each label's threshold on held-out scores of shape (rows, labels)."""
        thresholds, fixed = self.untuned_head(kind).thresholds, self.read_by_label("threshold")
        if len(fixed) == len(self.labels) or not truth.any():
            return thresholds
        recalls, precisions = self.read_by_label("min_recall"), self.read_by_label("min_precision")
        common, best_f1 = choose_common_threshold(scores, truth, weights)
        for label in set(range(len(self.labels))).difference(fixed):
            cuts = _Cuts.of(scores[:, label], truth[:, label], weights)
            allowed = cuts.hits >= recalls.get(label, 0) * cuts.hits[-1] - 1e-9
            precise = cuts.hits >= precisions.get(label, 0) * cuts.flagged - 1e-9
            allowed = allowed & precise if (allowed & precise).any() else allowed
            # Micro F1 is highest where each flag is priced at that F1, and each hit earns 2.
            price = 1.0 if self.goal == "hamming_loss" else best_f1
            gains = cuts.f1 if self.goal == "f1_macro" else 2 * cuts.hits - price * cuts.flagged
            if truth[:, label].sum() >= MIN_POSITIVES or (cuts.hits[-1] and not allowed.all()):
                thresholds[label] = cuts.choose(np.where(allowed, gains, -np.inf))
            elif self.goal != "hamming_loss":
                thresholds[label] = common
        return thresholds

    def describe_rule(self, truth: Bools) -> str:
        """Say how the thresholds came about."""
        decision, fixed = self.config.decision, self.read_by_label("threshold")
        if len(fixed) == len(self.labels):
            return "the thresholds of decision.threshold"
        parts = [f"a threshold for each label, chosen on validation for {_GOALS[self.goal]}"]
        if decision.min_recall is not None or decision.min_precision is not None:
            parts.append("within the stated recall or precision")
        if fixed:
            parts.append(f"but fixed for {quote_names(self.labels[i] for i in fixed)}")
        if few := int((truth.sum(axis=0) < MIN_POSITIVES).sum()):
            parts.append(
                f"and a common one for {format_count(few, 'label')} with under {MIN_POSITIVES} rows"
            )
        return ", ".join(parts)


@dataclass(frozen=True)
class _HeldLabels:
    """One model's held-out scores and the truth, both of shape (rows, labels)."""

    fitter: LabelHeadFitter
    kind: ScoreKind
    response: Floats
    truth: Bools
    weights: Floats
    folds: list[Bools]

    def choose_method(self) -> CalibrationMethod:
        """Return the stated method, or sigmoid scaling if it clearly lowers the log loss."""
        if (stated := self.fitter.config.calibration.method) != "auto":
            return stated
        if self.kind == "margins":
            return "sigmoid"
        if not self.folds:
            return "none"
        calibrated = np.empty_like(self.response)
        for fold in self.folds:
            calibrated[fold] = self._calibrate("sigmoid", ~fold).scores(self.response[fold])
        gains = self.weights * (self._log_losses(self.response) - self._log_losses(calibrated))
        return "sigmoid" if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) else "none"

    def _log_losses(self, probabilities: Floats) -> Floats:
        own = np.where(self.truth, probabilities, 1 - probabilities)
        return np.asarray(-np.log(np.maximum(own, _MIN_PROBABILITY)).sum(axis=1))

    def _calibrate(self, method: CalibrationMethod, rows: Bools) -> LabelHead:
        """Return a head with each label's calibrator fitted on these rows, and no thresholds."""
        head = LabelHead(self.fitter.labels, self.kind, np.empty(0))
        if method == "none":
            return head
        scores, truth, weights = self.response[rows], self.truth[rows], self.weights[rows]

        def fit(own: Floats, is_true: Bools, weights: Floats) -> Calibrator:
            both, are_margins = with_both_classes(own, self.kind), self.kind == "margins"
            fitted = fit_calibrator(method, both, is_true.astype(np.intp), weights, are_margins)
            assert fitted is not None
            return fitted

        has_own = np.minimum(truth.sum(axis=0), (~truth).sum(axis=0)) >= MIN_POSITIVES
        calibrators = {i: fit(scores[:, i], truth[:, i], weights) for i in np.flatnonzero(has_own)}
        if not has_own.all():
            step = max(1, scores.size // _MAX_POOLED_CELLS)
            cell_weights = np.repeat(weights[::step], scores.shape[1])
            pooled = fit(scores[::step].ravel(), truth[::step].ravel(), cell_weights)
            calibrators = dict.fromkeys(np.arange(len(has_own)), pooled) | calibrators
        return replace(head, calibrators=tuple(calibrators.values()))

    def _fit_head(self, method: CalibrationMethod, rows: Bools) -> LabelHead:
        head = self._calibrate(method, rows)
        thresholds = self.fitter.choose_thresholds(
            "probabilities" if head.calibrators else self.kind,
            head.scores(self.response[rows]),
            self.truth[rows],
            self.weights[rows],
        )
        return replace(head, thresholds=thresholds)

    def fit(
        self, method: CalibrationMethod, target: pd.Series
    ) -> FittedHead[MultilabelPredictions]:
        """Fit the head on all rows, and predict each fold with one that was fitted on the rest."""
        head = self._fit_head(method, np.ones(len(target), dtype=bool))
        scores, predicted = head.scores(self.response).copy(), np.zeros_like(self.truth)
        if not self.folds:
            predicted = scores >= self.fitter.untuned_head(self.kind).thresholds
        for fold in self.folds:
            other = self._fit_head(method, ~fold)
            scores[fold] = other.scores(self.response[fold])
            predicted[fold] = scores[fold] >= other.thresholds
        payload = apply_head(head, self.response, target)
        return FittedHead(
            head,
            replace(payload, prediction=from_mask(predicted, head.labels), scores=scores),
            calibration=None if method == "none" else f"{method}, for each label",
            decision=self.fitter.describe_rule(self.truth),
            section=partial(self._describe, head, predicted),
        )

    def _describe(self, head: LabelHead, predicted: Bools, sample: Sample) -> Section:
        """Report each label's threshold, and its F1 there and at even odds."""
        plain = self.response >= (0.0 if self.kind == "margins" else 0.5)

        def f1(flags: Bools, label: int | slice) -> float | None:
            hits = self.weights @ (flags & self.truth)[:, label]
            sizes = self.weights @ flags[:, label] + self.weights @ self.truth[:, label]
            return float(2 * hits.sum() / sizes.sum()) if sizes.sum() else None

        positives = self.truth.sum(axis=0).tolist()
        rows: list[list[Cell]] = [
            [name, positives[i], float(head.thresholds[i]), f1(plain, i), f1(predicted, i)]
            for i, name in enumerate(head.labels)
        ]
        text = [f"The rule is {self.fitter.describe_rule(self.truth)}."]
        before, after = f1(plain, slice(None)), f1(predicted, slice(None))
        if before is not None and after is not None:
            text.append(
                f"F1 (micro) is {after:.3f} under it, and {before:.3f} where the raw scores are "
                "cut at even odds. Each row is decided by a rule that was fitted without it."
            )
        columns = ["Label", "True rows", "Threshold", "F1 at even odds", "F1 at the threshold"]
        table = ResultTable(name="thresholds", title="Thresholds", columns=columns, rows=rows)
        return Section(title="Decision rule", text=text, tables=[table])
