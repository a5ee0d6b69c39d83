"""Name the runs of a comparison by their settings, and rank them if there are three or more."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testonce.config.schema import Config
from testonce.core.record import Evaluation, Record
from testonce.metrics.base import Metric
from testonce.recording.folder import find_folder
from testonce.recording.stored_config import describe_overrides
from testonce.report.files import REPORT
from testonce.report.leaderboard import MIN_SYSTEMS
from testonce.report.ranking import (
    Contender,
    RunRanking,
    build_link,
    describe_lead,
    describe_standing,
    describe_ties,
    format_store_argument,
    reverse,
)
from testonce.report.verdict import suggest_next_command
from testonce.tracking.runs import Run


def name_runs(records: Sequence[Record], configs: Sequence[Config]) -> dict[str, str]:
    """Name each run by its data, its model, the settings that set it apart, and its id."""
    names = {}
    for record, config in zip(records, configs, strict=True):
        name = f"{record.name} {describe_overrides(config, beside=configs)}".strip()
        names[record.run_id] = f"{name} ({record.run_id[:8]})"
    return names


def rank_runs(
    runs: Sequence[Run],
    records: Sequence[Record],
    names: Mapping[str, str],
    evaluation: Evaluation,
    metric: Metric[Any],
    partition: str,
    folder: Path,
) -> RunRanking | None:
    """Rank the runs for a page in `folder`. Return None for two runs, or if none can be best."""
    scores = {run.id: evaluation.systems[run.id][metric.name] for run in runs}
    values = {run_id: score.value for run_id, score in scores.items() if score.value is not None}
    if len(runs) < MIN_SYSTEMS or not values or metric.higher_is_better is None:
        return None
    order = sorted(values, key=values.__getitem__, reverse=metric.higher_is_better)
    order += [run_id for run_id in scores if run_id not in values]
    tests = [each for test in evaluation.comparisons for each in (test, reverse(test))]
    against = {test.b: test for test in tests if (test.a, test.metric) == (order[0], metric.name)}
    standings = {run_id: describe_standing(test) for run_id, test in against.items()}
    standings[order[0]] = "winner"
    links = {run.id: build_link(at / REPORT, folder) for run in runs if (at := find_folder(run))}
    contenders = [
        Contender(
            name=names[run_id],
            score=scores[run_id],
            standing=standings.get(run_id, "not ranked"),
            against=against.get(run_id),
            run_id=run_id,
            link=links.get(run_id),
        )
        for run_id in order
    ]
    command = suggest_next_command(next(each for each in records if each.run_id == order[0]))
    return RunRanking(
        title=f"On {evaluation.n:,} {partition} rows",
        metric=metric.name,
        partition=partition,
        contenders=contenders,
        winner=contenders[0],
        text=_describe_outcome(contenders),
        command=command and command + format_store_argument(runs[0].store.settings.uri),
    )


def _describe_outcome(contenders: Sequence[Contender]) -> list[str]:
    """Give the winner's lead and its ties."""
    compared = [(each.name, each.against) for each in contenders if each.against is not None]
    text = [describe_lead(test, name) for name, test in compared[:1]]
    text += describe_ties(compared, "run")
    return [*text, "These rows chose it, so its score on them is likely to be too good."]
