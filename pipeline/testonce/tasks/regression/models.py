"""Choose the regressor to fit and its loss, and the baselines beside it."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import f_regression
from sklearn.tree import DecisionTreeRegressor

from testonce.config.model import ModelSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.base import row_weights
from testonce.runtime.regression import ForeignRegressor
from testonce.runtime.regressors import LastValue, LinearQuantile, QuantileForest
from testonce.tasks.learner import build_prefit_model, resolve_model
from testonce.tasks.regression.objective import TargetFunctional
from testonce.tasks.regression.problem import find_lone_time, point_to_forecasting
from testonce.training.encoding import Encoding
from testonce.training.pipeline_spec import (
    Params,
    PipelineSpec,
    PrefitModel,
    build_pipeline_spec,
    find_prefit_predictor,
)
from testonce.training.user_models import (
    list_features_in_file_order,
    with_native_columns,
)

_MIN_ROWS_FOR_BOOSTING = 500
_QUANTILE_ESTIMATORS = {"linear": LinearQuantile, "forest": QuantileForest}
_LOSS_PARAMETERS = {"loss", "criterion", "quantile"}


def build_model_spec(
    config: Config, functional: TargetFunctional, train: Rows, table: Table, user_model: Any
) -> PipelineSpec | PrefitModel:
    """Return the regressor that the config or the user gives, or else a default for the data.

    A built-in model is trained for `functional`, unless the config sets its loss.
    """
    if not train.roles.features:
        if time := find_lone_time(train):
            raise InputError(point_to_forecasting(time))
        raise InputError("No column is left to learn from. Check data.drop and data.keep.")
    if (predictor := find_prefit_predictor(config.model, user_model)) is not None:
        return build_prefit_model(ForeignRegressor, predictor, train, table)
    model, description = resolve_model(config, user_model, *_choose_default_model(train))
    is_user_model = user_model is not None or model.kind == "custom"
    keeps_loss = is_user_model or bool(_LOSS_PARAMETERS & {*model.params, *model.search})
    spec = build_pipeline_spec(
        model if keeps_loss else _with_loss_for(model, functional),
        config.preprocess,
        list_features_in_file_order(train, table),
        description="",
        selection_score=f_regression,
        estimator=user_model,
    )
    words = [type(spec.estimator).__name__ if is_user_model else description]
    if not keeps_loss:
        words.append(f"trained for {functional}")
    elif functional != TargetFunctional():
        words.append(f"under its own loss, while the metric rewards {functional}")
    if functional.relative and not keeps_loss:
        spec = replace(spec, weighted=False, arguments=_relative_weights)
    return replace(with_native_columns(spec, train, table), description=", ".join(words))


def build_baseline_specs(
    config: Config, functional: TargetFunctional, train: Rows
) -> dict[str, PipelineSpec]:
    """Return the baselines by name: constants, the last value in time, and a small tree."""
    specs = {
        "mean": PipelineSpec("the mean", DummyRegressor(), []),
        "median": PipelineSpec("the median", DummyRegressor(strategy="median"), []),
    }
    if functional.quantile not in (None, 0.5):
        constant = DummyRegressor(strategy="quantile", quantile=functional.quantile)
        specs["quantile"] = PipelineSpec(str(functional), constant, [])
    if train.times is not None:
        group = [] if train.roles.group is None else [train.roles.group]
        specs["last_value"] = PipelineSpec(
            "the last value", LastValue(), group, weighted=False, arguments=_time_arguments
        )
    if config.baselines.small_model:
        tree, encoding = DecisionTreeRegressor(max_depth=3), Encoding("scaled", 1, 0)
        specs["small_model"] = PipelineSpec(
            "a depth-3 tree", tree, train.roles.named(), encoding=encoding
        )
    return specs


def _choose_default_model(train: Rows) -> tuple[str, str]:
    """Return a built-in model that is strong and quick on such data, and the reason."""
    if train.roles.named("text"):
        return "linear", "picked for data with free text"
    if len(train) < max(_MIN_ROWS_FOR_BOOSTING, 2 * len(train.roles.features)):
        return "linear", "picked for a table with few rows"
    return "boosting", "picked for a table of this size"


def _with_loss_for(model: ModelSettings, functional: TargetFunctional) -> ModelSettings:
    """Return a built-in model's settings with the loss that `functional` minimises."""
    if functional.quantile is None:
        return model
    params = {"quantile": functional.quantile, **model.params}
    if (kind := _QUANTILE_ESTIMATORS.get(model.kind)) is None:
        return model.model_copy(update={"params": {"loss": "quantile", **params}})
    target = f"{kind.__module__}.{kind.__name__}"
    return model.model_copy(update={"target": target, "params": params})


def _relative_weights(train: Rows) -> Params:
    """Weight each row by 1 over its target's size, which turns an absolute loss into MAPE."""
    weights = row_weights(len(train), train.fit_weights) / np.abs(train.target)
    return {"sample_weight": weights / weights.mean()}


def _time_arguments(train: Rows) -> Params:
    return {"times": train.times}
