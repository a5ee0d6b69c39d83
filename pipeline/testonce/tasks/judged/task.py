"""Define the judged task, in which a model's verdicts are corrected by a few of people's."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from testonce.config.answers import JudgedSettings
from testonce.config.data import DataSettings
from testonce.config.rules import refuse_unused_keys
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.estimate import Comparison
from testonce.core.format import format_count
from testonce.core.outputs import Outputs, Sample
from testonce.core.problem import Problem
from testonce.core.types import Floats, Ints
from testonce.data.column_types import read_as_text
from testonce.data.labels import Target
from testonce.data.predictions import PredictionTable, SystemColumns
from testonce.data.rows import Rows
from testonce.data.source import Source
from testonce.data.table import Table
from testonce.metrics.base import Metric
from testonce.metrics.verdicts import (
    MIN_RATED,
    JudgedVerdicts,
    VerdictScale,
    verdict_metrics,
)
from testonce.stats.measurement import measure
from testonce.stats.paired import adjust_comparisons
from testonce.stats.resampling import Resampler
from testonce.tasks.base import MetricFamilies, Predictor, TaskProblem, TaskTraits
from testonce.tasks.judged.analyses import analyse_agreement, analyse_bias, analyse_correction
from testonce.tasks.judged.comparison import compare_means
from testonce.tasks.judged.layout import VerdictLayout, value_levels
from testonce.tasks.judged.reading import VerdictTable, read_verdicts
from testonce.tasks.judged.rubric import choose_levels
from testonce.tasks.judged.sheet import build_verdict_sheet
from testonce.tasks.protocols import Comparable

_MAX_LEVELS = 11
_FEW_RATED = 30
_SKIPPED_CHECKS = dict.fromkeys(
    ("target_proxy", "identifier_feature", "undeclared_group", "undeclared_time"),
    "It looks for what a fit could exploit, and nothing is fitted to these verdicts.",
)


class JudgedProblem(TaskProblem):
    """The columns of the verdicts, their scale, and whether people gave any."""

    layout: VerdictLayout
    scale: VerdictScale
    has_people: bool
    warnings: list[str] = []

    @classmethod
    def from_rows(cls, rows: Rows, config: Config, external: PredictionTable | None) -> Self:
        """Infer the scale from the verdicts on these rows."""
        table = external and external.table
        assert isinstance(table, VerdictTable) and table.layout is not None
        layout = table.layout

        def collect(*names: str | None) -> Floats:
            columns = [name for name in names if name is not None]
            values = table.frame[columns].iloc[rows.positions].to_numpy(np.float64)
            return np.unique(values[~np.isnan(values)])

        human = collect(*(system.human for system in layout.systems))
        judge = collect(*(name for each in layout.systems for name in (each.score, each.swapped)))
        levels = np.array(value_levels(choose_levels(config, layout)))
        return cls(
            target=rows.roles.target,
            layout=layout,
            scale=infer_scale(human, judge, levels, is_pair=layout.is_pair),
            has_people=bool(len(human)),
            warnings=[*table.warnings, *_describe_other_scale(human, judge, levels)],
            usage=table.usage,
        )


def infer_scale(human: Floats, judge: Floats, levels: Floats, *, is_pair: bool) -> VerdictScale:
    """Infer the scale from the sorted, distinct verdicts of each side, and any stated levels."""
    used = np.unique(np.concatenate([human, judge, levels]))
    low, high = (float(used[0]), float(used[-1])) if len(used) else (0.0, 1.0)
    if low == high or (low >= 0 and high <= 1):
        low, high = min(low, 0.0), max(high, 1.0)
    grid = levels if len(levels) else human if len(human) else judge
    gap = float(np.diff(grid).min()) if len(grid) > 1 and (len(levels) or (grid % 1).any()) else 1.0
    is_fine = not len(levels) and len(grid) > 0 and round(np.ptp(grid) / gap) >= _MAX_LEVELS
    step = None if is_fine else gap
    if is_pair and low == 0 and high == 2 and not len(levels):
        raise InputError(
            "Verdicts on pairs run from 0 to 2, so their order is open. List them in "
            "judged.levels, from the second output's win to the first's, such as [2,0,1]."
        )
    first_wins = (low if low == 1 else high) if is_pair else None
    return VerdictScale(low, high, step, bool(np.isin(used, (low, high)).all()), first_wins)


def _describe_other_scale(human: Floats, judge: Floats, levels: Floats) -> list[str]:
    """Warn if the judge's verdicts reach far beyond people's, or the other way round."""
    if len(levels) or min(len(human), len(judge)) < 2:
        return []
    shared = min(human[-1], judge[-1]) - max(human[0], judge[0])
    if shared > 0.3 * (max(human[-1], judge[-1]) - min(human[0], judge[0])):
        return []
    return [
        f"The judge's verdicts run from {judge[0]:g} to {judge[-1]:g}, and people's from "
        f"{human[0]:g} to {human[-1]:g}. On different scales, only the corrected mean and the "
        "correlation mean anything."
    ]


def _list_metric_families() -> MetricFamilies:
    return {"Judged outputs": verdict_metrics(VerdictScale()).values()}


class Judged(Comparable[JudgedVerdicts]):
    """The task of estimating people's mean verdict from a judge's on all rows and theirs on few."""

    traits = TaskTraits(skipped_checks=_SKIPPED_CHECKS, metric_families=_list_metric_families)
    keys_fixed_by_run = ("judged.levels",)
    problem_type = JudgedProblem
    problem: JudgedProblem

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.layout, self.scale = self.problem.layout, self.problem.scale
        self.analyses = {
            "correction": partial(analyse_correction, self.scale),
            "agreement": partial(analyse_agreement, self.layout),
            "bias": partial(analyse_bias, self.scale),
            "human": partial(build_verdict_sheet, config, self.layout),
        }

    @classmethod
    def read_source(cls, config: Config, frame: pd.DataFrame | None, *, scoring: bool) -> Source:
        """Read the verdicts, and ask the judge for its own if there is a rubric."""
        if not scoring:
            raise InputError(
                "task=judged has nothing to fit. Measure verdicts with testonce score."
            )
        refuse_unused_keys(config, _list_unused_keys(config.judged))
        if config.judged.rubric is None and not config.data.score:
            raise InputError(
                "Name the judge's verdicts in data.score and people's in data.target. Or let a "
                "model judge, with judged.rubric and model.name."
            )
        return read_verdicts(config, super().read_source(config, frame, scoring=scoring))

    @staticmethod
    def read_target(table: Table, name: str, settings: DataSettings, non_test: Ints) -> Target:
        """Read people's verdicts on the first system. A row without one is kept."""
        return Target(read_as_text(table, name).fillna(""))

    @cached_property
    def built_in_metrics(self) -> dict[str, Metric[JudgedVerdicts]]:
        """The means, the judge's agreement, and the biases that the columns allow to measure."""
        first = self.layout.systems[0]
        return verdict_metrics(
            self.scale,
            higher_is_better=self.config.judged.higher_is_better,
            has_swapped=first.swapped is not None,
            has_lengths=bool(self.layout.pair) or first.output is not None,
        )

    def default_primary(self) -> tuple[str, str]:
        """Choose the corrected mean, unless there are no people or the judges are compared."""
        if not self.problem.has_people:
            return "judge_mean", "No person gave a verdict, so it is the judge's opinion alone."
        if self.layout.shares_outputs and len(self.layout.systems) > 1:
            name = "correlation" if self.scale.step is None else "agreement"
            return name, "Several judges rated the same outputs, so it is they who are compared."
        return "mean", "It estimates what people would say of all rows, whatever the judge's bias."

    @property
    def subgroup_metrics(self) -> list[str]:
        """The corrected mean, the judge's own, and its agreement."""
        return ["mean", "judge_mean", "agreement"] if self.problem.has_people else ["judge_mean"]

    @property
    def context(self) -> dict[str, str]:
        """What the verdicts count as, and who judged."""
        scale, levels = self.scale, choose_levels(self.config, self.layout)
        verdicts = f"from {scale.low:g} to {scale.high:g}"
        counted = [f"{a} counts {b:.3g}" for a, b in zip(levels, value_levels(levels), strict=True)]
        if levels and levels != [f"{value:g}" for value in value_levels(levels)]:
            verdicts = ", ".join(counted)
        if scale.first_wins is not None:
            verdicts += f"; {scale.first_wins:g} prefers the first output of a pair"
        context = {"Verdicts": verdicts}
        if not self.problem.has_people:
            context["People"] = "none gave a verdict, so every number is the judge's opinion"
        if (usage := self.problem.usage) is not None:
            context["Judge"] = f"{self.config.model.name}, by a rubric: {usage.describe()}"
        return context

    def warnings(self, payload: JudgedVerdicts, sample: Sample) -> list[str]:
        """Warn of missing or constant verdicts of the judge, and of few verdicts by people."""
        warnings = list(self.problem.warnings)
        if missing := int(np.isnan(payload.judge).sum()):
            warnings.append(
                f"The judge gave no verdict on {format_count(missing, 'row')}. Those count as "
                "disagreements, and are left out of its own mean."
            )
        given = payload.judge[~np.isnan(payload.judge)]
        if len(given) >= MIN_RATED and np.ptp(given) == 0:
            warnings.append(
                "The judge gave every row the same verdict, so it tells no output from another. "
                "Unless they are all alike, try a stronger judge or another rubric."
            )
        if 0 < (rated := int(payload.rated.sum())) < min(_FEW_RATED, len(payload)):
            warnings.append(
                f"People rated only {format_count(rated, 'row')}, so intervals are rough."
            )
        return warnings

    def read_predictions(
        self, external: PredictionTable, system: SystemColumns, positions: Ints
    ) -> Predictor[JudgedVerdicts]:
        """Read one entry's verdicts, which `read_source` has parsed."""
        own = next(each for each in self.layout.systems if each.score == system.name)

        def read(name: str | None) -> Floats:
            if name is None:
                return np.full(len(positions), np.nan)
            return external.table.frame[name].iloc[positions].to_numpy(np.float64)

        def join(rows: pd.DataFrame) -> JudgedVerdicts:
            human = read(own.human)
            if own.human == self.problem.target:  # the table may hide it
                human = np.array([float(cell or "nan") for cell in rows[own.human]])
            longer = self.layout.compare_lengths(external.table, own)[positions]
            return JudgedVerdicts(human, read(own.score), read(own.swapped), longer)

        return join

    def restore(self, stored: pd.DataFrame) -> JudgedVerdicts:
        """Rebuild a payload from stored verdicts."""
        names = ("target", "prediction", "swapped", "longer")
        return JudgedVerdicts(*(stored[name].to_numpy(np.float64) for name in names))

    def align_runs(self, runs: Sequence[Sequence[pd.DataFrame]]) -> list[list[pd.DataFrame]] | None:
        """Pair the rows by their ids, since people's verdicts differ between systems."""
        tables = [table for seeds in runs for table in seeds]
        if not all("id" in table and table["id"].is_unique for table in tables):
            return None
        if any(set(table["id"]) != set(tables[0]["id"]) for table in tables):
            return None
        ids = pd.Index(tables[0]["id"])
        return [[t.iloc[pd.Index(t["id"]).get_indexer(ids)] for t in seeds] for seeds in runs]

    def incomparable_metrics(self, payloads: Sequence[JudgedVerdicts]) -> dict[str, str]:
        """Return every metric if some system's verdicts lie off the first one's scale."""
        values = np.concatenate([np.append(each.human, each.judge) for each in payloads])
        margin = self.scale.high - self.scale.low
        if ((values < self.scale.low - margin) | (values > self.scale.high + margin)).any():
            return dict.fromkeys(self.metrics, "the verdicts are on different scales")
        return {}

    def compare(self, outputs: Outputs[JudgedVerdicts], *, every_pair: bool) -> list[Comparison]:
        """Run the paired tests, which for the corrected mean allow for errors that nobody saw."""
        if self.primary.name != "mean":
            return super().compare(outputs, every_pair=every_pair)
        resampler = Resampler(outputs.sample, self.config.metrics.resamples)
        measured = {
            name: measure([self.metrics["mean"]], list(seeds.values()), resampler)[0]
            for name, seeds in outputs.systems.items()
        }
        pairs = [
            pair for pair in combinations(measured, 2) if every_pair or pair[0] == outputs.name
        ]
        return adjust_comparisons(
            [compare_means(measured[a], measured[b], (a, b), self.scale) for a, b in pairs]
        )


def _list_unused_keys(settings: JudgedSettings) -> dict[str, str]:
    """Return the keys that would have no effect, each with the reason."""
    unused = {
        "data.prediction": "the judge's verdicts go in data.score",
        "data.seed": "give the mean of a judge's repeated verdicts in data.score",
        **dict.fromkeys(("model.params", "model.search"), "the keys under judged set the judge"),
        "model.function": "put the verdicts of your own judge in data.score",
    }
    if settings.rubric is not None:
        return unused | dict.fromkeys(("data.score", "judged.swapped"), "judged.rubric gives those")
    asking = (
        "model.name",
        "model.kind",
        "inference",
        "endpoint",
        "judged.method",
        "judged.max_tokens",
    )
    return unused | dict.fromkeys(asking, "no judge is asked without judged.rubric")
