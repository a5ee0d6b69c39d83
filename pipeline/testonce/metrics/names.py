"""The other names that metrics go by."""

import re

ALIASES = {
    "acc": "accuracy",
    "ap": "average_precision",
    "auc": "roc_auc",
    "auc_pr": "average_precision",
    "auc_roc": "roc_auc",
    "auprc": "average_precision",
    "auroc": "roc_auc",
    "brier_score": "brier",
    "cost": "expected_cost",
    "f1_score": "f1",
    "f_beta": "fbeta",
    "false_negative_rate": "fnr",
    "false_positive_rate": "fpr",
    "lift": "lift_in_top",
    "logloss": "log_loss",
    "matthews_corrcoef": "mcc",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "ppv": "precision",
    "pr_auc": "average_precision",
    "roc_auc_ovr": "roc_auc",
    "root_mean_squared_error": "rmse",
    "sensitivity": "recall",
    "tnr": "specificity",
    "tpr": "recall",
}


def canonical(name: str) -> str:
    """The name used in summaries and MLflow. A class label after a slash is left as it is."""
    metric, slash, label = name.partition("/")
    metric = re.sub(r"[-\s]+", "_", metric.strip().lower()).replace("@", "_at_")
    metric = re.sub(r"^(macro|micro|weighted)_(.+)", r"\2_\1", metric)
    stem = re.sub(r"_(macro|micro|weighted)$", "", metric)
    return ALIASES.get(stem, stem) + metric.removeprefix(stem) + slash + label
