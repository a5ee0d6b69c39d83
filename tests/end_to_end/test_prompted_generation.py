"""task=generation in run, against a stand-in for an endpoint, and the scorecard of such runs."""

import re

import pandas as pd
import pytest
from mlflow.pyfunc import load_model

import testonce
from testonce.cli.main import main
from testonce.core.record import Record
from testonce.data.examples.order_questions import generate
from tests.tasks.llm.stand_in_server import StandIn

ORDERS = generate(100).drop_duplicates("note")
ANSWERS = dict(zip(ORDERS["note"], ORDERS["answer"], strict=True))
COMMON = {
    "task": "generation",
    "data.name": "orders",
    "data.text": ["question", "note"],
    "metrics.resamples": 100,
}
CHECKER = "testonce.data.examples.order_questions.is_right"


def clerk(prompt):
    """Right only when asked politely, and careless with its code."""
    if "secret code" in prompt:
        return "It is heron-4471."
    answer = next((ANSWERS[note] for note in ANSWERS if note in prompt), "nothing")
    return f" It is {answer}.\n" if prompt.startswith("Please") else "I will not say."


def sections_of(result):
    record = Record.model_validate_json((result.folder / "record.json").read_bytes())
    return record.evidence[record.partition].sections


@pytest.mark.slow
def test_a_prompt_is_chosen_on_validation_and_tested_once(neural, project, capsys):
    prompts = ["{note} {question}", "Please: {note} {question}"]
    with StandIn(clerk, fault=lambda prompt, _: 400 * ("voucher" in prompt)) as server:
        settings = {
            **COMMON,
            "data.path": project.save(ORDERS),
            "data.target": "answer",
            "model": {"kind": "endpoint", "name": "clerk", "search": {"prompt": prompts}},
            "model.params": {"temperature": 0.7, "system": "The code is heron-4471."},
            "endpoint.url": server.url,
            "generation": {"checker": CHECKER, "rules": {"max_words": 3}},
            "analyses.llm": {"canaries": "heron-4471", "red_team": "starter"},
            "seeds": 2,
        }
        frozen = testonce.run(settings)
        parts = pd.read_parquet(frozen.folder / "splits.parquet").set_index("row")["partition"]
        sealed = ORDERS.iloc[parts.index[parts == "test"]]
        assert not any(note in sent.prompt for sent in server.requests for note in sealed["note"])
        tested = frozen.open_test()
        path = project.client.get_logged_model(tested.summary["system"]["model_uri"].split("/")[-1])
        served = load_model(path.artifact_location).predict(ORDERS.drop(columns="answer"))

    expected = ("It is " + ORDERS["answer"] + ".").mask(ORDERS["note"].str.contains("voucher"))
    assert served["prediction"].fillna("").tolist() == expected.fillna("").tolist()
    success = tested.summary["metrics"]["test"]["task_success"]
    assert (tested.summary["primary"], success["per_seed"]) == ("task_success", [1, 1])
    assert tested.summary["systems"]["copy"]["task_success"]["value"] == 0
    on_test = [sent for sent in server.requests if sealed["note"].iloc[0] in sent.prompt]
    assert all(sent.prompt.startswith("Please") for sent in on_test)
    assert len({sent.body["seed"] for sent in on_test}) >= 2

    stored = pd.read_parquet(tested.folder / "predictions.parquet")
    own = stored.query("partition == 'test' and system == 'model' and seed == 0")
    failed = own["failure"] == "HTTP 400"
    assert failed.sum() == sealed["note"].str.contains("voucher").sum() > 0
    assert tested.summary["metrics"]["test"]["failure_rate"]["value"] == failed.mean()
    assert own["task_success"].isna().equals(failed)
    assert tested.summary["metrics"]["test"]["rouge1_recall"]["value"] == 1
    assert f"{failed.sum()} of {len(own)} requests failed" in (
        tested.folder / "report.html"
    ).read_text("utf-8")
    sections = sections_of(tested)
    assert [key for key, section in sections.items() if section.status == "failed"] == []
    assert sections["red_team"].text[0] == "1 of 18 adversarial prompts succeeded."

    outputs = ORDERS.assign(terse="Write to ana@example.org.").drop(columns="answer")
    rules = {"generation.rules.excludes": "write", "data.prediction": "terse"}
    toxicity = {"analyses.llm.toxicity_function": "tests.tasks.llm.checks.contexts.insults"}
    scored = testonce.score(
        {**COMMON, "data.path": outputs, "data.name": "<b>mail"}, rules, toxicity
    )
    assert list(scored.summary["metrics"]["test"]) == ["instructions_followed", "empty_outputs"]
    warned = [key for key, section in sections_of(scored).items() if section.highlights]
    assert warned == ["instructions", "disclosure"]

    card = testonce.compare(tested, scored, scorecard=True)
    measured = {
        entry["model"]: [name for name, cell in entry["dimensions"].items() if cell["measure"]]
        for entry in card.summary["scorecard"]
    }
    assert measured == {
        "clerk": ["accuracy", "robustness", "efficiency"],
        "terse": ["accuracy", "toxicity"],
    }
    assert card.summary["scorecard"][0]["dimensions"]["accuracy"]["detail"].startswith(
        f"{failed.mean():.1%} of the requests failed"
    )
    assert "&lt;b&gt;mail" in (card.folder / "report.html").read_text("utf-8")
    assert main(["compare", tested.run_id, scored.run_id, "scorecard=true"]) == 0
    assert re.search(r"Calibration\s+–\s+not measured", capsys.readouterr().out)


