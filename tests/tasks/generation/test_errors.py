"""Test the rules that find flaws in generated text, and their section."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testonce.report.files import to_csv
from testonce.tasks.generation.analyses.errors import analyse_generation_errors
from testonce.tasks.generation.analyses.mentions import NameFinder
from testonce.tasks.generation.analyses.text_flaws import Conventions, FlawDetector
from tests.inspection.contexts import named, records
from tests.tasks.text.contexts import generation_context

SOURCE = "Am 3.5.2021 um 17 Uhr verkaufte Anna in Bonn 1.250 alte Bücher an fünf Läden."
REFERENCE = "On 3 May 2021 at 5 pm, Anna sold 1,250 old books to five shops in Bonn."
TRANSLATION = Conventions(NameFinder(), length_ratio=1)


def find_flaws(output, reference=REFERENCE, source=SOURCE):
    found = FlawDetector([reference], source, TRANSLATION).find_flaws(output)
    return {code: output[start:end] for code, (start, end) in found.items()}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (REFERENCE, {}),
        ("At 17:00 on 05/03/2021 in Bonn, Anna sold 1 250 old books to 5 stores.", {}),
        (" ", {"empty": ""}),
        ("On 3 May 2021 at 5 pm, Anna sold", {"cut off": "sold"}),
        ("In 2021 Anna sold 1,250 books.", {"omission": ""}),
        (REFERENCE.replace("1,250", "a great many"), {"omission": ""}),
        (REFERENCE.replace("old books", "old books old books"), {"repetition": "old books"}),
        (REFERENCE.replace("old", "very very old"), {}),
        (REFERENCE + " Yes, Anna sold 1,250 old books.", {"repetition": "Anna sold 1,250"}),
        (SOURCE, {"copied from source": SOURCE}),
        (REFERENCE.replace("five", "5,000"), {"unsupported number": "5,000"}),
        (REFERENCE.replace("five", "3.5"), {"unsupported number": "3.5"}),
        (REFERENCE.replace("in Bonn", "in Bonn, as in 2019"), {"unsupported date": "2019"}),
        (REFERENCE.replace("May", "June"), {"unsupported date": "June"}),
        (REFERENCE.replace("Bonn", "Berlin"), {"unsupported name": "Berlin"}),
        (REFERENCE.replace("shops in Bonn", "Bonner shops, I hear"), {}),
    ],
)
def test_each_rule_points_at_its_flaw(output, expected):
    assert find_flaws(output) == expected


@pytest.mark.parametrize(
    ("written", "known"),
    [
        ("5,000", "5, 000"),
        ("5, 000", "5,000"),
        ("1,500,000", "1.5 million"),
        ("1.5 million", "1,500,000"),
        ("10", "a decade of"),
        ("21:00", "9pm"),
        ("1986-1988", "1986-88"),
        ("TV", "television"),
        ("MP3", "music"),
        ("Covid-19", "Covid"),
        ("3D", "solid"),
        ("BatchNorm", "batch normalised"),
        ("GPLVM", "Gaussian process latent variable model"),
        ("end-to-end to", "whole"),
        ("Poincare", "Poincaré"),
    ],
)
def test_another_notation_is_no_flaw(written, known):
    sentence = "We sold {} sets to the oldest shops of the neighbouring town last week.".format
    assert find_flaws(sentence(written), sentence(known), f"Then {sentence(known)}") == {}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Otto sold them.", ["Otto"]),
        ("It rained. Okafor's shop sold them.", ["Okafor"]),
        ("Yesterday we sold them.", []),
        ("Selling Books is hard.", []),
    ],
)
def test_a_name_may_open_a_sentence(text, names):
    finder = NameFinder.of(["We met Otto at the old shop with all of the books."], ["We met."])
    assert [name for name, _ in finder.find(text)] == names


def test_in_a_large_vocabulary_a_new_first_word_is_a_name():
    finder = NameFinder(ordinary=frozenset({"yesterday", *map(str, range(2000))}))
    found = finder.find("Okafor sold them. Yesterday it rained. Proposes more.")
    assert [name for name, _ in found] == ["Okafor"]


def test_a_summary_is_cut_off_by_its_last_word_and_not_by_a_missing_full_stop():
    reference = "The study gives a new bound on the error of deep networks."
    conventions = Conventions.of([reference] * 60, [reference * 5] * 60)
    detector = FlawDetector([reference], reference * 5, conventions)
    assert detector.find_flaws("A new error bound for very deep networks") == {}
    assert list(detector.find_flaws("A new and tighter error bound in terms of")) == ["cut off"]


def test_what_the_reference_does_too_is_no_flaw():
    chant = "We will go go go to the USB-C port"
    assert find_flaws(chant, reference=chant, source=chant) == {}


def test_the_rules_hold_in_other_scripts():
    reference, source = "我们今天在市场买了٣٥个苹果。", "We bought apples at the market today."
    assert find_flaws("我们今天在市场买了35个苹果。", reference, source) == {}
    assert find_flaws("我们今天在", reference, source) == {"cut off": "在"}
    assert find_flaws("我们今天在市场市场市场买了苹果。", reference, source) == {
        "repetition": "市场市场"
    }


def test_in_german_only_names_of_the_sources_are_names():
    sources = ["We met Anna at the old station.", "They saw the Team in a film by Otto."] * 2
    references = ["Wir trafen Anna am alten Bahnhof.", "Sie sahen das Team im Film von Otto."] * 2
    names = NameFinder.of(
        [*references, "Das ganze Team kam."], [*sources, "All of the crew came to us."]
    )
    assert [name for name, _ in names.find("Wir trafen Otto mit Team am Zug.")] == ["Otto"]
    assert NameFinder.of(references, references) is None
    assert NameFinder.of(["今天下雨"], sources[:1]) is None


texts = st.text("ab 1,.:İß今\u0301٣A", max_size=30)


@given(texts, texts, texts)
def test_any_text_gives_spans_inside_it(output, reference, source):
    spans = FlawDetector([reference], source, TRANSLATION).find_flaws(output).values()
    assert all(0 <= start <= end <= len(output) for start, end in spans)


OUTPUTS = [""] * 3 + [REFERENCE.replace("five", "77")] * 6 + [REFERENCE] * 51


def analyse(sources=SOURCE, **errors):
    systems = {"ours": OUTPUTS, "theirs": [REFERENCE] * 60}
    return analyse_generation_errors(
        generation_context([REFERENCE] * 60, systems, sources and [sources] * 60, **errors)
    )


def test_rates_for_each_system_and_examples():
    section = analyse()
    rates = {
        row["Flaw"]: (row["ours"].value, row["theirs"].value)
        for row in records(section, "flaw_rates")
    }
    assert (rates["empty"], rates["unsupported number"]) == ((5, 0), (10, 0))
    assert "9 of the 60 outputs" in section.text[0]
    assert "heuristics" in section.text[0]
    assert [highlight.level for highlight in section.highlights] == ["note", "warning"]
    examples = records(section, "flaw_examples")
    assert [row["Flaw"] for row in examples] == ["empty"] * 3 + ["unsupported number"] * 3
    assert "to {+77+} shops" in str(examples[-1]["Output"])


def test_what_needs_the_source_is_not_reported_as_absent():
    section = analyse(sources=None)
    measured = [row["Flaw"] for row in records(section, "flaw_rates")]
    assert measured == ["empty", "cut off", "omission", "repetition"]
    assert "were not looked for" in section.text[0]


def test_examples_are_masked_before_they_are_cut():
    output = "word " * 78 + "write to ann.long-name@example.org or 77"
    section = analyse_generation_errors(
        generation_context(["Fine."], {"a": [output]}, [output[:-2]])
    )
    assert "ann" not in named(section.tables, "flaw_examples").model_dump_json()


def test_the_review_sheet_has_these_codes_and_is_read_back(tmp_path):
    sheet = named(analyse(sample=12).tables, "review_sheet")
    assert "unsupported name, contradiction, poor style" in sheet.note
    rows = list(csv.DictReader(to_csv(sheet).decode("utf-8-sig").splitlines()))
    assert [row["sampled"] for row in rows] == ["at random"] * 6 + ["flagged"] * 6
    assert {row["tags"] for row in rows[6:]} == {"empty", "unsupported number"}

    path = tmp_path / "filled.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        codes = ["Poor style"] * 2 + ["no error"] * 4 + ["contradiction"] * 6
        writer.writerows(row | {"category": code} for row, code in zip(rows, codes, strict=True))
    section = analyse(reviewed=[str(path)])
    assert "The review coded 12 outputs" in section.text[0]
    assert named(section.tables, "review_categories").rows == [
        ["contradiction", 6, 0],
        ["no error", 4, pytest.approx(2 / 3)],
        ["poor style", 2, pytest.approx(1 / 3)],
    ]


def test_a_scheme_of_the_users_own_is_kept():
    sheet = named(analyse(categories=["tone"]).tables, "review_sheet")
    assert sheet.note.endswith("Categories: tone.")


def test_empty_outputs_of_any_system_are_a_warning():
    context = generation_context(["a b", "c d"], {"ours": ["a b", "c d"], "theirs": ["a b", ""]})
    (found,) = analyse_generation_errors(context).highlights
    assert (found.level, found.text) == ("warning", "There are empty outputs from theirs (50.0%).")
