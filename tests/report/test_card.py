import re
from html import unescape

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from statsmodels.stats.proportion import proportion_confint

from testonce.config.operations import CardSettings
from testonce.core.estimate import Estimate
from testonce.core.record import Evaluation, ListCount
from testonce.core.section import Highlight, ResultTable, Section
from testonce.metrics.regression import regression_metrics
from testonce.report import markdown, monitoring
from testonce.report.card import render_card
from testonce.report.files import adapt_for_mlflow
from testonce.report.privacy import LoggedContent
from tests.report import records
from tests.report.records import AWKWARD, changed

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def card(record, **stated):
    _, metadata, body = render_card(record, CardSettings(**stated), LoggedContent()).split(
        "---\n", 2
    )
    return yaml.safe_load(metadata), body


def test_the_front_matter_lists_the_defined_metrics_of_the_test_set():
    metadata, _ = card(records.at_test(), license="Apache-2.0")
    assert metadata["license"] == "apache-2.0"
    (result,) = metadata["model-index"][0]["results"]
    assert result["task"] == {"type": "classification"}
    assert result["dataset"] == {"type": "churn", "name": "churn.csv", "split": "test"}
    assert {m["type"]: m["value"] for m in result["metrics"]} == {
        name: value for name, (_, _, value) in records.METRICS.items()
    }


def test_the_front_matter_claims_no_more_than_is_known():
    (result,) = card(records.at_freeze())[0]["model-index"][0]["results"]
    assert result["dataset"]["split"] == "validation"
    assert result["metrics"][0]["name"] == "ROC-AUC (used for selection)"
    assert card(records.blocked())[0].keys() == {"tags"}
    metadata, _ = card(records.blocked(), license="Internal use only")
    assert (metadata["license"], metadata["license_name"]) == ("other", "internal-use-only")


def test_in_mlflow_the_card_opens_on_its_title_and_keeps_its_metadata():
    written = render_card(records.awkward(), CardSettings(), LoggedContent())
    logged = adapt_for_mlflow({"model_card.md": written.encode()})["model_card.md"].decode()
    tokens = PARSER.parse(logged)
    assert (tokens[0].tag, tokens[-1].type) == ("h1", "code_block")
    assert tokens[-1].content + "\n" + logged.partition("\n## Metadata")[0] == written


def test_the_card_covers_what_a_reviewer_asks():
    _, body = card(records.at_test())
    for expected in [
        "**ROC-AUC 0.925 (0.918 to 0.932)** on 7,327 test rows", "seed 0, which scores 0.923",
        "stratified by the target", "2 cores", "6.200 ms", "2 passed, 1 not applicable",
        "opened once", "classes are about balanced", "Positive class: leaves", "from 0.38",
        "74 are flagged wrongly", "| (missing) | 1,197 |", "within 0.01", "94% of predictions",
        "- Recall is 0.14 lower", "| ROC-AUC | 0.923 | below 0.913 |",
        "At ROC-AUC 0.903 the model has lost its whole gain",
    ]:  # fmt: skip
        assert expected in body
    assert "charged twice" not in body


def test_every_input_feature_is_listed():
    record = records.at_test()
    features = [*(f"x{n}" for n in range(30)), "region"]
    columns = dict.fromkeys(features, "number") | {"id": "id", "w": "weight for fitting"}
    _, body = card(changed(record, data=changed(record.data, columns=columns)))
    assert f"**Input features (31):** {', '.join(features)}\n" in body
    assert "also audited subgroups:** region\n" in body


def test_duplicate_and_undefined_metrics_and_empty_columns_are_left_out():
    record = records.at_test()
    test = record.evidence["test"]
    metrics = {name: test.metrics[name] for name in ("roc_auc", "recall", "mcc")}
    metrics |= {"sensitivity": metrics["recall"], "fnr": records.estimate(1 - 0.764)}
    evidence = {"test": changed(test, metrics=metrics), "nested": Evaluation(n=9, metrics={})}
    table = card(changed(record, evidence=evidence))[1].partition("| Metric | Test |\n")[2]
    rows = table.partition("\n\n")[0].splitlines()[1:]
    assert [row.split()[1] for row in rows] == ["ROC-AUC", "Recall"]


def test_stored_outputs_get_no_advice_on_retraining():
    for record in (records.scored(), changed(records.at_test(), command="score")):
        assert "retrain" not in card(record)[1].lower()


def test_what_nobody_stated_is_marked():
    unstated = card(records.at_test())[1].partition("*Not stated:*")[2].partition(".")[0]
    assert len(re.split(",| and ", unstated)) == len(CardSettings.model_fields)
    stated = {name: f"some {name} words" for name in CardSettings.model_fields}
    _, body = card(records.at_test(), **stated)
    assert "not stated" not in body.lower()
    assert all(words in body for words in stated.values())


