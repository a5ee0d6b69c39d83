"""The code, libraries and machine that a run used."""

import platform
import subprocess
import sys
from importlib.metadata import version

from joblib import cpu_count

_LIBRARIES = ("testonce", "scikit-learn", "pandas", "numpy", "scipy", "optuna", "mlflow", "skops")
_WHERE_USED = ("torch", "transformers", "openai", "sacrebleu")


def describe_environment() -> dict[str, str]:
    facts = {}
    if commit := _git("rev-parse", "HEAD"):
        changed = _git("status", "--porcelain", "--untracked-files=no")
        facts["git commit"] = f"{commit} with uncommitted changes" if changed else commit
    facts["hardware"] = f"{cpu_count()} CPU cores, {platform.machine()}, {platform.system()}"
    facts["python"] = platform.python_version()
    return facts | {name: version(name) for name in _LIBRARIES}


def libraries_in_use() -> dict[str, str]:
    """Those that only some runs import, and only as they go."""
    return {name: version(name) for name in _WHERE_USED if sys.modules.get(name)}


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""
