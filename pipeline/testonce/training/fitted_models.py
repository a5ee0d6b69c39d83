"""Take the models that a user trained on a split, with their hyperparameters and curves."""

import copy
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from testonce.core.errors import InputError, quote_names
from testonce.core.section import Line, LineChart, Section
from testonce.runtime.columns import to_text
from testonce.runtime.label_scores import find_class
from testonce.runtime.own_models import (
    Batcher,
    NumberedClasses,
    OwnModel,
    TextPipeline,
    TorchModel,
)
from testonce.training.user_models import wrap_prefit_errors

Curves = dict[str, dict[int, float]]
"""Values by the curve's name and the step."""

_PIPELINE_TASKS = ("text-classification", "sentiment-analysis", "zero-shot-classification")
_STEP_COLUMNS = ("step", "epoch")


@dataclass(frozen=True)
class FittedModels:
    """The models that a user's own code fitted on a split's train rows."""

    by_seed: Mapping[int, Any] = field(default_factory=dict)
    """Each is a function or a `FrozenEstimator`. Empty while the split is only handed out."""
    development: str | None = None
    """The fingerprint of the rows that were handed out."""
    params: Mapping[str, Any] = field(default_factory=dict)
    curves: Mapping[int, Curves] = field(default_factory=dict)
    """By seed."""


@dataclass(frozen=True)
class ModelCaller:
    """The facts that are needed to call a user's model on a split's features."""

    sample: pd.DataFrame
    """The features of a few train rows."""
    texts: list[str]
    """The features that are free text."""
    classes: tuple[str, ...] | None
    """The task's classes, of which the second of two is the positive one."""
    outputs: Sequence[Any] | None = None
    """The class of each of the model's outputs, if the user has listed them."""
    batch: Batcher | None = None
    batch_size: int = 1

    def wrap(self, model: Any) -> Any:
        """Return the model as a function of rows or a `FrozenEstimator`, or raise InputError."""
        model = model.estimator if isinstance(model, FrozenEstimator) else model
        model = getattr(model, "best_estimator_", model)
        if _is_instance(model, "transformers.pipelines.base", "Pipeline"):
            return self._wrap_pipeline(model)
        # A Keras model or an estimator may be a module too, and has its own way to predict.
        if _is_instance(model, "torch.nn", "Module") and (self.batch or not hasattr(model, "fit")):
            model = self._wrap_module(model)
        elif self.batch is not None:
            raise InputError("batch is for a PyTorch module or a Hugging Face pipeline. Remove it.")
        elif isinstance(model, type) or not (callable(model) or hasattr(model, "predict")):
            raise InputError(
                f"freeze cannot predict with {OwnModel(model).describe()}. Give a fitted "
                "estimator, a function, a PyTorch module, a Hugging Face pipeline, or a dict of "
                "them by seed."
            )
        if self.outputs is not None:
            listed = self._read_outputs()
            assert self.classes is not None
            return NumberedClasses(model, listed, self.classes)
        self._require_known_classes(model)
        return FrozenEstimator(model) if hasattr(model, "fit") else model

    def _wrap_module(self, module: Any) -> TorchModel:
        if self.batch is None:
            raise InputError(
                "A PyTorch module needs its batching function: freeze(module, batch=to_tensors), "
                "where to_tensors takes a DataFrame of features and returns the module's inputs."
            )
        # A copy, so that the caller's module keeps its mode and device, and may train on.
        wrapped = TorchModel(copy.deepcopy(module).cpu().eval(), self.batch, self.batch_size)
        if self.classes is None:
            return wrapped
        with wrap_prefit_errors(wrapped):
            outputs = wrapped(self.sample)
        are_probabilities = outputs.min() >= 0 and outputs.max() <= 1
        if outputs.shape[1:] not in ((), (1,)):
            are_probabilities &= np.allclose(outputs.sum(axis=1), 1, atol=1e-3)
        return wrapped if are_probabilities else replace(wrapped, link="logits")

    def _wrap_pipeline(self, pipeline: Any) -> TextPipeline:
        if pipeline.task not in _PIPELINE_TASKS:
            raise InputError(
                f"freeze takes a pipeline for text classification, not for {pipeline.task!r}. "
                "Call it in a function of a DataFrame, and freeze that."
            )
        columns = self.texts or list(self.sample.columns)
        if self.batch is None and len(columns) > (2 if self.texts else 1):
            raise InputError(
                f"The pipeline cannot read all of {quote_names(columns)}. Name its column in "
                "data.text, or give batch=function, which returns a DataFrame's texts."
            )
        own = copy.copy(pipeline)
        own.model = copy.deepcopy(pipeline.model).cpu().eval()
        own.device = own.model.device
        return TextPipeline(own, columns, self.batch, self.batch_size, self._match_labels(own))

    def _match_labels(self, pipeline: Any) -> dict[str, str]:
        """Return the class that each of a pipeline's labels stands for."""
        if self.classes is None:
            return {}
        if pipeline.task == "zero-shot-classification":
            return {name: name for name in self.classes}
        labels = [str(label) for _, label in sorted(pipeline.model.config.id2label.items())]
        if len(labels) == 1 and self.outputs is None:
            return {labels[0]: self.classes[-1]}
        found = [*map(self._find_class, labels)] if self.outputs is None else self._read_outputs()
        if len(found) != len(labels) or set(found) != set(self.classes):
            raise InputError(self._ask_for_classes(labels))
        return {label: str(name) for label, name in zip(labels, found, strict=True)}

    def _require_known_classes(self, model: Any) -> None:
        if self.classes is not None and (own := getattr(model, "classes_", None)) is not None:
            labels = to_text(pd.Series(own)).tolist()
            if not all(map(self._find_class, labels)):
                raise InputError(self._ask_for_classes(labels))

    def _read_outputs(self) -> tuple[str, ...]:
        if self.classes is None:
            raise InputError("classes is for a task that has classes. Remove it.")
        listed = to_text(pd.Series([] if self.outputs is None else [*self.outputs])).tolist()
        found = tuple(self._find_class(label) or label for label in listed)
        if sorted(found) != sorted(self.classes):
            raise InputError(f"classes must list each of {quote_names(self.classes)} once.")
        return found

    def _find_class(self, label: str) -> str | None:
        code = find_class(label, known := self.classes or ())
        return None if code is None else known[code]

    def _ask_for_classes(self, labels: Sequence[str]) -> str:
        return (
            f"The model's labels are {quote_names(labels)}, and the data's are "
            f"{quote_names(self.classes or ())}. List the class of each of the model's labels, in "
            "their order: freeze(model, classes=[...])."
        )


