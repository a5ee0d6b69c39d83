"""Each use of MLflow's internals still does its job under the installed release."""

from contextlib import nullcontext
from pathlib import Path

import mlflow
import pytest
import requests
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import PythonModel
from mlflow.tracking import fluent
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from mlflow.utils import autologging_utils, requirements_utils
from mlflow.utils.rest_utils import verify_rest_response

from testonce.tracking import internals


@pytest.mark.parametrize("status", [403, 429])
def test_the_status_of_a_response_in_json_is_found(status):
    response = requests.Response()
    response.status_code, response._content = status, b'{"message": "no"}'
    with pytest.raises(MlflowException) as caught:
        verify_rest_response(response, "/api/2.0/mlflow/runs/get")
    assert internals.find_http_status(caught.value) == status


def test_other_errors_give_the_status_of_their_words_or_code():
    assert internals.find_http_status(OSError("too many 429 error responses")) == 429
    assert internals.find_http_status(MlflowException.invalid_parameter_value("bad")) == 400
    assert internals.find_http_status(ValueError("bad")) is None


def test_a_model_uri_gives_an_id_or_a_name_and_version():
    assert internals.parse_model_uri(None, "models:/m-1234") == ("m-1234",)
    assert internals.parse_model_uri(None, "models:/churn/3") == ("churn", "3")


def test_an_artifact_repository_deletes_files(tmp_path):
    (tmp_path / "frozen").mkdir()
    (tmp_path / "frozen" / "0.skops").touch()
    internals.open_artifact_repository(tmp_path.as_uri(), "").delete_artifacts("frozen")
    assert not (tmp_path / "frozen").exists()


def test_a_runs_repository_holds_its_files(project):
    run_id = project.client.create_run("0").info.run_id
    project.client.log_text(run_id, "text", "a.txt")
    listed = internals.open_run_artifacts(project.client, run_id).list_artifacts("")
    assert [each.path for each in listed] == ["a.txt"]


def test_the_locations_of_artifacts_are_forgotten(project):
    run_id = project.client.create_run("0").info.run_id
    project.client.log_text(run_id, "text", "a.txt")
    assert run_id in _artifact_repos_cache
    internals.forget_artifact_locations()
    assert run_id not in _artifact_repos_cache


def test_autologging_is_off_inside_the_block_only():
    with internals.no_autologging():
        assert autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED
    assert not autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED


def test_the_active_model_is_hidden_inside_the_block_only():
    with internals.no_active_model():
        fluent._ACTIVE_MODEL_CONTEXT.set(fluent.ActiveModelContext("m-1234"))
        with internals.no_active_model():
            assert mlflow.get_active_model_id() is None
        assert mlflow.get_active_model_id() == "m-1234"


class Echo(PythonModel):
    def predict(self, context, model_input: list[str], params=None):
        return model_input


def test_versions_go_unchecked_inside_the_block_only(tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(requirements_utils, "_check_requirement_satisfied", checked.append)
    for block, expected in ((internals.no_version_check(), []), (nullcontext(), ["mlflow"])):
        with block:
            folder = tmp_path / str(len(expected))
            mlflow.pyfunc.save_model(folder, python_model=Echo(), pip_requirements=["mlflow"])
        assert checked == expected


def test_the_ui_knows_the_tags():
    scripts = Path(mlflow.__file__).parent.glob("server/js/build/static/js/*.js")
    unknown = {
        *internals.EXPERIMENT_KIND,
        *internals.EXPERIMENT_KIND.values(),
        internals.SHARED_VIEW_TAG.format(name=""),
    }
    for script in scripts:
        content = script.read_bytes()
        if not (unknown := {word for word in unknown if word.encode() not in content}):
            break
    assert not unknown
