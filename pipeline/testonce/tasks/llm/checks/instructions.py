"""Report where outputs fail the user's checker, and which instructions they break."""

import numpy as np

from testonce.core.section import RATES_TABLE, Highlight, ResultTable, Section
from testonce.inspection.context import Context, take_context
from testonce.metrics.text.generation import FOLLOWED, SUCCESS
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.tasks.llm import flagging

BROKEN_RULES = "broken_rules"
"""The payload's note that names the rules that each output breaks, with spaces between them."""


def check_task_success(context: Context[GenerationPredictions]) -> Section:
    """Report the share of outputs that `generation.checker` refuses, with examples."""
    seeds, rows = context.across_seeds().outputs.seeds, context.outputs.sample.rows
    failed = np.array([seed.get_note(SUCCESS) == 0 for seed in seeds])
    rate = flagging.format_rate(flagging.estimate_flag_rate(context, [failed[0]]))
    text = f"The checker refuses {rate} of outputs."
    if len(seeds) > 1:
        always, ever = int(failed.all(axis=0).sum()), int(failed.any(axis=0).sum())
        text += f" Of {len(rows):,} rows, {always:,} fail under every seed and {ever:,} under some."
    cases = [(int(rows[row]), seeds[seed].hypotheses[row]) for seed, row in np.argwhere(failed)]
    method = (
        "Success is what generation.checker accepts, so it is as strict or as lax as that code."
    )
    return Section(
        title="Task success",
        text=[text, method],
        tables=flagging.tabulate_examples(
            "Outputs that the checker refuses", ["Row", "Output"], cases
        ),
    )


def check_instructions(context: Context[GenerationPredictions]) -> Section:
    """Report the share of outputs that break each rule, among the rows that have rules."""
    title, followed = "Instruction following", context.outputs.seeds[0].get_note(FOLLOWED)
    if followed is None or np.isnan(followed).all():
        return Section.not_applicable(title, "None of these rows has a rule.")
    context = take_context(context, np.flatnonzero(~np.isnan(followed)))
    seeds, rows = context.outputs.seeds, context.outputs.sample.rows
    broken = np.array([seed.get_note(BROKEN_RULES) for seed in seeds])
    rates = {"any": flagging.estimate_flag_rate(context, list(broken))} | {
        name: flagging.estimate_flag_rate(
            context, [[name in cell.split() for cell in seed] for seed in broken]
        )
        for name in sorted({name for cell in broken.ravel() for name in cell.split()})
    }
    conclusion = f"{flagging.format_rate(rates['any'])} of the outputs that have rules break one."
    method = (
        "Code verifies each rule to the letter, so a near miss is a miss, and a blank output "
        "breaks them all. The rules are not sent to the model: the prompt has to state them."
    )
    cases = [
        (int(rows[row]), seeds[seed].hypotheses[row], broken[seed, row])
        for seed, row in np.argwhere(broken != "")
    ]
    table = ResultTable(
        name=RATES_TABLE,
        title="Share of outputs that break a rule",
        columns=["Rule", "Broken"],
        rows=[[name, rate] for name, rate in rates.items()],
    )
    return Section(
        title=title,
        text=[conclusion, method],
        highlights=[Highlight(text=conclusion)] if cases else [],
        tables=[
            table,
            *flagging.tabulate_examples(
                "Outputs that break rules", ["Row", "Output", "Rules"], cases
            ),
        ],
    )
