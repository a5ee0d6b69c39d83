"""Evaluate a frozen candidate on the validation rows, and forecast what a test can show."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.estimate import BaselinePower, Correction, Estimate, PowerForecast
from testonce.core.outputs import Outputs
from testonce.core.record import Evaluation
from testonce.inspection.folds import build_folds_section
from testonce.leakage.checks import explain_score
from testonce.metrics.base import Metric
from testonce.recording.values import (
    Candidate,
    EvaluatedRows,
    FrozenCandidate,
    RunRequest,
    ValidatedCandidate,
)
from testonce.report.wording import describe_forecast
from testonce.splitting.base import VALIDATION
from testonce.stages.check import find_overlap
from testonce.stages.evaluate import evaluate, measure, run_guarded
from testonce.stages.split import SplitData
from testonce.stats.estimates import estimate
from testonce.stats.paired import POWER
from testonce.stats.power import error_ratio, forecast_half_width, forecast_power
from testonce.stats.resampling import TIME_BLOCKS
from testonce.stats.selection import SelectionBootstrap, correct_choice, correct_search
from testonce.tasks.backtested import Backtested
from testonce.tasks.protocols import Comparable


def validate_candidate(
    request: RunRequest, split: SplitData, candidate: Candidate, frozen: FrozenCandidate
) -> ValidatedCandidate | None:
    """Evaluate the candidate's validation predictions. Return None if it has none."""
    if (predicted := candidate.validation) is None:
        return None
    config, task, sample = request.config, split.task, predicted.outputs.sample
    request.progress.stage("validate", "measuring and analysing")
    evaluation = evaluate(
        task,
        config,
        predicted,
        as_equals=split.external is not None,
        overlapping=find_overlap(split, VALIDATION) if sample.folds is None else None,
    )
    evaluation = add_forecast(split, candidate, evaluation)
    if config.stop_after == "test" and evaluation.forecast is not None:
        request.progress.note(" ".join(describe_forecast(evaluation.forecast, task.primary.name)))

    findings, assignment, nested = frozen.findings, split.assignment, None
    if split.external is None:
        findings = explain_score(split.check_input, config.leakage, findings, evaluation.metrics)
    if sample.folds is not None:
        scores = partial(build_folds_section, task.metrics[task.primary.name], predicted.outputs)
        sections = evaluation.sections | {"folds": run_guarded("folds", scores)}
        evaluation = evaluation.model_copy(update={"sections": sections})
        first_repeat = pd.Series(sample.folds, index=sample.rows).groupby(level=0).first()
        assignment = assignment.assign(fold=assignment["row"].map(first_repeat).astype("Int64"))
    if candidate.nested is not None:
        nested = EvaluatedRows(candidate.nested, measure(task, candidate.nested.outputs))
    return ValidatedCandidate(EvaluatedRows(predicted, evaluation), nested, findings, assignment)


def add_forecast(split: SplitData, candidate: Candidate, validation: Evaluation) -> Evaluation:
    """Add the correction for selection, and the forecast of the test's power, to an evaluation."""
    assert candidate.validation is not None
    task, outputs = split.task, candidate.validation.outputs
    metric = task.metrics[task.primary.name]
    measured = validation.metrics[metric.name]
    # The search saw these, and the test has no more: one model, and each row once.
    deployed = outputs.first_seeds().take(outputs.first_repeat())
    correction = Correction(estimate=measured, candidates=1)
    score = metric.value(deployed.seeds[0], deployed.sample.weights)
    if split.external is not None:
        correction = _correct_external(metric, outputs, validation) or correction
    elif candidate.search_scores and score is not None:
        correction = correct_search(metric, measured, score, candidate.search_scores)
    validation = validation.model_copy(update={"correction": correction})
    # A backtest's power does not carry over by the count of rows, since its series stay the same.
    if isinstance(task, Backtested):
        return validation
    if not len(split.sealed) or (forecast := _forecast(split, deployed, validation)) is None:
        return validation
    warnings = (
        [] if split.external else _forecast_warnings(forecast, metric.name, small=split.is_small)
    )
    return validation.model_copy(
        update={"forecast": forecast, "warnings": [*validation.warnings, *warnings]}
    )


def _correct_external(
    metric: Metric[Any], outputs: Outputs[Any], validation: Evaluation
) -> Correction | None:
    """Correct the first of several given systems if it is the best, and so was likely picked."""
    scores = [found[metric.name] for found in validation.systems.values()]
    merits = [_sign(metric) * each.value for each in scores if each.value is not None]
    if len(merits) < 2 or scores[0].value is None or merits[0] < max(merits):
        return None
    return correct_choice(
        SelectionBootstrap(metric, outputs.sample),
        [list(seeds.values()) for seeds in outputs.systems.values()],
        [Correction(estimate=each, candidates=1) for each in scores],
    )


def _forecast(
    split: SplitData, deployed: Outputs[Any], validation: Evaluation
) -> PowerForecast | None:
    """Forecast the width of the test interval, and the power against each baseline."""
    task, test_rows = split.task, len(split.sealed)
    metric = task.metrics[task.primary.name]
    # The test compares fixed models row by row, with no allowance for folds.
    sample = replace(deployed.sample, folds=None)
    units = len(np.unique(sample.units))
    test_units = units * test_rows / len(sample)
    if sample.unit_kind == "block":
        test_units = TIME_BLOCKS if units == TIME_BLOCKS else min(test_units, TIME_BLOCKS)
    ratio = error_ratio(len(sample), units, test_rows, test_units)
    measured = estimate({"": metric}, deployed.seeds, sample, task.config.metrics)[""]
    if (half_width := forecast_half_width(metric, measured, ratio)) is None:
        return None
    is_total = metric.grows_with_rows(deployed.seeds[0], sample.weights)
    scale = test_rows / len(sample) if is_total else 1.0
    baselines: list[BaselinePower] = []
    comparisons = (
        task.compare(replace(deployed, sample=sample), every_pair=False)
        if isinstance(task, Comparable)
        else []
    )
    for comparison in comparisons:
        if comparison.difference is not None:
            gain = _sign(metric) * (comparison.difference - _optimism(measured, validation))
            power = forecast_power(comparison, gain * scale, ratio * scale, test_rows)
            baselines += filter(None, [power])
    baselines.sort(key=lambda each: each.power)
    return PowerForecast(test_rows=test_rows, half_width=half_width * scale, baselines=baselines)


def _optimism(measured: Estimate, validation: Evaluation) -> float:
    """Return by how much selection moved the deployed model's score."""
    if (correction := validation.correction) is None or correction.candidates == 1:
        return 0.0
    corrected = correction.estimate.of_deployed().value
    return 0.0 if measured.value is None or corrected is None else measured.value - corrected


def _forecast_warnings(forecast: PowerForecast, primary: str, *, small: bool) -> list[str]:
    rows, warnings = f"{forecast.test_rows:,} test rows", []
    if small:
        warnings.append(
            f"With {rows}, expect a test interval of about ±{forecast.half_width:.2g} in "
            f"{primary}. split.test=0 uses every row for nested cross-validation instead."
        )
    # A tie with a good baseline is common and harmless. A look that can show nothing is not.
    if forecast.baselines and (easiest := forecast.baselines[-1]).power < POWER:
        warnings.append(
            f"The {rows} are too few to tell this model reliably from any baseline: the chance "
            f"that they show it better than {easiest.baseline} is about {easiest.power:.0%}."
            if easiest.gain > 0
            else "The model beats no baseline on validation, so a look would likely be wasted."
        )
    return warnings


def _sign(metric: Metric[Any]) -> int:
    return 1 if metric.higher_is_better else -1
