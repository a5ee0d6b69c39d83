"""Measuring ratings: how far raters agree, and what they say of the systems."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from testonce.analyses.phrases import counted
from testonce.analyses.ratings.correlation import correlation
from testonce.analyses.ratings.means import compared_means, mean_ratings, means
from testonce.analyses.ratings.raters import raters
from testonce.config.data import DataSettings
from testonce.config.schema import Config
from testonce.core.arrays import Ints
from testonce.core.errors import InputError
from testonce.core.outputs import Outputs, Sample
from testonce.core.record import Evidence
from testonce.data.kinds import as_written
from testonce.data.labels import Target
from testonce.data.predictions import Predictions, Submission
from testonce.data.rating_sheets import read_sheets
from testonce.data.ratings import Layout, Reading, read_ratings
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.metric import Metric
from testonce.metrics.rated import Rated
from testonce.metrics.ratings import rating_metrics
from testonce.tasks.task import Predictor, Task

_RATINGS, _SEGMENT = "(ratings)", "(item)"
_UNUSED = {
    "prediction": "Automatic metrics go in data.score.",
    "partition": "Ratings are not split.",
    "test_path": "Ratings are not split.",
    "seed": "Remove it.",
    "weight": "Every item counts once.",
}
_TENTATIVE = 0.667
_ONE_RATER = "There is one rater, so no agreement is measured, and the means hold for them alone."


@dataclass
class _RatedTable(Table):
    reading: Reading = field(kw_only=True)


def _reading(made: Predictions) -> Reading:
    assert isinstance(made.table, _RatedTable)
    return made.table.reading


class Ratings(Task[Rated]):
    analyses = {"means": means, "raters": raters, "correlation": correlation}

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        if not scoring:
            raise InputError("task=ratings has nothing to fit. Measure them with testonce score.")
        for key, advice in _UNUSED.items():
            if getattr(config.data, key):
                raise InputError(f"task=ratings has no use for data.{key}. {advice}")
        if config.ratings.key is not None:
            source, layout, reading = _of_sheets(config, frame)
        else:
            source = super().read_source(config, frame, scoring=scoring)
            layout = Layout.find(source.table, config.data, config.ratings)
            reading = read_ratings(source.table, layout, config.data, config.ratings.levels)

        table, group = source.table, layout.group
        added: dict[str, Any] = {_RATINGS: (~np.isnan(reading.rated.values)).sum(axis=1)}
        if group is None and reading.segments is not None:
            added[_SEGMENT], group = reading.segments, _SEGMENT
        cells = table.frame.assign(**added)
        read = _RatedTable(cells, table.source, table.notes, table.origins, reading=reading)
        used = [*layout.keys, *layout.ratings[1:]]
        audited = (table.find(name, "data.subgroups") for name in config.data.subgroups)
        named = {*used, *layout.scores, layout.ratings[0], *audited}
        return replace(source, table=read).naming(
            target=layout.ratings[0],
            prediction=[_RATINGS],
            score=[],
            group=group,
            id=None,
            time=None,
            categorical=[name for name in used if name != group],
            drop=[name for name in table.frame if name not in named],
        )

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, judge: Ints) -> Target:
        """A row may lack any rating."""
        return Target(as_written(table, name).fillna(""))

    @classmethod
    def describe(cls, rows: Rows, config: Config, made: Predictions | None) -> dict[str, Any]:
        assert made is not None
        reading = _reading(made)
        rated = reading.rated
        return super().describe(rows, config, made) | {
            "scale": rated.scale,
            "criteria": list(rated.names.criteria),
            "metrics_by": "criterion",
            "has_model": False,
            "by_item": rows.roles.group == _SEGMENT,
            "raters": len(np.unique(rated.raters[~np.isnan(rated.values)])),
            "ratings": int((~np.isnan(rated.values)).sum()),
            "warnings": reading.warnings,
        }

    @cached_property
    def metrics(self) -> dict[str, Metric[Rated]]:
        return rating_metrics(self.problem["scale"], self.problem["criteria"])

    def default_primary(self) -> tuple[str, str]:
        return "krippendorff_alpha", "It suits any scale, any number of raters, and gaps."

    @property
    def context(self) -> dict[str, str]:
        problem = self.problem
        ratings, raters = counted(problem["ratings"], "rating"), counted(problem["raters"], "rater")
        context = {"Ratings": f"{ratings} by {raters}, on the {problem['scale']} scale"}
        if len(problem["criteria"]) > 1:
            context["Averaging"] = f"the mean over {len(problem['criteria'])} criteria"
        return context

    @property
    def subgroup_metrics(self) -> list[str]:
        return ["krippendorff_alpha", "raw_agreement", "fleiss_kappa"]

    @property
    def unit_kind(self) -> Literal["group", "item"]:
        return "item" if self.problem["by_item"] else "group"

    def warnings(self, payload: Rated, sample: Sample) -> list[str]:
        alpha, raw = (self.metrics[n].value(payload) for n in self.subgroup_metrics[:2])
        if self.problem["raters"] == 1:
            return [*self.problem["warnings"], _ONE_RATER]
        if alpha is None or raw is None or alpha >= _TENTATIVE:
            return list(self.problem["warnings"])
        return [
            *self.problem["warnings"],
            f"Alpha is {alpha:.3f}, with a raw agreement of {raw:.3f}. Under {_TENTATIVE}, the "
            "custom is not to rely on single ratings; a mean of many can still be precise.",
        ]

    def amended(self, evidence: Evidence, outputs: Outputs[Rated]) -> Evidence:
        """The systems are those that were rated."""
        found = {"systems": mean_ratings(outputs), "comparisons": compared_means(outputs)}
        return evidence.model_copy(update=found)

    def read(self, made: Predictions, system: Submission, positions: Ints) -> Predictor[Rated]:
        return lambda rows: _reading(made).rated.take(positions)

    def restore(self, stored: pd.DataFrame) -> Rated:
        raise InputError(
            "Runs of task=ratings hold no predictions to pair. To compare systems, rate them in "
            "one table and name its column in ratings.system."
        )


def _of_sheets(config: Config, frame: pd.DataFrame | None) -> tuple[Source, Layout, Reading]:
    sheets = read_sheets(config, frame)
    about = sheets.about
    cells = sheets.source.table.frame
    group = "unit" if cells["unit"].nunique() < cells["row"].nunique() else None
    layout = Layout(about.criteria, "row", "rater", "system", None, group, None, about.scores)
    levels = config.ratings.levels or about.levels
    reading = read_ratings(sheets.source.table, layout, config.data, levels)
    names = replace(reading.rated.names, corpus_scores=about.corpus_scores)
    if len(about.criteria) == 1:
        names = replace(names, criteria=tuple(about.criteria))
    if sheets.practice:
        sheets.source.table.notes.append(f"Left out {counted(sheets.practice, 'practice line')}.")
    return sheets.source, layout, replace(reading, rated=replace(reading.rated, names=names))
