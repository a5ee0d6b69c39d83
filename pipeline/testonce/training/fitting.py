"""Fit one pipeline on one set of rows. The functions here may run in another process."""

import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from testonce.core.errors import InputError
from testonce.core.types import Array, Floats, Ints
from testonce.runtime.steps import as_dense, as_frame
from testonce.runtime.system import Fitted, Model
from testonce.runtime.vocabulary import TargetMeans
from testonce.training.early_stopping import build_stopping_arguments, disable_early_stopping
from testonce.training.encoding import count_category_columns
from testonce.training.parameters import find_boosting_library, set_seed
from testonce.training.pipeline_spec import HISTOGRAM_BOOSTING, Params, PipelineSpec, Steps
from testonce.utils.notices import ignore_deprecation_of_c

_MAX_DENSE_CELLS = 300_000_000


@dataclass(frozen=True)
class CaughtWarning:
    """A Python warning from a fit, in a form that can leave the worker's process."""

    category: type[Warning]
    message: str
    filename: str
    line: int

    @property
    def key(self) -> tuple[str, str]:
        """What repeats of the warning share. Counts and scores in it differ from fold to fold."""
        return self.category.__name__, re.sub(r"\d+(\.\d+)?(e[+-]?\d+)?", "", self.message)

    def reissue(self) -> None:
        """Warn in this process as from the original place, so that the caller's filters apply."""
        modules = list(sys.modules.items())
        names = (
            n for n, m in modules if getattr(m, "__dict__", {}).get("__file__") == self.filename
        )
        module = next(names, self.filename.removesuffix(".py"))
        warnings.warn_explicit(self.message, self.category, self.filename, self.line, module)


@dataclass(frozen=True)
class FitInputs:
    """The data of one fit, as transformed by the fitted `steps` so far."""

    train: Any
    target: Array | None
    weights: Floats | None
    held: Any
    """The rows to score afterwards, or None. No step is fitted on them."""
    stopping: Any
    """The rows to stop early on, or None."""
    stopping_target: Array | None
    allows_random_stopping_rows: bool
    """Whether an estimator may draw its own rows for early stopping."""
    texts: list[str]
    row_count: int
    wrap: Callable[[Pipeline], Fitted]
    """Turns the fitted Pipeline into a model."""
    arguments: Params = field(default_factory=dict)
    """Further arguments of the estimator's `fit`."""
    steps: Steps = ()
    folds: Sequence[tuple[Ints, Ints]] = ()
    """The folds within the training rows by which a target encoding is cross-fitted."""
    has_classes: bool = False
    caught: Sequence[CaughtWarning] = ()
    """The Python warnings of the `steps`."""

    def apply_step(self, name: str, step: Any, **arguments: Any) -> "FitInputs":
        """Fit a transformer on the training rows, and return the inputs as it transforms them."""
        if hasattr(step, "fit_transform"):  # a TargetEncoder cross-fits only here
            train = step.fit_transform(self.train, self.target, **arguments)
        else:
            train = step.fit(self.train, self.target).transform(self.train)
        return replace(
            self,
            train=train,
            held=None if self.held is None else step.transform(self.held),
            stopping=None if self.stopping is None else step.transform(self.stopping),
            steps=[*self.steps, (name, step)],
        )


@dataclass(frozen=True)
class FitResult:
    """A fitted model, with its response for the held-out rows and any warnings."""

    model: Model
    response: Floats
    warnings: list[str] = field(default_factory=list)
    """The remarks for the run's record."""
    caught: Sequence[CaughtWarning] = ()
    """The Python warnings of the fit and its encoding, which the trainer reissues."""


def encode(spec: PipelineSpec, inputs: FitInputs, seed: int) -> FitInputs:
    """Fit the user's steps and the built-in encoding."""
    with _fit_context(spec, seed) as caught:
        inputs = _apply_encoding(spec, inputs, seed)
    return replace(inputs, caught=caught)


def _apply_encoding(spec: PipelineSpec, inputs: FitInputs, seed: int) -> FitInputs:
    if spec.native is not None:
        inputs = inputs.apply_step("native_columns", spec.native)
    for name, step in spec.before:
        inputs = inputs.apply_step(name, set_seed(clone(step), seed))
    if spec.encoding is None:
        return inputs
    if not isinstance(inputs.train, pd.DataFrame):
        inputs = inputs.apply_step("frame", FunctionTransformer(as_frame))
    has_one_target = inputs.target is not None and inputs.target.ndim == 1
    if has_one_target and (
        high_cardinality := spec.encoding.high_cardinality_columns(inputs.train, inputs.texts)
    ):
        means = TargetMeans(high_cardinality, inputs.has_classes)
        inputs = inputs.apply_step("target_means", means, folds=inputs.folds)
    return inputs.apply_step("encode", spec.encoding.encoder(inputs.train, inputs.texts))


