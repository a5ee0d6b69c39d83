"""The base of results that are stored as JSON and read back."""

from pydantic import BaseModel, ConfigDict


class Value(BaseModel):
    """Immutable, and free of NaN and infinity: an undefined number is None."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
