"""Save every seed's system before any look, and load the systems again."""

import hashlib
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import pandas as pd
from sklearn.exceptions import InconsistentVersionWarning

from testonce.core.errors import InputError
from testonce.core.types import Value
from testonce.data.rows import Rows
from testonce.recording.environment import LibraryVersions
from testonce.recording.pending import PendingUpload
from testonce.recording.reload_check import ignore_synthetic_row_warnings, store_synthetic_reference
from testonce.recording.user_code import bundle_code
from testonce.runtime import storage
from testonce.runtime.embedding import SentenceEncoder
from testonce.runtime.errors import first_line
from testonce.runtime.system import System
from testonce.tasks.adapter import Adapt, ReferencePredictions
from testonce.tasks.protocols import get_adapt
from testonce.tasks.registry import get_task_class
from testonce.tracking.models import save_model
from testonce.tracking.runs import Run
from testonce.utils.processes import start_call, start_in_worker

Systems = Mapping[str, Mapping[int, System]]
"""Systems by name and seed. The very first is the one to deploy."""

FOLDER, MANIFEST, REFERENCE = "frozen", "manifest.json", "reference.parquet"
REFERENCE_ROWS = 30
_MAX_BYTES_TO_PASS_BACK = 10_000_000  # of a compressed file
_NO_REFERENCE = (
    "answered none of the rows by which it is recognised later, so it cannot be tested. If it "
    "reasons first, raise model.params.max_tokens. Then run again."
)


class StoredSystem(Value):
    """The manifest's entry for one system and seed."""

    name: str
    seed: int
    file: str
    sha256: str
    witness: ReferencePredictions
    """Its predictions for a few development rows, which it must give again when loaded."""


class SystemManifest(Value):
    """The list of a run's stored systems, in manifest.json."""

    format: Literal[1, 2] = 2
    systems: list[StoredSystem]
    reference: ReferencePredictions = []
    """The first system's predictions for the synthetic rows in `REFERENCE`. Format 1 has none."""
    libraries: dict[str, str] = {}
    """The versions of the libraries that the first system needs. Format 1 has none."""

    @property
    def pickled(self) -> bool:
        """Whether any system is stored as a pickle."""
        return any(stored.file.endswith(storage.PICKLE) for stored in self.systems)


def start_saving_systems(
    pending: PendingUpload,
    systems: Systems,
    reference_rows: pd.DataFrame,
    development: Rows,
    header: Sequence[str],
    adapt: Adapt,
    *,
    deterministic: bool = False,
    with_names: bool = True,
    in_worker: bool = False,
) -> Callable[[], list[str]]:
    """Start to save `systems`, and return a function that finishes and gives the warnings.

    Each is stored with its predictions for `reference_rows`, and the first also as an MLflow model.
    `header` gives the order of the columns in the source. Unless `with_names`, the synthetic rows
    that are stored beside the systems hold none of the data's categories or words. With
    `in_worker`, a worker process may write the systems in the meantime. If none does, all is
    saved before this returns, since the user's own model may change as it predicts.
    """
    deployed = _get_deployed(systems)
    adapter = adapt(deployed.model)
    adapter.require_current_cache(reference_rows)
    try:
        modules = storage.modules_of(deployed)
    except Exception as error:  # the user's objects may raise anything
        raise InputError(f"The fitted model cannot be stored: {error}.") from error
    folder = pending.artifacts / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    # Seeds that give the same scores to the last digit need no copy each of an encoder's weights.
    shares = deterministic and SentenceEncoder.__module__ in modules
    write = partial(_write_systems, systems, adapt, modules, reference_rows, folder, shares=shares)
    finish_writing = start_in_worker(write, libraries_only=True) if in_worker else None

    def finish() -> list[str]:
        requirements = bundle_code(modules, folder / "code")
        reference = store_synthetic_reference(
            adapter, deployed.columns, development, folder / REFERENCE, with_names
        )
        output = deployed.head(adapter.example_response(reference_rows))
        stored, obstacle = (finish_writing or write)()
        libraries = dict(requirement.split("==") for requirement in requirements)
        manifest = SystemManifest(systems=stored, reference=reference, libraries=libraries)
        (folder / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
        first, code = folder / stored[0].file, folder / "code"
        place = {name: i for i, name in enumerate(header)}
        columns = sorted(deployed.columns, key=lambda column: place.get(column.source, 0))
        save_model(pending.model, first, code, columns, output, requirements)
        found = [] if any(stored[0].witness) else [f"The model {_NO_REFERENCE}"]
        if obstacle:
            found.append(
                f"The model is stored as a pickle, since {obstacle}. testonce test needs "
                "test.unpickle=true to load it."
            )
        return found

    if finish_writing:
        return finish
    warned = finish()
    return lambda: warned


def load_systems(
    run: Run, reference_rows: pd.DataFrame | None, *, unpickle: bool, in_worker: bool = False
) -> Systems:
    """Load a run's frozen systems, and make sure that they predict as they did.

    Without `reference_rows`, only the model to deploy is checked, on the stored synthetic rows.
    With `in_worker`, a worker process may read the files, which spares this one importing skops.
    """
    return _load_systems(run, reference_rows, unpickle, slice(None), in_worker)


def load_deployed(run: Run, *, unpickle: bool) -> System:
    """Load only the model to deploy, for use when its development rows are no longer at hand."""
    return _get_deployed(_load_systems(run, None, unpickle, slice(1), in_worker=False))


def read_library_versions(run: Run) -> LibraryVersions:
    """Return the versions that a run's systems were frozen with, and those installed here."""
    manifest = _read_manifest(run)
    return LibraryVersions.from_run(
        run.record().environment, manifest.libraries, checked=any(manifest.reference)
    )


def _read_manifest(run: Run) -> SystemManifest:
    return SystemManifest.model_validate_json(run.read(f"{FOLDER}/{MANIFEST}"))


def _load_systems(
    run: Run, reference_rows: pd.DataFrame | None, unpickle: bool, which: slice, in_worker: bool
) -> Systems:
    manifest = _read_manifest(run)
    if manifest.pickled and not unpickle:
        raise InputError(
            f"Run {run.id} is stored as a pickle, which can run any code. If you trust the "
            "store, add test.unpickle=true."
        )
    adapt = get_adapt(get_task_class(run.record().task))
    systems: dict[str, dict[int, System]] = {}
    by_file: dict[str, System] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = run.download(FOLDER, Path(scratch))
        sys.path.insert(0, code := str(folder / "code"))
        try:
            for stored in manifest.systems[which]:
                rows, scores = reference_rows, stored.witness
                if reference_rows is None and not systems and any(manifest.reference):
                    rows, scores = pd.read_parquet(folder / REFERENCE), manifest.reference
                if stored.file not in by_file:
                    by_file[stored.file] = _load_and_check(
                        run, adapt, folder, stored, rows, scores, in_worker
                    )
                systems.setdefault(stored.name, {})[stored.seed] = by_file[stored.file]
        finally:
            sys.path.remove(code)
    return systems


def _load_and_check(
    run: Run,
    adapt: Adapt,
    folder: Path,
    stored: StoredSystem,
    rows: pd.DataFrame | None,
    scores: ReferencePredictions,
    in_worker: bool,
) -> System:
    path, what = folder / stored.file, f"The frozen {stored.name} (seed {stored.seed})"
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != stored.sha256:
        raise InputError(f"{what} is missing or damaged in the store. Run it again.")
    if rows is not None and not any(scores):
        raise InputError(f"{what} {_NO_REFERENCE}")
    load = partial(storage.load, path)
    has_user_code = any(folder.glob("code/*"))
    in_worker &= not has_user_code and path.stat().st_size <= _MAX_BYTES_TO_PASS_BACK
    try:
        # `read_library_versions` reports every changed library, in place of this warning.
        with (
            warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning),
            ignore_synthetic_row_warnings(),
        ):
            system: System = (start_call(load) if in_worker else load)()
            is_same = rows is None or adapt(system.model).predictions_match(rows, scores)
    except InputError:
        raise
    except Exception as error:  # it imports and runs the user's code
        raise InputError(
            f"{what} does not load here: {type(error).__name__}: {error}. "
            + (read_library_versions(run).remedy or "Install the libraries that its report lists.")
        ) from error
    if not is_same:
        raise InputError(
            f"{what} no longer gives the scores that it was frozen with: its code, libraries "
            "or endpoint changed, or it predicts at random. "
            + (read_library_versions(run).remedy or "Test it in a new process, or run it again.")
        )
    return system


