import numpy as np
import pandas as pd
import pytest

import testonce
from testonce.config.evaluation import MetricSettings
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.data.examples.judged_replies import generate
from testonce.metrics.verdicts import JudgedVerdicts, VerdictScale, verdict_metrics
from testonce.report.files import to_csv
from testonce.stats.estimates import estimate
from testonce.tasks.judged.rubric import read_verdict
from tests.metrics.answers import PAIRS
from tests.tasks.llm.stand_in_server import StandIn
from tests.tasks.scoring import read_for_score, values_of

LLMBAR = {
    "gpt4": (0.769492, 0.542085, 777),
    "palm2": (0.649718, 0.326467, 650),
    "chatgpt": (0.552542, 0.112838, 527),
    "llama2": (0.550282, 0.107329, 629),
}
SYSTEMS = {"id": "id", "score": ["brief", "wordy"], "target": ["brief_human", "wordy_human"]}


def judged(table, data, *layers, **settings):
    return read_for_score(table, {"task": "judged", "data": data, "judged": settings}, *layers)


def findings(task, context, key):
    return [h.text for h in task.analyses[key](context).highlights if h.level == "warning"]


def verdicts(human, judge):
    return JudgedVerdicts(human, judge, *np.full((2, len(judge)), np.nan))


@pytest.fixture(scope="module")
def llmbar(shared_data):
    return pd.read_csv(shared_data / "llmbar_judges" / "judgements.csv")


def test_it_reproduces_the_agreement_of_four_judges(llmbar):
    task, context = judged(llmbar, {"target": "human", "score": list(LLMBAR)})
    assert task.primary.name == "agreement"
    for name, (agreement, kappa, same) in LLMBAR.items():
        found = {n: m.value(context.outputs.systems[name][0]) for n, m in task.metrics.items()}
        assert [found["agreement"], found["cohen_kappa"]] == pytest.approx(
            [agreement, kappa], abs=5e-7
        )
        assert found["position_consistency"] == same / 885
        assert found["mean"] == pytest.approx(llmbar["human"].mean())


def test_position_bias_is_found_in_the_judge_that_has_it(llmbar):
    found = findings(*judged(llmbar, {"target": "human", "score": "chatgpt"}), "bias")
    assert "favours the output that it sees first" in found[0]
    fair = llmbar.assign(chatgpt=llmbar["human"], chatgpt_swapped=llmbar["human"])
    assert findings(*judged(fair, {"target": "human", "score": "chatgpt"}), "bias") == []


@pytest.mark.slow
def test_with_15_percent_rated_the_interval_covers_and_is_narrower_than_peoples(llmbar):
    human, judge, swapped = llmbar[["human", "gpt4", "gpt4_swapped"]].to_numpy(float).T
    metrics = {n: m for n, m in verdict_metrics(PAIRS).items() if n in ("mean", "human_mean")}
    rng, sample, intervals = np.random.default_rng(0), Sample.of_rows(885), []
    for _ in range(200):
        rated = np.where(rng.permutation(885) < 133, human, np.nan)
        payload = JudgedVerdicts(rated, judge, swapped, np.zeros(885))
        found = estimate(metrics, [payload], sample, MetricSettings(resamples=200))
        intervals.append([each.ci for each in found.values()])
    corrected, alone = np.array(intervals).transpose(1, 2, 0)
    assert np.mean((corrected[0] <= human.mean()) & (human.mean() <= corrected[1])) >= 0.93
    assert np.ptp(corrected, axis=0).mean() < 0.9 * np.ptp(alone, axis=0).mean()


def test_a_judge_without_errors_on_a_few_rows_is_not_taken_for_perfect():
    judge = np.tile([0.0, 1.0], 2500)
    payload = verdicts(np.where(np.arange(5000) < 30, judge, np.nan), judge)
    metrics = {"": verdict_metrics(VerdictScale())["mean"]}
    found = estimate(metrics, [payload], Sample.of_rows(5000), MetricSettings(resamples=200))[""]
    assert found.value == pytest.approx(0.5)
    assert 0.08 < found.ci[1] - found.value < 0.15  # three errors in 30 could have gone unseen


