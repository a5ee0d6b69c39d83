"""Refusing the settings that mean nothing for clusters."""

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.tasks.settling import refuse_idle_keys

_NO_DECISION = "a cluster is no decision that can be right or wrong"
_UNUSED = {
    "costs": _NO_DECISION,
    "objective.costs": _NO_DECISION,
    "decision": _NO_DECISION,
    "analyses.errors.reviewed": _NO_DECISION,
    "calibration": "clusters come with no probabilities",
    "data.weight": "the metrics have no agreed form for weighted rows",
    "data.positive": "no label is singled out",
    "metrics.prevalence": "no label is singled out",
    "model.class_weight": "labels never reach the fit",
    "diagnostics.bias_variance": "there is no error to split; resample=true tests stability",
    "analyses.shift.sets": "distances are scaled to this table",
    "analyses.robustness.pairs": "only perturbations are tested",
}


def refuse_unused(config: Config) -> None:
    refuse_idle_keys(config, _UNUSED)
    if config.validation.kind == "loo":
        raise InputError("A fold of one row has no clusters to measure. Use validation=kfold.")
    if isinstance(config.preprocess.select, int):
        raise InputError(
            "preprocess.select=N picks features by the labels, which never reach a clustering. "
            "Use data.drop, or a transformer's _target_."
        )