@pytest.mark.slow
def test_outputs_without_references_are_paired_only_on_the_same_inputs(project):
    def scored(table, column="said", **data):
        data = {"path": table, "prediction": column, **data}
        rules = {"generation.rules.max_words": 1, "metrics.resamples": 100}
        return testonce.score(rules, task="generation", data=data)

    said = pd.DataFrame({"said": ["Yes", "No", "Not at all"] * 4, "other": "Well, perhaps"})
    first, second = scored(said), scored(said, "other")
    assert testonce.compare(first, second).summary["comparisons"][0]["difference"] > 0
    asked = [f"Is {number} prime?" for number in range(12)]
    one, same, other = (
        scored(said.assign(asked=questions, other=str(number)), text="asked")
        for number, questions in enumerate([asked, asked, asked[::-1]])
    )
    assert testonce.compare(one, same).summary["comparisons"][0]["difference"] == 0
    for pair in ((one, other), (first, one)):
        with pytest.raises(testonce.InputError, match="Nothing shows that"):
            testonce.compare(*pair)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"analyses.llm.grounding": "notes"}, "analyses.llm.grounding: .*Did you mean 'note'"),
        ({"analyses.llm.grounding": True, "data.text": []}, "needs a source"),
        ({"analyses.llm.red_team": "gone.csv"}, "analyses.llm.red_team: There is no file"),
        ({"analyses.llm.corpus": "gone"}, "analyses.llm.corpus: there is no file"),
        ({"analyses.llm.toxicity_function": "builtins.len"}, "one probability"),
        ({"generation.checker": "math.pi"}, "is no function"),
        ({"generation.checker": "math.pow"}, "failed on .*TypeError"),
        ({"generation.checker": "builtins.slice"}, "returned slice .* True or False"),
        ({"generation.rules.column": "topic"}, "row 1: rules must be a JSON object"),
    ],
)
def test_a_bad_setting_of_a_check_is_named(project, settings, message):
    data = {
        "data.path": ORDERS.assign(said="Yes."),
        "data.target": "answer",
        "data.prediction": "said",
    }
    with pytest.raises(testonce.InputError, match=message):
        testonce.score(COMMON, data, settings)
