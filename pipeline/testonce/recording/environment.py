"""Describe the code, libraries and machine that a run used."""

import platform
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Self

from joblib import cpu_count

from testonce.core.format import format_count

_LIBRARIES = ("testonce", "scikit-learn", "pandas", "numpy", "scipy", "optuna", "mlflow", "skops")
_OPTIONAL_LIBRARIES = ("torch", "transformers", "openai", "sacrebleu", "lightgbm", "catboost")
_PREDICTION_LIBRARIES = (
    "scikit-learn",
    "pandas",
    "numpy",
    "scipy",
    "skops",
    "torch",
    "transformers",
)


@dataclass(frozen=True)
class LibraryVersions:
    """The versions that a system was frozen with, and those that run it here."""

    frozen: dict[str, str]
    installed: dict[str, str]
    checked: bool
    """Whether reference predictions were stored with the system."""

    @classmethod
    def from_run(
        cls, environment: Mapping[str, str], needed: Mapping[str, str], checked: bool
    ) -> Self:
        """Compare a run's `environment` and its system's requirements with what is installed."""
        frozen = {name: environment[name] for name in _PREDICTION_LIBRARIES if name in environment}
        frozen = {
            name: stated.partition("+")[0] for name, stated in (frozen | dict(needed)).items()
        }
        return cls(frozen, {name: _installed_version(name) for name in frozen}, checked)

    @property
    def changed(self) -> dict[str, str]:
        """The installed versions that differ."""
        return {name: now for name, now in self.installed.items() if now != self.frozen[name]}

    @property
    def remedy(self) -> str:
        """A sentence that says how to restore the versions, or nothing if none has changed."""
        pins = " ".join(f"{name}=={self.frozen[name]}" for name in self.changed)
        return pins and f"It was frozen with other versions: install {pins}, or run it again."

    def warnings(self, subject: str, *, checked: bool = False) -> list[str]:
        """Return a warning that names the changed versions, if there are any.

        `checked` says that the caller has checked the predictions on rows of its own.
        """
        changes = [f"{name} {now} (was {self.frozen[name]})" for name, now in self.changed.items()]
        verdict = (
            "It still gives its reference predictions."
            if checked or self.checked
            else "It has no reference predictions to show that it behaves as it did."
        )
        text = f"{subject} ran with other versions than at its freeze: {', '.join(changes)}."
        return [f"{text} {verdict}"] if changes else []


def describe_environment() -> dict[str, str]:
    """Return the git commit, the hardware, and the versions of Python and the main libraries."""
    facts = {}
    if commit := _git("rev-parse", "HEAD"):
        changed = _git("status", "--porcelain", "--untracked-files=no")
        facts["git commit"] = f"{commit} with uncommitted changes" if changed else commit
    cores = format_count(cpu_count(), "CPU core")
    facts["hardware"] = f"{cores}, {platform.machine()}, {platform.system()}"
    facts["python"] = platform.python_version()
    return facts | {name: version(name) for name in _LIBRARIES}


def list_libraries_in_use() -> dict[str, str]:
    """Return the versions of the optional libraries that this process has imported so far."""
    return {name: version(name) for name in _OPTIONAL_LIBRARIES if sys.modules.get(name)}


def _installed_version(name: str) -> str:
    try:
        return version(name).partition("+")[0]
    except PackageNotFoundError:
        return "none"


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""
