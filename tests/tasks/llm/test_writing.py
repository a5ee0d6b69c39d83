"""Building a system that writes from its settings, and reading its replies."""

import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from testonce.config.compose import compose
from testonce.config.data import ReadSettings
from testonce.config.parse import parse_mapping
from testonce.core.errors import InputError
from testonce.core.problem import Problem
from testonce.data.readers import read_table
from testonce.data.table import Table
from testonce.runtime.language.interface import Reply
from testonce.runtime.language.model import LanguageModel
from testonce.tasks.generation.task import Generation
from testonce.tasks.llm.writing import (
    GenerationParams,
    describe_generation_problems,
    find_input_column,
)
from tests.inspection.contexts import rows_of

FRAME = pd.DataFrame(
    {
        "question": [f"Why {{n}} {n}?" for n in range(8)],
        "note": [f"Note {n}." for n in range(8)],
        "rules": ['{"max_words": 1}', None] * 4,
        "answer": [f"a b c d {n}" for n in range(8)],
    }
)
TRAIN, HELD = FRAME.iloc[:5, :2], FRAME.iloc[5:]


@dataclass
class Parrot:
    decodings: list = field(default_factory=list)

    def identity(self):
        return []

    def generate(self, prompts, decoding):
        self.decodings.append(decoding)
        return enumerate(Reply(text=prompt) for prompt in prompts)


def build_learner(**settings):
    config = compose([{"task": "generation"}, parse_mapping(settings)])
    return Generation(config, Problem(target="answer")).learner(Table(FRAME, "the table"))


def generate_texts(seed=0, config=None, **params):
    model = LanguageModel(Parrot())
    writer = build_learner(**config or {}).build(
        model, GenerationParams(**params), TRAIN, None, seed
    )
    return [reply.text for reply in writer.ask(HELD)]


def test_cells_fill_the_prompt_and_other_braces_stay():
    assert generate_texts(prompt='{question} As {"a": 1}')[0] == 'Why {n} 5? As {"a": 1}'
    assert generate_texts(config={"data.text": "NOTE"}) == HELD["note"].tolist()


def test_examples_are_training_rows_that_the_seed_draws():
    prompts = [generate_texts(seed, prompt="{note} A:", shots=2)[0] for seed in range(6)]
    solved = {f"Note {n}. A: a b c d {n}" for n in range(5)}
    for prompt in prompts:
        *examples, own = prompt.split("\n\n")
        assert (len(solved.intersection(examples)), own) == (2, "Note 5. A:")
    assert len(set(prompts)) > 1


def test_the_seed_and_the_decoding_reach_the_model():
    settings = GenerationParams(
        prompt="{note}", temperature=0.5, top_p=0.9, stop="\n", system="Be brief."
    )
    build_learner().build(LanguageModel(parrot := Parrot()), settings, TRAIN, None, 7).ask(HELD)
    assert list(vars(parrot.decodings[0]).values()) == [128, 0.5, 0.9, ("\n",), 7, "Be brief."]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "Set model.params.prompt"),
        ({"prompt": "{questoin}"}, "Did you mean 'question'"),
        ({"prompt": "{note} {answer}"}, "show the model its reference"),
        ({"prompt": "{rules}"}, "is no feature"),
        ({"prompt": "Summarise."}, "names no column"),
        ({"prompt": "{note}", "system": "{question}"}, "same for every row"),
        ({"prompt": "{note}", "shots": 6}, "there are 5 training rows"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        generate_texts(**params)


def test_attacks_go_where_every_prompt_reads():
    def chosen(prompts, text=()):
        config = build_learner(
            **{"model.search.prompt": prompts, "data.text": list(text)}
        ).task.config
        return find_input_column(config, rows_of(TRAIN, texts=list(TRAIN)).roles)

    assert chosen(["{note} {question}"]) == "question"
    assert chosen(["{note} {question}"], ["note", "question"]) == "note"
    assert chosen(["{note} {question}", "{note}"], ["question"]) == "note"
    assert chosen(["{question}", "{note}"]) is None


def test_json_lines_give_each_row_its_rules(tmp_path):
    rules = [{"max_words": 2}, {"contains": ["x", "y"]}, None, {"contains": "z", "bullets": 0}]
    lines = [json.dumps({"answer": "a", "rules": each}) for each in rules]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(lines))
    table = read_table(ReadSettings(path=str(file)))
    task = build_learner(**{"generation.rules.column": "rules"}).task
    payload = task.build_payload(table, table.frame, ["x y x"] * 4)
    assert payload.get_note("broken_rules").tolist() == ["max_words", "", "", "contains"]
    assert task.metrics["instructions_followed"].value(payload) == pytest.approx(1 / 3)


def test_a_failed_request_is_counted_and_in_no_metric():
    learner = build_learner(**{"generation.rules.column": "rules"})
    replies = [Reply(" a b c d 4\n", truncated=True), Reply(failure="HTTP 500")]
    replies += [Reply("a b c d 6", unfinished=True), Reply("a b c d 7")]
    payload = learner.payload(learner.head(), np.array(replies), FRAME.iloc[4:])
    stored = learner.task.restore(pd.DataFrame(payload.columns()))
    for each in (payload, stored):
        values = {name: metric.value(each) for name, metric in learner.task.metrics.items()}
        assert [values[name] for name in ("bleu", "rouge1")] == pytest.approx([100, 1])
        assert values["instructions_followed"] == 0
    assert payload.get_note("broken_rules").tolist() == ["max_words", "", "max_words", ""]
    assert [warning[:17] for warning in describe_generation_problems(payload)] == [
        "1 of 4 requests f",
        "1 of 4 prompts we",
        "1 of 4 outputs we",
    ]
    assert learner.task.metrics["bleu"].value(payload.take(np.array([1]))) is None
