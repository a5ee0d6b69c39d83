"""Choose the forecaster to fit, and hand it only what was known at its origin."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, is_regressor

from testonce.config.model import ModelSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.plugins import instantiate, locate
from testonce.core.types import Floats
from testonce.runtime.forecasting.boosting import LagBoosting
from testonce.runtime.forecasting.estimators import EachSeries, Naive, OwnForecaster
from testonce.runtime.forecasting.history import ForecastRequest, SeriesHistory, SeriesLayout
from testonce.tasks.learner import resolve_model
from testonce.training.parameters import clone_quietly, require_parameters, set_parameters
from testonce.training.pipeline_spec import PipelineSpec

_STATISTICAL = "statsforecast"
_SQUARED_METRICS = ("rmse", "rmsse")
_ADVICE = (
    "A forecaster takes two DataFrames, the history and the rows to forecast, and returns a number "
    "for each of those rows. Only the columns in forecast.known are given in advance."
)


class AtOrigin(BaseEstimator):  # type: ignore[misc]
    """The step that turns training rows into a history, and later rows into a request."""

    def __init__(self, layout: SeriesLayout) -> None:
        self.layout = layout

    def fit_transform(self, rows: pd.DataFrame, target: Floats) -> SeriesHistory:
        """Keep the history, and return it for the estimator to learn from."""
        self.history_ = SeriesHistory.of(self.layout, rows, target)
        return self.history_

    def transform(self, rows: pd.DataFrame) -> ForecastRequest:
        """Ask for these rows, without the columns that are known only afterwards."""
        return self.history_.request(rows)


def build_specs(
    config: Config, layout: SeriesLayout, metric: str, user_model: Any
) -> dict[str, PipelineSpec]:
    """Describe the model, and then the baselines."""
    estimator, description, search = _choose_model(config, layout, metric, user_model)
    require_parameters(estimator, search, "model.search")
    features, before = [column.name for column in layout.columns], [("origin", AtOrigin(layout))]
    advice = _ADVICE if isinstance(estimator, OwnForecaster) else ""
    naive = PipelineSpec("the last value", Naive(), [*layout.keys, *layout.known], before)
    return {
        "model": PipelineSpec(
            description, estimator, [*layout.keys, *features], before, search=search, advice=advice
        ),
        "naive": naive,
        "seasonal_naive": replace(
            naive, description="the last season", estimator=Naive(seasonal=True), encoded_as=naive
        ),
    }


def _choose_model(
    config: Config, layout: SeriesLayout, metric: str, user_model: Any
) -> tuple[Any, str, Mapping[str, Any]]:
    """Return the estimator, the words that name it, and the space in which to tune it."""
    if config.model.function is not None:
        user_model = locate(config.model.function, "model.function")
    model, description = resolve_model(config, user_model, "boosting")
    is_own = user_model is not None or model.kind == "custom"
    own = _build(model, layout) if user_model is None else _configure(user_model, model)
    if is_own:
        description = getattr(own, "__name__", type(own).__name__)
    if isinstance(own, LagBoosting) and not is_own:
        if "loss" not in model.params and metric in _SQUARED_METRICS:
            own.set_params(loss="squared_error")
        aim = "mean" if own.loss == "squared_error" else "median"
        description = f"boosting on lags and the calendar, trained for the {aim}"
        if "loss" not in model.params and config.metric is None:
            # The default metric follows from all development rows, which no origin may know.
            own.set_params(loss="auto")
    if isinstance(own, LagBoosting | Naive):
        return own, description, model.search
    if type(own).__module__.startswith(f"{_STATISTICAL}."):
        estimator, part = EachSeries(own), "model"
    elif hasattr(own, "__sklearn_tags__") and is_regressor(own):
        estimator, part = LagBoosting(regressor=clone_quietly(own)), "regressor"
        description += " on lags and the calendar"
    else:
        _require_two_arguments(own, description)
        estimator, part = OwnForecaster(own), "forecaster"
    return estimator, description, {f"{part}__{name}": s for name, s in model.search.items()}


def _build(model: ModelSettings, layout: SeriesLayout) -> Any:
    """Build the object that the config names. A statistical model gets the season."""
    assert model.target is not None
    params = dict(model.params)
    if model.target.startswith(f"{_STATISTICAL}."):
        try:
            import statsforecast  # noqa: F401
        except ImportError as error:
            raise InputError(
                'This model needs the forecast extra: pip install ".[forecast]" in a clone of '
                "testonce."
            ) from error
        if "season_length" in inspect.signature(locate(model.target, "model")).parameters:
            params.setdefault("season_length", layout.season)
    return instantiate({"_target_": model.target, **params}, "model")


def _configure(user_model: Any, model: ModelSettings) -> Any:
    if not model.params:
        return user_model
    if not hasattr(user_model, "get_params"):
        raise InputError("model.params needs a forecaster with get_params. Remove it.")
    require_parameters(user_model, model.params, "model.params")
    return set_parameters(clone_quietly(user_model), model.params)


def _require_two_arguments(forecaster: Any, name: str) -> None:
    try:
        inspect.signature(getattr(forecaster, "predict", forecaster)).bind("history", "future")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is no forecaster. Give a function (history, future), an object with "
            "predict(history, future), a model of statsforecast, or a regressor."
        ) from error
