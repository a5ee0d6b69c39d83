"""Taking a model that was fitted elsewhere."""

from typing import Any

from testonce.core.errors import InputError
from testonce.data.rows import Rows
from testonce.runtime.logged import LoggedModel
from testonce.runtime.system import Model
from testonce.training.recipe import Ready

_ROWS_TO_TRY = 20


def tried(model: Model, predictor: Any, train: Rows, inputs: str) -> Ready:
    """`model`, which wraps the user's `predictor`, once it has scored some rows."""
    name = getattr(predictor, "__name__", type(predictor).__name__)
    name = "an MLflow model" if isinstance(predictor, LoggedModel) else name
    try:
        model.respond(train.frame.iloc[:_ROWS_TO_TRY])
    except Exception as error:  # it is the user's code, and may raise anything
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise InputError(
            f"The model ({name}) cannot score these rows. {cause}. It gets a DataFrame of "
            f"{inputs}, and returns a number a row."
        ) from error
    return Ready(f"{name}, fitted elsewhere", model)
