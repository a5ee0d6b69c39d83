"""What every forked command would otherwise spend seconds on."""

import gc

import alembic.command  # noqa: F401
import mlflow.pyfunc
import mlflow.store.model_registry.sqlalchemy_store
import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import pyarrow.parquet  # noqa: F401
import pytest  # noqa: F401
from sqlalchemy.orm import configure_mappers

import testonce.api
import testonce.cli.commands
import testonce.cli.main
import testonce.cli.operations_output
import testonce.metrics.kernels
import testonce.tasks.classification.learner
import testonce.tasks.classification.task
import testonce.tasks.regression.task  # noqa: F401
from testonce.config.compose import compose
from testonce.report.html import _get_environment
from testonce.runtime.storage import import_skops

import_skops()
configure_mappers()
for template in _get_environment().list_templates(["html"]):
    _get_environment().get_template(template)
compose([{"model": {"kind": "linear"}}])
compose([{"validation": {"kind": "holdout"}}])
gc.set_threshold(100_000)
gc.freeze()  # or every process would scan, and so copy, all of these objects