def _get_deployed(systems: Systems) -> System:
    return next(iter(next(iter(systems.values())).values()))


def _write_systems(
    systems: Systems,
    adapt: Adapt,
    modules: set[str],
    reference_rows: pd.DataFrame,
    folder: Path,
    *,
    shares: bool,
) -> tuple[list[StoredSystem], str | None]:
    """Write a file for each system. Return their entries, and why they are pickles if they are.

    With `shares`, a seed that predicts as the first does gets the first one's file.
    """
    listed = [(name, seed, s) for name, seeds in systems.items() for seed, s in seeds.items()]
    obstacle = _try_skops(_get_deployed(systems), adapt, modules, reference_rows, folder)
    stored: list[StoredSystem] = []
    for number, (name, seed, system) in enumerate(listed):
        scores = adapt(system.model).reference_predictions(reference_rows)
        if shares and stored and (name, scores) == (stored[0].name, stored[0].witness):
            stored.append(stored[0].model_copy(update={"seed": seed}))
            continue
        path = folder / f"{number}{storage.PICKLE if obstacle else storage.SKOPS}"
        if number > 0 or obstacle:
            storage.save(system, path)
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        stored.append(
            StoredSystem(name=name, seed=seed, file=path.name, sha256=sha256, witness=scores)
        )
    return stored, obstacle


def _try_skops(
    system: System, adapt: Adapt, modules: set[str], reference_rows: pd.DataFrame, folder: Path
) -> str | None:
    """Try to store the first system with skops. Return why that fails, if it does."""
    if "__main__" in modules:  # it cannot be imported by name later
        return "it holds code from a script or notebook"
    path = folder / f"0{storage.SKOPS}"
    expected = adapt(system.model).reference_predictions(reference_rows)
    try:
        storage.save(system, path)
        reloaded = adapt(storage.load(path).model)
        is_exact = reloaded.reference_predictions(reference_rows) == expected
        if is_exact or reloaded.predictions_match(reference_rows, expected):
            return None
        obstacle = "it gives other scores once skops has stored it"
    except Exception as error:  # whatever skops cannot store, pickle may
        obstacle = f"skops cannot store it ({type(error).__name__}: {first_line(error)})"
        if "<lambda>" in str(error) or "<locals>" in str(error):
            obstacle = "it holds a lambda, or code that is defined inside a function"
    path.unlink(missing_ok=True)
    return obstacle
