"""Developing a model in memory, with no store and no report."""

from testonce.config.compose import compose
from testonce.config.layers import from_python
from testonce.stages.developing import develop_model
from testonce.stages.reading import read
from testonce.stages.request import Request
from testonce.stages.splitting import split
from tests.projects import QUICK
from tests.sealing.test_ledger import Memory


def develop(table, settings=None, model=None):
    """The prepared rows and the candidate."""
    stated = QUICK | {"data.target": "churned", "baselines.small_model": False, "compute.jobs": 1}
    request = Request(
        "run", compose([from_python(stated), from_python(settings or {})]), table, model
    )
    prepared = split(request, read(request), Memory())
    return prepared, develop_model(request, prepared)


def value(prepared, predicted, metric="roc_auc", system="model"):
    return prepared.task.metrics[metric].value(
        next(iter(predicted.outputs.systems[system].values()))
    )
