"""Define the ratings task, which measures how far raters agree and how they score systems."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.data import DataSettings
from testonce.config.rules import refuse_unused_keys
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.format import format_count
from testonce.core.outputs import Outputs, Sample
from testonce.core.record import Evaluation
from testonce.core.types import Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.agreement import RatingScale, RatingTable, rating_metrics
from testonce.metrics.base import Metric
from testonce.tasks.base import MetricFamilies, Predictor, Sampling, Task, TaskProblem, TaskTraits
from testonce.tasks.ratings.analyses.correlation import analyse_correlation
from testonce.tasks.ratings.analyses.raters import analyse_raters
from testonce.tasks.ratings.analyses.system_scores import (
    analyse_system_scores,
    compare_mean_ratings,
    estimate_mean_ratings,
)
from testonce.tasks.ratings.counts import holds_counts, read_counts
from testonce.tasks.ratings.io import ParsedRatings, RatingColumns, read_ratings
from testonce.tasks.ratings.sheets import read_filled_sheets

_SEGMENT_COLUMN = "(item)"
_UNUSED_DATA_KEYS = {
    "prediction": "Automatic metrics go in data.score.",
    "partition": "Ratings are not split.",
    "test_path": "Ratings are not split.",
    "seed": "Remove it.",
    "weight": "Every item counts once.",
}
_MIN_RELIABLE_ALPHA = 0.667
_NEGATIVE_ALPHA_WARNING = (
    "Raters seldom agree less than chance would. If each column counts the votes for one rating, "
    "set ratings.counts=true."
)
_ONE_RATER_WARNING = (
    "There is one rater, so no agreement is measured, and the means hold for them alone."
)


class RatingsProblem(TaskProblem):
    """The scale, the criteria and the size of a set of ratings."""

    scale: RatingScale
    criteria: list[str]
    by_item: bool
    """Whether intervals resample items, for want of a declared group."""
    raters: int
    ratings: int
    warnings: list[str]
    counts: bool = False
    """Whether the table counts votes, and does not say who gave them."""

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Count the ratings and their raters."""
        parsed = _get_parsed(external)
        ratings = parsed.ratings
        is_rated = ~np.isnan(ratings.values)
        return cls(
            target=rows.roles.target,
            has_model=False,
            metrics_by="criterion",
            scale=ratings.scale,
            criteria=list(ratings.names.criteria),
            by_item=rows.roles.group == _SEGMENT_COLUMN,
            raters=len(np.unique(ratings.raters[is_rated])),
            ratings=int(is_rated.sum()),
            warnings=parsed.warnings,
            counts=ratings.names.anonymous,
        )


def _list_metric_families() -> MetricFamilies:
    return {"Ratings": rating_metrics().values()}