def fit(spec: PipelineSpec, params: Params, inputs: FitInputs, seed: int) -> FitResult:
    """Fit the steps after the encoding and the estimator, and score the held-out rows."""
    messages: list[str] = []
    with _fit_context(spec, seed) as caught:
        steps, estimator = spec.configured(params, seed)
        for name, step in steps:
            inputs = _dense_if_needed(inputs, step).apply_step(name, step)
        inputs = _dense_if_needed(inputs, estimator)
        if isinstance(estimator, HISTOGRAM_BOOSTING) and spec.encoding and not steps:
            categories = list(range(count_category_columns(inputs.steps[-1][1])))
            estimator.set_params(categorical_features=categories or None)

        arguments = dict(inputs.arguments)
        if inputs.stopping is not None:
            arguments |= build_stopping_arguments(
                estimator, inputs.stopping, inputs.stopping_target
            )
        elif not inputs.allows_random_stopping_rows and disable_early_stopping(
            estimator, inputs.row_count
        ):
            messages.append(
                "Early stopping is off: this model could not be given rows to stop on that "
                "follow the split's rules."
            )
        if inputs.weights is not None:
            if not has_fit_parameter(estimator, "sample_weight"):
                raise InputError(
                    f"{type(estimator).__name__} takes no weights. Unset data.weight and "
                    "model.class_weight, set data.weight_for=metrics, or choose another model."
                )
            arguments["sample_weight"] = inputs.weights
        estimator.fit(inputs.train, inputs.target, **arguments)

        messages += [*spec.warnings, *getattr(estimator, "fit_warnings_", ())]
        model = inputs.wrap(Pipeline([*inputs.steps, ("model", estimator)]))
        response = np.empty(0) if inputs.held is None else model.respond_to_encoded(inputs.held)
        if response.dtype != object and not np.isfinite(response).all():
            raise ValueError("some of its scores are NaN or infinite")
    others = [each for each in caught if not issubclass(each.category, ConvergenceWarning)]
    if len(others) < len(caught):
        messages.append("The model stopped before it converged. Raise model.params.max_iter.")
    return FitResult(model, response, messages, [*inputs.caught, *others])


def _dense_if_needed(inputs: FitInputs, step: Any) -> FitInputs:
    """Densify sparse inputs for a step that needs it, unless they are too large."""
    if not sparse.issparse(inputs.train) or not hasattr(step, "__sklearn_tags__"):
        return inputs
    if get_tags(step).input_tags.sparse or np.prod(inputs.train.shape) > _MAX_DENSE_CELLS:
        return inputs
    return inputs.apply_step("dense", FunctionTransformer(as_dense, accept_sparse=True))


def _failure_advice(spec: PipelineSpec, error: Exception) -> str:
    if spec.advice is not None:
        return spec.advice
    if isinstance(error, KeyError) or isinstance(error.__cause__, KeyError):
        return "It gets the features only; data.keep makes an identifier one."
    return "" if spec.encoding else "preprocess.enabled=true adds the built-in encoding."


@contextmanager
def _fit_context(spec: PipelineSpec, seed: int) -> Iterator[list[CaughtWarning]]:
    """Seed the global generators, collect warnings, and turn a failed fit into an InputError.

    Some estimators draw from the global generators. A library's warnings would repeat for every
    fold, candidate and seed, so they are caught here and reissued once. Yields a list that holds
    them when the block has ended.
    """
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    caught: list[CaughtWarning] = []
    try:
        with warnings.catch_warnings(record=True) as recorded:
            warnings.simplefilter("always")
            ignore_deprecation_of_c()
            yield caught
    except Exception as error:
        if not (
            isinstance(error, ValueError | TypeError | LookupError) or find_boosting_library(error)
        ):
            raise
        lines = str(error).strip().splitlines() or [""]
        # A search that failed throughout ends with the traceback of one of its fits.
        cause = lines[-1 if "Traceback" in str(error) else 0].rstrip(".")
        raise InputError(
            f"{type(spec.estimator).__name__} could not be fitted. "
            f"{type(error).__name__}: {cause}. {_failure_advice(spec, error)}".rstrip()
        ) from error
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
    caught += dict.fromkeys(
        CaughtWarning(each.category, str(each.message), each.filename, each.lineno)
        for each in recorded
    )
