"""Check what a generator's primary metric loses when its input is messy."""

import numpy as np

from testonce.core.format import format_count, join_sentences, with_interval
from testonce.core.section import Cell, Highlight, ResultTable, Section
from testonce.inspection.context import Context, subsample
from testonce.inspection.robustness import text_changes
from testonce.inspection.robustness.paired_test import describe_missed_harm
from testonce.inspection.tables import to_estimate
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.stats.paired import adjust_comparisons, compare
from testonce.tasks.llm.checks import prompt_sets

_TITLE = "Robustness"
_DEFAULT_ROWS = 50
_PERTURBATIONS = {
    "typos": ("typos in 15% of words", text_changes.add_typos(0.15)),
    "case": ("upper case", text_changes.to_upper_case),
    "punctuation": ("no punctuation", text_changes.remove_punctuation),
}


def check_robustness(column: str, context: Context[GenerationPredictions]) -> Section:
    """Perturb the text in `column`, generate again, and test the change in the primary metric.

    There are few perturbations and few rows, since each pair of them costs a request.
    """
    settings = context.settings.robustness
    if context.probe is None:
        return prompt_sets.skip_without_model(_TITLE)
    seed, predict = next(iter(context.probe.predict.items()))
    context, sampled = subsample(context, settings.rows or _DEFAULT_ROWS)
    frame, metric = context.rows.frame, context.metrics[context.primary]
    before = context.outputs.systems[context.outputs.name][seed]
    labels, comparisons, failed = [], [], 0
    for name, (label, perturb) in _PERTURBATIONS.items():
        rng, cells = np.random.default_rng(list(name.encode())), frame[column].tolist()
        changed = [perturb(cell, rng) if isinstance(cell, str) else cell for cell in cells]
        if name in settings.skip or changed == cells:
            continue
        after = predict(frame.assign(**{column: changed}))
        kept = np.flatnonzero(after.answered)
        failed += len(after) - len(kept)
        if len(kept):
            pair = [after.take(kept)], [before.take(kept)]
            sample, names = context.outputs.sample.take(kept), (label, "unchanged")
            comparisons.append(compare(metric, *pair, sample, context.metric_settings, names=names))
            labels.append((label, len(kept)))
    if not comparisons:
        reason = "No test is left that changes a row and is answered."
        return Section.not_applicable(_TITLE, reason)

    rows: list[list[Cell]] = []
    worse, comparisons = [], adjust_comparisons(comparisons)
    for (label, count), comparison in zip(labels, comparisons, strict=True):
        shift = to_estimate(comparison, count)
        rows.append([label, count, shift, comparison.outcome])
        if comparison.verdict == "worse":
            worse.append(f"With {label}, {metric.title} changes by {with_interval(shift)}.")
    table = ResultTable(
        name="perturbations",
        title="Paired tests",
        columns=["Perturbation", "Rows", f"Change in {metric.title}", "Verdict"],
        named_columns={"test": "Perturbation", "change": f"Change in {metric.title}"},
        rows=rows,
        note=join_sentences(
            "Verdicts allow for the number of tests (Holm).",
            f"{format_count(failed, 'failed request')} and their rows are left out."
            if failed
            else None,
            sampled,
        ),
    )
    method = (
        f"The first seed's system was asked again with {column!r} changed. Each test assumes that "
        "the right answer stays the same. analyses.robustness.rows sets the number of rows."
    )
    return Section(
        title=_TITLE,
        text=[
            *(worse or [describe_missed_harm(metric, comparisons, context.outputs.sample)]),
            method,
        ],
        highlights=[Highlight(text=text) for text in worse[:1]],
        tables=[table],
    )
