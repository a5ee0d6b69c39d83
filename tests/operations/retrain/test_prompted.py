"""Prompted models as champions, against a stand-in for an endpoint."""

import pandas as pd
import pytest

import testonce
from testonce.operations.retrain import comparison
from tests.operations.retrain.helpers import champion, looks
from tests.tasks.llm.stand_in_server import StandIn

pytestmark = pytest.mark.usefixtures("neural", "no_reports")


def numbers(rows):
    """The first `rows` of one growing table."""
    asked = [f"number {n} please" for n in range(rows)]
    return pd.DataFrame({"id": range(rows), "asked": asked, "answer": range(rows)})


def is_right(output, row):
    return output == str(row["answer"])


def retrain_on(server, rows, *sources):
    common = {
        "data": {"path": numbers(rows), "id": "id", "text": "asked"},
        "model": {"kind": "endpoint", "name": "clerk"},
        "endpoint.url": server.url,
        "registry.name": "churn",
        "metrics.resamples": 100,
        "gates.margin": 5.0,
        "seeds": 1,
    }
    return testonce.retrain(common, *sources).summary


@pytest.mark.slow
def test_the_champions_texts_are_checked_and_only_shared_rows_are_paired(project):
    def reply(prompt):
        number = int(prompt.split()[2])
        return str(number) if number % 2 else "no idea"

    def fault(prompt, _):
        return 400 * (prompt.startswith("Shirk") and int(prompt.split()[2]) % 4 == 0)

    writing = {
        "task": "generation",
        "data.target": "answer",
        "generation.checker": f"{__name__}.is_right",
        "analyses.robustness": False,
    }
    with StandIn(reply, fault=fault) as server:
        retrain_on(server, 60, writing, {"model.params.prompt": "Say {asked}"})
        second = retrain_on(server, 300, writing, {"model.params.prompt": "Shirk {asked}"})
    # The challenger writes the same texts, but its request fails for half of the wrong ones.
    stored = second["systems"]["champion"]["task_success"]["value"]
    assert stored == pytest.approx(0.5, abs=0.1)
    assert second["metrics"]["test"]["task_success"]["value"] > stored + 0.1
    (paired,) = (each for each in second["comparisons"] if each["b"] == "champion")
    assert (paired["difference"], second["decision"]) == (0, "kept")


@pytest.mark.slow
def test_one_model_has_the_same_bits_per_byte_as_champion_and_as_challenger(project):
    with StandIn() as server:
        retrain_on(server, 60, "task=language_model")
        second = retrain_on(server, 300, "task=language_model")
    own = second["metrics"]["test"]["bits_per_byte"]["value"]
    assert second["systems"]["champion"]["bits_per_byte"]["value"] == own


class Spelling(StandIn):
    """A model whose tokens are letters."""

    def _completion(self, request):
        tokens = [*request.prompt, "."]
        logprobs = {"tokens": tokens, "token_logprobs": [None, *[-3.0] * len(request.prompt)]}
        return {"text": "".join(tokens), "logprobs": logprobs}


@pytest.mark.slow
def test_perplexities_of_other_tokens_are_refused_before_any_row_is_spent(project, monkeypatch):
    perplexity = ("task=language_model", "metric=perplexity")
    with StandIn() as words, Spelling() as letters:
        retrain_on(words, 60, *perplexity)
        with pytest.raises(testonce.InputError, match="metric=bits_per_byte"):
            retrain_on(letters, 300, *perplexity)
        assert len(looks()) == 1

        # Where only the test rows show it, the next retraining gives that look up.
        monkeypatch.setattr(comparison, "_require_comparable_metric", lambda *_: None)
        with pytest.raises(testonce.InputError, match="metric=bits_per_byte"):
            retrain_on(letters, 300, *perplexity)
        by_bytes = retrain_on(letters, 520, "task=language_model", "metric=bits_per_byte")
    assert (len(looks()), champion(), by_bytes["decision"]) == (3, "1", "kept")
    assert by_bytes["comparisons"][-1]["verdict"] == "worse"
