"""Developing a model in memory, with no store and no report."""

from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.recording.values import RunRequest
from testonce.stages.fit import fit_candidate
from testonce.stages.read import read_data
from testonce.stages.split import split_data
from tests.projects import QUICK
from tests.sealing.test_ledger import Memory


def develop(table, settings=None, model=None):
    """The prepared rows and the candidate."""
    stated = QUICK | {"data.target": "churned", "baselines.small_model": False, "compute.jobs": 1}
    request = RunRequest(
        "run", compose([parse_mapping(stated), parse_mapping(settings or {})]), table, model
    )
    prepared = split_data(request, read_data(request), Memory())
    return prepared, fit_candidate(request, prepared)


def value(prepared, predicted, metric="roc_auc", system="model"):
    return prepared.task.metrics[metric].value(
        next(iter(predicted.outputs.systems[system].values()))
    )
