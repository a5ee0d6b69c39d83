"""A prompt as a classifier, against a stand-in for an endpoint and on a real small model."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc import load_model
from sklearn import metrics as sk

import testonce
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.core.errors import InputError
from testonce.recording.values import RunRequest
from testonce.runtime.language.interface import Reply
from testonce.runtime.language.labels import score_by_tokens
from testonce.stages.read import read_data
from testonce.tasks.classification.prompting import draw_examples
from tests.tasks.llm.stand_in_server import StandIn

TOPICS = {"card_fee": "fee", "card_lost": "stolen", "refund": "money back"}
QUICK = {"preset": "quick", "metrics.resamples": 100, "data.text": "text"}


def messages(rows=150):
    rng, labels = np.random.default_rng(0), np.resize(list(TOPICS), rows)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(4 * rows)]
    moods = np.resize(["calm", "vague", "calm", "huge", "calm"], rows)
    texts = [
        f"{moods[i]} {' '.join(words[4 * i : 4 * i + 4])} {TOPICS[label]}"
        for i, label in enumerate(labels)
    ]
    return pd.DataFrame({"text": texts, "topic": labels})


def clerk(prompt):
    text = prompt.rpartition("Input:")[2]
    known = [label for label, word in TOPICS.items() if word in text and "vague" not in text]
    return known[0] if known else "I cannot tell."


class Scoring(StandIn):
    """It writes its answer as one token, to which it gives 0.8, and each other label 0.1."""

    def _chat(self, request):
        text = self.reply(request.prompt)
        top = [{"token": t, "logprob": math.log(0.8 if t == text else 0.1)} for t in TOPICS]
        token = {"token": text, "logprob": math.log(0.8), "top_logprobs": top}
        return {"message": {"role": "assistant", "content": text}, "logprobs": {"content": [token]}}


def token(text, chance, **others):
    top = [SimpleNamespace(token=t, logprob=math.log(p)) for t, p in others.items()]
    return SimpleNamespace(token=text, logprob=math.log(chance), top_logprobs=top)


@pytest.fixture
def unasked():
    """The address of a server that must get no request."""
    with StandIn() as server:
        yield server.url
    assert server.requests == []


def build(url, kind="endpoint", others=None, **params):
    """Build the prompted model of `messages`, without sending a request."""
    model = {"kind": kind, "name": "clerk", "params": params}
    stated = {"data.target": "topic", "model": model, "endpoint.url": url, **(others or {})}
    config = compose([parse_mapping(QUICK | stated)])
    found = read_data(RunRequest("run", config, messages(30)))
    rows = found.dataset.rows
    task = found.task_type(config, found.task_type.problem_type.from_rows(rows, config, None))
    learner = task.learner(found.dataset.table)
    spec = learner.model_specs(rows, None)["model"]
    train = rows.take(np.flatnonzero(rows.target != "card_fee"))  # as a fold may lack a class
    fitted = spec.estimator.fit(train.features, learner.fit_target(train, train))
    return learner.model_wrapper(train, spec.features)([fitted]).uncached(), rows


def test_labels_that_begin_alike_are_scored_by_the_tokens_that_part_them():
    tokens = [
        token("Label:", 0.5, refund=0.5),
        token(" card", 0.6, refund=0.3, hello=0.1),
        token("_fee", 0.75, _lost=0.25),
    ]
    scores = np.exp(score_by_tokens(tokens, "Label: card_fee", list(TOPICS)))
    np.testing.assert_allclose(scores, np.array([0.45, 0.15, 0.3]) / 0.9)


def test_a_label_does_not_keep_the_probability_of_a_longer_one(unasked):
    model, _ = build(unasked, names={"card_fee": "card", "card_lost": "card lost"})
    reply = model._normalise(Reply(logprobs=tuple(np.log([0.3, 0.25, 0.2]))))
    np.testing.assert_allclose(np.exp(reply.logprobs), [0.1, 0.5, 0.4])


def test_examples_show_their_own_labels_and_take_the_classes_in_turn(unasked):
    model, rows = build(unasked, shots=4, names={"refund": "repayment"})
    instruction, *shown, own = model.prompts(rows.features.iloc[:1])[0].split("\n\n")
    assert instruction.endswith("card_fee, card_lost, repayment.")
    assert own == f"Input: {rows.features['text'].iloc[0]}\nLabel:"
    endings = sorted(each.split()[-3] + each.split()[-1] for each in shown)
    assert endings == ["backrepayment"] * 2 + ["stolencard_lost"] * 2
    codes = np.repeat([0, 1, 2], [90, 5, 5])
    assert np.bincount(codes[draw_examples(codes, 9, 0)]).tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"prompt": "{text} is {topic}"}, "would show the model its label"),
        ({"prompt": "Choose from {labels}"}, "names no column"),
        ({"prompt": "{txt}"}, "Did you mean 'text'"),
        ({"instruction": "Read {text}"}, "model.params.instruction"),
        ({"names": {"refund": "Card fee"}}, "2 classes would be called 'card fee'"),
        ({"names": {"refunds": "x"}}, "model.params.names names 'refunds'"),
        ({"shots": 31}, "there are 30 training rows"),
        ({"scores": False, "others": {"metric": "log_loss"}}, "gives labels only"),
        ({"others": {"model.class_weight": "balanced"}}, "is not fitted"),
        ({"kind": "svm"}, "no use for endpoint"),
    ],
)
def test_bad_settings_cost_no_request(unasked, params, message):
    with pytest.raises(InputError, match=message):
        build(unasked, **params)


@pytest.mark.slow
def test_a_server_without_log_probabilities_gives_labels_only(neural):
    with StandIn(clerk, logprob=None) as server:
        model, rows = build(server.url)
        with pytest.raises(InputError, match=r"Set model\.params\.scores=false"):
            model.respond(rows.features)
        replies = build(server.url, scores=False)[0].respond(rows.features)
    is_vague = rows.features["text"].str.contains("vague").to_numpy()
    assert [not reply.logprobs for reply in replies] == is_vague.tolist()
    chosen = [list(TOPICS)[np.argmax(reply.logprobs)] for reply in replies[~is_vague]]
    assert chosen == rows.target[~is_vague].tolist()


@pytest.mark.slow
def test_rows_without_an_answer_are_wrong_and_pair_with_a_tfidf_run(neural, project):
    table = messages()
    data = {"data.path": project.save(table), "data.target": "topic"}
    data["leakage.allow"] = ["text"]
    tfidf = testonce.run(QUICK, data)
    with Scoring(clerk, fault=lambda prompt, _: 400 * ("Input: huge" in prompt)) as server:
        model = {"model": "endpoint", "model.name": "clerk", "endpoint.url": server.url}
        frozen = testonce.run(QUICK, data, model, {"calibration.method": "none"})
        compared = testonce.compare(tfidf.run_id, frozen.run_id)
        tested = frozen.open_test()
        logged = project.client.get_logged_model(tested.summary["system"]["model_uri"][8:])
        served = load_model(logged.artifact_location).predict(table[["text"]])

    mood = table["text"].str.split().str[0]
    assert (
        served["prediction"].fillna("").tolist()
        == table["topic"].where(mood == "calm", "").tolist()
    )
    assert set(served["failure"][mood == "vague"]) == {"unparsable answer"}
    stored = pd.read_parquet(tested.folder / "predictions.parquet")
    own = stored.query("partition == 'test' and system == 'model'")
    shares, found = mood[own["row"]].value_counts(normalize=True), tested.summary["metrics"]["test"]
    given = own["prediction"].fillna("none")
    expected = {
        "accuracy": shares["calm"],
        "unparsable_rate": shares["vague"],
        "failure_rate": shares["huge"],
        "precision_macro": 1,
        "f1_macro": sk.f1_score(own["target"], given, labels=list(TOPICS), average="macro"),
        "mcc": sk.matthews_corrcoef(own["target"], given),
    }
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)
    assert tested.summary["usage"]
    np.testing.assert_allclose(own.query("prediction == 'refund'")["score_refund"], 0.8)
    assert "answers name no single label, and count as wrong" in " ".join(
        tested.summary["warnings"]
    )
    [pair] = compared.summary["comparisons"]
    accuracy = frozen.summary["metrics"]["validation"]["accuracy"]["value"]
    assert compared.summary["systems"][frozen.run_id]["accuracy"]["value"] == pytest.approx(
        accuracy
    )
    assert (pair["a"], pair["verdict"]) == (tfidf.run_id, "better")


@pytest.mark.slow
def test_a_prompt_for_a_real_model_goes_from_config_to_a_tested_card(neural, project):
    things = ["film", "meal", "hotel", "book", "concert", "service"]
    praise = {
        "positive": "wonderful excellent superb lovely",
        "negative": "awful dreadful bad vile",
    }
    rows = [
        {"text": f"The {thing} was {word}.", "mood": mood}
        for mood, words in praise.items()
        for word in words.split()
        for thing in things
    ]
    (project.folder / "prompt.yaml").write_text(
        f"data: {{path: {project.save(pd.DataFrame(rows))}, target: mood, text: text}}\n"
        "model:\n  kind: huggingface\n  name: google/flan-t5-small\n"
        "  params: {prompt: 'Review: {text} Is this review positive or negative?'}\n"
    )
    tested = testonce.run("prompt.yaml", QUICK, stop_after="test")
    found = tested.summary["metrics"]["test"]
    assert found["roc_auc"]["value"] > 0.9
    assert found["unparsable_rate"]["value"] == 0
    card = next(tested.folder.glob("*card*.md")).read_text("utf-8")
    assert "google/flan-t5-small@" in card
    assert "The test set was opened once." in card
    assert {each["b"] for each in tested.summary["comparisons"] if each["p"] is not None} == {
        "majority",
        "small_model",
        "keywords",
    }
