import pandas as pd
import pytest

from testonce.core.errors import InputError
from testonce.data.table import Table

TABLE = Table(pd.DataFrame(columns=["Churn", "Total  Charges", "id", "ID"]), "churn.csv")


@pytest.mark.parametrize(
    ("name", "column"), [(" churn ", "Churn"), ("total charges", "Total  Charges"), ("ID", "ID")]
)
def test_names_are_found_whatever_their_case_and_padding(name, column):
    assert TABLE.find(name, "data.target") == column


@pytest.mark.parametrize(
    ("name", "message"), [("chrun", "Did you mean 'Churn'"), ("Id", "could be 'id', 'ID'")]
)
def test_an_unknown_or_ambiguous_name_is_an_error_that_names_the_key(name, message):
    with pytest.raises(InputError, match=f"^data.target: .*{message}"):
        TABLE.find(name, "data.target")
