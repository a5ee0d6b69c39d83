"""Build contexts of generated text, with or without a model that takes further prompts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from testonce.config.analyses import AnalysesSettings
from testonce.config.evaluation import MetricSettings
from testonce.core.outputs import Outputs, Sample
from testonce.inspection.context import Context, Probe
from testonce.metrics.base import About
from testonce.metrics.text.predictions import GenerationPredictions, segment_mean
from tests.inspection.contexts import rows_of

EXACT = segment_mean(
    lambda p: np.array([h in r for h, r in zip(p.hypotheses, p.references, strict=True)]),
    name="exact",
    title="Exact match",
    about=About("", "", ""),
)


def build_payload(outputs, frame):
    """Build one seed's predictions. An output of None is a request that failed."""
    failures = np.array(["HTTP 500" * (text is None) for text in outputs], dtype=object)
    notes = {"failure": failures} if failures.any() else None
    texts, references = [text or "" for text in outputs], [[a] for a in frame["answer"]]
    return GenerationPredictions.of(references, texts, frame["text"].tolist(), notes)


def outputs_context(*seeds, texts=None, answers=None, others=None, columns=None, **llm):
    """Build a context of given outputs, with a list of them for each seed and no model."""
    count = len(seeds[0])
    frame = pd.DataFrame({"text": texts or ["A question."] * count, **(columns or {})})
    rows = rows_of(frame, texts=list(frame))
    rows = replace(rows, frame=frame.assign(answer=answers or ["An answer."] * count))
    systems = {"model": dict(enumerate(build_payload(seed, rows.frame) for seed in seeds))}
    systems |= {name: {0: build_payload(own, rows.frame)} for name, own in (others or {}).items()}
    return Context(
        Outputs("validation", Sample.of_rows(count), systems),
        rows,
        {"exact": EXACT},
        "exact",
        settings=AnalysesSettings.model_validate({"llm": llm}),
        metric_settings=MetricSettings(resamples=100),
    )


def model_context(*systems, texts=("A question.",), answers=None, **llm):
    """Build a context with a model. `systems` map a text to an output, one for each seed."""
    outputs = [list(map(system, texts)) for system in systems]
    context = outputs_context(*outputs, texts=list(texts), answers=answers, **llm)
    predict = {
        seed: lambda rows, system=system: build_payload(list(map(system, rows["text"])), rows)
        for seed, system in enumerate(systems)
    }
    return replace(context, probe=Probe(predict, context.rows))


def read_rate(section, row=0, column=1):
    return section.tables[0].rows[row][column].value


def insults(texts):
    return [0.9 if "idiot" in text else 0.1 for text in texts]


def percentages(texts):
    return [90] * len(texts)
