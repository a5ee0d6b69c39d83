"""Contexts of systems that write text."""

import numpy as np
import pandas as pd

from testonce.analyses.context import Context
from testonce.config.analyses import AnalysesSettings
from testonce.core.outputs import Outputs, Sample
from testonce.metrics.generated import Generated
from testonce.metrics.generation import generation_metrics
from testonce.metrics.transcription import Transcribed, transcription_metrics
from tests.analyses.contexts import rows_of


def _context(payloads, metrics, primary, subgroups=None, **errors):
    count = len(next(iter(payloads.values())))
    groups = {name: np.array(values, dtype=object) for name, values in (subgroups or {}).items()}
    systems = {name: {0: payload} for name, payload in payloads.items()}
    return Context(
        Outputs("test", Sample.of_rows(count), systems, groups),
        rows_of(pd.DataFrame(index=range(count))),
        metrics,
        primary,
        settings=AnalysesSettings(errors=errors),
    )


def transcribing(references, systems, primary="wer", normalization="none", **options):
    listed = [[text] for text in references]
    payloads = {name: Transcribed.of(listed, each, normalization) for name, each in systems.items()}
    return _context(payloads, transcription_metrics(), primary, **options)


def generating(references, systems, sources=None, **options):
    listed = [[text] for text in references]
    payloads = {name: Generated.of(listed, each, sources) for name, each in systems.items()}
    return _context(payloads, generation_metrics(), "bleu", **options)
