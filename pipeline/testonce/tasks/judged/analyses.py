"""Report what the judge adds to people's verdicts, where it errs, and how it is biased."""

import numpy as np
from scipy import stats

from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_number, format_percent, with_interval
from testonce.core.section import (
    Cell,
    Highlight,
    IntervalChart,
    MatrixChart,
    ResultTable,
    Section,
)
from testonce.core.types import Array, Bools, Floats
from testonce.inspection.context import Context
from testonce.metrics.verdicts import MIN_RATED, JudgedVerdicts, VerdictScale
from testonce.stats.estimates import estimate
from testonce.tasks.judged.layout import VerdictLayout
from testonce.tasks.text.text_diff import name_row
from testonce.utils.pii import excerpt

_MAX_LEVELS = 12
_MAX_EXAMPLES = 10
_MAX_CHARACTERS = 300
_MIN_BIAS = 0.03
"""A clear bias of less than this share of the scale is no finding."""
_MAX_P_OF_RANDOM = 0.001
_MEANS = ("mean", "human_mean", "judge_mean")


def _estimate(context: Context[JudgedVerdicts], *names: str) -> dict[str, dict[str, Estimate]]:
    """Estimate those of these metrics that are measured, by system."""
    metrics = {name: context.metrics[name] for name in names if name in context.metrics}
    sample, settings = context.outputs.sample, context.metric_settings
    return {
        system: estimate(metrics, list(seeds.values()), sample, settings)
        for system, seeds in context.outputs.systems.items()
    }


def _is_clear(found: Estimate, least: float) -> bool:
    """Return whether a bias is at least `least` in size, and its interval excludes 0."""
    return found.ci is not None and found.ci[0] * found.ci[1] > 0 and abs(found.value or 0) >= least


def analyse_correction(scale: VerdictScale, context: Context[JudgedVerdicts]) -> Section:
    """Set the corrected mean beside the judge's and people's, and say what the judge adds."""
    title, payload = "The judge and people together", context.outputs.seeds[0]
    if not (count := int(payload.rated.sum())):
        text = (
            "No person has rated any row, so this is the judge's opinion, and nothing shows that "
            "people share it. Have the sheet rated, and give it in judged.sheets."
        )
        return Section(title=title, text=[text], highlights=[Highlight(text=text, leads=True)])
    found = _estimate(context, *_MEANS, "judge_bias")[context.outputs.name]
    corrected, human, judge = (found[name] for name in _MEANS)
    paragraphs = [
        f"People rated {count:,} of {format_count(len(payload), 'row')}. The corrected mean is "
        f"{with_interval(corrected)}, and the judge alone says {format_number(judge.value)}."
    ]
    if count < MIN_RATED:
        paragraphs.append(
            f"With under {MIN_RATED} human verdicts the judge cannot be checked, so the corrected "
            "mean is that of people alone."
        )
    elif count < len(payload) and corrected.ci and human.ci:
        ratio = float(np.ptp(corrected.ci) / np.ptp(human.ci))
        paragraphs.append(
            f"The judge narrows the interval of people's verdicts alone by {1 - ratio:.0%}, as "
            f"about {min(count / ratio**2, len(payload)) - count:,.0f} more human verdicts would."
            if ratio < 0.97
            else "The judge does not narrow the interval of people's verdicts alone."
        )
    warnings = _describe_selection(context)
    highlights = [Highlight(text=text) for text in warnings]
    if _is_clear(bias := found["judge_bias"], _MIN_BIAS * (scale.high - scale.low)):
        warnings.append(
            f"The judge's verdicts are {'higher' if (bias.value or 0) > 0 else 'lower'} than "
            f"people's: the difference is {with_interval(bias)}. The corrected mean undoes that."
        )
        highlights.append(Highlight(text=warnings[-1], harm=0.0))
    chart = IntervalChart(
        name="means",
        title="Three estimates of the mean",
        x_label="Mean verdict",
        labels=["Corrected", "People alone", "The judge alone"],
        estimates=[corrected, human, judge],
        note="The judge's interval does not allow for its bias.",
    )
    return Section(
        title=title,
        text=[*paragraphs, *warnings],
        highlights=[
            *highlights,
            Highlight(text=" ".join(paragraphs), level="note"),
        ],
        charts=[chart],
    )


