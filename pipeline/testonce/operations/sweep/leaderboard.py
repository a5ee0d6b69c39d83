"""Describe a leaderboard in sentences and tables, for both the terminal and the report."""

from collections.abc import Mapping

from testonce.core.estimate import Comparison
from testonce.core.section import Cell, ResultTable
from testonce.operations.sweep.record import Leaderboard, LeaderboardEntry
from testonce.report.ranking import (
    Contender,
    RunRanking,
    describe_lead,
    describe_standing,
    describe_ties,
)
from testonce.report.wording import describe_correction
from testonce.splitting.base import TEST, VALIDATION


def describe_winner(board: Leaderboard) -> str:
    """Name the winner, its lead, its ties and its corrected score, or say why there is none."""
    named = [f"{_name_job(board.winner)} wins on validation."] if board.winner else []
    return " ".join([*named, *_describe_outcome(board)])


def describe_failures(board: Leaderboard) -> list[str]:
    """Return a sentence for each job that failed or was blocked."""
    ended = {"blocked": "was blocked by a leakage check", "failed": "failed"}
    return [
        f"{_name_job(entry)} {ended[entry.outcome.status]}: {entry.outcome.error}"
        for entry in board.entries
        if entry.outcome.error is not None
    ]


def build_tables(board: Leaderboard) -> list[ResultTable]:
    """Build the table of validation scores, and that of test scores if there are any."""
    shown = [_build_table(board, VALIDATION, board.entries, "Validation, used for selection")]
    if tested := [entry for entry in board.entries if entry.test is not None]:
        shown.append(_build_table(board, TEST, tested, "Test"))
    return shown


def build_ranking(
    board: Leaderboard, links: Mapping[int, str | None], command: str | None
) -> RunRanking:
    """Build a leaderboard's part of the sweep's page. `links` leads to reports, by job number."""
    primaries = {entry.primary for entry in board.entries if entry.primary}

    def build_contender(entry: LeaderboardEntry, partition: str) -> Contender:
        against = board.find_comparison(entry, partition)
        return Contender(
            name=entry.label or "the config as it is",
            score=entry.test if partition == TEST else entry.validation,
            standing=_describe_standing(board, entry, against),
            against=against,
            run_id=entry.outcome.run_id,
            link=links.get(entry.number),
            number=entry.number,
            metric=entry.primary if len(primaries) > 1 else None,
        )

    contenders = [build_contender(entry, VALIDATION) for entry in board.entries]
    tested = [build_contender(entry, TEST) for entry in board.entries if entry.test is not None]
    return RunRanking(
        title=board.dataset,
        metric=min(primaries) if len(primaries) == 1 else "score",
        partition=VALIDATION,
        contenders=contenders,
        winner=contenders[0] if board.winner else None,
        text=_describe_outcome(board),
        tested=tested,
        command=command if board.has_test_set and not tested else None,
        problems=describe_failures(board),
    )


def _describe_outcome(board: Leaderboard) -> list[str]:
    """Give the winner's lead, its ties and its corrected score, or say why there is none."""
    if (winner := board.winner) is None:
        return [f"There is no winner. {board.no_winner}"]
    compared = [(e, c) for e in board.entries if (c := board.find_comparison(e, VALIDATION))]
    text = [describe_lead(c, e.label or f"job {e.number}") for e, c in compared[:1]]
    text += describe_ties([(str(e.number), c) for e, c in compared], "job")
    corrected = describe_correction(board.correction, str(winner.primary), mean=True)
    return text if corrected is None else [*text, corrected]


def _build_table(
    board: Leaderboard, partition: str, entries: list[LeaderboardEntry], title: str
) -> ResultTable:
    primaries = {entry.primary for entry in entries} - {None}
    has_mixed_metrics = len(primaries) > 1
    rows: list[list[Cell]] = []
    scores = [entry.test if partition == TEST else entry.validation for entry in entries]
    has_sd = any(score is not None and score.sd is not None for score in scores)
    for entry, score in zip(entries, scores, strict=True):
        rows.append(
            [
                str(entry.number),
                entry.label,
                *([entry.primary or ""] if has_mixed_metrics else []),
                score or "",
                *["" if score is None or score.sd is None else f"{score.sd:.2g}"] * has_sd,
                _describe_standing(board, entry, board.find_comparison(entry, partition)),
            ]
        )
    metric = primaries.pop() if len(primaries) == 1 else "score"
    columns = ["job", "settings", *["metric"] * has_mixed_metrics, f"{metric} (95% interval)"]
    note = (
        "Scores are means over seeds. Paired tests with the winner; p is after Holm's correction."
    )
    return ResultTable(
        name=partition,
        title=title,
        columns=[*columns, *["sd over seeds"] * has_sd, "standing"],
        rows=rows,
        note=note if board.comparisons.get(partition) else None,
    )


def _describe_standing(
    board: Leaderboard, entry: LeaderboardEntry, comparison: Comparison | None
) -> str:
    """Say how a job compares with the winner, or why it does not."""
    if entry.outcome.status != "finished":
        return f"{entry.outcome.status} (exit {entry.outcome.exit_code})"
    if entry == board.winner:
        return "winner"
    return "not ranked" if comparison is None else describe_standing(comparison)


def _name_job(entry: LeaderboardEntry) -> str:
    return f"Job {entry.number} ({entry.label})" if entry.label else f"Job {entry.number}"
