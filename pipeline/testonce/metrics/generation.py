"""The metrics that generated text gets by default."""

from testonce.config.generation import BleuSettings, ChrfSettings
from testonce.metrics.bleu import bleu_metric
from testonce.metrics.chrf import chrf_metrics
from testonce.metrics.generated import Generated
from testonce.metrics.metric import Metric
from testonce.metrics.rouge import rouge_metrics


def generation_metrics() -> dict[str, Metric[Generated]]:
    return {"bleu": bleu_metric(BleuSettings()), **chrf_metrics(ChrfSettings()), **rouge_metrics()}
