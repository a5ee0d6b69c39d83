"""Nested cross-validation: the whole of developing, repeated inside each outer fold."""

from dataclasses import dataclass
from typing import Generic

import numpy as np

from testonce.core.estimate import Estimate
from testonce.core.outputs import P, stack
from testonce.core.section import Section, Table
from testonce.training.develop import Plan, develop
from testonce.training.scheme import Scheme
from testonce.training.trainer import Trainer


@dataclass(frozen=True)
class Nested(Generic[P]):
    payloads: dict[int, P]
    """By seed, following the outer folds."""
    inner: list[float | None]
    """Each outer fold's winning inner score."""
    outer: list[float | None]


def nest(trainer: Trainer[P], plan: Plan, scheme: Scheme) -> Nested[P]:
    learner, metric = trainer.learner, trainer.learner.primary_metric
    pieces: dict[int, list[P]] = {seed: [] for seed in plan.seeds}
    inner_scores, outer_scores = [], []
    for fold in scheme.folds:
        inner, held = trainer.within(fold.fit), trainer.rows.take(fold.held)
        folds = inner.folds(scheme.inner_folds)
        developed = develop(inner, plan, Scheme("", folds, refit=True))
        for seed, system in developed.systems.items():
            response = system.model.respond(held.frame)
            pieces[seed].append(learner.payload(system.head, response, held.frame))
        inner_rows = inner.rows.take(np.concatenate([part.held for part in folds]))
        inner_scores.append(metric.value(developed.first.payload, learner.weights(inner_rows)))
        outer_scores.append(metric.value(pieces[plan.seeds[0]][-1], learner.weights(held)))
    payloads = {seed: stack(parts) for seed, parts in pieces.items()}
    return Nested(payloads, inner_scores, outer_scores)


def nested_section(nested: Nested[P], estimate: Estimate, title: str) -> Section:
    inner = [score for score in nested.inner if score is not None]
    text = []
    if inner and estimate.value is not None:
        text.append(
            f"Nested cross-validation estimates {title} at {estimate.value:.3f}. The inner folds, "
            f"which chose each system and so tend to flatter it, claimed {np.mean(inner):.3f}."
        )
    scores = zip(nested.inner, nested.outer, strict=True)
    table = Table(
        name="folds",
        title=f"{title} by outer fold, first seed",
        columns=["Outer fold", "Inner, used for selection", "Outer"],
        rows=[[number, *pair] for number, pair in enumerate(scores, 1)],
    )
    return Section(title="Nested cross-validation", text=text, tables=[table])