def _describe_selection(context: Context[JudgedVerdicts]) -> list[str]:
    """Say if the rated rows cannot be a random sample, on which the correction rests."""
    payload, sample = context.outputs.seeds[0], context.outputs.sample
    rated = payload.rated
    if min(rated.sum(), (~rated).sum()) < MIN_RATED:
        return []
    # Where whole groups were drawn, each counts once.
    once = np.unique(sample.units, return_index=True)[1]
    once = np.arange(len(rated)) if sample.unit_kind == "block" else once

    def differs(values: Floats) -> bool:
        sides = [values[once][side[once] & ~np.isnan(values[once])] for side in (rated, ~rated)]
        is_testable = min(map(len, sides)) > 1 and np.ptp(np.concatenate(sides)) > 0
        return bool(is_testable and stats.mannwhitneyu(*sides).pvalue < _MAX_P_OF_RANDOM)

    signs = {"the judge's verdict": differs(payload.both_orders)}
    for column, groups in context.outputs.subgroups.items():
        signs[repr(column)] = _depends_on_group(rated[once], groups[once])
    signs["their place in the file"] = differs(sample.rows.astype(np.float64))
    if (sign := next((name for name, holds in signs.items() if holds), None)) is None:
        return []
    return [
        f"The rated rows differ from the others in {sign}. Unless they were drawn at random, the "
        "corrected mean can be wrong. The sheet's rows are drawn at random."
    ]


def _depends_on_group(rated: Bools, groups: Array) -> bool:
    """Return whether some subgroup has far more or fewer rated rows than chance would give it."""
    codes = np.unique(groups.astype(str), return_inverse=True)[1]
    sizes, counts = np.bincount(codes), np.bincount(codes, rated)
    chance = stats.hypergeom(len(rated), rated.sum(), sizes)
    tail = min(chance.cdf(counts).min(), chance.sf(counts - 1).min())
    return bool(2 * len(sizes) * tail < _MAX_P_OF_RANDOM)


def analyse_agreement(layout: VerdictLayout, context: Context[JudgedVerdicts]) -> Section:
    """Report how far the judge agrees with people, and the rows on which they differ most."""
    title, outputs = "Agreement with people", context.outputs
    payload = outputs.seeds[0]
    if not payload.rated.any():
        return Section.not_applicable(title, "No person has rated any row.")
    found = _estimate(context, "agreement", "cohen_kappa", "correlation")[outputs.name]
    rows = format_count(int(payload.rated.sum()), "rated row")
    text = (
        f"On {rows}, the judge's correlation with people is {with_interval(found['correlation'])}."
    )
    if found["agreement"].value is not None:
        text = (
            f"On {rows}, the judge agrees with people in "
            f"{with_interval(found['agreement'], format_percent)}, and Cohen's kappa is "
            f"{with_interval(found['cohen_kappa'])}."
        )
    interval = found["correlation"].ci
    is_unproven = payload.rated.sum() >= 3 * MIN_RATED and interval is not None and interval[0] <= 0
    highlight = Highlight(text=text, level="note")
    if is_unproven:
        highlight = Highlight(text=f"{text} Nothing shows that it follows them better than chance.")
    gaps = np.nan_to_num(np.abs(payload.judge - payload.human))
    worst = [row for row in np.argsort(-gaps, kind="stable")[:_MAX_EXAMPLES] if gaps[row] > 0]
    names = [*layout.inputs[-1:], *layout.list_texts(layout.systems[0])]
    texts = context.rows.frame[names].fillna("").to_numpy()
    examples: list[list[Cell]] = [
        [
            name_row(outputs, row),
            *(f"{side[row]:.3g}" for side in (payload.human, payload.judge)),
            *(excerpt(str(cell), _MAX_CHARACTERS) for cell in texts[row]),
        ]
        for row in worst
    ]
    table = ResultTable(
        name="disagreements",
        title="Some of the largest disagreements",
        columns=["Row", "Person", "Judge", *names],
        rows=examples,
        quotes_rows=True,
    )
    return Section(
        title=title,
        text=[highlight.text],
        highlights=[highlight],
        charts=_chart_confusion(payload),
        tables=[table] * bool(examples),
    )


