"""The tagging task: reference values, kinds of errors, and taggers under the protocol."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import seqeval.metrics

import testonce
from testonce.config.schema import Config
from testonce.core.problem import Problem
from testonce.data.examples.parcel_notes import generate_entities
from testonce.metrics.tagging import TaggingPredictions
from testonce.runtime.pretrained import Pretrained
from testonce.runtime.tagging import ForeignTagger, Gazetteer, PretrainedTagger
from testonce.tasks.tagging.analyses import sort_errors
from testonce.tasks.tagging.task import Tagging

QUICK = {"task": "tagging", "preset": "quick", "metrics.resamples": 100}
WNUT = {
    "uh_ritual": (0.575365, 0.329008, 0.418632),
    "spinningbytes": (0.470874, 0.359592, 0.407777),
    "sjtu_adapt": (0.502063, 0.338276, 0.404208),
    "arcada": (0.473952, 0.345690, 0.399786),
    "flytxt": (0.479167, 0.319741, 0.383546),
    "mic-cis": (0.409652, 0.338276, 0.370558),
    "drexel_cci": (0.503937, 0.177943, 0.263014),
}
WNUT_STRICT = WNUT | {
    "spinningbytes": (0.488608, 0.357739, 0.413055),
    "mic-cis": (0.415718, 0.338276, 0.373020),
}


@pytest.mark.slow
@pytest.mark.parametrize(("strict", "expected"), [(False, WNUT), (True, WNUT_STRICT)])
def test_the_reference_values_of_wnut17(project, shared_data, strict, expected):
    gold, *systems = (str(shared_data / "wnut17_tags" / f"{n}.conll") for n in ("gold", *WNUT))
    data = {"references": gold, "systems": systems}
    result = testonce.score(QUICK, data=data, tagging={"strict": strict})
    test = project.record(result.folder)["evidence"]["test"]
    for name, values in expected.items():
        found = [
            test["systems"][f"{name}.conll"][m]["value"] for m in ("precision", "recall", "f1")
        ]
        assert found == pytest.approx(values, abs=1e-6), name
    assert len(test["comparisons"]) == 21


@pytest.mark.parametrize(
    ("predicted", "kinds"),
    [
        ("B-a I-a O", []),
        ("O O O", ["missed"]),
        ("B-a I-a B-a", ["spurious"]),
        ("B-b I-b O", ["wrong type"]),
        ("B-a I-a I-a", ["wrong boundary"]),
        ("B-b B-a O", ["wrong boundary"]),
        ("O B-b I-b", ["wrong type and boundary"]),
        ("O O B-a", ["missed", "spurious"]),
    ],
)
def test_errors_are_sorted_into_kinds(predicted, kinds):
    payload = TaggingPredictions(("a",), np.array(["B-a I-a O"]), np.array([predicted]))
    assert [error.kind for error in sort_errors(payload)] == kinds


def test_a_type_that_the_references_lack_is_named():
    task = Tagging(Config(task="tagging"), Problem(types=["a"], scheme="IOB2"))
    payload = task.restore(pd.DataFrame({"target": ["B-a O"], "prediction": ["B-a B-MISC"]}))
    assert task.metrics["precision"].value(payload) == 0.5
    assert "tagging.rename.MISC" in task.warnings(payload, None)[0]


@pytest.mark.parametrize(
    "answer",
    [
        ["O", "B-LOC", "I-LOC"],
        np.array([0, 1, 2]),
        [{"entity_group": "LOC", "start": 2, "end": 11}],
        [
            {"entity": "B-LOC", "start": 3, "end": 6},
            {"entity": "I-LOC", "start": 7, "end": 9},
            {"entity": "B-PER", "start": 9, "end": 11},
        ],
    ],
)
def test_a_function_may_give_tags_numbers_or_a_pipelines_spans(answer):
    tagger = ForeignTagger(lambda rows: [answer], "t", ("O", "B-LOC", "I-LOC"))
    assert tagger.respond(pd.DataFrame({"t": ["in New York"]})).tolist() == ["O B-LOC I-LOC"]


def test_the_baseline_tags_the_longest_phrase_of_one_type():
    train = pd.DataFrame({"t": ["New York", "York", "Paris", "Paris"]})
    fitted = Gazetteer("t").fit(train, ["B-LOC I-LOC", "B-ORG", "B-LOC", "B-PER"])
    found = fitted.respond(pd.DataFrame({"t": ["Paris New York York"]}))
    assert found.tolist() == ["O B-LOC I-LOC B-ORG"]


def tag_towns(rows):
    towns = ("Lyon", "Porto", "Graz")
    return [["B-LOC" if token in towns else "O" for token in tokens] for tokens in rows["tokens"]]


@pytest.mark.slow
def test_a_function_is_tested_and_served(project):
    table = generate_entities(threads=60)[["tokens", "tags"]]
    (project.folder / "train.conll").write_text("LYON B-x\n\nPorto B-x\n\nGraz B-x\n")
    settings = {
        "model.function": f"{__name__}.tag_towns",
        "tagging": {"rename": {"LOC": "place"}, "train": "train.conll"},
        "metrics.custom.theirs.function": seqeval.metrics.f1_score,
    }
    data = {"path": table, "target": "tags"}
    result = testonce.run(QUICK, settings, data=data, split={"test": 0.4}).open_test()
    record = project.record(result.folder)
    test = record["evidence"]["test"]
    assert test["metrics"]["precision"]["value"] == 1
    assert test["metrics"]["theirs"]["value"] == pytest.approx(test["metrics"]["f1"]["value"])
    seen, unseen = test["sections"]["unseen_entities"]["tables"][0]["rows"]
    assert (seen[3]["value"], unseen[3]["value"]) == (1, 0)
    assert record["checks"]["batch_dependence"]["status"] == "passed"
    location = project.client.get_logged_model(record["system"]["model_uri"].split("/")[-1])
    served = mlflow.pyfunc.load_model(location.artifact_location)
    found = served.predict(pd.DataFrame({"tokens": [["to", "Graz"], "Lyon"]}))
    assert found.prediction.tolist() == [["O", "B-place"], ["B-place"]]


@pytest.mark.slow
def test_a_pretrained_tagger_agrees_with_its_pipeline_and_reads_long_sentences(neural):
    import transformers

    model = Pretrained.find("dslim/bert-base-NER")
    tagger = PretrainedTagger(model, "t")
    rows = pd.DataFrame({"t": ["The Rijksmuseum is in Amsterdam , not New York .", "Thanks !"]})
    network = model.network("AutoModelForTokenClassification")
    pipeline = transformers.pipeline("ner", network, tokenizer=model.tokenizer())
    assert tagger.respond(rows).tolist() == ForeignTagger(pipeline, "t").respond(rows).tolist()
    [tags] = tagger.respond(pd.DataFrame({"t": ["it rained all day . " * 110 + "I flew to Paris"]}))
    assert tags.split() == ["O"] * 553 + ["B-LOC"]


def test_measure_takes_lists_of_tags():
    true, predicted = [["B-x", "I-x"], ["B-x"]], [["B-x", "I-x"], ["I-x"]]
    assert testonce.measure("f1", true, predicted).value == 1
    strict = testonce.measure("recall", true, predicted, settings={"tagging.strict": True})
    assert strict.value == 0.5
    assert testonce.measure("f1_macro", [["B-x", "O"], ["O"]], [["O", "B-x"], ["O"]]).value == 0
