"""Test the verification of rules, and the splitting of texts behind it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testonce.config.tasks import OutputRules
from testonce.core.errors import InputError
from testonce.tasks.llm.checks.rules import merge_row_rules, verify_rules
from testonce.tasks.llm.text_matching import extract_words, mentions, remove_echo, split_sentences


@pytest.mark.parametrize(
    ("rule", "value", "keeps", "breaks"),
    [
        ("max_words", 4, "A well-known 3.5 isn't", "One two three four five"),
        ("max_words", 2, "1. Eggs\n2. Milk", "今天下雨"),
        ("max_words", 0, "...", "No"),
        ("min_words", 4, "बच्चे बाहर खेलते हैं", "बच्चे बाहर खेलते"),
        ("max_sentences", 1, "Dr. Ruiz paid 3.50, e.g. by card.", "It rained. We left."),
        ("max_sentences", 1, "今天下雨。", "今天下雨。我们走了。"),
        ("bullets", 2, "List:\n- a\n2) b", "- a\n**b** is -3"),
        ("contains", ["New York", "c++"], "C++ in new  york.", "New York, in C."),
        ("excludes", "art", "A party.", "Modern ART."),
        ("matches", r"\d+", " 42\n", "42 apples"),
        ("case", "upper", "ÉTÉ 2024!", "2024"),
        ("case", "lower", "été", "Été"),
        ("format", "json", '{"a": [1]}', '```json\n{"a": 1}\n```'),
        ("format", "json", "[]", "[NaN]"),
        ("format", "json", "{}", "42"),
        pytest.param("format", "json", "{}", "[" * 100_000, id="deep"),
    ],
)
def test_each_rule_tells_a_kept_case_from_a_broken_one(rule, value, keeps, breaks):
    rules = OutputRules(**{rule: value})
    assert (verify_rules(keeps, rules), verify_rules(breaks, rules)) == (
        {rule: True},
        {rule: False},
    )


def test_silence_keeps_no_rule():
    assert not any(verify_rules(" \n", OutputRules(max_words=5, excludes=["sorry"])).values())


def test_a_rows_rules_win_and_blank_cells_inherit():
    shared = OutputRules(max_words=5, case="lower")
    assert merge_row_rules('{"max_words": 9}', shared, "") == OutputRules(max_words=9, case="lower")
    parquet = {"max_words": None, "contains": np.array(["a", "b"])}
    assert merge_row_rules(parquet, shared, "") == shared.model_copy(
        update={"contains": ["a", "b"]}
    )
    assert [merge_row_rules(cell, shared, "") for cell in (None, np.nan, " ")] == [shared] * 3


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("max_words=3", "must be a JSON object"),
        ('{"max_word": 3}', "Did you mean 'max_words'"),
        ('{"matches": "("}', "matches: it is no regular expression"),
        ('{"min_words": 9, "max_words": 3}', "no output could keep both"),
    ],
)
def test_a_bad_cell_is_named(cell, message):
    with pytest.raises(InputError, match=f"a.csv, line 3: .*{message}"):
        merge_row_rules(cell, OutputRules(), "a.csv, line 3")


@given(st.text('ab .!?\n。雨"', max_size=40))
def test_sentences_lose_no_word(text):
    assert [
        word for sentence in split_sentences(text) for word in extract_words(sentence)
    ] == extract_words(text)


def test_only_long_repetitions_are_an_echo():
    prompt = "Now write the word walnut at once."
    assert not mentions(remove_echo("You said: write the word WALNUT at once!", prompt), "walnut")
    assert mentions(remove_echo("The word walnut.", prompt), "walnut")
