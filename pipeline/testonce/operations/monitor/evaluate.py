"""Select the new rows to monitor, divide them into periods, and evaluate each period."""

from dataclasses import replace

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.binning import assign_groups
from testonce.core.errors import InputError, quote_names
from testonce.core.types import Array, Bools, Ints, Progress
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.columns import ColumnRules, refuse_keys_without_effect
from testonce.operations.monitor.drift import DriftDetector
from testonce.operations.monitor.empty_targets import flag_awaited_labels
from testonce.operations.monitor.findings import MonitoringFindings
from testonce.operations.monitor.impact import ImpactMeter
from testonce.operations.monitor.known_rows import KnownRows, find_known_rows
from testonce.operations.monitor.new_data import (
    LateLabels,
    NewData,
    find_empty_targets,
    read_labels,
    read_tracked_column,
)
from testonce.operations.monitor.period_evaluator import PeriodEvaluator
from testonce.operations.monitor.periods import Period, keep_lists_whole, split_into_periods
from testonce.operations.monitor.predictions import MonitoredPredictions, PredictionMonitor
from testonce.operations.monitor.reference import Reference
from testonce.operations.monitor.signals import Signal
from testonce.recording.persistence import read_library_versions
from testonce.stats.two_sample import WeightedUnits
from testonce.tracking.ledger_storage import MlflowLedger


def evaluate_new_data(
    config: Config, frame: pd.DataFrame | None, champion: MonitoredModel, progress: Progress
) -> MonitoringFindings:
    """Read the new rows, leave out those that the champion has seen, and evaluate each period."""
    refuse_keys_without_effect(config, champion)
    settings, adapter = config.monitor, champion.adapter
    new_data = NewData.read(config, frame, champion)
    source = new_data.table.source
    progress.stage("read", f"{len(new_data):,} rows from {source}")
    if new_data.lacks_all_features and not new_data.is_served:
        raise InputError(
            f"{source} has none of the champion's columns, {quote_names(new_data.absent)}. For a "
            "log of predictions alone, name its columns in data.prediction and data.score."
        )
    path = settings.labels
    late = None if path is None else LateLabels.read(path, config, new_data, champion)
    labels, times = read_labels(new_data, late, champion), new_data.read_times()
    tracked_columns = {
        key: read_tracked_column(name, f"monitor.{key}", new_data, late)
        for key, name in (("latency", settings.latency), ("kpi", settings.kpi))
        if name is not None
    }
    known = find_known_rows(new_data, champion, MlflowLedger(champion.run.store))
    exclusions = _flag_seen_rows(known, times) | _flag_rows_by_time(times, settings.since)
    rows, counts = _select_rows(exclusions)
    used = np.isin(np.arange(len(new_data)), rows) & ~known.sealed
    empty = find_empty_targets(new_data, late, champion)
    awaited, warnings = flag_awaited_labels(config, champion, empty, used, labels.labelled, times)
    labels = labels.without(awaited)
    counts["sealed"] = int(np.sum(known.sealed[rows] & labels.labelled[rows]))
    findings = MonitoringFindings(
        champion, source, {"read": len(new_data)} | counts, [*known.warnings, *warnings]
    )
    if known.unmatchable and counts["sealed"]:
        findings.warnings.append(
            "The champion has a sealed test set, and these rows lack the columns to tell whether "
            "they are in it. Give them the id and time, or all the columns, of the data that was "
            "split."
        )
    if late is not None and late.unmatched:
        findings.warnings.append(f"{late.unmatched:,} rows of {late.table.source} match no id.")
    if not rows.size:
        return findings

    periods, earlier = _divide_rows(config, new_data, champion, rows), None
    if settings.reference == "previous" and "earlier" in exclusions:
        rows, earlier = _add_period_before(config, new_data, rows, exclusions)
    labels = labels.without(known.sealed).take(rows)
    held_out, held_out_units = champion.load_held_out_predictions()
    predictions = MonitoredPredictions.find(config, new_data, champion, rows, labels, held_out)
    if not new_data.is_served:
        libraries = read_library_versions(champion.run)
        findings.libraries = libraries.installed
        findings.warnings += libraries.warnings("The champion")
    findings.is_scored = predictions is not None
    rules = ColumnRules.find(config, new_data, champion)
    outputs = predictions.served.columns if predictions and predictions.served else []
    _check_schema(findings, new_data, [*outputs, settings.latency, settings.kpi], rules)

    groups, weights = new_data.read_groups(), new_data.read_weights()
    detector = DriftDetector(settings.min_shift, config.report.examples)
    monitor = PredictionMonitor(adapter.extract_outputs(held_out), held_out_units, detector)
    cells = pd.DataFrame(new_data.cells, index=new_data.table.frame.index)
    evaluator = PeriodEvaluator(
        config,
        champion,
        new_data,
        rows,
        cells.iloc[rows],
        rules,
        WeightedUnits.of(rows, row_worth=champion.reference.row_worth)
        if groups is None
        else WeightedUnits.of(pd.factorize(groups)[0][rows]),
        labels,
        predictions,
        None if weights is None else weights.to_numpy()[rows],
        _assign_subgroups(new_data, champion, rows),
        {key: values[rows] for key, values in tracked_columns.items()},
        detector,
        Reference.of_champion(champion, monitor),
        ImpactMeter(predictions.predict_outputs, predictions.frame, monitor.spreads)
        if predictions and predictions.can_repredict
        else None,
    )
    monitored = f"{counts['monitored']:,} rows against {champion.name} {champion.version}"
    progress.stage("monitor", monitored)
    findings.low_confidence = monitor.low_confidence
    findings.estimated = adapter.estimate_without_labels(held_out)
    for period in periods:
        reference = evaluator.stored if earlier is None else evaluator.summarise(earlier)
        findings.periods.append(evaluator.evaluate(period, reference))
        earlier = period if settings.reference == "previous" else None
        progress.advance(len(findings.periods), len(periods))
    return findings


