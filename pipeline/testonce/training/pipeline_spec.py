"""Describe what to fit: an unfitted estimator, the steps before it, and its search space."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from testonce.config.model import ModelSettings, PreprocessSettings, Range
from testonce.core.errors import InputError
from testonce.core.plugins import instantiate, locate
from testonce.core.types import Array
from testonce.data.rows import Rows
from testonce.runtime.native import NativeColumns
from testonce.runtime.steps import as_texts
from testonce.runtime.system import Head, Model
from testonce.training.encoding import Encoding
from testonce.training.parameters import (
    clone_quietly,
    get_parameters,
    require_parameters,
    set_parameters,
    set_seed,
    takes_raw_columns,
)

Params = Mapping[str, Any]
Steps = Sequence[tuple[str, Any]]

HISTOGRAM_BOOSTING = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)


@dataclass(frozen=True, eq=False)
class PipelineSpec:
    """An unfitted pipeline of `native`, `before`, `encoding`, `after` and the estimator."""

    is_prefit: ClassVar[Literal[False]] = False

    description: str
    estimator: Any
    features: list[str]
    before: Steps = ()
    encoding: Encoding | None = None
    after: Steps = ()
    search: Mapping[str, Range | list[Any]] = field(default_factory=dict)
    weighted: bool = True
    """Whether row and class weights reach the fit."""
    warnings: Sequence[str] = ()
    """The warnings that hold for every fit, such as that texts are truncated."""
    arguments: Callable[[Rows], Params] | None = None
    """Makes further arguments of the estimator's `fit`, such as groups, from the rows of a fit."""
    lists: Callable[[Rows], Array] | None = None
    """For a ranker, numbers each row's list from 0. A fit gets each list's rows side by side."""
    advice: str | None = None
    """What to say after a fit fails, in place of the advice on features and their encoding."""
    reads_columns: bool = False
    """Whether the user's own code is the first to see the columns."""
    native: NativeColumns | None = None
    """Restores the user's own column types, where `reads_columns` is set."""
    encoded_as: "PipelineSpec | None" = None
    """A spec that differs only in its estimator, and whose encoded folds this one reuses."""

    def configured(self, params: Params, seed: int) -> tuple[Steps, Any]:
        """Return fresh copies of the steps after the encoding, and of the final estimator."""
        estimator = set_seed(set_parameters(clone(self.estimator), params), seed)
        *own, (_, final) = estimator.steps if isinstance(estimator, Pipeline) else [("", estimator)]
        after = [(name, set_seed(clone(step), seed)) for name, step in self.after]
        return [*after, *((n, s) for n, s in own if s not in (None, "passthrough"))], final

    def defaults(self) -> Params:
        """Return the values that the searched parameters have before any search."""
        own = get_parameters(self.estimator)
        return {name: own[name] for name in self.search}


@dataclass(frozen=True, eq=False)
class PrefitModel:
    """A model that needs no fitting."""

    is_prefit: ClassVar[Literal[True]] = True

    description: str
    model: Model
    head: Head | None = None
    """A fixed head, for a model that needs no calibration or threshold either."""
    by_seed: Mapping[int, Model] = field(default_factory=dict)
    """Each seed's model, where the user has fitted several."""


def find_prefit_predictor(model: ModelSettings, user_model: Any) -> Any:
    """Return the function or fitted estimator that replaces a model to fit, or None."""
    if model.function is not None:
        return locate(model.function, "model.function")
    if isinstance(user_model, FrozenEstimator):
        return user_model.estimator
    return None if hasattr(user_model, "fit") else user_model


def build_pipeline_spec(
    model: ModelSettings,
    preprocess: PreprocessSettings,
    features: list[str],
    *,
    description: str,
    selection_score: Any,
    estimator: Any = None,
) -> PipelineSpec:
    """Assemble the pipeline that the `model` and `preprocess` settings describe.

    Parameters
    ----------
    model : ModelSettings
        The estimator's class, parameters and search space.
    preprocess : PreprocessSettings
        The user's steps, the encoding and the feature selection.
    features : list of str
        The feature columns, in the file's order.
    description : str
        What the report calls the model.
    selection_score : callable or None
        The score function for `preprocess.select=N`, such as `f_classif`.
    estimator : estimator, optional
        One given in Python, in place of `model`'s class.

    Returns
    -------
    PipelineSpec
        It has the built-in encoding unless the estimator does its own preprocessing.
    """
    is_user_model = estimator is not None or model.kind == "custom"
    estimator = _build_estimator(model, estimator)
    require_parameters(estimator, model.search, "model.search")
    before = [
        (f"step_{i}", _build_transformer(step_config, f"preprocess.steps[{i}]"))
        for i, step_config in enumerate(preprocess.steps)
    ]
    parts = (estimator, *estimator.get_params().values())
    has_own_preprocessing = any(isinstance(part, Pipeline | ColumnTransformer) for part in parts)
    has_own_preprocessing |= takes_raw_columns(estimator)
    encoding = None
    if not has_own_preprocessing if preprocess.enabled is None else preprocess.enabled:
        compact = isinstance(estimator, HISTOGRAM_BOOSTING)
        encoding = Encoding(
            "compact" if compact else "scaled", preprocess.word_ngrams, preprocess.char_ngrams
        )
    elif _starts_with_texts(estimator):
        before.append(("texts", FunctionTransformer(as_texts)))
    reads_columns = bool(preprocess.steps) or (is_user_model and encoding is None and not before)
    after = []
    if isinstance(preprocess.select, int):
        after.append(("select", SelectKBest(selection_score, k=preprocess.select)))
    elif preprocess.select is not None:
        after.append(("select", _build_transformer(preprocess.select, "preprocess.select")))
    # The user's code may pick columns by position; ours must not depend on the file's order.
    features = features if encoding is None or before else sorted(features)
    spec = PipelineSpec(description, estimator, features, before, encoding, after, model.search)
    return replace(spec, reads_columns=reads_columns)


def _starts_with_texts(estimator: Any) -> bool:
    """Return whether it is a Pipeline that takes a list of texts, or a search around one."""
    inner = getattr(estimator, "estimator", estimator)
    return isinstance(inner, Pipeline) and isinstance(inner[0], CountVectorizer | HashingVectorizer)


def _build_estimator(model: ModelSettings, user_model: Any) -> Any:
    params = dict(model.params)
    if user_model is None and model.kind == "custom":
        nested = {name: params.pop(name) for name in list(params) if "__" in name}
        user_model, params = instantiate({"_target_": model.target, **params}, "model"), nested
    elif user_model is None:
        user_model = instantiate({"_target_": model.target}, "model")
    _require_methods(user_model, "model", "fit", "predict")
    require_parameters(user_model, params, "model.params")
    try:
        return set_parameters(clone_quietly(user_model), params)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"model: scikit-learn cannot clone it. {error}") from error


def _build_transformer(step_config: Mapping[str, Any], key: str) -> Any:
    step = instantiate(step_config, key)
    _require_methods(step, key, "fit", "transform")
    return step


def _require_methods(step: Any, key: str, *methods: str) -> None:
    for method in (*methods, "get_params"):
        if not hasattr(step, method):
            raise InputError(
                f"{key}: {type(step).__name__} has no {method}(). It must follow scikit-learn's "
                "interface; inherit from sklearn.base.BaseEstimator."
            )
