"""The words and the page of a ranking of whole runs."""

import pytest

from testonce.core.estimate import Comparison, Estimate
from testonce.operations.sweep.leaderboard import build_ranking
from testonce.operations.sweep.record import JobOutcome, Leaderboard, LeaderboardEntry
from testonce.report.html import render_rankings
from testonce.report.ranking import (
    build_link,
    describe_lead,
    describe_standing,
    describe_ties,
    reverse,
)
from testonce.tracking.ui_app import add_view

MARKUP = "<script>alert(1)</script>"


def compare(difference, ci, verdict="better", metric="rmse"):
    p = 0.01 if verdict == "better" else 0.08
    values = {"difference": difference, "ci": ci, "p": p, "p_adjusted": p, "verdict": verdict}
    return Comparison(a="0", b="1", metric=metric, **values)


def entry(number, value, primary="rmse"):
    return LeaderboardEntry(
        number=number,
        overrides={"data.text": f"{MARKUP}{number}"},
        outcome=JobOutcome(run_id=str(number)),
        primary=primary,
        validation=Estimate(value=value, ci=(value - 1, value + 1), n=90),
    )


@pytest.mark.parametrize(
    ("against", "words"),
    [
        (
            compare(-2.0, (-3.0, -1.0)),
            "lower than that of the runner-up, B, by 2.000 (95% interval 1.000 to 3.000).",
        ),
        (compare(0.5, None, metric="r2"), "higher than that of the runner-up, B, by 0.500."),
        (compare(-2.0, (-5.0, 1.0), "not distinguishable"), "(95% interval -1.000 to 5.000)."),
        (compare(-2.0, (-3.0, -0.1), "not distinguishable"), "the corrected test is stricter."),
        (compare(0.0, (0.0, 0.0), "not distinguishable"), "equals that of the runner-up, B."),
        (Comparison(a="0", b="1", metric="r2", difference=None, reason="no rows"), "B: no rows."),
    ],
)
def test_the_lead_is_given_in_the_metrics_own_direction(against, words):
    assert describe_lead(against, "B").endswith(words)


def test_a_test_reads_the_same_from_either_side():
    against = compare(-2.0, (-3.0, -1.0))
    assert reverse(reverse(against)) == against
    assert (reverse(against).difference, reverse(against).ci) == (2.0, (1.0, 3.0))
    assert describe_standing(against) == "worse (p = 0.01)"
    assert describe_standing(reverse(against)) == "better (p = 0.01)"


def test_an_interval_without_zero_never_stands_beside_a_tie():
    tie, close = (compare(-2.0, (-3.0, end), "not distinguishable") for end in (1.0, -0.1))
    assert describe_standing(tie) == "cannot be told apart (p = 0.08)"
    assert describe_standing(close) == "not confirmed (p = 0.08)"
    assert describe_ties([("1", tie), ("2", close), ("3", tie)], "job") == [
        "Jobs 1 and 3 cannot be told from it.",
        "Its difference from job 2 is not confirmed.",
    ]


def test_settings_stay_text_and_a_job_without_a_folder_gives_its_run(monkeypatch):
    monkeypatch.setattr("testonce.report.html.to_svg", lambda chart: '<svg width="1pt"/>')
    board = Leaderboard(
        dataset=MARKUP,
        entries=[entry(0, 5.0), entry(1, 7.0)],
        comparisons={"validation": [compare(-2.0, (-3.0, -1.0))]},
    )
    ranking = build_ranking(board, {0: "0/report.html"}, "testonce test ID")
    assert ranking.contenders[1].difference.value == 2.0
    page = render_rankings(MARKUP, [ranking], eyebrow="Sweep", stopped=MARKUP)
    assert MARKUP not in page
    assert 'href="0/report.html"' in page
    assert "<small>run 1</small>" in page
    assert "testonce test ID" not in page, "these jobs have no test set"


def test_jobs_that_do_not_compare_get_no_winner_plot_or_command():
    entries = [entry(0, 5.0), entry(1, 7.0, primary="mae")]
    board = Leaderboard(dataset="d", entries=entries, no_winner="The metrics differ.")
    page = render_rankings("S", [build_ranking(board, {}, "testonce test ID")], eyebrow="Sweep")
    assert "There is no winner. The metrics differ." in page
    assert "<small>mae</small>" in page
    assert "<figure" not in page
    assert "testonce test ID" not in page


def test_a_link_is_relative_and_quoted_and_never_dead(tmp_path):
    report = tmp_path / "a:b #1" / "report.html"
    assert build_link(report, tmp_path) is None
    report.parent.mkdir()
    report.touch()
    assert build_link(report, tmp_path / "new") == "../a%3Ab%20%231/report.html"


def test_a_view_cannot_end_the_start_pages_script():
    page = add_view("<head></head>", f'{{"column": "{MARKUP}"}}')
    assert page.count("</script>") == 1
