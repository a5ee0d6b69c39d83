"""Get the predictions for new rows, from a log or from the champion, and test them for drift."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.types import Floats, Ints
from testonce.data.predictions import PredictionTable
from testonce.data.rows import Roles, Rows
from testonce.metrics.row_columns import attach_columns
from testonce.operations.monitor.champion import MonitoredModel
from testonce.operations.monitor.drift import DriftDetector
from testonce.operations.monitor.new_data import NewData
from testonce.operations.monitor.signals import Signal
from testonce.recording.distributions import NumberSummary, count_levels
from testonce.recording.persistence import load_deployed
from testonce.runtime.system import System
from testonce.stats.two_sample import WeightedUnits, fisher_exact_test
from testonce.tasks.monitoring import MonitoredOutputs, ObservedLabels, Predictions

_NOT_STORED = "the store holds no such predictions to compare with"
_LOW_CONFIDENCE_QUANTILE = 0.1
"""Confidence is low where it is below that of nine in ten of the champion's held-out rows."""


@dataclass(frozen=True)
class MonitoredPredictions:
    """The predictions for the monitored rows, with what it takes to measure and to repeat them."""

    champion: MonitoredModel
    new_data: NewData
    positions: Ints
    labels: ObservedLabels
    frame: pd.DataFrame
    """All rows of the table, typed."""
    values: Predictions
    served: PredictionTable | None
    """The log that they were read from. None if the champion made them here."""
    system: System | None
    """The champion's model, if it is loaded and the rows have its columns."""

    @classmethod
    def find(
        cls,
        config: Config,
        new_data: NewData,
        champion: MonitoredModel,
        positions: Ints,
        labels: ObservedLabels,
        held_out: Predictions,
    ) -> Self | None:
        """Read the log, or else predict the rows. Return None if they lack a column for that."""
        load = partial(load_deployed, champion.run, unpickle=config.test.unpickle)
        system, served = None, None
        if not new_data.is_served:
            system = load()
        elif not new_data.absent:
            with suppress(InputError):  # a log needs no model; only the impact of drift does
                system = load()
        if system is not None:
            new_data.add_columns(system.columns)
            if any(column.source in new_data.absent for column in system.columns):
                system = None
        frame = new_data.build_frame(champion)
        if new_data.is_served:
            served = _find_log(new_data, champion)
            values = champion.adapter.read_served(
                served, positions, held_out, lambda: (system or load()).head
            )
        elif system is None:
            return None
        else:
            values = _predict(champion, system, frame.iloc[positions], new_data.table.source)
        return cls(champion, new_data, positions, labels, frame, values, served, system)

    @property
    def can_repredict(self) -> bool:
        """Whether the champion can predict altered rows, and at no cost to speak of."""
        if self.system is None or not self.champion.adapter.has_impact:
            return False
        return not self.champion.task.adapt(self.system.model).is_costly

    def predict_outputs(self, frame: pd.DataFrame) -> MonitoredOutputs:
        """Return the champion's outputs for further typed rows."""
        assert self.system is not None
        predictions = _predict(self.champion, self.system, frame, self.new_data.table.source)
        return self.champion.adapter.extract_outputs(predictions)

    def build_payload(self, rows: Ints) -> Any:
        """Join the predictions to their labels, for these labelled ones of the monitored rows."""
        frame = self.frame.iloc[self.positions[rows]]
        frame = frame.assign(**{self._roles.target: self.labels.targets[rows]})
        labelled = Rows(frame, self._roles, self.positions[rows].astype(np.uint64))
        payload = self.champion.adapter.build_payload(
            self.values.take(rows), labelled, self.new_data.table, self.served
        )
        return attach_columns(payload, self.champion.task.metrics.values(), frame)

    @cached_property
    def _roles(self) -> Roles:
        champion = self.champion
        named = {role: champion.find_column(role) for role in ("id", "group", "time", "weight")}
        present: dict[str, Any] = {r: name for r, name in named.items() if name in self.frame}
        features = tuple(feature.column for feature in champion.reference.features)
        return Roles(champion.record.data.target, features, **present)


