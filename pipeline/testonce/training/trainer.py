"""Fit pipelines on folds of the development rows, and reuse each fold's encoding."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, NamedTuple

import numpy as np
import pandas as pd

from testonce.config.data import SplitSettings
from testonce.config.operations import ComputeSettings
from testonce.core.errors import InputError
from testonce.core.outputs import P
from testonce.core.types import Ints, Progress
from testonce.data.rows import Rows
from testonce.splitting.base import Fold, SplitKind
from testonce.splitting.folds import make_folds, make_holdout
from testonce.training.early_stopping import takes_stopping_rows
from testonce.training.encoding import has_many_levels
from testonce.training.fitting import FitInputs, FitResult, encode, fit
from testonce.training.learner import HeldOutScores, Learner
from testonce.training.pipeline_spec import Params, PipelineSpec, PrefitModel
from testonce.training.workers import Workers, WorkerValue

_STOPPING_SHARE = 0.1
_CROSS_FIT_FOLDS = (5, 3, 2)  # fewer where there are few groups or times
_MAX_CACHED_ROWS = 3_000_000


@dataclass(frozen=True)
class FoldJob:
    """One fit: a candidate's parameters and a seed, on one fold."""

    fold: Fold
    params: Params
    seed: int
    resampled: bool = False
    """Whether it is fitted on a bootstrap sample of the fold's training rows."""


class _EncodingKey(NamedTuple):
    """All that a fold's encoding depends on, so that candidates and seeds can share one."""

    spec: PipelineSpec
    fit: bytes
    held: bytes
    row_count: int
    seed: int | None
    resampled: bool
    stops_early: bool