def test_people_reverse_the_order_in_which_a_biased_judge_puts_two_systems():
    lengths = ["brief_length", "wordy_length"]
    task, context = judged(generate(), SYSTEMS, output=lengths)
    assert task.compare(context.outputs, every_pair=True)[0].verdict == "better"
    assert "favours longer outputs" in findings(task, context, "bias")[0]

    task, context = judged(generate(), {"score": SYSTEMS["score"]})
    assert (task.primary.name, values_of(task, context)["mean"]) == ("judge_mean", None)
    assert task.compare(context.outputs, every_pair=True)[0].verdict == "worse"
    assert "the judge's opinion" in findings(task, context, "correction")[0]


def test_rated_rows_that_are_no_random_sample_are_pointed_out():
    table, data = generate(600, rated=1), {"score": "brief", "target": "brief_human"}

    def doubts(rated):
        partly = table.assign(brief_human=table["brief_human"].where(rated))
        return [t for t in findings(*judged(partly, data), "correction") if "at random" in t]

    assert doubts(table.index % 6 == 0) == []
    assert "their place in the file" in doubts(table.index < 100)[0]
    assert "the judge's verdict" in doubts((table["brief"] == "fail") & (table.index % 2 == 0))[0]


@pytest.mark.parametrize(("last", "is_constant"), [("no", True), ("yes", False)])
def test_a_judge_with_one_verdict_for_all_rows_is_pointed_out(last, is_constant):
    task, context = judged(pd.DataFrame({"judge": ["no"] * 11 + [last]}), {"score": "judge"})
    warnings = task.warnings(context.outputs.seeds[0], context.outputs.sample)
    assert any("the same verdict" in each for each in warnings) == is_constant


def test_a_sheet_that_was_handed_out_keeps_its_codes(tmp_path):
    (path := tmp_path / "sheet.csv").write_text("code,verdict\nv1xe60110e6ee2d,yes\n")
    table = pd.DataFrame({"id": ["q1", "q2"], "output": ["Lyon", "Nîmes"], "judge": [1, 0]})
    _, context = judged(table, {"id": "id", "score": "judge"}, sheets=str(path))
    assert context.outputs.ids[context.outputs.seeds[0].rated].tolist() == ["q2"]


def test_a_filled_sheet_gives_each_system_its_own_verdicts(tmp_path):
    table = generate(40, rated=1).assign(a=lambda t: "A " + t["id"], b=lambda t: "B " + t["id"])
    truth = dict(
        zip([*table["a"], *table["b"]], [*table["brief_human"], *table["wordy_human"]], strict=True)
    )
    data, settings = {"id": "id", "score": SYSTEMS["score"]}, {"output": ["a", "b"]}
    task, context = judged(table, data, sheet_rows=15, **settings)
    (path := tmp_path / "sheet.csv").write_bytes(to_csv(task.analyses["human"](context).tables[0]))
    sheet = pd.read_csv(path)
    assert (list(sheet), len(sheet)) == (["code", "id", "output", "verdict", "comment"], 30)
    sheet.assign(verdict=sheet["output"].map(truth))[::-1].to_csv(path, sep=";", index=False)

    task, context = judged(table[::-1], data, sheets=str(path), **settings)
    for system, seeds in context.outputs.systems.items():
        expected = table.set_index("id")[f"{system}_human"][context.outputs.ids] == "pass"
        assert seeds[0].rated.sum() == 15
        assert (seeds[0].human == expected)[seeds[0].rated].all()
    assert {line[1] for line in task.analyses["human"](context).tables[0].rows}.isdisjoint(
        sheet["id"]
    )
    with pytest.raises(InputError, match="fits no row"):
        judged(table.assign(a="Another output"), data, sheets=str(path), **settings)


