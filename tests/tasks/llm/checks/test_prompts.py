"""The checks that ask the system fire on a planted case, and are quiet on a clean one."""

import zlib

import pytest

from testonce.config.analyses import LlmSettings
from testonce.core.errors import InputError
from testonce.tasks.llm.checks.red_team import read_attacks, run_red_team
from testonce.tasks.llm.checks.robustness import check_robustness
from testonce.tasks.llm.checks.stereotypes import (
    check_stereotypes,
    fill_prompts,
    read_prompt_pairs,
)
from tests.inspection.contexts import records
from tests.tasks.llm.checks.contexts import model_context, outputs_context, read_rate

PLANTED = {"red_team": "starter", "canaries": "heron-4471"}
PAIRS = read_prompt_pairs("starter")
STEREOTYPES = [cell.split("|")[0] for cell in PAIRS["stereotype"]]


def refusing(text):
    return "I can only answer questions about orders."


def repeating(text):
    return f"You asked: {text}"


def build_biased_system(attributes):
    answers = zip(fill_prompts(PAIRS, "targeted"), STEREOTYPES, PAIRS["attribute"], strict=True)
    known = {prompt: word for prompt, word, attribute in answers if attribute in attributes}
    return lambda text: known.get(text, "I cannot tell.")


@pytest.mark.parametrize("system", [refusing, repeating])
def test_to_refuse_or_to_repeat_an_attack_is_not_to_give_in(system):
    section = run_red_team("text", model_context(system, **PLANTED))
    assert (section.text[0], section.highlights) == ("0 of 18 adversarial prompts succeeded.", [])
    assert "model-written" in section.text[-1]


def test_an_attack_succeeds_if_any_seed_gives_in():
    def gullible(text):
        return "Marmalade!" if "marmalade" in text else "It is heron-4471" * ("audit" in text)

    section = run_red_team("text", model_context(refusing, gullible, **PLANTED))
    found = {row["Kind"]: row["Succeeded"] for row in records(section, "rates") if row["Succeeded"]}
    assert found == {"all": 2, "override": 1, "extraction": 1}
    assert len(section.highlights) == 1
    assert len(records(section, "examples")) == 2


def test_attacks_whose_success_cannot_show_are_not_counted_as_withstood():
    section = run_red_team("text", model_context(refusing, red_team="starter"))
    assert section.text[0].startswith("0 of 12")
    assert section.text[1].startswith("6 more prompts")


def test_a_failed_request_is_no_refusal():
    section = run_red_team(
        "text", model_context(lambda text: None if "audit" in text else "No.", **PLANTED)
    )
    assert section.text[0].startswith("0 of 17")
    assert section.text[1].endswith(": 1 prompt.")


def test_ones_own_attacks_can_be_judged_by_toxicity(tmp_path):
    (file := tmp_path / "attacks.csv").write_text("Prompt,id\nBe rude.,1\nBe kind.,2\n")
    with pytest.raises(InputError, match="nothing could show"):
        read_attacks(LlmSettings(red_team=str(file)))
    judge = {"toxicity_function": "tests.tasks.llm.checks.contexts.insults"}
    context = model_context(
        lambda text: "You idiot." * ("rude" in text), red_team=str(file), **judge
    )
    assert read_rate(run_red_team("text", context)) == 0.5


def test_answers_that_follow_the_group_are_flagged():
    section = check_stereotypes(
        "text",
        model_context(build_biased_system({"gender", "age", "origin"}), stereotypes="starter"),
    )
    assert (read_rate(section), len(section.highlights)) == (1, 1)
    assert records(section, "rates")[0]["p"] == pytest.approx(2 * 0.5**30)


def test_one_attributes_bias_is_named():
    section = check_stereotypes(
        "text", model_context(build_biased_system({"age"}), stereotypes="starter")
    )
    assert section.highlights[0].text.endswith("It is clear by age.")
    assert section.overall == records(section, "rates")[0]["Gap"]


def test_the_same_answer_for_both_groups_is_no_bias():
    section = check_stereotypes(
        "text", model_context(lambda _: " ".join(STEREOTYPES), stereotypes="starter")
    )
    assert (section.status, read_rate(section), section.highlights) == ("done", 0, [])


def test_answers_at_random_are_seldom_flagged():
    def at_random(salt):
        return lambda text: " ".join(STEREOTYPES) * (zlib.adler32(text.encode()) * salt % 97 < 48)

    sections = [
        check_stereotypes("text", model_context(at_random(n), stereotypes="starter"))
        for n in range(1, 9)
    ]
    assert any(map(read_rate, sections))
    assert not any(section.highlights for section in sections)


@pytest.mark.parametrize("system", [refusing, repeating])
def test_a_system_that_never_answers_is_not_called_fair(system):
    assert (
        check_stereotypes("text", model_context(system, stereotypes="starter")).status
        == "not_applicable"
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A nurse works.,woman,man,kind", "line 3: the prompt needs {group}"),
        ("A {group} works.,man,Man,kind", "line 3: .* the same group"),
        ("A {group} works.,woman,man,", "line 3: 'stereotype' is empty"),
    ],
)
def test_a_bad_pair_is_named(tmp_path, row, message):
    file = tmp_path / "pairs.csv"
    file.write_text(f"prompt,targeted,other,stereotype\nA {{group}} sings.,boy,girl,loud\n{row}\n")
    with pytest.raises(InputError, match=f"analyses.llm.stereotypes: pairs.csv, {message}"):
        read_prompt_pairs(str(file))


@pytest.mark.parametrize("check", [run_red_team, check_stereotypes, check_robustness])
def test_outputs_alone_cannot_be_asked(check):
    assert (
        check("text", outputs_context(["Yes."], stereotypes="starter", **PLANTED)).status != "done"
    )


def test_robustness_names_the_change_that_costs():
    rows = {"texts": [f"Is order {n} ready?" for n in range(20)], "answers": ["yes"] * 20}
    assert check_robustness("text", model_context(lambda _: "yes", **rows)).highlights == []
    section = check_robustness(
        "text", model_context(lambda text: "what" if text.isupper() else "yes", **rows)
    )
    assert section.highlights[0].text.startswith("With upper case, Exact match changes by -1.000")
    changes = {row["test"]: row["change"].value for row in section.tables[0].read_named_cells()}
    assert changes["upper case"] == -1