class Ratings(Task[RatingTable]):
    """The task of analysing human ratings. It has no model and no predictions."""

    traits = TaskTraits(
        compare_advice="To compare systems, rate them in one table and name its column in "
        "ratings.system.",
        metric_families=_list_metric_families,
    )
    problem_type = RatingsProblem
    problem: RatingsProblem
    analyses = {
        "means": analyse_system_scores,
        "raters": analyse_raters,
        "correlation": analyse_correlation,
    }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read and parse a table of ratings, or filled sheets with their key."""
        if not scoring:
            raise InputError("task=ratings has nothing to fit. Measure them with testonce score.")
        for key, advice in _UNUSED_DATA_KEYS.items():
            if getattr(config.data, key):
                raise InputError(f"task=ratings has no use for data.{key}. {advice}")
        if config.ratings.key is not None:
            refuse_unused_keys(config, {"ratings.counts": "a sheet has a line for each rating"})
            source, columns, parsed = read_filled_sheets(config, frame)
        else:
            source = super().read_source(config, frame, scoring=scoring)
            columns = RatingColumns.find(source.table, config.data, config.ratings)
            if holds_counts(source.table, columns, config.ratings.counts):
                parsed = read_counts(source.table, columns, config)
            else:
                parsed = read_ratings(source.table, columns, config.data, config.ratings.levels)
        return _assign_roles(replace(source, parsed=parsed), columns, parsed.segments)

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read the first column of ratings, in which a row may be empty."""
        return Target(read_as_text(table, name).fillna(""))

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[RatingTable]]:
        """The measures of agreement that suit the scale. Cohen's need to know the raters."""
        declared = rating_metrics(self.problem.scale, self.problem.criteria)
        unknown = ("cohen",) if self.problem.counts else ()
        return {name: metric for name, metric in declared.items() if not name.startswith(unknown)}

    def default_primary(self) -> tuple[str, str]:
        """Choose Krippendorff's alpha."""
        return "krippendorff_alpha", "It suits any scale, any number of raters, and gaps."

    @property
    def context(self) -> dict[str, str]:
        """The numbers of ratings and raters, and the scale."""
        problem = self.problem
        ratings, raters = (
            format_count(problem.ratings, "rating"),
            format_count(problem.raters, "rater"),
        )
        origin = "from counts of votes" if problem.counts else f"by {raters}"
        context = {"Ratings": f"{ratings} {origin}, on the {problem.scale} scale"}
        if len(problem.criteria) > 1:
            context["Averaging"] = f"the mean over {len(problem.criteria)} criteria"
        return context

    @property
    def subgroup_metrics(self) -> list[str]:
        """Alpha, raw agreement and Fleiss' kappa."""
        return ["krippendorff_alpha", "raw_agreement", "fleiss_kappa"]

    def sampling(self, rows: Rows) -> Sampling:
        """Resample the declared groups, or else the rated items."""
        return Sampling(rows.weights, rows.groups, "item" if self.problem.by_item else "group")

    def warnings(self, payload: RatingTable, sample: Sample) -> list[str]:
        """Pass on the warnings from reading, and warn of a single rater or of low agreement."""
        alpha, raw = (self.metrics[n].value(payload) for n in self.subgroup_metrics[:2])
        if self.problem.raters == 1:
            return [*self.problem.warnings, _ONE_RATER_WARNING]
        if alpha is None or raw is None or alpha >= _MIN_RELIABLE_ALPHA:
            return list(self.problem.warnings)
        hint = [_NEGATIVE_ALPHA_WARNING] if alpha < -0.05 and not self.problem.counts else []
        return [
            *self.problem.warnings,
            *hint,
            f"Alpha is {alpha:.3f}, with a raw agreement of {raw:.3f}. Under "
            f"{_MIN_RELIABLE_ALPHA}, the custom is not to rely on single ratings; a mean of many "
            "can still be precise.",
        ]

    def extend_evaluation(
        self, evaluation: Evaluation, outputs: Outputs[RatingTable]
    ) -> Evaluation:
        """Report the rated systems' means and their comparisons as the evaluation's systems."""
        update = {
            "systems": estimate_mean_ratings(outputs),
            "comparisons": compare_mean_ratings(outputs),
        }
        return evaluation.model_copy(update=update)

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[RatingTable]:
        """Return the parsed ratings of these rows, which need no truth to be joined to."""
        return lambda rows: _get_parsed(external).ratings.take(positions)


def _assign_roles(source: Source, columns: RatingColumns, segments: Ints | None) -> Source:
    """Name the target and the group, and drop the columns that play no part in the ratings.

    Without a declared group, the ratings of one segment are resampled together.
    """
    table, group = source.table, columns.group
    frame = table.frame
    if group is None and segments is not None:
        frame, group = frame.assign(**{_SEGMENT_COLUMN: segments}), _SEGMENT_COLUMN
    target, *other_ratings = columns.ratings
    categorical = [*columns.keys, *other_ratings]
    subgroups = (table.find(name, "data.subgroups") for name in source.settings.subgroups)
    used = {target, *categorical, *columns.scores, *subgroups}
    grouped = Table(frame, table.source, table.notes, table.origins)
    return replace(source, table=grouped).with_settings(
        target=target,
        score=[],
        group=group,
        id=None,
        time=None,
        categorical=[name for name in categorical if name != group],
        drop=[name for name in table.frame if name not in used],
    )


def _get_parsed(external: PredictionTable | None) -> ParsedRatings:
    """Return the ratings that `Ratings.read_source` parsed."""
    assert external is not None and isinstance(external.parsed, ParsedRatings)
    return external.parsed
