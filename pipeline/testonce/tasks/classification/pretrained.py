"""Use a pretrained Hugging Face classifier as it is, and match its labels to the classes."""

from collections.abc import Sequence

import numpy as np

from testonce.config.schema import Config
from testonce.core.errors import InputError, quote_names, suggest_name
from testonce.core.types import Floats
from testonce.data.labels import find_label
from testonce.data.rows import Rows
from testonce.data.table import normalise_name
from testonce.runtime.label_scores import find_class
from testonce.runtime.pretrained import Pretrained
from testonce.runtime.text_classifier import PretrainedClassifier
from testonce.tasks.classification.rejection import find_reject_class
from testonce.training.pipeline_spec import PrefitModel

PRETRAINED = "pretrained"
_KEY = "model.params.labels"


def build_pretrained_model(config: Config, train: Rows, classes: Sequence[str]) -> PrefitModel:
    """Return the model of `model=pretrained`, which is not fitted on these rows."""
    model = config.model
    if model.name is None:
        raise InputError("Set model.name to a classifier on the Hugging Face hub, or its folder.")
    stated = [f"model.params.{name}" for name in model.params if name != "labels"]
    stated += [f"model.{key}" for key in ("search", "class_weight") if getattr(model, key)]
    if stated := stated + ["preprocess"] * bool(
        config.preprocess.model_dump(exclude_defaults=True)
    ):
        raise InputError(
            f"model=pretrained is used as it is, and takes only {_KEY}. Remove {stated[0]}, or "
            "fine-tune with model=transformer."
        )
    texts = _choose_texts(config, train)
    pretrained = Pretrained.find(model.name)
    pretrained.network("AutoModelForSequenceClassification")  # it refuses a model without a head
    outputs = [str(label) for _, label in sorted(pretrained.config().id2label.items())]
    membership = match_outputs(
        outputs, classes, model.params.get("labels", {}), find_reject_class(config, classes)
    )
    classifier = PretrainedClassifier(pretrained, texts, membership)
    return PrefitModel(f"{pretrained.label}, as it is, on {quote_names(texts)}", classifier)


def match_outputs(
    outputs: Sequence[str], classes: Sequence[str], stated: object, reject: int | None = None
) -> Floats:
    """Return a matrix of outputs by classes, with 1 where an output stands for a class.

    `stated` maps an output's label to a class, or to None. Other outputs are matched by name.
    """
    if not isinstance(stated, dict):
        raise InputError(f"{_KEY} takes {{MODEL_LABEL: YOUR_LABEL}}.")
    stated = {str(name): label for name, label in stated.items()}
    if unknown := [name for name in stated if name not in outputs]:
        hint = suggest_name(unknown[0], outputs)
        raise InputError(f"{_KEY}: the model has no label {unknown[0]!r}. {hint}")
    membership = np.zeros((len(outputs), len(classes)))
    for row, name in zip(membership, outputs, strict=True):
        if name not in stated and (code := find_class(name, classes)) is None:
            raise InputError(
                f"The model's label {name!r} is none of {quote_names(classes)}. Say what each of "
                f"{quote_names(outputs)} stands for: {_KEY}={{{name}: LABEL}}, or null for none."
            )
        if name not in stated:
            row[code] = 1
        elif stated[name] is not None:
            row[find_label(str(stated[name]), classes, _KEY)] = 1
    lacking = [c for i, c in enumerate(classes) if i != reject and not membership[:, i].any()]
    if len(lacking) > (len(classes) == 2):
        raise InputError(
            f"No label of the model stands for {quote_names(lacking)}, so it could never predict "
            f"that. Set {_KEY}, or fine-tune with model=transformer."
        )
    return membership


def _choose_texts(config: Config, train: Rows) -> list[str]:
    """Return the text column, or the two of a pair in the order of `data.text`."""
    found = {normalise_name(name): name for name in train.roles.named("text")}
    declared = [found[name] for name in map(normalise_name, config.data.text) if name in found]
    if not 1 <= len(texts := declared or list(found.values())) <= (2 if declared else 1):
        raise InputError(
            "model=pretrained reads one text, or a pair. Name the columns in data.text, in the "
            "model's order."
        )
    return texts
