"""Run a tagger that was trained elsewhere, beside a baseline that looks entities up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testonce.core.errors import InputError, quote_names
from testonce.core.types import Array, Floats
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.metrics.tagging import TaggingPredictions
from testonce.runtime.entities import OUTSIDE, parse_tag
from testonce.runtime.pretrained import Pretrained
from testonce.runtime.system import Fitted, Head, Model
from testonce.runtime.tagging import ForeignTagger, Gazetteer, PretrainedTagger, TagHead
from testonce.runtime.vocabulary import hash_values
from testonce.tasks.adapter import ModelAdapter, ReferencePredictions
from testonce.tasks.learner import BaseLearner
from testonce.tasks.tagging.io import normalise_cells
from testonce.tasks.tagging.problem import TaggingProblem
from testonce.training.learner import FittedHead, HeldOutScores
from testonce.training.pipeline_spec import PipelineSpec, PrefitModel, find_prefit_predictor
from testonce.training.user_models import wrap_prefit_errors

_TRIED_ROWS = 20
_MIN_SHARE_UNCHANGED = 0.9  # other hardware may tip a token that lies between two tags


class TaggerAdapter(ModelAdapter):
    """The adapter of a model whose response is tags. Checks compare a hash of each sentence's."""

    def respond_with_numbers(self, rows: pd.DataFrame) -> Floats:
        """Return a hash of each sentence's tags, from 0 to 1."""
        return np.asarray(hash_values(self.model.respond(rows))[:, None] / 2**32)

    def reference_predictions(self, rows: pd.DataFrame) -> ReferencePredictions:
        """Return each sentence's tags."""
        return [[tags] for tags in self.model.respond(rows)]

    def predictions_match(self, rows: pd.DataFrame, earlier: ReferencePredictions) -> bool:
        """Return whether the sentences are tagged as they were."""
        same = [a == b for a, b in zip(self.reference_predictions(rows), earlier, strict=True)]
        is_neural = isinstance(self.model, PretrainedTagger)
        return sum(same) >= (_MIN_SHARE_UNCHANGED if is_neural else 1) * len(same)


@dataclass(frozen=True)
class TaggingLearner(BaseLearner[TaggingPredictions]):
    """The learner for tagging. It fits only the baseline."""

    problem: TaggingProblem
    table: Table

    def is_prefit(self, user_model: Any) -> bool:
        """Return True, since every tagger comes trained."""
        return True

    def model_specs(self, train: Rows, user_model: Any) -> dict[str, PipelineSpec | PrefitModel]:
        """Return the tagger, and the baseline that looks up the training rows' entities."""
        [column] = train.roles.named()
        specs: dict[str, PipelineSpec | PrefitModel] = {
            "model": self._build_tagger(train, column, user_model)
        }
        if self.task.config.baselines.small_model:
            gazetteer = Gazetteer(column, self.problem.scheme)
            description = "a list of the training entities"
            specs["gazetteer"] = PipelineSpec(description, gazetteer, [column], weighted=False)
        return specs

    def _build_tagger(self, train: Rows, column: str, user_model: Any) -> PrefitModel:
        settings, names = self.task.config.model, tuple(self.task.config.tagging.names)
        head = TagHead(dict(self.task.config.tagging.rename))
        if settings.params or settings.search:
            raise InputError("A tagger is run as it is. Remove model.params and model.search.")
        if (predictor := find_prefit_predictor(settings, user_model)) is not None:
            tagger = ForeignTagger(predictor, column, names, self.problem.scheme)
            with wrap_prefit_errors(predictor) as description:
                tagger.respond(train.frame.iloc[:_TRIED_ROWS])
            return PrefitModel(description, tagger, head)
        if user_model is not None or settings.name is None or settings.kind == "custom":
            raise InputError(
                "task=tagging runs a tagger that is trained already. Give model=huggingface with "
                "model.name, or model.function. To measure files of tags, use testonce score."
            )
        pretrained = Pretrained.find(settings.name)
        own = list(pretrained.config().id2label.values())
        pretrained.network("AutoModelForTokenClassification")
        if (is_numbered := OUTSIDE not in own) and len(names) != len(own):
            raise InputError(
                f"model.name: {settings.name} has the labels {quote_names(own, limit=3)}, which "
                f"are no tags. List its {len(own)} tags in tagging.names, or choose a token "
                "classifier."
            )
        self._require_shared_types(names if is_numbered else own, head)
        model = PretrainedTagger(pretrained, column, names if is_numbered else ())
        return PrefitModel(pretrained.label, model, head)

    def _require_shared_types(self, tags: Any, head: TagHead) -> None:
        types = sorted({parse_tag(tag)[1] for tag in tags} - {""})
        if {head.rename.get(name, name) for name in types}.isdisjoint(self.problem.types):
            raise InputError(
                f"The model tags {quote_names(types)}, but the true types are "
                f"{quote_names(self.problem.types)}. Map them, as in "
                f"tagging.rename.{types[0]}={self.problem.types[0]}."
            )

    def model_wrapper(self, train: Rows, features: list[str]) -> Callable[[Any], Fitted]:
        """Return a function that takes the baseline out of its fitted Pipeline."""
        return _take_last_step

    def fit_head(self, model: Model, held: HeldOutScores) -> FittedHead[TaggingPredictions]:
        """Return the baseline's head, which has nothing to fit."""
        return FittedHead(TagHead(), self.payload(TagHead(), held.response, held.rows.frame))

    def payload(self, head: Head, response: Array, rows: pd.DataFrame) -> TaggingPredictions:
        """Join the tags to the true ones."""
        predicted = normalise_cells(head(response)["prediction"])
        return self.problem.payload(
            self.task.config, rows[self.problem.target], predicted, self.table
        )


def _take_last_step(pipeline: Any) -> Fitted:
    model: Fitted = pipeline[-1]
    return model