def test_the_card_stays_short_and_keeps_the_weakest_group():
    record = records.at_test([f"class {n}" for n in range(77)], [f"group {n}" for n in range(60)])
    _, body = card(record)
    assert len(re.findall(r"\w\S*", body)) < 900
    assert "| group 59 |" in body
    assert "55 more groups" in body


def test_an_analysis_that_did_not_run_says_so():
    record = records.at_test()
    evidence = record.evidence["test"]
    only = {"robustness": evidence.sections["shift"]}
    _, body = card(
        changed(record, evidence={"test": changed(evidence, sections=only, subgroups={})})
    )
    assert "**Calibration:** Not analysed" in body
    assert "**Robustness:** Failed. MemoryError" in body
    assert "## Subgroups\n\nNone were audited" in body


def test_a_nested_estimate_leads_and_the_analyses_are_marked_as_validation():
    record = records.at_freeze()
    nested = Evaluation(n=300, metrics={"roc_auc": records.estimate(0.9, n=300)})
    _, body = card(changed(record, evidence=record.evidence | {"nested": nested}))
    assert "0.900 (0.893 to 0.907)** on 300 rows, by nested cross-validation" in body
    assert "## Behaviour\n\nAnalysed on validation rows" in body


def test_users_text_stays_text():
    metadata, body = card(records.awkward(), limits=AWKWARD)
    assert metadata["model-index"][0]["name"] == " ".join(AWKWARD)
    page = PARSER.render(body)
    assert "<script" not in page
    assert "<a " not in page
    for text in AWKWARD:
        assert f"<li>{text}</li>" in unescape(page)


marks = st.lists(st.sampled_from([*"\\`*_[]()<>|$~#&;!-+=.:/@ \n1ab", "&lt;", "<b>", "---"]))


@pytest.mark.slow
@settings(max_examples=300)
@given(marks.map("".join).filter(str.strip))
def test_any_text_survives_markdown(text):
    plain = " ".join(text.split())
    table = markdown.render_table(ResultTable(name="t", title="", columns=[text], rows=[[text]]))
    for source, times in [
        (markdown.escape(text), 1),
        (markdown.render_bullets([text]), 1),
        (table, 2),
    ]:
        inline = [token.children for token in PARSER.parse(source) if token.type == "inline"]
        assert [[(t.type, t.content) for t in run] for run in inline] == [[("text", plain)]] * times


@pytest.mark.slow
def test_monitoring_limits_hold_about_95_per_cent_of_unchanged_samples():
    rows, inside = 800, []
    for measured, new in np.random.default_rng(0).binomial(rows, 0.8, (2000, 2)):
        ci = proportion_confint(measured, rows, method="wilson")
        low, high = monitoring.compute_limits(Estimate(value=measured / rows, ci=ci, n=rows))
        inside.append(low <= new / rows <= high)
    assert np.mean(inside) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("name", "value", "limit"), [("mae", 0.88, "above 1.021"), ("r2", 0.12, "below -0.021")]
)
def test_a_metric_that_is_no_rate_has_limits_beyond_0_and_1(name, value, limit):
    facts = {name: regression_metrics()[name].facts}
    record = changed(records.at_test(), primary=name, metrics=facts)
    found = Estimate(value=value, ci=(value - 0.1, value + 0.1), n=200)
    (row,) = monitoring.tabulate_signals(record, Evaluation(n=200, metrics={name: found})).rows
    assert row[2] == limit


def test_ranked_lists_are_counted_by_their_owners():
    record, lists = records.at_test(), ListCount(count=59, one="query", many="queries")
    evidence = changed(record.evidence["test"], n=1662, unit="group", lists=lists)
    _, body = card(changed(record, evidence={"test": evidence}))
    assert "Measured on 59 test queries (1,662 rows)." in body
    assert "about 59 newly labelled queries (1,662 rows)." in body
    assert "the sampling of queries, not seeds" in body


def test_no_limit_is_given_that_could_never_be_crossed():
    vague = Estimate(value=0.3, ci=(0.02, 0.7), n=8)
    evidence = Evaluation(n=8, metrics={"roc_auc": vague})
    assert monitoring.tabulate_signals(records.at_test(), evidence) is None
    assert "too few" in monitoring.list_retraining_rules(records.at_test(), evidence)[0]


def card_with(key, section):
    record = records.at_test()
    test = changed(record.evidence["test"], sections={key: section})
    return card(changed(record, evidence={"test": test}))[1]


def test_an_analysis_keeps_the_title_that_its_task_gave_it():
    body = card_with("decisions", Section(title="Bias", text=["The forecasts run high."]))
    assert "**Bias:** The forecasts run high." in body
    assert "**Decisions:**" not in body


def test_a_note_is_not_listed_as_a_problem():
    found = [Highlight(text="All is well.", level="note"), Highlight(text="It fails at night.")]
    body = card_with("slices", Section(title="Weak slices", highlights=found))
    problems, _, notes = body.partition("These findings are notes")
    assert "- It fails at night." in problems
    assert "- All is well." in notes
