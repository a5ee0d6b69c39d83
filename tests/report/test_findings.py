import pytest

from testonce.config.compose import compose
from testonce.core.record import Goal, Record
from testonce.core.section import Highlight, Section
from testonce.recording.stored_config import name_dataset
from testonce.report.findings import find_worst_problem, rank_findings
from tests.report import records
from tests.report.records import changed

CASE_STUDY = "Route each message to billing, technical or security, and miss few security cases."


def routing(goal, sections=None, **recalls):
    """A record of three classes with these recalls."""
    record = records.at_test(classes=["billing", "technical", "security"])
    test = record.evidence["test"]
    metrics = {f"recall/{name}": records.estimate(v, 0.05, 120) for name, v in recalls.items()}
    test = changed(test, metrics=test.metrics | metrics)
    test = test if sections is None else changed(test, sections=sections)
    return changed(record, goal=goal, evidence={"test": test})


def test_the_class_that_the_goal_is_about_comes_first_though_another_does_worse():
    worst = rank_findings(routing(Goal(text=CASE_STUDY), security=0.76, billing=0.6))[0]
    assert worst.text.startswith(
        "The model misses 24.0% of the 'security' cases (95% interval 19.0% to 29.0%)."
    )
    assert (worst.level, worst.anchor) == ("warning", "test-metrics")


@pytest.mark.parametrize(
    ("recall", "level", "words"),
    [
        (0.8, "warning", "falls short of the stated recall of 90%."),
        (0.88, "warning", "falls short of the stated recall of 90%, by a margin that chance"),
        (0.96, "note", "meets the stated recall of 90%."),
    ],
)
def test_a_stated_recall_is_judged(recall, level, words):
    (found,) = rank_findings(routing(Goal(min_recall={"security": 0.9}), {}, security=recall))
    assert (found.level, words in found.text) == (level, True)


def test_a_stated_precision_is_judged():
    found = rank_findings(changed(records.at_test(), goal=Goal(min_precision=0.8)))
    (judged,) = [each for each in found if "stated precision of 80%" in each.text]
    assert (judged.level, "71.2%" in judged.text) == ("warning", True)


def test_without_a_goal_only_a_class_that_is_mostly_missed_is_a_finding():
    assert rank_findings(routing(None, {}, security=0.6)) == []
    assert rank_findings(routing(Goal(text="Save time."), {}, security=0.6)) == []
    (found,) = rank_findings(routing(None, {}, security=0.3))
    assert "misses 70.0% of the 'security' cases" in found.text


def test_findings_rank_by_their_kind_and_then_by_their_harm():
    def section(*found):
        return Section(title="T", highlights=[Highlight(text=t, **more) for t, more in found])

    sections = {
        "robustness": section(("typos", {})),
        "shift": Section(title="Shift", status="failed"),
        "calibration": section(("note", {"level": "note"}), ("slight", {"harm": 0.01})),
        "slices": section(("grave", {"harm": 0.2}), ("second", {"harm": 0.1})),
        "toxicity": section(("toxic", {})),
        "gates": section(("gate", {})),
    }
    found = rank_findings(changed(routing(None, sections), warnings=["caveat"]))
    order = "gate toxic grave slight caveat typos The second note"
    assert [each.text.split()[0] for each in found] == order.split()
    assert found[2].anchor == "test-slices"


@pytest.mark.parametrize(
    ("verdicts", "start"),
    [
        (("better", "not distinguishable"), "Recall is"),
        (("better", "worse"), "The model does worse than small model (a rule)."),
        (("not distinguishable",) * 2, "These rows do not show"),
    ],
)
def test_a_model_that_gains_nothing_has_no_worse_problem(verdicts, start):
    record = records.at_test()
    test = record.evidence["test"]
    tested = [changed(c, verdict=v) for c, v in zip(test.comparisons, verdicts, strict=True)]
    system = changed(record.system, baselines=dict.fromkeys(test.systems, "a rule"))
    record = changed(record, system=system, evidence={"test": changed(test, comparisons=tested)})
    assert find_worst_problem(record, rank_findings(record)).text.startswith(start)


def test_an_analysis_that_the_release_left_off_names_its_key():
    off = {"fairness": Section(title="Fairness", status="off", text=["It is switched off."])}
    stored = Record.model_validate_json(routing(None, off).model_dump_json())
    assert "analyses.subgroups=true" in stored.evidence["test"].sections["fairness"].text[0]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("data/churn.csv.gz", "churn"),
        ("sales/*.csv", "sales"),
        ("sales/**/part-?.parquet", "sales"),
        ("part-*.csv", "part"),
        ("*.csv", "data"),
        (".hidden.csv", "hidden"),
    ],
)
def test_a_title_is_never_a_wildcard(source, name):
    assert name_dataset(compose([]), source) == name


@pytest.mark.parametrize(
    "layer",
    [
        {"analyses": {"subgroups": True, "slices": True, "robustness": True}},
        {"task": "generation", "ratings": {"sheet": True}},
        {"task": "judged", "judged": {"sheet_rows": 100}},
    ],
)
def test_the_keys_that_an_analysis_names_to_turn_it_on_are_accepted(layer):
    assert compose([layer]).task == layer.get("task", "classification")
