"""Test a challenger and its reference models in one look, and decide the gates on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from testonce import protocol
from testonce.core.estimate import Comparison
from testonce.core.record import Gate
from testonce.operations.retrain.floors import check_floors
from testonce.operations.retrain.reference_models import CHAMPION, CannotScoreError, ReferenceModel
from testonce.operations.retrain.waiting import choose_margin
from testonce.recording.persistence import read_library_versions
from testonce.recording.predictions import Predictors, make_deployed_predictor, require_comparable
from testonce.recording.recorder import RunRecorder
from testonce.recording.values import EvaluatedRows, RunRequest
from testonce.splitting.base import TEST
from testonce.stages.gates import check_gates
from testonce.stages.split import SplitData
from testonce.stats.estimates import estimate
from testonce.stats.paired import describe_comparison
from testonce.tasks.backtested import Backtested
from testonce.tasks.protocols import as_comparable, as_fittable

_MAX_PROBE_ROWS = 20


@dataclass(frozen=True)
class Verdict:
    """The gates on a challenger, and why it was not compared with a reference model."""

    gates: list[Gate]
    uncompared: dict[str, str]
    """By the role of each reference model that could not score the rows."""


def compare_challenger(
    request: RunRequest,
    data: SplitData,
    recorder: RunRecorder,
    references: dict[str, ReferenceModel],
    *,
    unpickle: bool,
    must_win: bool,
) -> Verdict:
    """Open the test set, record a paired test against each reference, and judge all gates.

    With `must_win`, it is not enough for the challenger to be as good as the champion.
    """
    config, task = request.config, data.task
    loaded = protocol.load_frozen_systems(data, recorder, unpickle=unpickle)
    # Whatever keeps a reference model from predicting must show before the rows are spent.
    champion, raw_outputs, uncompared = references.get(CHAMPION), {}, {}
    for role, reference in references.items():
        try:
            if task.primary.name in task.traits.model_specific_metrics:
                _require_comparable_metric(data, loaded.predictors, {role: reference})
            raw_outputs[role] = reference.predict(data, data.sealed.positions)
        except CannotScoreError as error:
            uncompared[role] = (
                f"The challenger is judged by the floors, without a comparison with {reference}, "
                f"which cannot score these rows. {error}"
            )
    references = {role: references[role] for role in raw_outputs}
    recorder.warn(*uncompared.values())
    for role, reference in references.items():
        recorder.warn(*read_library_versions(reference.run).warnings(f"The {role}"))
    predicted = protocol.look_at_test_set(request, data, loaded, recorder)

    outputs, evaluation = predicted.outputs, recorder.record.evidence[TEST]
    floors = check_floors(task, outputs, evaluation)
    if not any(gate.name == "trivial" for gate in floors):
        recorder.warn(f"No trivial baseline has a {task.primary.name}, so none had to be beaten.")
    sample, primary = outputs.sample, task.metrics[task.primary.name]
    overall = {n: m for n, m in task.metrics.items() if "/" not in n or m is primary}
    table = data.table.with_labels_of(predicted.rows)
    payloads: dict[str, Any] = dict(outputs.systems)
    systems, comparisons, gates = dict(evaluation.systems), list(evaluation.comparisons), []
    for role, reference in references.items():
        assert reference.record.system is not None
        if isinstance(task, Backtested):  # a later horizon is forecast from the test rows before it
            known = data.table.with_labels_of(data.development, predicted.rows)
            raw_outputs[role] = reference.predict(data, predicted.rows.positions, known)
        payload = as_fittable(task).payload_from_output(raw_outputs[role], predicted.rows, table)
        payload = replace(payload, row_columns=outputs.seeds[0].row_columns)
        payloads[role] = {reference.record.system.seeds[0]: payload}
        require_comparable(task, payloads)
        systems[role] = estimate(overall, [payload], sample, config.metrics)
        pair = {"challenger": {0: outputs.seeds[0]}, role: payloads[role]}
        (comparison,) = as_comparable(task).compare(
            replace(outputs, systems=pair), every_pair=False
        )
        comparisons.append(comparison)
        assert champion is not None
        is_strict = must_win and role == CHAMPION
        tolerated = None if is_strict else choose_margin(config, champion.record)
        if tolerated and primary.grows_with_rows(outputs.seeds[0], sample.weights):
            # The margin of a total is meant for as many rows as the champion was tested on.
            tolerated *= evaluation.n / champion.record.evidence[TEST].n
        gates.append(
            check_paired_gate(comparison, evaluation.n, tolerated, bool(primary.higher_is_better))
        )
    with_references = replace(predicted, outputs=replace(outputs, systems=payloads))
    evaluation = evaluation.model_copy(update={"systems": systems, "comparisons": comparisons})
    recorder.record_test(EvaluatedRows(with_references, evaluation))
    return Verdict([*gates, *floors, *check_gates(task, predicted)], uncompared)


def _require_comparable_metric(
    data: SplitData, predictors: Predictors, references: dict[str, ReferenceModel]
) -> None:
    """Raise if the primary metric does not compare, judging by development rows to spare a look."""
    task, development = data.task, data.development
    rows = development.take(np.arange(min(len(development), _MAX_PROBE_ROWS)))
    payloads = {"challenger": {0: make_deployed_predictor(predictors)(rows.frame)}}
    for role, reference in references.items():
        output = reference.predict(data, rows.positions)
        payloads[role] = {
            0: as_fittable(task).payload_from_output(output, rows, data.development_table)
        }
    require_comparable(task, payloads)


def check_paired_gate(
    comparison: Comparison, rows: int, tolerated: float | None, higher_is_better: bool
) -> Gate:
    """Return the gate for one paired test.

    The challenger must be significantly better. If a loss is `tolerated`, the interval need only
    rule out one of that size (a non-inferiority test).
    """
    name = "challenger" if comparison.b == CHAMPION else comparison.b
    message = "The " + describe_comparison(
        comparison.model_copy(update={"b": f"the {comparison.b}"}), rows
    )
    if tolerated is None:
        return Gate(name=name, passed=comparison.verdict == "better", message=message)
    passed = (
        comparison.ci is not None
        and (-comparison.ci[0] if higher_is_better else comparison.ci[1]) < tolerated
    )
    message += f" A loss of {tolerated:.3g} is{'' if passed else ' not'} ruled out."
    return Gate(name=name, passed=passed, message=message)
