"""The user's own tests: perturbations written in Python, and a file of paraphrases."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import JsonValue

from testonce.analyses.phrases import counted
from testonce.analyses.probing.answers import Answers
from testonce.analyses.probing.asking import Subject, with_columns
from testonce.analyses.probing.outside import read_outside, typed
from testonce.analyses.robustness.trial import Trial
from testonce.config.reading import ReadSettings
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.data.hashing import mix
from testonce.runtime.columns import convert

_PAIRS = "analyses.robustness.pairs"
_PARAPHRASE = "paraphrase"


def custom_trials(subject: Subject[Answers], frame: pd.DataFrame, sample: Sample) -> list[Trial]:
    return [
        Trial(name, "", frame, _perturbed(subject, frame, name, node), sample)
        for name, node in subject.context.settings.robustness.custom.items()
    ]


def _perturbed(
    subject: Subject[Answers], frame: pd.DataFrame, name: str, node: Mapping[str, JsonValue]
) -> pd.DataFrame:
    from hydra.utils import get_object

    key, arguments = f"analyses.robustness.custom.{name}", dict(node)
    target = str(arguments.pop("_target_"))
    arguments.pop("_partial_", None)  # implied
    features, rng = frame[subject.roles.named()].reset_index(drop=True), np.random.default_rng(0)
    try:
        own = get_object(target)
    except Exception as error:
        raise InputError(f"{key}: cannot import {target}. Check its _target_.") from error
    try:
        if isinstance(own, type):
            changed = own(**arguments)(features.copy(), rng)
        else:
            changed = own(features.copy(), rng, **arguments)
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{key}: {target}(features, rng) failed with {cause}") from error
    if not (
        isinstance(changed, pd.DataFrame)
        and changed.index.equals(features.index)
        and features.columns.isin(changed.columns).all()
    ):
        raise InputError(f"{key}: {target} must return a DataFrame of the same rows and columns.")
    try:
        # Text is left as it was returned: reading it again would undo a change of spacing.
        cells = {
            column.name: changed[column.name].astype("str")
            if column.kind in ("text", "category")
            else convert(changed[column.name], column)
            for column in subject.roles.features
        }
    except ValueError as error:
        raise InputError(f"{key}: {target} must keep each column's type. {error}") from error
    return with_columns(frame, pd.DataFrame(cells))


def paraphrase_trial(subject: Subject[Answers], most: int) -> tuple[list[Trial], list[str]]:
    """The trial, if there are pairs to test, and sentences on what was left out of it."""
    path = subject.context.settings.robustness.pairs
    if path is None:
        return [], []
    texts = subject.roles.named("text")
    if not texts:
        raise InputError(f"{_PAIRS} rewords a text, but no feature is one. Set data.text.")
    table = read_outside(ReadSettings(path=path), _PAIRS)
    reworded = table.frame[table.find(_PARAPHRASE, _PAIRS)]
    swapped = replace(table, frame=table.frame.assign(**{table.find(texts[0], _PAIRS): reworded}))
    before, after = typed(subject, table, _PAIRS), typed(subject, swapped, _PAIRS)
    if (empty := np.flatnonzero(after.frame[texts[0]].isna())).size:
        raise InputError(f"{_PAIRS}: {table.where(empty[0])} has no paraphrase. Write one.")
    labelled = bool(before.labelled.any() or before.foreign.any())
    if labelled and (unknown := np.flatnonzero(~before.labelled)).size:
        raise InputError(
            f"{_PAIRS}: {table.where(unknown[0])} has no label that the model knows. Correct it, "
            f"or remove the column {subject.roles.target!r} to count changed decisions only."
        )

    sealed = before.sealed | after.sealed
    order = np.argsort(mix(before.keys, after.keys), kind="stable")
    kept = order[~sealed[order]][:most]
    notes = []
    if sealed.any():
        pairs = counted(int(sealed.sum()), "paraphrase pair")
        notes.append(f"Left out {pairs} that would show rows of the sealed test set.")
    if len(kept) < (available := int((~sealed).sum())):
        notes.append(f"A random {len(kept):,} of the {available:,} paraphrase pairs were tested.")
    if not len(kept):
        return [], notes
    # Several paraphrases of one text are not independent of each other.
    originals = np.unique(before.keys[kept], return_inverse=True)[1]
    sample = replace(before.take(kept), units=originals).sample
    frames = before.frame.iloc[kept], after.frame.iloc[kept]
    return [Trial("paraphrases", "", *frames, sample, labelled=labelled)], notes
