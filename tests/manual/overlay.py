"""The only settings that are added to a page's commands. They make each take seconds."""

from functools import cache

from tests.tasks.llm.tiny_models import save_tiny

QUICK = ["preset=quick", "seeds=1", "metrics.resamples=100", "compute.jobs=1"]
HOLDOUT = "validation=holdout"

FEW_ROWS = {
    "deliveries": ["rows=400"],
    "film_club": ["users=40", "films=60"],
    "notices": ["documents=8"],
    "order_questions": ["rows=40"],
    "shop_search": ["queries=40"],
    "shoppers": ["customers=200"],
    "summary_ratings": ["articles=12"],
    "support_intents": ["messages_per_month=30"],
    "support_perplexity": ["messages_per_month=50"],
    "voice_commands": ["speakers=9", "commands_each=5"],
}
ENCODER = "google/bert_uncased_L-2_H-128_A-2"


def overlay(config, models):
    """The words to append to a command with this config. `models` is a folder to keep one in."""
    words = [*QUICK, *(f"data.loader.{size}" for size in FEW_ROWS.get(config.experiment, []))]
    if config.task != "forecasting":  # it validates by a backtest
        words.append(HOLDOUT)
    if config.sweep.trials:
        words.append("sweep.trials=2")
    # What the preset switches off stays on, in brief, where the page asks for it.
    if config.model.search and config.model.kind in ("auto", "custom", "huggingface"):
        words.append("tune.trials=2")
    if config.analyses.robustness.model_fields_set:
        words += ["analyses.robustness.enabled=true", "analyses.robustness.rows=10"]
    return [*words, *_smallest_models(config, models)]


def _smallest_models(config, folder):
    kind = config.model.kind
    if config.model.name:
        is_encoder = kind in ("embedding", "transformer")
        yield f"model.name={ENCODER if is_encoder else _untrained_writer(folder)}"
    if kind == "boosting":
        yield "model.params.max_iter=10"
    if kind == "transformer":
        yield "model.params.epochs=1"
    for metric in sorted({"bertscore", "moverscore"} & {*config.generation.metrics}):
        yield f"generation.{metric}.model={ENCODER}"
    if config.analyses.robustness.paraphraser:
        yield f"analyses.robustness.paraphraser={_untrained_writer(folder)}"
        yield f"analyses.robustness.paraphrase_judge={ENCODER}"
    if config.analyses.llm.grounding:
        yield "analyses.llm.rows=2"


@cache
def _untrained_writer(folder):
    return save_tiny(folder / "writer", context=512)
