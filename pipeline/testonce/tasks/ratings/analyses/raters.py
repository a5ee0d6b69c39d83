"""Compare each rater with the others, and find those who stand apart."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from testonce.core.estimate import Estimate
from testonce.core.format import format_count, format_number, join_names
from testonce.core.section import Anonymisation, Cell, Highlight, ResultTable, Section
from testonce.core.types import Floats
from testonce.inspection.context import Context
from testonce.inspection.rates import estimate_mean
from testonce.inspection.tables import TableColumns, to_rows
from testonce.metrics import agreement
from testonce.metrics.agreement import CriterionRatings, RatingScale, RatingTable
from testonce.stats.intervals import ALPHA, t_quantile
from testonce.stats.paired import holm_adjust, t_test
from testonce.tasks.ratings.analyses.system_scores import format_criterion, split_by_criterion

_TITLE = "Raters"
_MAX_SHORTFALL = 0.15
"""A rater stands apart if the others agree this much more among themselves than with them."""
_MIN_UNITS = 5
_MAX_PAIRED_RATERS = 15
_MAX_NAMED_RATERS = 3


@dataclass(frozen=True)
class _RaterStatistics:
    """One rater's agreement and leniency on one criterion."""

    name: str
    criterion: str
    ratings: int
    agreement: float | None
    shortfall: Estimate
    """The others' agreement among themselves, less that with this rater, on the same items."""
    leniency: Estimate | None
    p: float | None


def analyse_raters(context: Context[RatingTable]) -> Section:
    """Tabulate each rater's agreement and leniency, and Cohen's kappa for each pair."""
    payload = context.outputs.seeds[0]
    if payload.names.anonymous:
        return Section.not_applicable(_TITLE, "Counts of votes do not say who gave them.")
    criteria = dict(split_by_criterion(context.outputs))
    raters = [
        each
        for name, ratings in criteria.items()
        for each in _measure_raters(payload, name, ratings)
    ]
    if not raters:
        reason = "No item has two ratings, or all ratings are the same."
        return Section.not_applicable(_TITLE, reason)
    tested = [each for each in raters if each.p is not None]
    adjusted = holm_adjust([each.p or 0.0 for each in tested])
    outliers = [
        each
        for each, p in zip(tested, adjusted, strict=True)
        if p < ALPHA and (each.shortfall.value or 0.0) > _MAX_SHORTFALL
    ]
    outliers.sort(key=lambda each: -(each.shortfall.value or 0.0))
    summary = _summarise(outliers, tested)
    return Section(
        title=_TITLE,
        text=[summary],
        highlights=[Highlight(text=summary)] if outliers else [],
        tables=[_tabulate_raters(payload, raters, outliers), *_tabulate_pairs(payload, criteria)],
        anonymous=Anonymisation(
            phrases={
                _describe_rater(each): _describe_rater(replace(each, name="a rater"))
                for each in outliers
            }
        ),
    )


def _measure_raters(
    payload: RatingTable, criterion: str, ratings: pd.DataFrame
) -> list[_RaterStatistics]:
    paired = ratings[ratings["item"].duplicated(keep=False)]
    if paired["value"].nunique() < 2:
        return []
    panel = CriterionRatings.of(paired)
    distances, chance = _sum_distances(payload.scale, panel)
    others = panel.sizes[panel.items] - 1
    disagreement = distances / others / chance
    among = np.bincount(panel.items, distances)[panel.items] - 2 * distances
    shortfall = disagreement - among / np.maximum(others * (others - 1), 1) / chance
    values, units = paired["value"].to_numpy(), paired["unit"].to_numpy()
    leniency = values - (np.bincount(panel.items, values)[panel.items] - values) / others

    raters, counts = [], np.bincount(ratings["rater"])
    for code in np.unique(panel.raters):
        rows = np.flatnonzero(panel.raters == code)
        judged = rows[others[rows] > 1]
        mean_shortfall = estimate_mean(shortfall[judged], units[judged])
        if not len(judged):
            mean_shortfall = Estimate(
                value=None, n=0, reason="none of their items has two other ratings"
            )
        raters.append(
            _RaterStatistics(
                name=payload.names.raters[code],
                criterion=criterion,
                ratings=int(counts[code]),
                agreement=1 - float(disagreement[rows].mean()),
                shortfall=mean_shortfall,
                leniency=None
                if payload.scale == "nominal"
                else estimate_mean(leniency[rows], units[rows]),
                p=_p_value(mean_shortfall, len(np.unique(units[judged]))),
            )
        )
    return raters


