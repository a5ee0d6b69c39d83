"""Rank systems by their scores, in the tiers that their paired tests can tell apart."""

from dataclasses import dataclass

from testonce.core.estimate import Estimate
from testonce.core.format import join_names
from testonce.core.record import Evaluation, MetricFacts, Record
from testonce.core.section import Cell, IntervalChart, ResultTable, Section
from testonce.stats.paired import Wins, rank_range, rank_tiers

MIN_SYSTEMS = 3


@dataclass(frozen=True)
class Standings:
    """Systems in the order of their scores on one metric, with the outcome of each paired test."""

    metric_title: str
    scores: dict[str, Estimate]
    ranked: list[str]
    """The systems whose score is defined, the best first."""
    wins: Wins
    is_tested: bool
    """Whether the rows allowed a test of any pair."""
    unconfirmed: set[frozenset[str]]
    """The pairs whose interval excludes zero, though the corrected test finds no difference."""

    @property
    def leader(self) -> str:
        """The system with the best score."""
        return self.ranked[0]

    def format_rank(self, system: str) -> str:
        """Return the range of ranks that a system's significant wins and losses leave open."""
        return rank_range(system, self.ranked, self.wins)

    def describe_leader(self) -> str:
        """Say which system is best, and from which others it cannot be told apart."""
        lead = f"{self.leader} has the best {self.metric_title}"
        if not self.is_tested:
            return f"{lead}, but these rows allow no test of the differences."
        close = [name for name in self.ranked[1:] if (self.leader, name) not in self.wins]
        behind = [name for name in close if frozenset((self.leader, name)) in self.unconfirmed]
        doubts = []
        if tied := [name for name in close if name not in behind]:
            doubts.append(f"is not distinguishable from {join_names(tied)}")
        if behind:
            doubts.append(f"its lead over {join_names(behind)} is not confirmed")
        if doubts:
            return f"{lead}, but {', and '.join(doubts)}."
        return f"{lead}, and is significantly better than each of the others."


def rank_run_systems(record: Record) -> Standings | None:
    """Rank a run's systems on its most trustworthy partition, if they can be ranked."""
    if record.partition is None or record.primary is None or record.primary not in record.metrics:
        return None
    evaluation = record.evidence[record.partition]
    return rank_systems(evaluation, record.primary, record.metrics[record.primary])


def rank_systems(evaluation: Evaluation, primary: str, metric: MetricFacts) -> Standings | None:
    """Rank three or more systems, or return None unless each pair was compared on `primary`."""
    tests = [test for test in evaluation.comparisons if test.metric == primary]
    count = len(evaluation.systems)
    if count < MIN_SYSTEMS or len(tests) != count * (count - 1) // 2:
        return None
    if {name for test in tests for name in (test.a, test.b)} != set(evaluation.systems):
        return None
    scores = {name: estimates[primary] for name, estimates in evaluation.systems.items()}
    values = {name: score.value for name, score in scores.items() if score.value is not None}
    if not values or metric.higher_is_better is None:
        return None
    ranked = sorted(values, key=values.__getitem__, reverse=metric.higher_is_better)
    wins = {(test.a, test.b) for test in tests if test.verdict == "better"}
    wins |= {(test.b, test.a) for test in tests if test.verdict == "worse"}
    is_tested = any(test.p is not None for test in tests)
    unconfirmed = {frozenset((test.a, test.b)) for test in tests if test.is_unconfirmed}
    return Standings(metric.title, scores, ranked, wins, is_tested, unconfirmed)


def build_leaderboard(standings: Standings) -> Section:
    """Build the section that shows the standings. Systems with no score come last."""
    title, scores, ranked = standings.metric_title, standings.scores, standings.ranked
    rows: list[list[Cell]] = [
        [tier, standings.format_rank(name), name, scores[name]]
        for tier, name in zip(rank_tiers(ranked, standings.wins), ranked, strict=True)
    ]
    rows += [[None, None, name, scores[name]] for name in scores if name not in ranked]
    table = ResultTable(
        name="leaderboard",
        title="Ranks",
        columns=["Cluster", "Rank", "System", title],
        rows=rows,
        note="Each system of a cluster is significantly better than each of the clusters below. "
        "A rank spans the places that the system's significant wins and losses leave open. The "
        "tests are paired, with Holm's correction, so systems can differ though their intervals "
        "overlap.",
    )
    chart = IntervalChart(
        name="leaderboard",
        title=f"{title} by system",
        x_label=title,
        labels=ranked,
        estimates=[scores[name] for name in ranked],
    )
    text = [standings.describe_leader()]
    return Section(title="Leaderboard", text=text, charts=[chart], tables=[table])