def _find_log(new_data: NewData, champion: MonitoredModel) -> PredictionTable:
    target = new_data.roles.get("target", champion.record.data.target)
    log = PredictionTable.find(new_data.table, new_data.settings, target)
    if len(log.systems) > 1 or new_data.settings.seed is not None:
        raise InputError("monitor reads one system: give one data.prediction or data.score.")
    return log


def _predict(
    champion: MonitoredModel, system: System, rows: pd.DataFrame, source: str
) -> Predictions:
    try:
        with warnings.catch_warnings():
            # New categories have a signal of their own.
            warnings.filterwarnings("ignore", "Found unknown categories", UserWarning)
            return champion.adapter.predict(system, rows)
    except Exception as error:  # it runs the user's code
        raise InputError(
            f"The champion cannot score {source}: {type(error).__name__}: {error}. "
            "Correct the rows, or give what was served in data.prediction."
        ) from error


class PredictionMonitor:
    """Compare a period's predictions with earlier ones, such as the champion's held-out ones."""

    def __init__(
        self, held_out: MonitoredOutputs, units: WeightedUnits, detector: DriftDetector
    ) -> None:
        self._detector, self._n, self._scale = detector, units.effective_size, held_out.scale
        self._categories = {
            name: count_levels(cells, units) for name, cells in held_out.categories.items()
        }
        self._numbers: dict[str, NumberSummary] = {}
        self.spreads: dict[str, float] = {}
        """The standard deviation of each numeric output."""
        for name, values in held_out.numbers.items():
            if values is not None and (finite := np.isfinite(values)).any():
                self._numbers[name] = NumberSummary.from_values(values[finite], units.take(finite))
                self.spreads[name] = float(values[finite].std())
        self._cutoff: float | None = None
        self.low_confidence: float | None = None
        """The share of held-out rows with low confidence, if the predictions have one."""
        if held_out.confidence is not None:
            self._cutoff = _choose_low_confidence_cutoff(held_out.confidence)
            self.low_confidence = units.share(held_out.confidence < self._cutoff)

    def compute_low_confidence(self, outputs: MonitoredOutputs) -> float | None:
        """Return the share of rows with low confidence, or None if the two sides do not compare."""
        if self._cutoff is None or outputs.confidence is None or outputs.scale != self._scale:
            return None
        return float(np.mean(outputs.confidence < self._cutoff))

    def compare(self, outputs: MonitoredOutputs, units: WeightedUnits) -> Iterator[Signal]:
        """Yield a signal for each output, and one for the share of low confidence."""
        detector = self._detector
        for name, cells in outputs.categories.items():
            if (levels := self._categories.get(name)) is None:
                yield Signal(name, "prediction", reason=_NOT_STORED)
            else:
                yield from detector.compare_levels(name, "prediction", levels, cells, units)
        for name, values in outputs.numbers.items():
            if values is None or outputs.scale != self._scale or not np.isfinite(values).any():
                yield Signal(name, "prediction", reason="there are no scores on one scale")
            elif (summary := self._numbers.get(name)) is None:
                yield Signal(name, "prediction", reason=_NOT_STORED)
            else:
                finite = np.isfinite(values)
                yield detector.compare_numbers(
                    name, "prediction", summary, values[finite], units.take(finite)
                )
        before, after = self.low_confidence, self.compute_low_confidence(outputs)
        if before is not None and after is not None:
            yield Signal(
                "Low confidence",
                "prediction",
                after - before,
                detector.min_shift,
                fisher_exact_test(before, after, self._n, units.effective_size, "higher"),
                detail=f"from {before:.1%} to {after:.1%} of rows",
            )


def _choose_low_confidence_cutoff(confidence: Floats) -> float:
    """Return a cutoff between two values, so that rounding cannot carry a common one across."""
    quantile = np.quantile(confidence, _LOW_CONFIDENCE_QUANTILE, method="lower")
    below = confidence[confidence < quantile]
    return float((quantile + below.max()) / 2 if below.size else quantile - 0.005)
