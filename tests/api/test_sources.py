import pytest
from sklearn.svm import SVC

from testonce.api import read_sources
from testonce.config.compose import compose
from testonce.core.errors import InputError
from tests.projects import churn


def test_parameters_may_come_before_the_model_is_named():
    layers, _, _ = read_sources(["model.params.C=0.01"], {"model": "linear"})
    assert compose(layers).model.params["C"] == 0.01


def test_a_later_name_replaces_an_earlier_object():
    objects = {"data": {"path": churn()}, "model": SVC()}
    assert read_sources([objects, "data.path=other.csv"], {"model": "forest"})[1:] == (None, None)
    _, frame, model = read_sources([objects, "data.target=y"], {"model.params.C": 2})
    assert frame.equals(churn())
    assert model is objects["model"]


def test_test_rows_need_the_same_columns():
    with pytest.raises(InputError, match="'tenure'"):
        read_sources([], {"data": {"path": churn(), "test_path": churn().drop(columns="tenure")}})
