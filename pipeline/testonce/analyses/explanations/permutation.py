"""Permutation importance: what the primary metric loses when a feature is shuffled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.analyses.cells import difference
from testonce.analyses.explanations.checks import Check, agreement, faithfulness, nudged
from testonce.analyses.explanations.deletions import Deletions, stand_ins
from testonce.analyses.explanations.screening import screened
from testonce.analyses.phrases import joined, note, with_interval
from testonce.analyses.probing.answers import Answers, noun, same_decision, support
from testonce.analyses.probing.asking import FEWEST_ROWS, Subject, distinct_copies, with_columns
from testonce.core.arrays import Floats
from testonce.core.estimate import Estimate
from testonce.core.outputs import Sample
from testonce.core.section import Chart, IntervalChart, Section, Table
from testonce.stats.paired import compare

METHOD = "Permutation importance"

_MOST_FEATURES = 100
_MOST_ROWS = 1500
_LISTED = 15
_SECONDS = 1.0
_CHECKED_ROWS = 60


@dataclass(frozen=True)
class Importance:
    section: Section
    ranked: list[str]
    """The features that were tried, by how far each moves the model's output."""
    check: Check | None = None


@dataclass(frozen=True)
class _Shuffles:
    """The answers before, and after shuffling each feature."""

    before: Answers
    after: list[Answers]

    @property
    def movements(self) -> Floats:
        start = support(self.before, self.before)
        return np.array([np.abs(support(one, self.before) - start).mean() for one in self.after])

    def losses(self, subject: Subject[Answers], sample: Sample) -> Floats:
        """What the metric loses; where it is undefined, how far the output moves."""
        values = [subject.metric.value(one, sample.weights) for one in [self.before, *self.after]]
        if None in values:
            return self.movements
        scores = np.array(values, dtype=np.float64) * (1 if subject.metric.higher_is_better else -1)
        return np.asarray(scores[0] - scores[1:])


def permutation_importance(subject: Subject[Answers]) -> Importance:
    everything = subject.roles.named()
    if len(everything) < 2:
        return Importance(Section(title=METHOD, status="not_applicable"), everything)
    most = max(subject.affordable(_SECONDS, variants=300, most=_MOST_FEATURES, wanted=0), _LISTED)
    names = screened(subject, most)
    variants = 3 * (1 + len(names))
    count = subject.affordable(_SECONDS, variants=variants, most=_MOST_ROWS, wanted=150)
    if count < FEWEST_ROWS:
        text = f"{METHOD} was left out, as the rows are too long for its budget."
        return Importance(Section(title=METHOD, status="not_applicable", text=[text]), names)

    frame, sample = subject.draw(count)
    starts = [start for start in (frame, nudged(subject, frame)) if start is not None]
    main, *after_change = _shuffle(subject, starts, names, draw=0)
    (reseeded,) = _shuffle(subject, [frame], names, draw=1, seed=subject.other_seed)
    losses, movements = main.losses(subject, sample), main.movements

    checked = subject.affordable(0.2, variants=13 * stand_ins(subject, names), most=_CHECKED_ROWS)
    deletions = Deletions(subject, frame, sample.units, main.before, names, [[]] * len(frame))
    deletions = deletions.first(max(checked, FEWEST_ROWS))
    check = Check(
        METHOD,
        faithfulness(deletions, {METHOD: [losses] * len(deletions)}, directed=False)[METHOD],
        across_seeds=agreement([losses], [reseeded.losses(subject, sample)]),
        after_change=agreement([losses], [run.losses(subject, sample) for run in after_change]),
    )
    listed = {names[at]: main.after[at] for at in np.lexsort((-movements, -losses))[:_LISTED]}
    return Importance(
        _section(subject, sample, main.before, listed, len(names)),
        [names[place] for place in np.argsort(-movements, kind="stable")],
        check,
    )


def _shuffle(
    subject: Subject[Answers],
    frames: Sequence[pd.DataFrame],
    names: Sequence[str],
    *,
    draw: int,
    seed: int | None = None,
) -> list[_Shuffles]:
    count, stacks, kinds = len(frames[0]), [], []
    copies = np.tile(np.arange(count), 1 + len(names))
    for frame in frames:
        columns, rng = {}, np.random.default_rng(draw)
        for copy, name in enumerate(names, start=1):
            places = copies.copy()
            places[copy * count : (copy + 1) * count] = rng.permutation(count)
            columns[name] = frame[name].array.take(places)
        # A shuffle often gives a row its own value back.
        shuffled = with_columns(frame.iloc[copies], pd.DataFrame(columns))
        stack, back = distinct_copies(shuffled, names)
        stacks.append(stack)
        kinds.append(back.reshape(-1, count))
    return [
        _Shuffles(answers.take(blocks[0]), [answers.take(block) for block in blocks[1:]])
        for answers, blocks in zip(subject.ask_each(stacks, seed), kinds, strict=True)
    ]


def _loss(subject: Subject[Answers], sample: Sample, before: Answers, after: Answers) -> Estimate:
    a, b = (before, after) if subject.metric.higher_is_better else (after, before)
    result = compare(subject.metric, [a], [b], sample, subject.context.measuring, names=("a", "b"))
    return difference(result, len(sample))


def _section(
    subject: Subject[Answers],
    sample: Sample,
    before: Answers,
    listed: dict[str, Answers],
    tried: int,
) -> Section:
    metric, total = subject.metric.title, len(subject.roles.features)
    losses = {name: _loss(subject, sample, before, after) for name, after in listed.items()}
    clear = [name for name, loss in losses.items() if loss.ci is not None and loss.ci[0] > 0]
    if clear:
        text = f"The model relies most on {joined(clear[:3])}. Shuffling {clear[0]} worsens "
        text += f"{metric} by {with_interval(losses[clear[0]])}."
    else:
        text = f"Shuffling no single feature measurably worsens {metric} on {len(sample):,} rows."
    table = Table(
        name="permutation_importance",
        title=METHOD,
        columns=["Feature", f"Loss in {metric}", f"{noun(before).capitalize()}s changed"],
        rows=[
            [name, losses[name], float(1 - same_decision(after, before).mean())]
            for name, after in listed.items()
        ],
        note=note(
            f"Each feature was shuffled among {len(sample):,} rows.",
            f"Of {total:,} features, only the {tried} that vary most with the model's output were "
            "tried, which can miss one that matters only together with another."
            if tried < total
            else None,
            f"The first {len(listed)} are listed." if len(listed) < tried else None,
            "Features that carry the same information can hide each other.",
        ),
    )
    chart: Chart = IntervalChart(
        name="shuffled_features",
        title="What shuffling each feature costs",
        x_label=f"Loss in {metric}",
        labels=list(losses),
        estimates=list(losses.values()),
        reference=0.0,
    )
    return Section(title=METHOD, text=[text], tables=[table], charts=[chart] if clear else [])
