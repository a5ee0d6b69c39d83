from itertools import combinations

import pytest

from testonce.core.estimate import BaselinePower, Comparison, Correction, Estimate, PowerForecast
from testonce.core.finding import Finding
from testonce.report import verdict
from testonce.report.outline import list_score_sections
from testonce.report.tables import tabulate_comparisons, tabulate_metrics
from testonce.report.wording import describe_forecast
from testonce.stats.paired import adjust_comparisons, describe_comparison
from tests.report import records
from tests.report.records import changed


def with_checks(*statuses):
    checks = {f"check{n}": Finding(status=s, message="Seen.") for n, s in enumerate(statuses)}
    return changed(records.at_test(), checks=checks)


@pytest.mark.parametrize(
    ("statuses", "tone", "headline"),
    [
        (["passed", "not_applicable"], "good", "The protocol held"),
        (["passed", "warning"], "caution", "The protocol held, with reservations"),
        (["passed", "allowed"], "caution", "The protocol held, with reservations"),
        (["passed", "error"], "caution", "The protocol could not be confirmed"),
        (["not_applicable"], "caution", "The protocol could not be confirmed"),
        ([], "caution", "The protocol could not be confirmed"),
        (["passed", "failed"], "bad", "The protocol did not hold"),
    ],
)
def test_only_checks_that_passed_count_for_the_protocol(statuses, tone, headline):
    claim = verdict.assess_protocol(with_checks(*statuses))
    assert (claim.tone, claim.headline) == (tone, headline)


def test_a_reopened_test_set_is_a_reservation_but_fresh_rows_are_not():
    record = records.at_test()

    def after(second):
        looks = [records.look(run_id="earlier"), second]
        return verdict.assess_protocol(
            changed(record, test_set=changed(record.test_set, looks=looks))
        )

    reopened = after(records.look("a label was wrong"))
    assert reopened.tone == "caution"
    assert "2 looks. Reopened because: “a label was wrong”" in reopened.details[-1]
    assert after(records.look()).tone == "good"


def test_scoring_without_a_split_says_that_none_was_checked():
    assert verdict.assess_protocol(records.scored()).headline == "No split was checked"
    assert verdict.build_headline_score(records.scored()).rows == "7,327 scored rows"


def test_the_command_to_test_is_offered_only_where_it_would_work():
    frozen = records.at_freeze()
    assert verdict.suggest_next_command(frozen) == f"testonce test {records.RUN_ID}"
    spent = changed(frozen, stopped="The test set is spent.")
    untestable = changed(frozen, data=changed(frozen.data, rows={"train": 9, "test": 0}))
    for record in (spent, untestable, records.at_test(), records.blocked(), records.scored()):
        assert verdict.suggest_next_command(record) is None


def test_validation_scores_are_labelled_as_used_for_selection():
    assert (
        "used for selection (20 systems tried)"
        in verdict.build_headline_score(records.at_freeze()).details[-1]
    )
    assert "selection" not in " ".join(verdict.build_headline_score(records.at_test()).details)


def test_seeds_are_described_by_their_spread_or_as_making_no_difference():
    record = records.at_test()
    assert verdict.build_headline_score(record).details == [
        "Mean of 5 seeds, sd 0.002.",
        "The model to deploy is that of seed 0, which scores 0.923.",
    ]
    fixed = changed(record, system=changed(record.system, deterministic=True))
    assert verdict.build_headline_score(fixed).details == [
        "The model is deterministic: no seed changes it."
    ]


def test_a_baseline_that_is_not_beaten_comes_first():
    record = records.at_test()
    evidence = record.evidence["test"]
    tie = Comparison(
        a="model",
        b="rules",
        metric="roc_auc",
        difference=0.03,
        ci=(-0.01, 0.07),
        detectable=0.06,
        verdict="not distinguishable",
    )
    evidence = changed(
        evidence, comparisons=[*evidence.comparisons, tie, changed(tie, metric="f1")]
    )
    gains = verdict.describe_comparisons(changed(record, evidence={"test": evidence}))
    assert [(gain.tone, gain.headline) for gain in gains] == [
        ("caution", "Not distinguishable from rules"),
        ("good", "Better than small model"),
        ("good", "Better than majority (the commonest answer)"),
    ]
    assert "0.060" in gains[0].details[-1]


def compared(record, **fields):
    """Return the conclusion and the table's verdict for one comparison with the small model."""
    test = record.evidence["test"]
    record = changed(
        record,
        evidence={"test": changed(test, comparisons=[changed(test.comparisons[1], **fields)])},
    )
    (claim,) = verdict.describe_comparisons(record)
    return claim, tabulate_comparisons(record, record.evidence["test"]).rows[0][-1]


@pytest.mark.parametrize(("sign", "lead"), [(1, "Ahead of"), (-1, "Behind")])
def test_an_interval_that_excludes_zero_never_stands_beside_not_distinguishable(sign, lead):
    tested = Comparison(a="a", b="b", metric="m", difference=1, p=0.03, verdict="better")
    withdrawn = adjust_comparisons([tested, changed(tested, p=0.04)])[0]
    fields = withdrawn.model_dump(include={"p", "p_adjusted", "verdict"})
    fields |= {"difference": sign * 0.02, "ci": tuple(sorted([sign * 0.001, sign * 0.04]))}
    claim, cell = compared(records.at_test(), **fields)
    assert claim.headline == f"{lead} small model, but that is not confirmed"
    assert "Allowing for the others, chance could explain it (p = 0.06)" in claim.details[-1]
    assert cell == "not confirmed"
    assert "is not confirmed" in describe_comparison(changed(withdrawn, **fields), 100)