def _sum_distances(scale: RatingScale, panel: CriterionRatings) -> tuple[Floats, float]:
    """Return each rating's summed distance to its item's others, and the mean between any two."""
    totals, count = np.bincount(panel.levels).astype(np.float64), len(panel.levels)
    sizes = panel.sizes[panel.items]
    if scale == "nominal":
        disagreements = sizes - np.asarray(panel.counts[panel.items, panel.levels])
        return disagreements, float((count**2 - totals @ totals) / (count * (count - 1)))
    positions = agreement._level_positions(scale, panel, totals[:, None])[panel.levels, 0]
    sums, squares = (np.bincount(panel.items, positions**power)[panel.items] for power in (1, 2))
    return sizes * positions**2 - 2 * positions * sums + squares, 2 * float(positions.var(ddof=1))


def _p_value(mean: Estimate, units: int) -> float | None:
    if mean.value is None or mean.ci is None or units < _MIN_UNITS:
        return None
    error = (mean.ci[1] - mean.value) / float(t_quantile(units))
    # With no spread, every item says the same, which a sign test can judge.
    return t_test(mean.value, error, units - 1, "").p if error > 0 else 2.0 ** (1 - units)


def _summarise(outliers: list[_RaterStatistics], tested: list[_RaterStatistics]) -> str:
    if not tested:
        return (
            f"No rater can be judged: that takes {_MIN_UNITS} items or groups that two others "
            "rated too."
        )
    if not outliers:
        return "No rater agrees clearly less with the others than those do among themselves."
    worst: dict[str, _RaterStatistics] = {}
    for each in outliers:
        worst.setdefault(each.name, each)
    named = join_names([_describe_rater(each) for each in worst.values()][:_MAX_NAMED_RATERS])
    stand = "stands" if len(worst) == 1 else "stand"
    among = ", most of all" if len(worst) > _MAX_NAMED_RATERS else ":"
    return f"{format_count(len(worst), 'rater')} {stand} apart from the others{among} {named}."


def _describe_rater(rater: _RaterStatistics) -> str:
    facts, leniency = (
        f"agreement {format_number(rater.agreement)}{format_criterion(rater.criterion)}",
        rater.leniency,
    )
    if leniency and leniency.value and leniency.ci and leniency.ci[0] * leniency.ci[1] > 0:
        side = "higher" if leniency.value > 0 else "lower"
        facts += f", rating {format_number(abs(leniency.value))} {side}"
    return f"{rater.name} ({facts})"


def _tabulate_raters(
    payload: RatingTable, raters: list[_RaterStatistics], outliers: list[_RaterStatistics]
) -> ResultTable:
    flagged = {(each.name, each.criterion) for each in outliers}
    columns: TableColumns = {
        "Rater": [each.name for each in raters],
        "Criterion": [each.criterion for each in raters],
        "Ratings": [each.ratings for each in raters],
        "Agreement with the others": [each.agreement for each in raters],
        "Shortfall": [each.shortfall for each in raters],
        "Leniency": [each.leniency for each in raters],
        "Stands apart": [
            None if each.p is None else (each.name, each.criterion) in flagged for each in raters
        ],
    }
    if len(payload.names.criteria) < 2:
        del columns["Criterion"]
    if payload.scale == "nominal":
        del columns["Leniency"]
    return ResultTable(
        name="raters",
        title="Each rater beside the others",
        columns=list(columns),
        rows=to_rows(columns),
        note=(
            "Agreement is on alpha's scale. The shortfall is how much more the others agree among "
            f"themselves on the same items; a rater stands apart where it is over {_MAX_SHORTFALL} "
            "and clear after Holm's correction. Leniency is their rating less the others' mean."
        ),
        names_values=True,
    )


def _tabulate_pairs(payload: RatingTable, criteria: dict[str, pd.DataFrame]) -> list[ResultTable]:
    names = payload.names.raters
    if not 2 < len(names) <= _MAX_PAIRED_RATERS:
        return []
    weighting: agreement.Weighting = "none" if payload.scale == "nominal" else "quadratic"
    rows: list[list[Cell]] = []
    for criterion, ratings in criteria.items():
        for pair in combinations(range(len(names)), 2):
            panel = CriterionRatings.of(ratings[ratings["rater"].isin(pair)])
            if count := len(panel.rows):
                with np.errstate(all="ignore"):
                    kappa = float(agreement.cohen_kappa(weighting, panel, np.ones((count, 1)))[0])
                label = join_names([names[code] for code in pair]) + format_criterion(criterion)
                raw = float(panel.agreeing.mean())
                rows.append([label, count, raw, None if np.isnan(kappa) else kappa])
    title = "Cohen's kappa" + ("" if weighting == "none" else ", quadratic")
    columns = ["Raters", "Items", "Raw agreement", title]
    return [
        ResultTable(
            name="pairs", title="Pairs of raters", columns=columns, rows=rows, names_values=True
        )
    ]
