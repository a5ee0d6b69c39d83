"""Run a pretrained text classifier of the transformers library as it is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from testonce.runtime.calibrators import Floats
from testonce.runtime.decisions import ScoreKind
from testonce.runtime.language.forward import by_length
from testonce.runtime.networks import longest_input
from testonce.runtime.pretrained import Pretrained

_BATCH_ROWS, _BATCH_TOKENS = 32, 4096


def classify_texts(
    model: Pretrained, *texts: Sequence[str], max_tokens: int | None = None
) -> Floats:
    """Compute each output's probability, shape (rows, outputs), for texts or for pairs of them."""
    import torch

    network, tokenizer = model.network("AutoModelForSequenceClassification"), model.tokenizer()
    config = network.config
    independent = config.problem_type == "multi_label_classification" or config.num_labels == 1
    limit = longest_input(network, tokenizer)
    encoded = tokenizer(
        *map(list, texts), truncation=True, max_length=min(limit, max_tokens or limit)
    )
    lengths = list(map(len, encoded["input_ids"]))
    can_pad = tokenizer.pad_token is not None and config.pad_token_id is not None
    probabilities = np.empty((len(lengths), config.num_labels))
    for batch in by_length(lengths, _BATCH_ROWS if can_pad else 1, _BATCH_TOKENS):
        rows = {key: [values[row] for row in batch] for key, values in encoded.items()}
        inputs = tokenizer.pad(rows, padding=can_pad, return_tensors="pt").to(network.device)
        with torch.inference_mode():
            logits = network(**inputs).logits.cpu().double()
        probabilities[batch] = (logits.sigmoid() if independent else logits.softmax(-1)).numpy()
    return probabilities


@dataclass(frozen=True)
class PretrainedClassifier:
    """A model that reads one text or a pair, and adds up its outputs by their classes."""

    pretrained: Pretrained
    texts: list[str]
    membership: Floats
    """Shape (outputs, classes), with 1 where an output stands for a class."""
    kind: ScoreKind = "probabilities"

    def respond(self, rows: pd.DataFrame) -> Floats:
        """Return each class's probability. Of two classes, one without an output gets the rest."""
        # Some tokenizers give no token at all for an empty text.
        texts = [[cell or " " for cell in rows[name].fillna("")] for name in self.texts]
        scores = classify_texts(self.pretrained, *texts) @ self.membership
        if (has_output := self.membership.any(axis=0)).sum() == 1:
            scores = np.where(has_output, scores, 1 - scores.sum(axis=1, keepdims=True)).clip(0, 1)
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))
