"""The metrics of agreement between raters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from testonce.core.arrays import Floats
from testonce.metrics import agreement
from testonce.metrics.agreement import Panel
from testonce.metrics.metric import About, Metric, Student, UndefinedError, Wilson
from testonce.metrics.rated import Rated, Scale
from testonce.metrics.tallies import Draws, Tally

Coefficient = Callable[[Panel, Floats], Floats]

_MOST_CELLS = 2**21
_WEIGHTINGS: tuple[agreement.Weighting, ...] = ("linear", "quadratic")
_ONE_LEVEL = "all ratings are the same, so chance would agree as well"


@dataclass(frozen=True)
class _Agreement:
    """Its totals are the coefficient's mean over the panels, their items' weight, and `facts`."""

    coefficient: Coefficient
    panels: list[Panel]
    facts: tuple[int, int, int]
    """The items and ratings that count, and the items that have one rating only."""

    def totals(self, draws: Draws) -> Floats:
        by_panel = np.array([self._of(panel, draws) for panel in self.panels])
        values, defined = by_panel[:, 0], np.isfinite(by_panel[:, 0])
        with np.errstate(invalid="ignore"):
            mean = np.where(defined, values, 0).sum(axis=0) / defined.sum(axis=0)
        facts = np.repeat(np.array(self.facts)[:, None], draws.size, axis=1)
        return np.vstack([mean, by_panel[:, 1].mean(axis=0), (~defined).sum(axis=0), facts])

    def _of(self, panel: Panel, draws: Draws) -> Floats:
        step, parts = max(_MOST_CELLS // len(panel.items), 1), []
        for start in range(0, draws.size, step):
            counts = draws.counts[draws.units[panel.rows], start : start + step]
            weights = draws.weights[panel.rows, None] * counts
            with np.errstate(all="ignore"):
                parts.append([self.coefficient(panel, weights), weights.sum(axis=0)])
        return np.hstack(parts)


def _tally(
    coefficient: Coefficient, criteria: Sequence[int], in_pairs: bool, payload: Rated, _: Floats
) -> Tally:
    ratings = [payload.ratings(criterion) for criterion in criteria]
    panels = [panel for panel in map(Panel.of, ratings) if len(panel.rows)]
    if not panels:
        raise UndefinedError("no item has two ratings")
    if in_pairs and (most := max(len(np.unique(panel.raters)) for panel in panels)) > 2:
        raise UndefinedError(f"it is for two raters, and there are {most:,}")
    paired = sum(len(panel.items) for panel in panels)
    facts = sum(len(panel.rows) for panel in panels), paired, sum(map(len, ratings)) - paired
    return _Agreement(coefficient, panels, facts)


def _remark(totals: Floats) -> str | None:
    undefined, items, ratings, lone = totals[2:, 0].astype(int)
    remarks = []
    if lone:
        remarks.append(
            f"it rests on {items:,} items and {ratings:,} ratings, and leaves out the {lone:,} "
            "with one rating"
        )
    if undefined:
        remarks.append(f"it leaves out {undefined} of the criteria, where all ratings are the same")
    return "; ".join(remarks) or None


_COHEN = About(
    "How much less two raters disagree than they would if each rated at random with their own "
    "frequencies. The weighted forms count a disagreement by its size on the scale, or its square.",
    "The same two raters rate every item.",
    "It is low wherever one rating is far commoner than the others, however often they agree.",
)
_ABOUT = {
    "krippendorff_alpha": About(
        "One minus the disagreement within items over that between all ratings, with the "
        "distance that suits `data.scale`.",
        "Any number of raters, with or without missing ratings.",
        "It is low where the items differ little, even if the raters are close.",
    ),
    "raw_agreement": About(
        "The share of an item's pairs of ratings that are equal, averaged over the items.",
        "Beside a coefficient that allows for chance.",
        "It is high by chance where one rating is common, and takes near misses for misses.",
    ),
    "fleiss_kappa": About(
        "Raw agreement beyond that of raters who all draw from the pooled frequencies.",
        "The ratings are unordered categories, and the raters vary from item to item.",
        "It takes near misses for misses, so it understates agreement on a fine scale.",
    ),
}


def rating_metrics(
    scale: Scale = "ordinal", criteria: Sequence[str] = ("",)
) -> dict[str, Metric[Rated]]:
    """With several criteria, each is a mean over them, and `NAME/CRITERION` gives one."""
    coefficients: dict[str, tuple[str, Coefficient]] = {
        "krippendorff_alpha": (
            "Krippendorff's alpha",
            partial(agreement.krippendorff_alpha, scale),
        ),
        "raw_agreement": ("Raw agreement", agreement.raw_agreement),
        "fleiss_kappa": ("Fleiss' kappa", agreement.fleiss_kappa),
        "cohen_kappa": ("Cohen's kappa", partial(agreement.cohen_kappa, "none")),
    }
    if scale != "nominal":
        coefficients |= {
            f"cohen_kappa_{how}": (f"Cohen's kappa, {how}", partial(agreement.cohen_kappa, how))
            for how in _WEIGHTINGS
        }
    scopes = {"": list(range(len(criteria)))}
    if len(criteria) > 1:
        scopes |= {name: [code] for code, name in enumerate(criteria)}
    metrics = [
        Metric(
            name=f"{name}/{scope}" if scope else name,
            title=f"{title} of {scope}" if scope else title,
            higher_is_better=True,
            bounds=(0.0 if name == "raw_agreement" else -1.0, 1.0),
            tally=partial(_tally, coefficient, codes, name.startswith("cohen")),
            formula=lambda totals: totals[0],
            undefined=_ONE_LEVEL,
            remark=_remark,
            interval=Wilson(lambda totals: totals[1]) if name == "raw_agreement" else Student(),
            about=_ABOUT.get(name, _COHEN),
        )
        for scope, codes in scopes.items()
        for name, (title, coefficient) in coefficients.items()
    ]
    return {metric.name: metric for metric in metrics}
