"""Hold the result of a retraining, and write it where no challenger was fitted."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from testonce.config.schema import Config
from testonce.core.errors import GateError
from testonce.core.record import PromotionDecision
from testonce.core.section import Section
from testonce.operations.retrain.waiting import Wait
from testonce.recording.folder import (
    SUMMARY,
    find_own_files,
    read_summary,
    require_writable,
    write_results,
)
from testonce.recording.recorder import RunRecorder
from testonce.recording.stored_config import list_input_paths
from testonce.report.files import REPORT
from testonce.report.html import render_comparison
from testonce.report.summary import summarise, summarise_without_run
from testonce.tracking.runs import RECORD
from testonce.utils.files import find_outputs_folder

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RetrainingResult:
    """A retraining's decision and summary, and the folder that holds them."""

    promotion: PromotionDecision
    summary: dict[str, Any]
    folder: Path
    recorder: RunRecorder | None = None
    """None where no challenger was fitted."""

    @classmethod
    def from_run(cls, recorder: RunRecorder) -> Self:
        """Return the result of a challenger's run."""
        assert recorder.record.ruling is not None
        return cls(recorder.record.ruling, summarise(recorder.record), recorder.folder, recorder)

    @classmethod
    def without_run(
        cls,
        config: Config,
        promotion: PromotionDecision,
        rows: dict[str, int],
        wait: Wait | None = None,
    ) -> Self:
        """Write and return the result of a retraining that fitted nothing.

        Such results share one folder, leave nothing in MLflow, and remove no run's files. Where
        `out` holds an earlier retraining's, only its summary is replaced.
        """
        default = find_outputs_folder() / "retrain"
        folder = Path(config.out or default)
        if (earlier := read_summary(folder)) and "decision" not in earlier and folder != default:
            _logger.warning("out=%s keeps its results, and this decision is in %s", folder, default)
            folder = default
        summary = summarise_without_run(promotion, config.task, rows)
        summary["waiting"] = wait and {"rows": wait.rows, "until": wait.until and str(wait.until)}
        texts = {SUMMARY: json.dumps(summary, indent=2, ensure_ascii=False) + "\n"}
        if RECORD not in find_own_files(folder):
            section = Section(
                title="Decision", text=[describe_decision(promotion), *promotion.reasons]
            )
            texts[REPORT] = render_comparison(f"Retraining {promotion.name}", {"decision": section})
        require_writable(folder, list_input_paths(config), [*texts])
        write_results(folder, {name: text.encode() for name, text in texts.items()}, adding=True)
        return cls(promotion, summary, folder)

    def enforce(self, config: Config) -> None:
        """Raise GateError if the champion was kept and `retrain.fail_if_kept` is set."""
        if config.retrain.fail_if_kept and self.promotion.decision == "kept":
            raise GateError(" ".join([describe_decision(self.promotion), *self.promotion.reasons]))


def describe_decision(promotion: PromotionDecision) -> str:
    """Say which version is the champion after this decision."""
    if promotion.champion is None:
        return f"{promotion.name!r} has no champion yet."
    if promotion.champion == promotion.previous:
        return f"Version {promotion.champion} stays the champion of {promotion.name!r}."
    instead = "" if promotion.previous is None else f", in place of version {promotion.previous}"
    return f"Version {promotion.champion} is now the champion of {promotion.name!r}{instead}."