def _chart_confusion(payload: JudgedVerdicts) -> list[MatrixChart]:
    both = np.array([payload.human, payload.judge])[:, payload.rated]
    levels, codes = np.unique(both, return_inverse=True)
    if len(levels) > _MAX_LEVELS:
        return []
    counts = np.zeros((len(levels), len(levels)))
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    chart = MatrixChart(
        name="confusion",
        title="Verdicts on the rated rows",
        x_label="The judge",
        y_label="The person",
        labels=["none" if np.isnan(level) else f"{level:.3g}" for level in levels],
        counts=counts.tolist(),
    )
    return [chart]


def analyse_bias(scale: VerdictScale, context: Context[JudgedVerdicts]) -> Section:
    """Report whether the judge prefers an output for its position, or for its length."""
    title, outputs = "The judge's bias for position and length", context.outputs
    by_system = _estimate(context, "position_consistency", "position_bias", "length_bias")
    found, is_pair = by_system[outputs.name], scale.first_wins is not None
    text, warnings = [], []
    if "position_bias" in found:
        bias = found["position_bias"]
        text.append(
            "The judge keeps its verdict when the outputs change places in "
            f"{with_interval(found['position_consistency'], format_percent)} of the pairs."
        )
        if _is_clear(bias, _MIN_BIAS):
            place = "first" if (bias.value or 0) > 0 else "second"
            warnings.append(
                f"The judge favours the output that it sees {place}, which gets "
                f"{format_percent(0.5 + abs(bias.value or 0) / 2)} of its verdicts."
            )
    elif is_pair:
        text.append("Position bias is not measured: that takes both orders, in judged.swapped.")
    if "length_bias" in found:
        text.append(_describe_length_preference(scale, context))
        least = _MIN_BIAS * (1 if is_pair else scale.high - scale.low)
        biases = {system: each["length_bias"] for system, each in by_system.items()}
        for system in sorted(biases, key=lambda name: -abs(biases[name].value or 0)):
            if _is_clear(bias := biases[system], least):
                length = "longer" if (bias.value or 0) > 0 else "shorter"
                where = f" in {system}" * (len(by_system) > 1)
                warnings.append(
                    f"The judge favours {length} outputs more than people do: its length "
                    f"bias{where} is {with_interval(bias)}."
                )
    else:
        text.append(
            "Length bias is not measured: name the outputs in judged.output or judged.pair."
        )
    if not found:
        return Section.not_applicable(title, " ".join(text))
    table = ResultTable(
        name="bias",
        title="Bias, where 0 is none",
        columns=["Verdicts", *(context.metrics[name].title for name in found)],
        rows=[[system, *each.values()] for system, each in by_system.items()],
    )
    return Section(
        title=title,
        text=[*warnings, *text],
        highlights=[Highlight(text=warning) for warning in warnings],
        tables=[table],
    )


def _describe_length_preference(scale: VerdictScale, context: Context[JudgedVerdicts]) -> str:
    """Say how the judge's verdicts, and people's, go with the outputs' lengths."""
    payload, parts = context.outputs.seeds[0], []
    for who, verdicts in (("The judge", payload.both_orders), ("People", payload.human)):
        sides = [~np.isnan(verdicts) & (payload.longer == sign) for sign in (1, -1)]
        if not all(side.any() for side in sides):
            continue
        verb = "s" * (who == "The judge")
        if scale.first_wins is None:
            long, short = (format_number(float(verdicts[side].mean())) for side in sides)
            parts.append(f"{who} give{verb} longer outputs {long}, and shorter ones {short}.")
            continue
        first, known = scale.prefer_first(verdicts), sides[0] | sides[1]
        shown = format_percent(float(np.where(sides[0], first, 1 - first)[known].mean()))
        parts.append(f"{who} prefer{verb} the longer output in {shown} of the pairs.")
    if not payload.rated.any():
        parts.append("Longer outputs may be better, so only people's verdicts can show a bias.")
    return " ".join(parts) or "The outputs do not differ in length."
