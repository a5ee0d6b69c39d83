"""Call a user's PyTorch module, Hugging Face pipeline or estimator as a function of rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from testonce.runtime.foreign import suited

Batcher = Callable[[pd.DataFrame], Any]
"""A user's function from some rows' features to a model's inputs."""


@dataclass(frozen=True)
class OwnModel:
    """A user's model, with what it takes to call it on a DataFrame."""

    model: Any

    def describe(self) -> str:
        """Return what reports and errors call the model."""
        return str(getattr(self.model, "__name__", type(self.model).__name__))

    def list_declared_columns(self) -> list[str]:
        """Return no columns, since only the model inside can name any."""
        return []

    def unwrap(self) -> Any:
        """Return the user's own object."""
        return self.model.unwrap() if isinstance(self.model, OwnModel) else self.model


@dataclass(frozen=True)
class TorchModel(OwnModel):
    """A PyTorch module in evaluation mode on the CPU, with its batching function."""

    batch: Batcher
    batch_size: int
    link: Literal["identity", "logits"] = "identity"
    """With `logits`, one output goes through a sigmoid, and several through a softmax."""

    def __call__(self, rows: pd.DataFrame) -> Any:
        import torch

        with torch.no_grad():
            outputs = np.concatenate([self._forward(each) for each in self._batches(rows)])
        if self.link == "identity":
            return outputs
        return expit(outputs) if outputs.shape[1:] in ((), (1,)) else softmax(outputs, axis=1)

    def _batches(self, rows: pd.DataFrame) -> Iterator[Any]:
        from torch.utils.data import DataLoader

        for start in range(0, len(rows), self.batch_size):
            made = self.batch(rows.iloc[start : start + self.batch_size].reset_index(drop=True))
            yield from made if isinstance(made, Iterator | DataLoader) else [made]

    def _forward(self, inputs: Any) -> Any:
        if isinstance(inputs, Mapping):
            output = self.model(**{name: _on_cpu(each) for name, each in inputs.items()})
        else:
            output = self.model(
                *map(_on_cpu, inputs if type(inputs) in (tuple, list) else [inputs])
            )
        if isinstance(output, Mapping | tuple):
            output = output["logits"] if isinstance(output, Mapping) else output[0]
        return np.atleast_1d(output.double().numpy())  # squeeze() leaves no axis of a single row


@dataclass(frozen=True)
class TextPipeline(OwnModel):
    """A Hugging Face pipeline that classifies texts, or scores them with one output."""

    columns: list[str]
    """The column of texts, and that of the second texts of pairs. Unused with `batch`."""
    batch: Batcher | None
    batch_size: int
    labels: dict[str, str]
    """The class that each of the pipeline's labels stands for. Empty if it predicts a number."""

    def describe(self) -> str:
        """Return the class of the pipeline's model."""
        return type(self.model.model).__name__

    def __call__(self, rows: pd.DataFrame) -> Any:
        inputs = self._read_texts(rows) if self.batch is None else list(self.batch(rows))
        if self.model.task == "zero-shot-classification":
            answers = self.model(
                inputs, candidate_labels=[*self.labels], batch_size=self.batch_size
            )
            scores = [dict(zip(each["labels"], each["scores"], strict=True)) for each in answers]
        else:
            options: dict[str, Any] = {} if self.labels else {"function_to_apply": "none"}
            # Some tokenizers state no limit, though their model has one.
            if (limit := getattr(self.model.model.config, "max_position_embeddings", 0)) > 0:
                options["max_length"] = min(limit, self.model.tokenizer.model_max_length)
            answers = self.model(
                inputs, top_k=None, truncation=True, batch_size=self.batch_size, **options
            )
            scores = [{each["label"]: each["score"] for each in answer} for answer in answers]
        table = pd.DataFrame(scores)
        return table.rename(columns=self.labels) if table.shape[1] > 1 else table.to_numpy()

    def _read_texts(self, rows: pd.DataFrame) -> list[Any]:
        texts = rows[self.columns].astype(object).fillna("").map(str).to_numpy().tolist()
        if len(self.columns) == 1:
            return [text for (text,) in texts]
        return [{"text": first, "text_pair": second} for first, second in texts]


@dataclass(frozen=True)
class NumberedClasses(OwnModel):
    """A classifier that knows its classes by their numbers, with the class of each number."""

    classes: tuple[str, ...]
    positive_last: tuple[str, ...]
    """The same classes in the order in which their scores are returned."""

    def describe(self) -> str:
        """Return what the model inside is called."""
        return self.model.describe() if isinstance(self.model, OwnModel) else super().describe()

    def __call__(self, rows: pd.DataFrame) -> Any:
        model, inputs = suited(self.model, rows)
        methods = ("predict_proba", "decision_function", "predict")
        call = next((getattr(model, name) for name in methods if hasattr(model, name)), model)
        answer = np.asarray(call(inputs))
        answer = answer[:, 0] if answer.shape[1:] == (1,) else answer
        if answer.ndim == 2:
            if answer.shape[1] != len(self.classes):
                raise ValueError(
                    f"it gives {answer.shape[1]} scores for {len(self.classes)} classes"
                )
            return pd.DataFrame(answer, columns=list(self.classes))
        is_score = answer.dtype.kind == "f" and len(self.classes) == 2
        if not is_score:
            return np.array(self.classes, dtype=object)[answer.astype(np.intp)]
        if self.classes == self.positive_last:
            return answer
        is_margin = hasattr(model, "decision_function") or answer.min() < 0 or answer.max() > 1
        return -answer if is_margin else 1 - answer


@dataclass(frozen=True)
class SplitColumns:
    """What a frozen function keeps of the split that it refers to: the names, and no row."""

    features: list[str]
    target: str
    classes: list[Any] | None
    cv: Any

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a frozen model keeps no rows, so it cannot read split.{name}. Compute what it needs "
            "of them beforehand"
        )


def _on_cpu(value: Any) -> Any:
    import torch

    if isinstance(value, np.ndarray):
        return torch.tensor(value)
    return value.cpu() if isinstance(value, torch.Tensor) else value
