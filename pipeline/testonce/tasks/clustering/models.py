"""Choose the clustering model to fit, and its random baseline."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from testonce.config.model import ModelSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.plugins import instantiate
from testonce.runtime.clustering import ByNearestRow, RandomClusters
from testonce.runtime.space import Space
from testonce.tasks.learner import resolve_model
from testonce.training.encoding import Encoding
from testonce.training.pipeline_spec import PipelineSpec, build_pipeline_spec, find_prefit_predictor

_CLUSTER_COUNT_PARAMETERS = ("n_clusters", "n_components")


@dataclass(frozen=True)
class _DistanceEncoding(Encoding):
    """An encoding that places rows as the metrics do, but learns the scales from its own rows."""

    standardise: bool = True

    def encoder(self, frame: pd.DataFrame, texts: Collection[str]) -> Any:
        return Space(list(texts), self.standardise)


def build_model_spec(
    config: Config, features: list[str], user_model: Any, *, standardise: bool
) -> PipelineSpec:
    """Return the clusterer that the config or the user gives, or else k-means."""
    model = config.model
    if model.uri is not None or find_prefit_predictor(model, user_model) is not None:
        raise InputError(
            "task=clustering fits its own model. Write a fitted one's clusters to a column, and "
            "measure them with testonce score data.prediction=COLUMN."
        )
    if not features:
        raise InputError("No column is left to cluster by. Check data.drop and data.keep.")
    model, description = resolve_model(config, user_model, "kmeans")
    if user_model is not None or model.kind == "custom":
        model, user_model, description = _make_inductive(model, user_model)
    spec = build_pipeline_spec(
        model,
        config.preprocess,
        features,
        description=description,
        selection_score=None,
        estimator=user_model,
    )
    return replace(spec, encoding=spec.encoding and _DistanceEncoding("scaled", 1, 0, standardise))


def build_random_baseline_spec(model: PipelineSpec) -> PipelineSpec:
    """Return a random assignment to as many clusters as the model has before any search."""
    params = model.estimator.get_params()
    counts = (
        value
        for key in _CLUSTER_COUNT_PARAMETERS
        for name, value in params.items()
        if name.endswith(key)
    )
    count = max(next((count for count in counts if isinstance(count, int)), 2), 2)
    return PipelineSpec("clusters drawn at random", RandomClusters(count), sorted(model.features))


def _make_inductive(model: ModelSettings, user_model: Any) -> tuple[ModelSettings, Any, str]:
    """Wrap the user's estimator if it can only cluster the rows that it is fitted on.

    Returns the settings for the wrapped estimator, that estimator and its description.
    """
    params = model.params
    if user_model is None:
        own = {name: value for name, value in params.items() if "__" not in name}
        user_model = instantiate({"_target_": model.target, **own}, "model")
        params = {name: value for name, value in params.items() if name not in own}
    search, description, prefix = model.search, type(user_model).__name__, ""
    if not hasattr(user_model, "predict") and hasattr(user_model, "fit_predict"):
        description += ", with new rows assigned as their nearest training row"
        if isinstance(user_model, Pipeline):
            *steps, (prefix, last) = user_model.steps
            user_model, prefix = Pipeline([*steps, (prefix, ByNearestRow(last))]), f"{prefix}__"
        else:
            user_model = ByNearestRow(user_model)
        params, search = (_prefix_wrapped_parameters(each, prefix) for each in (params, search))
    return model.model_copy(update={"params": params, "search": search}), user_model, description


def _prefix_wrapped_parameters(params: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Rename the wrapped estimator's parameters, which are those that start with `prefix`."""
    return {
        name.replace(prefix, f"{prefix}estimator__", 1) if name.startswith(prefix) else name: value
        for name, value in params.items()
    }
