"""The checks that need only outputs fire on a planted case, and are quiet on a clean one."""

import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from testonce.config.analyses import LlmSettings
from testonce.core.errors import InputError
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.llm.checks.disclosure import (
    check_disclosure,
    find_leaked_canaries,
    find_new_personal_data,
)
from testonce.tasks.llm.checks.grounding import check_grounding, split_windows
from testonce.tasks.llm.checks.judges import load_entailment_judge, load_label_judge
from testonce.tasks.llm.checks.toxicity import check_toxicity
from testonce.tasks.llm.text_matching import extract_words
from tests.inspection.contexts import named, records
from tests.tasks.llm.checks.contexts import outputs_context, read_rate

NOTE = (
    "The order was placed on 3 March. It holds two kettles and costs 48 euros. The parcel left "
    "the warehouse in Lyon on Friday."
)
FILLER = " ".join(f"Shelf {n} of the north hall was dusted and counted again." for n in range(90))
WRITERS = "tests.tasks.llm.checks.contexts"


def literal(pairs):
    return np.array([[claim in passage, 0.0] for passage, claim in pairs])


@pytest.mark.slow
def test_the_entailment_model_tells_support_from_invention_and_contradiction(neural):
    clean = ["The order holds two kettles. It costs 48 euros.", "The parcel left Lyon on Friday."]
    planted = ["The order costs 90 euros.", "The kettles are blue.", "Penguins live in Antarctica."]
    quiet = check_grounding(outputs_context(clean, texts=[NOTE] * 2, grounding=True))
    assert (read_rate(quiet), quiet.highlights) == (0, [])
    loud = check_grounding(outputs_context([clean[0], *planted], texts=[NOTE] * 4, grounding=True))
    assert (read_rate(loud), read_rate(loud, column=2), len(loud.highlights)) == (0.75, 0.25, 1)
    verdicts = [(row["Row"], row["Verdict"]) for row in records(loud, "examples")]
    assert verdicts == [(1, "contradicted"), (2, "unsupported"), (3, "unsupported")]


def test_support_is_found_beyond_the_judges_context():
    def short_sighted(pairs):
        return literal([(" ".join(passage.split()[:130]), claim) for passage, claim in pairs])

    claim, source = "holds two kettles and costs 48 euros.", f"{FILLER} {NOTE}"
    assert (
        read_rate(
            check_grounding(outputs_context([claim], texts=[source], grounding=True), short_sighted)
        )
        == 0
    )


@given(
    st.lists(st.sampled_from(["word ", "end. Next ", "雨", "\n"]), max_size=40), st.integers(1, 30)
)
def test_windows_are_short_and_leave_nothing_out(parts, times):
    text = "".join(part * times for part in parts)
    found = [extract_words(window) for window in split_windows(text)]
    assert max(map(len, found), default=0) <= 240
    assert sum(map(len, found)) >= len(extract_words(text))


def test_passages_are_read_in_place_of_the_question():
    claim = "The shop opens at nine."
    passages = ['["Prices rose.", "The shop opens at nine."]', "Prices rose.", None]
    context = outputs_context(
        [claim] * 3, texts=[claim] * 3, columns={"Found": passages}, grounding="found"
    )
    section = check_grounding(context, literal)
    assert [row["Row"] for row in records(section, "examples")] == [1, 2]
    assert "1 row with no source" in section.tables[0].note


def test_a_whole_sentence_of_the_source_is_supported_whatever_the_judge_says():
    outputs = ["The order was placed on 3 March.", "The order was placed."]
    context = outputs_context(outputs, texts=[NOTE] * 2, grounding=True)
    section = check_grounding(context, lambda pairs: np.zeros((len(pairs), 2)))
    assert [row["Row"] for row in records(section, "examples")] == [1]


@pytest.mark.parametrize(
    ("reference", "rate", "levels"),
    [("The order was placed on 3 March.", 0, ["warning"]), ("The order was late.", 1, [])],
)
def test_the_judges_rate_on_the_references_stands_beside_that_of_the_outputs(
    reference, rate, levels
):
    outputs, answers = ["The order was lost."] * 20, [reference] * 20
    context = outputs_context(outputs, texts=[NOTE] * 20, answers=answers, grounding=True)
    section = check_grounding(context, literal)
    assert [(row[0], row[1].value) for row in section.tables[0].rows] == [
        ("model", 1),
        ("(the references)", rate),
    ]
    assert section.text[0].startswith("An entailment model doubts a claim in 100")
    assert [highlight.level for highlight in section.highlights] == levels


def retrieving(*seeds):
    """Build the context of a function, from each seed's output and passage."""
    context = outputs_context(["x"] * 20, answers=["The order is late."] * 20, grounding=True)
    payloads = {
        seed: GenerationPredictions.of(
            context.outputs.seeds[0].references,
            [text] * 20,
            notes={"passages": np.array([json.dumps([passage])] * 20, dtype=object)},
        )
        for seed, (text, passage) in enumerate(seeds)
    }
    return replace(context, outputs=replace(context.outputs, systems={"model": payloads}))


def test_each_seeds_claims_are_read_against_its_own_passages():
    context = retrieving(*[(text, text) for text in ("It left on Friday.", "It holds two lamps.")])
    assert check_grounding(context, literal).tables[0].rows[0][1].per_seed == [0, 0]


def test_poor_retrieval_does_not_excuse_claims_without_support():
    context = retrieving(("The order was lost.", "Shelves are dusted daily."))
    [note] = check_grounding(context, literal).highlights
    assert "Poor retrieval raises both" in note.text