@dataclass(frozen=True)
class Trainer(Generic[P]):
    """The development rows, with the means to draw folds of them and to fit on those."""

    rows: Rows
    components: Ints
    """Rows with the same code are linked, as duplicates or by a group, and stay in one fold."""
    kind: SplitKind
    split: SplitSettings
    learner: Learner[P]
    workers: Workers
    _features: WorkerValue = field(default=None, repr=False)
    """The features, group, id and time, which the workers get once, also for derived trainers."""
    _encoded: dict[_EncodingKey, WorkerValue] = field(default_factory=dict, repr=False)
    _warned: set[tuple[str, str]] = field(default_factory=set, repr=False)
    """The keys of the warnings that were reissued, which derived trainers share."""

    def __post_init__(self) -> None:
        if self._features is None:
            roles = self.rows.roles
            keys = filter(None, (roles.group, roles.id, roles.time))
            columns = self.rows.frame[list(dict.fromkeys([*roles.named(), *keys]))]
            object.__setattr__(self, "_features", self.workers.share(columns))

    def within(self, positions: Ints) -> "Trainer[P]":
        """Return a trainer for some of the rows, such as an outer fold's training rows."""
        rows, components = self.rows.take(positions), self.components[positions]
        return replace(self, rows=rows, components=components, _encoded={})

    def ignoring_structure(self) -> "Trainer[P]":
        """Return a trainer that ignores groups, time and duplicates, as a random split does."""
        rows = replace(self.rows, times=None, roles=replace(self.rows.roles, group=None, time=None))
        return replace(
            self,
            rows=rows,
            components=np.arange(len(rows)),
            kind="random" if self.learner.strata(rows) is None else "stratified",
            split=SplitSettings(),
            _encoded={},
        )

    def alone(self) -> "Trainer[P]":
        """Return a trainer that makes its fits itself, and so can be sent to a worker."""
        return replace(self, workers=Workers(1, Progress(), threaded=False), _encoded={})

    def folds(self, count: int | None, repeats: int = 1) -> list[Fold]:
        """Draw folds by the split's own rule. With a `count` of None, leave one out."""
        strata = self.learner.strata(self.rows)
        return make_folds(
            self.rows, self.components, strata, self.kind, self.split, folds=count, repeats=repeats
        )

    def fit(self, spec: PipelineSpec | PrefitModel, jobs: Sequence[FoldJob]) -> list[FitResult]:
        """Run the jobs, and raise the error of the first that fails."""
        fits = []
        for result in self.try_fit(spec, jobs):
            if isinstance(result, InputError):
                raise result
            fits.append(result)
        return fits

    def try_fit(
        self, spec: PipelineSpec | PrefitModel, jobs: Sequence[FoldJob]
    ) -> list[FitResult | InputError]:
        """Run the jobs. One that fails returns its error, and does not stop the others."""
        if spec.is_prefit:
            frames = (self.rows.frame.iloc[job.fold.held] for job in jobs)
            models = (spec.by_seed.get(job.seed, spec.model) for job in jobs)
            return [
                FitResult(model, model.respond(f) if len(f) else np.empty(0))
                for model, f in zip(models, frames, strict=True)
            ]
        if sum(key.row_count for key in self._encoded) > _MAX_CACHED_ROWS:
            self._encoded.clear()
        keys = [self._encoding_key(spec, job) for job in jobs]
        new = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self._encoded}
        encoded = self.workers.keep(
            [
                partial(_encode, spec, self._features, self._inputs(spec, job), job.seed)
                for job in new.values()
            ],
            kind=(encode, spec),
        )
        self._encoded.update(zip(new, encoded, strict=True))
        results = self.workers.run(
            [
                partial(_fit_or_fail, spec, job, self._encoded[key])
                for key, job in zip(keys, jobs, strict=True)
            ],
            kind=(fit, spec),
        )
        self._reissue_warnings([each for each in results if not isinstance(each, InputError)])
        return results

    def held(self, folds: Sequence[Fold], fits: Sequence[FitResult]) -> HeldOutScores:
        """Join the held-out rows of the folds to their fits' responses, one fold after another."""
        positions = np.concatenate([fold.held for fold in folds])
        response = np.concatenate([fit.response for fit in fits])
        return HeldOutScores(self.rows.take(positions), self.components[positions], response)

    def _reissue_warnings(self, fits: Sequence[FitResult]) -> None:
        """Pass on each Python warning of the fits, unless an earlier fit has given it too."""
        for warning in (warning for each in fits for warning in each.caught):
            if warning.key not in self._warned:
                self._warned.add(warning.key)
                warning.reissue()

    def _encoding_key(self, spec: PipelineSpec, job: FoldJob) -> _EncodingKey:
        seed = job.seed if spec.before or job.resampled else None
        rows = (job.fold.fit.tobytes(), job.fold.held.tobytes(), len(job.fold.fit))
        stops_early = self._stops_early(spec, job)
        return _EncodingKey(spec.encoded_as or spec, *rows, seed, job.resampled, stops_early)

    def _stops_early(self, spec: PipelineSpec, job: FoldJob) -> bool:
        return takes_stopping_rows(spec.configured(job.params, job.seed)[1], len(job.fold.fit))

    def _inputs(self, spec: PipelineSpec, job: FoldJob) -> FitInputs:
        """Prepare a job's inputs, with index labels in place of the rows that workers hold."""
        positions, stopping = job.fold.fit, None
        if stops_early := self._stops_early(spec, job):
            rows = self.rows.take(positions)
            strata, components = self.learner.strata(rows), self.components[positions]
            if inner := make_holdout(
                rows, components, strata, self.kind, self.split, _STOPPING_SHARE
            ):
                positions, stopping = positions[inner.fit], rows.take(inner.held)
        if job.resampled:
            positions = _resample(positions, self.components[positions], job.seed)
        if spec.lists is not None:
            positions = positions[np.argsort(spec.lists(self.rows.take(positions)), kind="stable")]
        train = self.rows.take(positions)
        stopping_target = None
        if stopping is not None:
            stopping = self._keep_seen_strata(stopping, train)
            stopping_target = self.learner.fit_target(stopping, train)
        held = self.rows.positions[job.fold.held]
        unordered = self.rows.times is None and self.rows.roles.group is None
        return FitInputs(
            train=train.positions,
            target=self.learner.fit_target(train, train),
            weights=self.learner.fit_weights(train) if spec.weighted else None,
            held=held if len(held) else None,
            stopping=None if stopping is None else stopping.positions,
            stopping_target=stopping_target,
            allows_random_stopping_rows=unordered and not stops_early,
            texts=self.rows.roles.named("text"),
            row_count=len(train),
            wrap=self.learner.model_wrapper(train, spec.features),
            arguments=spec.arguments(train) if spec.arguments else {},
            folds=self._cross_fit_folds(train, positions)
            if _may_encode_target(spec, train)
            else (),
            has_classes=self.learner.strata(train) is not None,
        )

    def _cross_fit_folds(self, train: Rows, positions: Ints) -> list[tuple[Ints, Ints]]:
        """Draw folds within the rows of one fit, by the split's own rule."""
        components = self.components[positions]
        for count in _CROSS_FIT_FOLDS:
            with suppress(InputError):
                folds = make_folds(train, components, None, self.kind, self.split, folds=count)
                return [(fold.fit, fold.held) for fold in folds]
        # One group or one time has no order to respect. Copies of a row still stay together.
        parts = pd.factorize(train.content)[0] % _CROSS_FIT_FOLDS[0]
        return [(np.flatnonzero(parts != p), np.flatnonzero(parts == p)) for p in np.unique(parts)]

    def _keep_seen_strata(self, rows: Rows, train: Rows) -> Rows:
        """Drop the rows of classes that `train` lacks, on which an estimator cannot be judged."""
        own, seen = self.learner.strata(rows), self.learner.strata(train)
        if own is None or seen is None or own.ndim == 2:
            return rows
        return rows.take(np.flatnonzero(pd.Series(own).isin(pd.unique(seen))))


