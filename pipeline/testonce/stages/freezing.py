"""Storing every seed's system before any look, and loading them for it."""

import hashlib
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import pandas as pd

from testonce.core.errors import InputError
from testonce.core.value import Value
from testonce.runtime import storage
from testonce.runtime.embedding import SentenceEncoder
from testonce.runtime.system import System
from testonce.stages.outbox import Outbox
from testonce.stages.user_code import bundle_code
from testonce.stages.witness import Testimony, agrees, example, require_current_cache, testify
from testonce.tracking.models import save_model
from testonce.tracking.runs import Run

Systems = Mapping[str, Mapping[int, System]]
"""By name and seed. The very first is the one to deploy."""

FOLDER, MANIFEST = "frozen", "manifest.json"
WITNESS_ROWS = 30


class Stored(Value):
    name: str
    seed: int
    file: str
    sha256: str
    witness: Testimony
    """Its scores for a few development rows, which it must give again when loaded."""


class Manifest(Value):
    format: Literal[1] = 1
    systems: list[Stored]

    @property
    def pickled(self) -> bool:
        return any(stored.file.endswith(storage.PICKLE) for stored in self.systems)


def freeze(
    outbox: Outbox, systems: Systems, witness: pd.DataFrame, *, deterministic: bool = False
) -> bool:
    """Save `systems`, and the first as an MLflow model. Return whether pickle had to be used."""
    listed = [(name, seed, s) for name, seeds in systems.items() for seed, s in seeds.items()]
    deployed = listed[0][2]
    require_current_cache(deployed.model, witness)
    try:
        modules = storage.modules_of(deployed)
    except Exception as error:  # the user's objects may raise anything
        raise InputError(f"The fitted model cannot be stored: {error}.") from error
    folder = outbox.artifacts / FOLDER
    requirements = bundle_code(modules, folder / "code")
    # Code from a script or a notebook cannot be imported by name later.
    portable = "__main__" not in modules and _survives_skops(deployed, witness, folder)
    # Seeds that give the same scores to the last digit need no copy each of an encoder's weights.
    shares = deterministic and SentenceEncoder.__module__ in modules
    stored: list[Stored] = []
    for number, (name, seed, system) in enumerate(listed):
        scores = testify(system.model, witness)
        if shares and stored and (name, scores) == (stored[0].name, stored[0].witness):
            stored.append(stored[0].model_copy(update={"seed": seed}))
            continue
        path = folder / f"{number}{storage.SKOPS if portable else storage.PICKLE}"
        if not path.exists():
            storage.save(system, path)
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        stored.append(Stored(name=name, seed=seed, file=path.name, sha256=sha256, witness=scores))
    (folder / MANIFEST).write_text(Manifest(systems=stored).model_dump_json(), encoding="utf-8")
    output = deployed.head(example(deployed.model, witness))
    first, code = folder / stored[0].file, folder / "code"
    save_model(outbox.model, first, code, deployed.columns, output, requirements)
    return not portable


def thaw(run: Run, witness: pd.DataFrame | None, *, unpickle: bool) -> Systems:
    """Load what was frozen. Given the `witness` rows, make sure that it behaves as it did."""
    return _thaw(run, witness, unpickle, slice(None))


def thaw_deployed(run: Run, *, unpickle: bool) -> System:
    """Only the model to deploy, for use long after its development rows were at hand."""
    (seeds,) = _thaw(run, None, unpickle, slice(1)).values()
    return next(iter(seeds.values()))


def _thaw(run: Run, witness: pd.DataFrame | None, unpickle: bool, which: slice) -> Systems:
    manifest = Manifest.model_validate_json(run.read(f"{FOLDER}/{MANIFEST}"))
    if manifest.pickled and not unpickle:
        raise InputError(
            f"Run {run.id} is stored as a pickle, which can run any code. If you trust the "
            "store, add test.unpickle=true."
        )
    systems: dict[str, dict[int, System]] = {}
    by_file: dict[str, System] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = run.download(FOLDER, Path(scratch))
        sys.path.insert(0, code := str(folder / "code"))
        try:
            for stored in manifest.systems[which]:
                if stored.file not in by_file:
                    by_file[stored.file] = _load(folder, stored, witness)
                systems.setdefault(stored.name, {})[stored.seed] = by_file[stored.file]
        finally:
            sys.path.remove(code)
    return systems


def _load(folder: Path, stored: Stored, witness: pd.DataFrame | None) -> System:
    path, what = folder / stored.file, f"The frozen {stored.name} (seed {stored.seed})"
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != stored.sha256:
        raise InputError(f"{what} is missing or damaged in the store. Run it again.")
    try:
        with warnings.catch_warnings(action="ignore"):
            system: System = storage.load(path)
            is_same = witness is None or agrees(system.model, witness, stored.witness)
    except InputError:
        raise
    except Exception as error:  # it imports and runs the user's code
        raise InputError(
            f"{what} does not load here: {type(error).__name__}: {error}. Install the libraries "
            "that its report lists."
        ) from error
    if not is_same:
        raise InputError(
            f"{what} no longer gives the scores that it was frozen with: its code, libraries "
            "or endpoint changed, or it predicts at random. Test it in a new process, or run it "
            "again."
        )
    return system


def _survives_skops(system: System, witness: pd.DataFrame, folder: Path) -> bool:
    path, testimony = folder / f"0{storage.SKOPS}", testify(system.model, witness)
    try:
        with warnings.catch_warnings(action="ignore"):
            storage.save(system, path)
            if agrees(storage.load(path).model, witness, testimony, afresh=False):
                return True
    except Exception:  # whatever skops cannot store, pickle may
        pass
    path.unlink(missing_ok=True)
    return False
