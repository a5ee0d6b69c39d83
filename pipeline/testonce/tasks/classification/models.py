"""Choose the classifier to fit, and the baselines beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn.feature_selection import f_classif
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from testonce.config.rules import refuse_unused_keys
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.data.labels import find_label
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.runtime.foreign import Foreign
from testonce.runtime.keywords import KeywordCounts, KeywordRules
from testonce.runtime.steps import as_texts
from testonce.runtime.vocabulary import TermCounts
from testonce.tasks.classification.neural import NEURAL_SPECS
from testonce.tasks.classification.pretrained import PRETRAINED, build_pretrained_model
from testonce.tasks.classification.rejection import find_reject_class
from testonce.tasks.learner import resolve_model
from testonce.tasks.llm.learner import Prompter
from testonce.training.encoding import Encoding
from testonce.training.pipeline_spec import (
    PipelineSpec,
    PrefitModel,
    build_pipeline_spec,
    find_prefit_predictor,
)
from testonce.training.user_models import (
    SMOKE_TEST_ROWS,
    build_prefit_arguments,
    list_features_in_file_order,
    with_native_columns,
    wrap_prefit_errors,
)

_MIN_ROWS_FOR_BOOSTING = 500


def build_model_spec(
    config: Config, train: Rows, classes: Sequence[str], table: Table, user_model: Any
) -> PipelineSpec | PrefitModel:
    """Return the classifier that the config or the user gives, or else a default for the data."""
    if not train.roles.features:
        raise InputError("No column is left to learn from. Check data.drop and data.keep.")
    refuse_request_keys(config)
    model = config.model
    if (predictor := find_prefit_predictor(model, user_model)) is not None:
        return _prefit_model(predictor, train, classes, table, find_reject_class(config, classes))
    if user_model is None and model.kind == PRETRAINED:
        return build_pretrained_model(config, train, classes)
    if user_model is None and model.kind in NEURAL_SPECS:
        spec = NEURAL_SPECS[model.kind](config, train, list_features_in_file_order(train, table))
        spec.estimator.set_params(**_weights_by_code(spec.estimator, classes))
        return with_native_columns(spec, train, table)
    if model.name is not None and model.kind == "auto":
        raise InputError(
            "model.name goes with model=embedding or model=transformer, with model=pretrained for "
            "a classifier as it is, or with model=huggingface or model=endpoint for a prompt. "
            "Choose one."
        )
    model, description = resolve_model(config, user_model, *_choose_default_model(train))
    spec = build_pipeline_spec(
        model,
        config.preprocess,
        list_features_in_file_order(train, table),
        description=description,
        selection_score=f_classif,
        estimator=user_model,
    )
    spec.estimator.set_params(**_weights_by_code(spec.estimator, classes))
    spec = with_native_columns(spec, train, table)
    if user_model is None and model.kind != "custom":
        return spec
    return replace(spec, description=type(spec.estimator).__name__)


def refuse_request_keys(config: Config) -> None:
    """Raise if the config states keys that only a prompted classifier reads."""
    reason = "only model=huggingface and model=endpoint send prompts"
    refuse_unused_keys(config, dict.fromkeys(("inference", "endpoint"), reason))


def build_baseline_specs(
    config: Config, train: Rows, classes: Sequence[str], *, ranks: bool = False
) -> dict[str, PipelineSpec]:
    """Return the fitted baselines by name: a small model, and keyword rules for texts.

    Set `ranks` if the primary metric needs scores, so that the keyword rules give some.
    """
    texts, keywords = train.roles.named("text"), config.baselines.keywords
    to_texts = FunctionTransformer(as_texts)
    specs = {}
    if config.baselines.small_model and texts:
        bayes = make_pipeline(to_texts, TermCounts(), MultinomialNB())
        specs["small_model"] = PipelineSpec("naive Bayes on words", bayes, texts)
    elif config.baselines.small_model:
        tree, encoding = DecisionTreeClassifier(max_depth=3), Encoding("scaled", 1, 0)
        specs["small_model"] = PipelineSpec(
            "a depth-3 tree", tree, train.roles.named(), encoding=encoding
        )
    if isinstance(keywords, dict) and not texts:
        raise InputError("baselines.keywords needs a text column. Name one in data.text.")
    if keywords and texts:
        user_keywords = None
        if isinstance(keywords, dict):
            user_keywords = {
                find_label(k, classes, "baselines.keywords"): v for k, v in keywords.items()
            }
        rules = make_pipeline(to_texts, (KeywordCounts if ranks else KeywordRules)(user_keywords))
        words = "your keyword rules" if user_keywords else "keyword rules learnt from train"
        specs["keywords"] = PipelineSpec(words, rules, texts, weighted=False)
    return specs


def gives_scores(spec: PipelineSpec | PrefitModel) -> bool:
    """Return whether a model gives probabilities or margins, and not labels alone."""
    if spec.is_prefit:
        return getattr(spec.model, "kind", None) != "labels"
    methods = ("predict_proba", "decision_function")
    return isinstance(spec.estimator, Prompter) or any(hasattr(spec.estimator, m) for m in methods)


def _choose_default_model(train: Rows) -> tuple[str, str]:
    """Return a built-in model that is strong and quick on such data, and the reason."""
    if train.roles.named("text"):
        return "svm", "picked for data with free text"
    if len(train) < max(_MIN_ROWS_FOR_BOOSTING, 2 * len(train.roles.features)):
        return "linear", "picked for a table with few rows"
    return "boosting", "picked for a table of this size"


def _weights_by_code(estimator: Any, classes: Sequence[str]) -> dict[str, dict[int, float]]:
    """Translate each `class_weight` from labels to class positions, which estimators see."""
    return {
        name: {find_label(str(k), classes, f"model.params.{name}"): w for k, w in value.items()}
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "class_weight" and isinstance(value, dict)
    }


def _prefit_model(
    predictor: Any, train: Rows, classes: Sequence[str], table: Table, reject: int | None = None
) -> PrefitModel:
    if reject is not None:
        try:
            return _prefit_model(predictor, train, classes, table)
        except InputError:  # it may score only the classes that it was trained on
            classes = [label for code, label in enumerate(classes) if code != reject]
    model = Foreign(**build_prefit_arguments(predictor, train, table), classes=tuple(classes))
    with wrap_prefit_errors(predictor) as description:
        model = replace(model, kind=model.ask(train.frame.iloc[:SMOKE_TEST_ROWS])[1])
        model.respond(train.frame.iloc[:SMOKE_TEST_ROWS])
    return PrefitModel(description, model)