def arrange_by_seed(models: Any, default_seed: int) -> dict[int, Any]:
    """Return one model, a list of them or a dict of them, by seed."""
    if type(models) in (list, tuple):
        models = dict(enumerate(models))
    elif not isinstance(models, dict):
        return {default_seed: models}
    if not models or not all(isinstance(seed, int | np.integer) for seed in models):
        raise InputError(
            "A dict of models holds one model under each seed, such as {0: first, 1: second}. "
            "Freeze different models one by one, and give their results to testonce.compare."
        )
    return {int(seed): model for seed, model in models.items()}


def read_curves(curves: Any, seeds: Sequence[int]) -> dict[int, Curves]:
    """Return the curves by seed. Those that name no seed belong to the first."""
    if curves is None:
        return {}
    is_by_seed = isinstance(curves, Mapping) and all(
        isinstance(key, int | np.integer) for key in curves
    )
    by_seed = curves if is_by_seed else {seeds[0]: curves}
    if other := [seed for seed in by_seed if seed not in seeds]:
        raise InputError(f"curves has the seed {other[0]}, and the models have {list(seeds)}.")
    try:
        return {seed: _read_history(by_seed[seed]) for seed in seeds if seed in by_seed}
    except (TypeError, ValueError) as error:
        raise InputError(
            'curves must hold numbers by name, as in {"loss": [0.7, 0.5]}, or those by seed.'
        ) from error


def build_training_section(curves: Mapping[int, Curves]) -> Section:
    """Build the report's section with a chart for each curve, and a line for each seed."""
    names = dict.fromkeys(name for each in curves.values() for name in each)
    charts = [
        LineChart(
            name=f"curve_{number}",
            title=name,
            x_label="Step",
            y_label=name,
            lines=[
                Line(label=f"seed {seed}", x=list(each[name]), y=list(each[name].values()))
                for seed, each in curves.items()
                if name in each
            ],
        )
        for number, name in enumerate(names, 1)
    ]
    text = ["These curves come from the training loop. testonce did not measure them."]
    return Section(title="Training curves", text=text, charts=[*charts])


def _read_history(history: Any) -> Curves:
    """Read lists by name, a DataFrame, or a dict for each step, as a Trainer's log has."""
    if isinstance(history, Mapping):
        history = {name: pd.Series(list(map(_to_number, each))) for name, each in history.items()}
    table = pd.DataFrame(history).reset_index(drop=True).map(_to_number)
    counters = [name for name in _STEP_COLUMNS if name in table]
    steps = pd.Series(table.index)
    if counters and (table[counters[0]] % 1 == 0).all():
        steps = table[counters[0]].astype("int64")
    curves = {}
    for name, values in table.drop(columns=counters).items():
        if (known := np.isfinite(values)).any():
            curves[str(name)] = dict(
                zip(steps[known].tolist(), values[known].tolist(), strict=True)
            )
    return curves


def _to_number(value: Any) -> float:
    return np.nan if value is None else float(value.item() if hasattr(value, "item") else value)


def _is_instance(model: Any, module: str, name: str) -> bool:
    """Return whether the model is of a library's class, without importing the library."""
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))