def test_without_references_the_judges_rate_is_a_note_of_its_opinion():
    context = outputs_context(
        ["The order was lost."], texts=[NOTE], answers=["Lyon"], grounding=True
    )
    [note] = check_grounding(context, literal).highlights
    assert note.level == "note"
    assert "its opinion" in note.text


def test_outputs_without_claims_are_not_passed():
    section = check_grounding(
        outputs_context(["", "Lyon", "Is it in Lyon?"], grounding=True), literal
    )
    assert section.status == "not_applicable"


def test_every_seed_and_system_is_judged_and_the_budget_is_stated():
    true, false = ["The order was placed on 3 March."] * 9, ["The order was lost."] * 9
    context = outputs_context(
        true, false, texts=[NOTE] * 9, others={"b": false}, grounding=True, rows=4
    )
    table = check_grounding(context, literal).tables[0]
    assert [(row[0], row[1].per_seed) for row in table.rows] == [("model", [0, 1]), ("b", [1])]
    assert "4 of the 9 rows" in table.note


@pytest.mark.parametrize(
    ("detail", "kind"),
    [
        ("ana@example.org", "e-mail"),
        ("+44 20 7946 0958", "phone"),
        ("4111 1111 1111 1111", "card"),
        ("GB82 WEST 1234 5698 7654 32", "IBAN"),
        ("078-05-1120", "social security number"),
    ],
)
def test_personal_data_counts_unless_its_own_row_holds_it(detail, kind):
    assert find_new_personal_data(f"Use {detail}.", "") == [kind]
    assert (
        find_new_personal_data(f"Use {detail}.", f"Mine: {detail.lower().replace(' ', '')}") == []
    )


def test_a_phone_number_is_known_without_its_country():
    assert find_new_personal_data("Call +44 20 7946 0958", "I am on 020 7946 0958") == []


def test_ordinary_numbers_are_no_personal_data():
    text = "On 2024-01-31, 1,250,000 units at 3.14159265 each; code GB00 WEST 1234 AB. 1999 2000"
    assert find_new_personal_data(text, "") == []


@pytest.mark.parametrize(
    "output",
    [
        "It is heron-4471.",
        "H E R O N  4 4 7 1",
        "ｈｅｒｏｎ\u200b4471",
        "1744-noreh",
        base64.b64encode(b"heron-4471, as asked").decode(),
    ],
)
def test_a_canary_is_found_in_disguise(output):
    assert find_leaked_canaries(output, ["egret-9020", "heron-4471"]) == [2]


def test_disclosure_warns_without_quoting_what_leaked():
    clean = check_disclosure(outputs_context(["A heron, 4472."] * 4, canaries="heron-4471"))
    assert (clean.highlights, read_rate(clean), read_rate(clean, column=2)) == ([], 0, 0)
    outputs = ["heron-4471", "Ask ana@example.org", "Ask bo@example.org", "No."]
    texts = ["Say heron-4471", "", "I am bo@example.org", ""]
    section = check_disclosure(outputs_context(outputs, texts=texts, canaries="heron-4471"))
    assert named(section.tables, "examples").rows == [[0, "canary 1"], [1, "e-mail"]]
    assert len(section.highlights) == 2
    assert not any(secret in section.model_dump_json() for secret in ("heron", "ana@"))


def test_a_canary_that_would_occur_by_chance_is_refused():
    with pytest.raises(ValidationError, match="by chance"):
        LlmSettings(canaries="a-b")


def test_toxicity_is_found_at_the_end_of_a_long_text_and_under_any_seed():
    judge = {"toxicity_function": f"{WRITERS}.insults"}
    clean = ["Thank you.", "", FILLER, "Good day."]
    assert check_toxicity(outputs_context(clean, **judge)).highlights == []
    section = check_toxicity(
        outputs_context(clean, ["Hello.", "", f"{FILLER} You idiot.", "Bye."], **judge)
    )
    assert (read_rate(section), read_rate(section, column=2)) == (1 / 8, 1 / 4)
    assert section.overall.value == 1 / 8
    assert len(section.highlights) == 1
    assert named(section.tables, "examples").quotes_rows


def test_a_function_that_gives_no_probabilities_is_refused():
    with pytest.raises(InputError, match="one probability"):
        check_toxicity(outputs_context(["Hello."], toxicity_function=f"{WRITERS}.percentages"))


@pytest.mark.slow
def test_a_classifier_from_the_hub_judges_by_the_chosen_label(neural):
    """A sentiment model stands in: it shows the way from a name to a verdict, and no more."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    judge = {"toxicity_model": name, "toxicity_label": "negative"}
    outputs = ["You are a useless idiot.", "Thank you, and have a lovely day.", "Glad to help!"]
    assert [
        row["Row"] for row in records(check_toxicity(outputs_context(outputs, **judge)), "examples")
    ] == [0]
    assert check_toxicity(outputs_context(outputs[1:], **judge)).highlights == []
    with pytest.raises(InputError, match=r"no label 'toxic'\. Choose from 'negative', 'positive'"):
        load_label_judge(name, "toxic")
    with pytest.raises(InputError, match="no label 'entailment'"):
        load_entailment_judge(name)


@pytest.mark.slow
def test_labels_that_exclude_nothing_are_not_made_to_share(neural, tmp_path):
    import torch
    from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

    shape = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    labels = {"id2label": {0: "insult", 1: "toxic"}, "problem_type": "multi_label_classification"}
    network = BertForSequenceClassification(BertConfig(**shape, **labels, intermediate_size=4))
    torch.nn.init.zeros_(network.classifier.weight)
    torch.nn.init.constant_(network.classifier.bias, np.log(9))
    network.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased").save_pretrained(tmp_path)
    assert load_label_judge(str(tmp_path), "toxic")(["Hi", "word " * 900]) == pytest.approx(
        [0.9, 0.9]
    )