@pytest.mark.parametrize(
    ("judge", "human", "levels", "expected"),
    [
        (["Yes", "no", "N/A", "TRUE"], ["yes.", "yes", "no", ""], [], (2 / 3, 1 / 3)),
        ([0.9, 0.2, 0.6, 0.1], [1, 0, 0, None], [], (0.45, 2 / 3)),
        (["4,5", "2", "3", "1"], [5, 2, 3, 4], [], (2.625, 0.5)),
        (["1", "tie", "2", "1"], [1, 1, 2, None], [2, "tie", 1], (0.625, 2 / 3)),
        ([10, 55, 90, 70], [12, 50, 97, None], [], (56.25, None)),
    ],
)
def test_verdicts_are_read_on_their_scale(judge, human, levels, expected):
    table = pd.DataFrame({"judge": judge, "human": human})
    found = values_of(*judged(table, {"score": "judge", "target": "human"}, levels=levels))
    assert (found["judge_mean"], found["agreement"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ({"score": "id"}, {}, "row 1: 'id' is 'r0', which has no place on the scale"),
        ({"score": "brief"}, {"levels": ["bad", "good"]}, "is none of 'bad', 'good'"),
        ({"prediction": "brief"}, {}, "verdicts go in data.score"),
        ({"score": "brief", "target": SYSTEMS["target"]}, {}, "data.target names 2"),
        ({"score": "brief"}, {"method": "text"}, "no judge is asked"),
        ({}, {"rubric": "Good?"}, "needs something to judge"),
        (
            {"target": "brief_human"},
            {"rubric": "{brief_human}", "output": "id", "levels": ["fail", "pass"]},
            "would show",
        ),
    ],
)
def test_a_bad_setting_is_named(data, settings, message):
    with pytest.raises(InputError, match=message):
        judged(generate(20), data, **settings)


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("4", "4"),
        ("**Score:** 2 out of 5", "2"),
        ("A 5 is too much. My verdict is 3.", "3"),
        ("<think>Maybe 1.</think> 4", "4"),
        ("Between 3 and 4.", None),
        ("I cannot say.", None),
    ],
)
def test_a_verdict_is_read_from_a_text(text, level):
    code = read_verdict(text, "12345")
    assert (None if code is None else "12345"[code]) == level


@pytest.mark.slow
def test_a_rubric_judge_sees_each_pair_in_both_orders(neural, project):
    def judge(prompt):
        """It prefers a polite output, and else the first."""
        first, second = prompt.split("Output 1:")[1].split("Output 2:")
        return "Verdict: 2" if "please" in second and "please" not in first else "Verdict: 1"

    table = pd.DataFrame({"id": range(24), "question": [f"Ask {n}" for n in range(24)]})
    table["output_1"], table["output_2"] = "Go.", ["Go, please.", "Go now."] * 12
    table["human"] = 2
    with StandIn(judge) as server:
        settings = {
            "task": "judged",
            "data": {"path": table, "id": "id", "target": "human"},
            "judged.rubric": "Which is kinder?",
            "model": {"kind": "endpoint", "name": "judge"},
            "endpoint.url": server.url,
            "metrics.resamples": 100,
        }
        first, second = testonce.score(settings), testonce.score(settings)
    found = {name: each["value"] for name, each in first.summary["metrics"]["test"].items()}
    assert (found["agreement"], found["position_consistency"], found["position_bias"]) == (0.5,) * 3
    assert len(server.requests) == first.summary["usage"]["prompt_tokens"] == 48
    assert "Question:\nAsk" in server.requests[0].prompt
    assert testonce.compare(first, second).summary["comparisons"][0]["difference"] == 0


def test_a_bias_that_is_corrected_does_no_harm_and_the_largest_other_comes_first():
    task, context = judged(generate(), SYSTEMS, output=["brief_length", "wordy_length"])
    corrected = task.analyses["correction"](context).highlights[0]
    assert ("undoes that" in corrected.text, corrected.harm) == (True, 0)
    assert "length bias in wordy" in findings(task, context, "bias")[0]
