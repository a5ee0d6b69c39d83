"""Collect the deployed model's errors, and find those that are likely label errors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from testonce.core.types import Bools, Floats, Ints
from testonce.data.labels import match_labels
from testonce.inspection.context import Context, sample_positions
from testonce.inspection.tables import TableColumns, list_row_ids
from testonce.inspection.words import WORD, tag_text_features
from testonce.metrics.classification.predictions import ClassificationPredictions

_MIN_ODDS = 9
_MAX_TRAINING_TEXTS = 20_000
_FILLERS = frozenset({"a", "an", "the", "my", "please", "hi", "hello", "thanks"})
"""The words that twins may differ in. Any other, even "when" for "where", can decide a label."""


def find_label_errors(seeds: Sequence[ClassificationPredictions]) -> Ints | None:
    """Find errors on which all seeds agree, and are as sure as on a typical member of the class.

    Probabilities must also give the prediction more than half, and nine times the label's share.
    Return the rows, the most suspect first, or None if there are no scores.
    """
    first = seeds[0]
    scored = [seed.scores for seed in seeds if seed.scores is not None]
    if not scored:
        return None
    scores = sum(scored[1:], start=scored[0]) / len(scored)
    rows = np.arange(len(first))
    given, predicted = scores[rows, first.target], scores[rows, first.prediction]
    members = np.bincount(first.target, minlength=len(first.classes))
    totals = np.bincount(first.target, given, minlength=len(first.classes))
    typical = np.divide(totals, members, out=np.full(len(members), np.inf), where=members > 0)

    suspect = (first.prediction != first.target) & (predicted > given)
    suspect &= predicted >= typical[first.prediction]
    suspect &= np.all([seed.prediction == first.prediction for seed in seeds], axis=0)
    if first.probabilistic:
        suspect &= (predicted > 0.5) & (predicted >= _MIN_ODDS * given)
    positions = np.flatnonzero(suspect)
    return positions[np.argsort((given - predicted)[positions], kind="stable")]


def find_twins(texts: Sequence[str], known: Sequence[str]) -> list[Ints]:
    """Return, for each text, the known texts that differ only in case, punctuation and fillers."""

    def reduce(text: str) -> tuple[str, ...]:
        return tuple(word for word in WORD.findall(text.casefold()) if word not in _FILLERS)

    positions = defaultdict(list)
    for position, text in enumerate(known):
        if words := reduce(text):
            positions[words].append(position)
    twins = {key: np.array(positions[key], dtype=np.intp) for key in set(map(reduce, texts))}
    return [twins[reduce(text)] for text in texts]


def _join_texts(frame: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [" ".join(row) for row in frame[list(columns)].fillna("").astype(str).to_numpy()]


@dataclass(frozen=True)
class ErrorCases:
    """The deployed model's decisions row by row, in the form in which a person reviews them."""

    context: Context[ClassificationPredictions]

    @property
    def deployed(self) -> ClassificationPredictions:
        """The predictions of the model to deploy."""
        return self.context.outputs.seeds[0]

    @cached_property
    def wrong(self) -> Bools:
        """Whether each prediction is wrong."""
        return np.not_equal(self.deployed.prediction, self.deployed.target)

    @cached_property
    def confidence(self) -> Floats | None:
        """The predicted class's probability or, for scores that only rank, its margin."""
        if self.deployed.scores is None:
            return None
        others = self.deployed.scores.copy()
        chosen = np.arange(len(others)), self.deployed.prediction
        own: Floats = others[chosen]
        if not self.deployed.probabilistic:
            others[chosen] = -np.inf
            own -= others.max(axis=1)
        return own

    @cached_property
    def label_errors(self) -> Ints | None:
        """The errors whose label is worth checking, or None where none is looked for."""
        context, roles = self.context, self.context.rows.roles
        setting = context.settings.errors.suspect_labels
        if setting:
            found = find_label_errors(context.across_seeds().outputs.seeds)
        elif setting is None and roles.features and {*roles.named()} == {*roles.named("text")}:
            found = self._find_inconsistent_labels()
        else:  # a person who read a text can have erred, but an outcome is merely unlikely
            return None
        if found is None or (label := context.decision_settings.reject_label) is None:
            return found
        # The reject label holds whatever fits no class, so a model is often sure of another.
        reject, deployed = match_labels([label], self.deployed.classes)[label], self.deployed
        in_scope = (deployed.target[found] != reject) & (deployed.prediction[found] != reject)
        return np.compress(in_scope, found)

    def _find_inconsistent_labels(self) -> Ints:
        """Find the errors for which a nearly identical text has the predicted label."""
        rows, probe, deployed = self.context.rows, self.context.probe, self.deployed
        columns = rows.roles.named("text")
        known, labels = _join_texts(rows.frame, columns), deployed.target
        errors = self.sort_by_confidence(self.wrong)
        texts = [known[position] for position in errors]
        if probe is not None:
            by_content = np.argsort(probe.train.content, kind="stable")
            sampled = by_content[sample_positions(len(probe.train), _MAX_TRAINING_TEXTS)]
            names = [str(name) for name in probe.train.target[sampled]]
            codes = match_labels(sorted({*names}), deployed.classes)
            known += _join_texts(probe.train.frame.iloc[sampled], columns)
            labels = np.concatenate([labels, [codes[name] for name in names]])
        twins = zip(find_twins(texts, known), deployed.prediction[errors], strict=True)
        return np.compress([predicted in labels[near] for near, predicted in twins], errors)

    @cached_property
    def tags(self) -> dict[str, Bools]:
        """The rows that have each rule-based property, by its description."""
        tags: dict[str, Bools] = {}
        for column, texts in tag_text_features(self.context).items():
            tags |= {f"{column} contains {tag}": rows for tag, rows in texts.tags.items()}
            short, long = np.quantile(texts.lengths, [0.1, 0.9], method="nearest")
            tags[f"{column} is short (under {short:.0f} words)"] = texts.lengths < short
            tags[f"{column} is long (over {long:.0f} words)"] = texts.lengths > long
        tags["a feature is missing"] = self.context.rows.features.isna().any(axis=1).to_numpy()
        return {name: rows for name, rows in tags.items() if rows.any()}

    def sort_by_confidence(self, selected: Bools) -> Ints:
        """Return the selected positions, the most confident first, or none without scores."""
        if self.confidence is None:
            return np.empty(0, dtype=np.intp)
        positions = np.flatnonzero(selected)
        return positions[np.argsort(-self.confidence[positions], kind="stable")]

    def tabulate_decisions(self, positions: Ints) -> TableColumns:
        """Return columns with the number, label, prediction and confidence of these rows."""
        deployed, columns = self.deployed, list_row_ids(self.context.outputs, positions)
        columns["label"] = [deployed.classes[i] for i in deployed.target[positions]]
        columns["prediction"] = [deployed.classes[i] for i in deployed.prediction[positions]]
        if self.confidence is not None:
            name = "confidence" if deployed.probabilistic else "margin"
            columns[name] = self.confidence[positions].round(4).tolist()
        return columns
