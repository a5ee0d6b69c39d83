import pandas as pd
import pytest

from testonce.inspection.words import tag_texts

KNOWN = pd.Series(["my card payment did not never arrive can't", "बच्चे खेलते हैं", "私はカード"] * 5)


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("My card, my PAYMENT 123!", set()),
        (None, set()),
        ("my card did not arrive", {"a negation"}),
        ("my card can’t arrive", {"a negation"}),
        ("my paymnet", {"a likely misspelling"}),
        ("my pament", {"a likely misspelling"}),
        ("my payyment", {"a likely misspelling"}),
        ("my cart", {"a rare word"}),
        ("my nerve", {"a rare word"}),
        ("my repayment", {"a rare word"}),
        ("my card ஜ", {"a rare word"}),
        ("my cаrd", {"a rare word", "mixed scripts"}),
        ("my payments", {"a rare word"}),
        ("my notebook", {"a rare word"}),
        ("बच्चे खेलते हैं", set()),
        ("私はカード", set()),
        ("my card बच्चे", {"mixed scripts"}),
        ("my café", {"a rare word"}),
    ],
)
def test_tags(text, tags):
    found = tag_texts(pd.Series([text], index=[99], dtype="str"), KNOWN).tags
    assert {name for name, rows in found.items() if rows[0]} == tags


def test_a_text_does_not_vouch_for_its_own_words():
    texts = pd.Series(["my card", "my card", "my zebra"])
    assert tag_texts(texts, texts).tags["a rare word"].tolist() == [False, False, True]
