"""One paired test: the same rows before and after a change."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from testonce.analyses.probing.answers import Answers, loss, same_decision
from testonce.analyses.probing.asking import Subject, changed_rows
from testonce.core.arrays import Bools, Ints
from testonce.core.estimate import Comparison
from testonce.core.outputs import Sample
from testonce.stats.paired import compare


@dataclass(frozen=True)
class Trial:
    title: str
    strength: str
    before: pd.DataFrame
    after: pd.DataFrame
    sample: Sample
    harmless: bool = True
    """Whether a sound model would shrug it off, so that a loss deserves a warning."""
    labelled: bool = True

    @property
    def label(self) -> str:
        return f"{self.title} ({self.strength})" if self.strength else self.title

    @cached_property
    def changed(self) -> Ints:
        return changed_rows(self.before, self.after)


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    before: Answers
    after: Answers

    @property
    def flipped(self) -> Bools:
        return ~same_decision(self.after, self.before)

    @property
    def harmful(self) -> Bools:
        return self.flipped & (loss(self.after) > loss(self.before))

    @property
    def helpful(self) -> Bools:
        return self.flipped & (loss(self.after) < loss(self.before))

    @property
    def flip_rate(self) -> float:
        """Among the rows that were really changed."""
        return float(self.flipped[self.trial.changed].mean())

    def comparison(self, subject: Subject[Answers]) -> Comparison:
        names = self.trial.label, "original"
        if not self.trial.labelled:
            reason = "the rows have no labels"
            name = subject.metric.name
            return Comparison(a=names[0], b=names[1], metric=name, difference=None, reason=reason)
        settings = subject.context.measuring
        return compare(
            subject.metric, [self.after], [self.before], self.trial.sample, settings, names=names
        )


@dataclass(frozen=True)
class Refusal:
    """The model raised an error on the changed rows, as it would in production."""

    trial: Trial
    error: str
    """The error's type alone, since its message may quote a row."""


def run(subject: Subject[Answers], trials: Sequence[Trial]) -> list[Outcome | Refusal]:
    """Run trials that start from the same rows, in one call unless the model raises."""
    if not trials:
        return []
    try:
        return [*_together(subject, trials)]
    except Exception:
        subject.ask(trials[0].before)  # an error on the unchanged rows is no finding
        return [_alone(subject, trial) for trial in trials]


def _alone(subject: Subject[Answers], trial: Trial) -> Outcome | Refusal:
    try:
        return _together(subject, [trial])[0]
    except Exception as error:
        return Refusal(trial, type(error).__name__)


def _together(subject: Subject[Answers], trials: Sequence[Trial]) -> list[Outcome]:
    originals = trials[0].before
    answers = subject.ask(pd.concat([originals, *(t.after.iloc[t.changed] for t in trials)]))
    before = answers.take(np.arange(len(originals)))
    outcomes, start = [], len(originals)
    for trial in trials:
        positions = np.arange(len(originals))
        positions[trial.changed] = start + np.arange(len(trial.changed))
        outcomes.append(Outcome(trial, before, answers.take(positions)))
        start += len(trial.changed)
    return outcomes
