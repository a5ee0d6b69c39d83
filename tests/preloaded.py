"""What every forked command would otherwise spend seconds on."""

import mlflow.pyfunc
import mlflow.store.model_registry.sqlalchemy_store
import mlflow.store.tracking.sqlalchemy_store
import skops.io  # noqa: F401
from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches

import testonce.cli.results
import testonce.metrics.kernels
import testonce.operations.api
import testonce.tasks.classification.task  # noqa: F401
from testonce.config.compose import compose

warn_dependency_requirement_mismatches([f"mlflow=={mlflow.__version__}"])
compose([{"model": {"kind": "linear"}}])
compose([{"validation": {"kind": "holdout"}}])
