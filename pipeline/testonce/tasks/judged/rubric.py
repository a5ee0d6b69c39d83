"""Ask a language model for its verdict on each output, by the user's rubric."""

import re
from collections.abc import Sequence

import numpy as np

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.problem import Usage
from testonce.data.table import Table
from testonce.runtime.language.interface import Decoding, Reply
from testonce.runtime.language.parsing import find_label
from testonce.runtime.language.prompted import PLACEHOLDER, fill
from testonce.tasks.judged.layout import VerdictLayout, value_levels
from testonce.tasks.llm.adapter import count_usage
from testonce.tasks.llm.base import describe_request_problems
from testonce.tasks.llm.learner import build_language_model, require_placeholders
from testonce.tasks.text.segments import parse_texts

_GRADES, _PAIR_LEVELS = ["1", "2", "3", "4", "5"], ["1", "2"]
_ANNOUNCEMENT = re.compile(r"\b(?:verdict|rating|score|grade)\W*?(?:\bis\b|[:=])", re.IGNORECASE)
_SCALE_ENDS = re.compile(r"(?<=\d)\s*(?:/|out of)\s*\d+")


def choose_levels(config: Config, layout: VerdictLayout) -> list[str]:
    """Return the verdicts that the settings allow. A rubric judge always has some."""
    if config.judged.levels or config.judged.rubric is None:
        return config.judged.levels
    return _PAIR_LEVELS if layout.pair else _GRADES


def name_pair(levels: Sequence[str]) -> tuple[str, str]:
    """Return the verdicts that prefer the first and the second output of a pair."""
    if not levels:
        return "1", "2"
    return (levels[0], levels[-1]) if value_levels(levels)[0] == 1 else (levels[-1], levels[0])


def read_verdict(text: str, levels: Sequence[str]) -> int | None:
    """Return the position of the level that a judge's text gives, or None if it gives none.

    >>> [read_verdict(t, "12345") for t in ("It has 2 errors. Rating: 4/5", "3 or 4", "[[5]]")]
    [3, None, 4]
    """
    text = _SCALE_ENDS.sub(".", text)
    mention = find_label(_ANNOUNCEMENT.split(text)[-1].lstrip(" *:"), levels)
    return None if mention is None else mention.code


def run_judge(
    config: Config, table: Table, layout: VerdictLayout
) -> tuple[dict[str, list[str | None]], Usage | None, list[str]]:
    """Judge every output, and each pair in both orders.

    Return the new columns of verdicts by name, what they cost, and warnings about the requests.
    """
    levels = choose_levels(config, layout)
    shown: dict[str, list[str]] = {}
    for system in layout.systems:
        shown[system.score] = layout.list_texts(system)
        if system.swapped is not None:
            shown[system.swapped] = shown[system.score][::-1]
    if layout.lengths:
        raise InputError(f"A judge needs texts to read, and {layout.lengths[0]!r} holds lengths.")
    prompts = [p for names in shown.values() for p in _write_prompts(config, table, layout, names)]
    replies, codes = _ask(config, prompts, levels)
    if all(reply.failure for reply in replies):
        raise InputError(f"Every request to the judge failed: {replies[0].failure}.")
    if all(code is None for code in codes):
        raise InputError(
            f"No reply of the judge names one of judged.levels ({', '.join(levels)}). Raise "
            "judged.max_tokens, reword judged.rubric, or set judged.method=likelihood."
        )
    swapped, count = {system.swapped for system in layout.systems}, len(table.frame)
    columns = {}
    for number, name in enumerate(shown):
        names = levels[::-1] if name in swapped else levels
        own = codes[number * count : (number + 1) * count]
        columns[name] = [None if code is None else names[code] for code in own]
    problems = describe_request_problems(
        (reply.failure for reply in replies), (reply.truncated for reply in replies)
    )
    warnings = [text.replace("are not scored", "have no verdict") for text in problems]
    return columns, count_usage(replies), warnings


def _write_prompts(
    config: Config, table: Table, layout: VerdictLayout, outputs: list[str]
) -> list[str]:
    """Write each row's prompt: the rubric, the inputs that it does not name, and the outputs."""
    rubric, levels = config.judged.rubric or "", choose_levels(config, layout)
    humans = {system.human for system in layout.systems}
    judged = {name for system in layout.systems for name in layout.list_texts(system)}
    if hidden := [name for name in PLACEHOLDER.findall(rubric) if name in humans]:
        raise InputError(f"judged.rubric would show the judge {hidden[0]!r}. Take that out.")
    if judged & {*PLACEHOLDER.findall(rubric)}:
        raise InputError("judged.rubric need not name the outputs, which follow it. Take them out.")
    named = require_placeholders(rubric, list(table.frame.columns), "judged.rubric")
    headings = {name: name.capitalize() for name in layout.inputs if name not in named}
    labels = [f"Output {label}" for label in name_pair(levels)] if layout.pair else ["Output"]
    headings |= zip(outputs, labels, strict=True)
    cells = {name: parse_texts(table.frame[name]) for name in (*named, *headings)}
    question = "Which output is better? " * bool(layout.pair)
    request = f"{question}Reply with one of these verdicts: {', '.join(levels)}.\nVerdict:"
    return [
        "\n\n".join(
            [
                fill(rubric, {name: cells[name][row] for name in named}).strip(),
                *(f"{heading}:\n{cells[name][row]}" for name, heading in headings.items()),
                request,
            ]
        )
        for row in range(len(table.frame))
    ]


def _ask(
    config: Config, prompts: list[str], levels: list[str]
) -> tuple[list[Reply], list[int | None]]:
    """Return each prompt's reply, and the position of the level that it gives."""
    model, method = build_language_model(config), config.judged.method
    # "1" is at least as likely as "10", which begins with it.
    overlap = any(a != b and b.startswith(a) for a in levels for b in levels)
    if method == "likelihood" and overlap:
        raise InputError("judged.method=likelihood needs levels of which none begins another.")
    if method == "text" or (method == "auto" and (overlap or config.model.kind == "endpoint")):
        replies = model.generate(prompts, Decoding(config.judged.max_tokens))
        # A text that was cut off may name a level that its end would have rejected.
        texts = ["" if reply.unfinished else reply.text or "" for reply in replies]
        return replies, [read_verdict(text, levels) for text in texts]
    endings = tuple(f" {level}" for level in levels)
    replies = model.score([(prompt, endings) for prompt in prompts])
    return replies, [None if each.failure else int(np.argmax(each.logprobs)) for each in replies]