def test_a_difference_that_is_not_that_of_the_scores_shown_says_what_it_is():
    method = "Nadeau-Bengio corrected t, mean of 5 folds"
    same, other = (compared(records.at_test(), method=method, difference=d) for d in (0.022, 0.025))
    assert "folds" not in same[0].details[0]
    assert other[0].details[0].endswith("on average over the folds.")


@pytest.mark.parametrize(
    ("stored", "words"),
    [({"small_model": "a depth-3 tree"}, "a depth-3 tree"), ({}, "naive Bayes")],
)
def test_a_baseline_is_named_in_plain_words(stored, words):
    record = records.at_test()
    test = record.evidence["test"]
    test = changed(test, systems={"small_model": test.systems["small model"]})
    record = changed(
        record, system=changed(record.system, baselines=stored), evidence={"test": test}
    )
    assert words in compared(record, b="small_model")[0].headline
    assert words in list_score_sections(record)[-1].section.text[0]


@pytest.mark.parametrize(("sd", "deterministic"), [(2e-7, True), (2e-4, False)])
def test_a_solvers_noise_is_no_spread_over_seeds(sd, deterministic):
    record = records.at_test()
    test = record.evidence["test"]
    metrics = {name: changed(found, sd=sd) for name, found in test.metrics.items() if found.ci}
    record = changed(record, evidence={"test": changed(test, metrics=metrics)})
    assert ("deterministic" in verdict.build_headline_score(record).details[0]) == deterministic
    assert ("sd over seeds" in tabulate_metrics(record, "test").columns) != deterministic


def test_each_failed_check_is_a_reason_of_its_own_and_comes_first():
    record = changed(with_checks("passed", "failed", "warning", "failed"), stopped="Seen. Seen.")
    assert verdict.list_stop_reasons(record) == ["check1: Seen.", "check3: Seen."]
    assert [name for name, _ in verdict.sort_checks(record)] == [
        "check1",
        "check3",
        "check2",
        "check0",
    ]
    assert verdict.list_stop_reasons(changed(record, stopped="Spent.")) == ["Spent."]


def among(values, comparisons):
    """A record of systems that were scored by ROC-AUC."""
    record = records.scored()
    systems = {name: {"roc_auc": Estimate(value=value, n=9)} for name, value in values.items()}
    test = changed(record.evidence["test"], systems=systems, comparisons=comparisons)
    return changed(record, evidence={"test": test})


def test_of_many_systems_the_leader_and_the_first_are_named():
    values = {"ours": 0.7, "a": 0.9, "b": 0.8, "c": 0.6}
    pairs = combinations(sorted(values, key=values.get, reverse=True), 2)
    won = {"metric": "roc_auc", "difference": 0.1, "p": 0.001, "verdict": "better"}
    record = among(values, [Comparison(a=a, b=b, **won) for a, b in pairs])
    leader, first = (gain.headline for gain in verdict.describe_comparisons(record))
    assert leader.startswith("a has the best ROC-AUC")
    assert first == "ours ranks 3 of 4"
    details = verdict.build_headline_score(record).details
    assert details[0] == "This is the score of ours, the first of the 4 systems given."


def test_a_difference_that_cannot_be_tested_is_still_given():
    pair = Comparison(a="a", b="b", metric="roc_auc", difference=0.1, reason="one row is too few")
    (gain,) = verdict.describe_comparisons(among({"a": 0.9, "b": 0.8}, [pair]))
    assert gain.headline == "a is not tested against b"
    assert gain.details == ["Difference +0.100.", "One row is too few."]


def test_one_scored_system_is_not_set_beside_itself():
    assert [part.key for part in list_score_sections(among({"a": 0.9}, []))] == ["metrics"]


def test_a_model_that_may_have_seen_the_test_rows_confirms_nothing():
    checks = {"fitted_elsewhere": Finding(status="warning", message="It came fitted.")}
    claim = verdict.assess_protocol(changed(records.at_test(), checks=checks))
    assert claim.headline == "The protocol could not be confirmed"


def test_the_corrected_validation_score_stays_after_the_look():
    record = records.at_test()
    correction = Correction(estimate=Estimate(value=0.612, n=100), candidates=8)
    validation = record.evidence["validation"].model_copy(update={"correction": correction})
    record = changed(record, evidence=record.evidence | {"validation": validation})
    assert "8 candidates, ROC-AUC on validation is 0.612" in " ".join(
        verdict.build_headline_score(record).details
    )


@pytest.mark.parametrize(
    ("gain", "power", "start"),
    [(0.1, 0.9, "They are enough"), (0.02, 0.3, "They are too few"), (-0.01, 0.01, "Expect no")],
)
def test_the_forecast_speaks_of_the_strongest_baseline_alone(gain, power, start):
    needed = 900 if gain > 0 else None
    baselines = [
        BaselinePower(baseline="weak", gain=0.2, detectable=0.4, power=0.2, rows_needed=400),
        BaselinePower(
            baseline="strong", gain=gain, detectable=0.05, power=power, rows_needed=needed
        ),
    ]
    forecast = PowerForecast(test_rows=100, half_width=0.1, baselines=baselines)
    _, sentence = describe_forecast(forecast, "F1")
    assert sentence.startswith(start)
    assert "the strongest baseline, strong" in sentence


def test_a_baseline_whose_words_hold_its_name_is_not_named_twice():
    record = records.at_test()
    test = record.evidence["test"]
    test = changed(test, systems={"last_value": test.systems["small model"]})
    system = changed(record.system, baselines={"last_value": "the last value"})
    record = changed(record, system=system, evidence={"test": test})
    assert compared(record, b="last_value")[0].headline.endswith(" the last value")