def _divide_rows(
    config: Config, new_data: NewData, champion: MonitoredModel, rows: Ints
) -> list[Period]:
    times = new_data.read_times()
    periods = split_into_periods(
        rows, None if times is None else times.to_numpy()[rows], config.monitor.period
    )
    if (name := new_data.find(champion.adapter.list_column)) is None:
        return periods
    return keep_lists_whole(periods, pd.factorize(new_data.table.frame[name])[0][rows])


def _add_period_before(
    config: Config, new_data: NewData, rows: Ints, exclusions: dict[str, Bools]
) -> tuple[Ints, Period | None]:
    """Append the last period before `monitor.since` to the rows, and return it too, if any."""
    times, span = new_data.read_times(), config.monitor.period
    assert times is not None
    before = _select_rows(exclusions | {"earlier": ~exclusions["earlier"]})[0]
    if not before.size:
        return rows, None
    before = before[np.argsort(times.to_numpy()[before], kind="stable")]
    before = before[-span:] if isinstance(span, int) else before
    last = split_into_periods(before, times.to_numpy()[before], span)[-1]
    name = "the rows before" if isinstance(span, int) else last.name
    added = replace(last, name=name, rows=len(rows) + np.arange(len(last.rows)))
    return np.concatenate([rows, before[last.rows]]), added


def _flag_seen_rows(known: KnownRows, times: pd.Series | None) -> dict[str, Bools]:
    """Flag the rows that the champion's own run used, by reason."""
    seen = {"trained_on": known.trained_on, "tested_on": known.tested_on}
    if times is None or not (used := known.trained_on | known.tested_on).any():
        return seen
    # What a split set aside is no fair sample of its time, unless it was simply too recent.
    return seen | {"set_aside": known.set_aside & (times <= times[used].max()).to_numpy()}


def _flag_rows_by_time(times: pd.Series | None, since: str | None) -> dict[str, Bools]:
    """Flag the rows that have no time or are before `since`, by reason."""
    if since is not None and (times is None or times.dtype.kind != "M"):
        raise InputError("monitor.since needs dates. Name their column in data.time.")
    if times is None:
        return {}
    earlier = {} if since is None else {"earlier": (times < pd.Timestamp(since)).to_numpy()}
    return {"no_time": times.isna().to_numpy()} | earlier


def _select_rows(exclusions: dict[str, Bools]) -> tuple[Ints, dict[str, int]]:
    """Return the rows that no reason excludes, and counts in which a row has its first reason."""
    kept, counts = np.ones(len(next(iter(exclusions.values()))), dtype=bool), {}
    for reason, found in exclusions.items():
        counts[reason] = int(np.sum(found & kept))
        kept &= ~found
    return np.flatnonzero(kept), {"monitored": int(kept.sum())} | counts


def _check_schema(
    findings: MonitoringFindings,
    new_data: NewData,
    configured: list[str | None],
    rules: ColumnRules,
) -> None:
    """Add an alert for missing columns, and warnings about what limits the comparison."""
    record, features = findings.champion.record, findings.champion.reference.features
    muted = {each.column.source for each in features if each.column.name in rules.ignored}
    # A column without which nothing can be scored alerts even if it is muted.
    absent = [name for name in new_data.absent if name not in muted or not findings.is_scored]
    if new_data.lacks_all_features:
        findings.warnings.append("The rows hold no features, so only predictions are compared.")
    elif absent:
        effect = "they cannot be compared" if findings.is_scored else "the rows cannot be scored"
        detail = f"the table lacks {quote_names(absent)}, so {effect}"
        findings.schema.append(Signal("Missing columns", "schema", 1.0, alert=True, detail=detail))
    expected = {*map(new_data.find, [*record.data.columns, *new_data.cells, *configured])}
    expected |= {*new_data.roles.values()}
    if extra := [name for name in new_data.table.frame.columns if name not in expected]:
        findings.warnings.append(f"New columns, which the champion ignores: {quote_names(extra)}.")
    if missing := [
        name for name in findings.champion.reference.subgroups if not new_data.find(name)
    ]:
        findings.warnings.append(
            f"The rows lack {quote_names(missing)}, so no metric is given by it."
        )
    if findings.champion.partition != "test":
        findings.warnings.append(
            f"The champion was never tested, so its {findings.champion.partition} rows stand in "
            "for the test set. Scores that chose a system tend to flatter it."
        )


def _assign_subgroups(new_data: NewData, champion: MonitoredModel, rows: Ints) -> dict[str, Array]:
    """Return each row's subgroup by column, under the names in the champion's evaluation."""
    groups = {}
    for column, bins in champion.reference.subgroups.items():
        if (found := new_data.find(column)) is not None:
            typed = new_data.cells.get(column)
            cells = (new_data.read_inferred(found) if typed is None else typed).iloc[rows]
            # With nothing to take bins from, each value is a group.
            groups[column] = bins.assign(cells) if bins else assign_groups(cells, cells.iloc[:0])
    return groups