@contextmanager
def open_workers(
    settings: ComputeSettings, progress: Progress, *, threaded: bool
) -> Iterator[Workers]:
    """Provide the workers that `compute` asks for: this machine's cores, or a Dask cluster."""
    if settings.kind == "local":
        if settings.address is not None:
            progress.note("fitting on this machine: compute.address counts only with compute=dask")
        workers = Workers(
            settings.jobs, progress, threaded=threaded, share_own_code=settings.share_own_code
        )
        with closing(workers):
            yield workers
        return
    try:
        from testonce.training.dask import connect
    except ImportError as error:
        raise InputError(
            'compute=dask needs the dask extra: pip install ".[dask]" in a clone of testonce.'
        ) from error
    with connect(settings, progress) as cluster:
        yield cluster


def _may_encode_target(spec: PipelineSpec, train: Rows) -> bool:
    """Return whether a fit may need target encoding.

    A user's steps may make a category of many levels that the rows do not show.
    """
    categories = (train.frame[name] for name in train.roles.named("category"))
    return spec.encoding is not None and (
        bool(spec.before) or any(map(has_many_levels, categories))
    )


def _encode(spec: PipelineSpec, features: pd.DataFrame, inputs: FitInputs, seed: int) -> FitInputs:
    columns = features[spec.features]
    train, held, stopping = (
        None if labels is None else columns.loc[labels]
        for labels in (inputs.train, inputs.held, inputs.stopping)
    )
    return encode(spec, replace(inputs, train=train, held=held, stopping=stopping), seed)


def _fit_or_fail(spec: PipelineSpec, job: FoldJob, inputs: FitInputs) -> FitResult | InputError:
    try:
        return fit(spec, job.params, inputs, job.seed)
    except InputError as error:
        return error


def _resample(positions: Ints, components: Ints, seed: int) -> Ints:
    """Draw whole components with replacement."""
    names, codes = np.unique(components, return_inverse=True)
    draws = np.random.default_rng(seed).integers(len(names), size=len(names))
    return np.repeat(positions, np.bincount(draws, minlength=len(names))[codes])
