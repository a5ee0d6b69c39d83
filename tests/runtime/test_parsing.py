import pytest
from hypothesis import given
from hypothesis import strategies as st

from testonce.runtime.language.parsing import find_label, find_option
from testonce.runtime.language.questions import read_letter

OPTIONS = ("Paris", "A large city", "12", "None of these")


@pytest.mark.parametrize(
    ("letter", "answers"),
    [
        ("A", ["A", "The answer is A.", "The answer is A because it is", "Answer: a", "paris."]),
        ("A", ["A\n\nWhy?\nA. x\nB. y\nAnswer: B", "A is correct.", "The answer is Paris"]),
        ("B", ["(b)", "B. A large city", "A large city", "The answer is A large city."]),
        ("C", ["The answer is C.", "**Answer:** C", r"\boxed{C}", r"$\boxed{\text{C}}$", "12"]),
        ("C", ['{"answer": "C"}', "The correct option is (C) 12", "I would choose option C."]),
        ("C", ["A is wrong, B too. Option C is correct.", "Answer:\nC", "<answer>C</answer>"]),
        ("C", ["The answer is B. No, wait: the answer is C", "<think>The answer is A</think> C"]),
        ("C", ["A. no\nB. no\nC. yes\nSo the answer is **C**, I think.", "Option C", "C) 12"]),
        ("?", ["I don't know", "A or B", "The answer is B or C.", "The answer is not C.", "E"]),
        ("?", ["A dog", "The answer is a city", "<think>The answer is C", "A. x\nB. y", "", "I"]),
        ("?", ["A is correct. B is correct.", "Neither A nor B is correct", "B, C", "A.I. knows"]),
    ],
)
def test_written_answers_are_read_and_never_guessed(letter, answers):
    assert {answer: read_letter(answer, OPTIONS) for answer in answers} == dict.fromkeys(
        answers, letter
    )


LABELS = ("spam", "not spam", "card", "card_fee", "no", "-1", "1", "reverted?", "positive")


@pytest.mark.parametrize(
    ("label", "answers"),
    [
        ("spam", ["Spam.", "**SPAM**", "This is spam", "spam\n\nInput: x\nLabel: card"]),
        ("not spam", ["not_spam", "It is not spam."]),
        (
            "card_fee",
            ["Card fee", '{"label": "card_fee"}', "It says card, so the label is card-fee"],
        ),
        ("card", ["<think>spam?</think>card", "Not positive, but card"]),
        ("no", ["No.", "Answer: no"]),
        ("-1", ["-1"]),
        ("1", ["Label: 1"]),
        ("reverted?", ["reverted?", "Reverted"]),
        (None, ["", "I have no idea", "spam or card", "spam, card", "It isn't positive", "cards"]),
        (None, ["1.5", "10", "Maybe spam. Maybe card.", "card_lost", "<think>spam"]),
    ],
)
def test_labels_are_read_and_never_guessed(label, answers):
    found = {answer: find_label(answer, LABELS) for answer in answers}
    assert {a: f and LABELS[f.code] for a, f in found.items()} == dict.fromkeys(answers, label)


@given(st.text(), st.text(st.characters(categories=["L", "N", "S"]), min_size=1))
def test_any_text_can_be_read_and_a_label_is_its_own_answer(text, label):
    assert find_option(text, OPTIONS) in (None, 0, 1, 2, 3)
    assert find_label(label, [label, f"{label} too"]).code == 0
