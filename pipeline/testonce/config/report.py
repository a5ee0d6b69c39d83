"""The keys under `report` and `card`."""

from testonce.config.base import Names, Settings


class ReportSettings(Settings):
    examples: bool = True
    """Quote rows, with e-mail addresses, phone and card numbers masked. `false` quotes none."""


class CardSettings(Settings):
    """What only a person can state. The card marks whatever is missing as not stated."""

    intended_use: str | None = None
    """The decisions that the model is meant for, and who makes them."""
    population: str | None = None
    """Who or what it will see once deployed, and how that differs from the data."""
    out_of_scope: str | None = None
    """Uses that it is not meant for."""
    sensitive_basis: str | None = None
    """The legal or ethical basis for using or auditing sensitive attributes."""
    limits: Names = []
    """Known limits that no measurement shows: one sentence or a list of them."""
    owner: str | None = None
    """Who answers for the model, and how to reach them."""
    license: str | None = None
    """The model's licence, such as `apache-2.0`."""
