"""Describe a ranking of whole runs: the winner, its lead, and a line for each contender."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from testonce.core.estimate import Comparison, Estimate
from testonce.core.format import format_interval, format_number, join_names
from testonce.core.section import IntervalChart
from testonce.data.readers.locations import without_credentials


@dataclass(frozen=True)
class Contender:
    """A job of a sweep, or a compared run."""

    name: str
    """Its settings."""
    score: Estimate | None
    standing: str
    against: Comparison | None = None
    """The paired test of the winner against it."""
    run_id: str | None = None
    link: str | None = None
    """The address of its report, relative to the page."""
    number: int | None = None
    metric: str | None = None
    """Its own primary metric, where those of the contenders differ."""

    @property
    def difference(self) -> Estimate | None:
        """Its score minus the winner's."""
        if self.against is None or self.score is None:
            return None
        turned = reverse(self.against)
        return Estimate(value=turned.difference, ci=turned.ci, n=self.score.n)


@dataclass(frozen=True)
class RunRanking:
    """The contenders on one dataset, with the best first."""

    title: str
    metric: str
    partition: str
    contenders: list[Contender]
    winner: Contender | None
    text: list[str]
    """The winner's lead and what qualifies it, or else why there is no winner."""
    tested: Sequence[Contender] = ()
    """The scores on the test set, beside a ranking on validation."""
    command: str | None = None
    """The command that tests the winner, if that is still to do."""
    problems: Sequence[str] = ()

    @property
    def chart(self) -> IntervalChart | None:
        """The scores with their intervals, unless they do not compare."""
        if self.winner is None:
            return None
        scored = [(each.name, each.score) for each in self.contenders if each.score is not None]
        return IntervalChart(
            name="ranking",
            title=f"{self.partition.capitalize()} scores, with 95% intervals",
            x_label=self.metric,
            labels=[name for name, _ in scored],
            estimates=[score for _, score in scored],
        )


def reverse(comparison: Comparison) -> Comparison:
    """Return the same paired test, of `b` against `a`."""
    difference, ci, verdict = comparison.difference, comparison.ci, comparison.verdict
    return comparison.model_copy(
        update={
            "a": comparison.b,
            "b": comparison.a,
            "difference": None if difference is None else 0 - difference,
            "ci": None if ci is None else (0 - ci[1], 0 - ci[0]),
            "verdict": {"better": "worse", "worse": "better"}.get(verdict, verdict),
            "deployed": comparison.deployed and reverse(comparison.deployed),
        }
    )


def describe_lead(against: Comparison, runner_up: str) -> str:
    """Give the size of the winner's lead, from its paired test against the runner-up."""
    if against.difference is None:
        return f"It cannot be compared with the runner-up, {runner_up}: {against.reason}."
    if against.difference == 0:
        return f"Its {against.metric} equals that of the runner-up, {runner_up}."
    is_higher = against.difference > 0
    lead = against if is_higher else reverse(against)
    interval = f" (95% interval {format_interval(lead.ci)})" if lead.ci else ""
    text = (
        f"Its {against.metric} is {'higher' if is_higher else 'lower'} than that of the runner-up, "
        f"{runner_up}, by {format_number(lead.difference)}{interval}."
    )
    if against.is_unconfirmed:
        text += " That interval is for this pair alone, and the corrected test is stricter."
    return text


def describe_ties(compared: Sequence[tuple[str, Comparison]], noun: str) -> list[str]:
    """Say which contenders the winner does not clearly beat, from its test against each.

    `noun` is what a contender is called, such as "job".
    """

    def name_those(outcome: str) -> str | None:
        names = [name for name, test in compared if test.outcome == outcome]
        return f"{noun}{'s' * (len(names) > 1)} {join_names(names)}" if names else None

    text = []
    if tied := name_those("not distinguishable"):
        text.append(f"{tied[0].upper()}{tied[1:]} cannot be told from it.")
    if unconfirmed := name_those("not confirmed"):
        text.append(f"Its difference from {unconfirmed} is not confirmed.")
    if compared and all(test.verdict == "better" for _, test in compared):
        text.append(f"It is significantly better than each other {noun} that was ranked.")
    return text


def describe_standing(against: Comparison) -> str:
    """Say how a contender stands, from the winner's paired test against it."""
    if (p := against.p_adjusted) is None:
        return f"not compared: {against.reason}"
    outcome = reverse(against).outcome
    words = "cannot be told apart" if outcome == "not distinguishable" else outcome
    return f"{words} ({'p < 0.001' if p < 0.001 else f'p = {p:.2g}'})"


def format_store_argument(stated_uri: str | None) -> str:
    """Return what a shown command needs in order to find the same store."""
    if stated_uri is None:
        return ""
    return " " + shlex.quote(f"tracking.uri={without_credentials(stated_uri)}")


def build_link(file: Path, page_folder: Path) -> str | None:
    """Return the address of a file for a page in `page_folder`, or None if the file is gone."""
    if not file.is_file():
        return None
    try:
        return quote(Path(os.path.relpath(file.resolve(), page_folder.resolve())).as_posix())
    except ValueError:  # it is on another drive
        return file.resolve().as_uri()
