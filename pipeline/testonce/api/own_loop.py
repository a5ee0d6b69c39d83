"""Hand a user's own training loop its rows, and freeze the models that it gives back."""

import io
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from testonce import protocol
from testonce.api import tables
from testonce.api.commands import run_layers
from testonce.api.keywords import ConfigKeys
from testonce.api.progress import report_progress
from testonce.api.result import Result
from testonce.api.sources import ConfigSource, list_keywords, read_sources
from testonce.config.compose import compose
from testonce.config.hydra_adapter import fixed_time
from testonce.config.parse import ConfigFile, Layer
from testonce.core.errors import InputError
from testonce.core.types import Ints
from testonce.data.rows import Rows
from testonce.data.table import Table
from testonce.recording.fingerprint import describe_parameters
from testonce.recording.values import RunRequest
from testonce.runtime.columns import to_text
from testonce.runtime.folds import FoldList, SplitFolds, hash_index
from testonce.runtime.own_models import Batcher, SplitColumns
from testonce.splitting.base import TEST, TRAIN, VALIDATION
from testonce.splitting.folds import make_folds
from testonce.stages.split import SplitData
from testonce.tasks.protocols import as_fittable
from testonce.tracking.isolation import isolated
from testonce.training.fitted_models import FittedModels, ModelCaller, arrange_by_seed, read_curves
from testonce.training.user_models import (
    SMOKE_TEST_ROWS,
    build_native_step,
    list_features_in_file_order,
)

_OWN_MODEL: Layer = {"model": {"kind": "custom"}}
_BOOLEANS = {"true": True, "false": False}
_KEYS_OF_FITS = ("model", "preprocess", "tune", "resample")


@dataclass(frozen=True)
class _SplitSource:
    """What `freeze` needs to make the same split again."""

    layers: list[Layer]
    frame: pd.DataFrame | None
    development: str
    caller: ModelCaller
    seed: int


# The table holds the test rows, so no split refers to it, and no copy or pickle of one has it.
_SOURCES: "WeakKeyDictionary[SealedSplit, _SplitSource]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class SealedSplit:
    """The train and validation rows of a split whose test rows are sealed.

    Attributes
    ----------
    train, validation : DataFrame
        The features as a frozen model will get them, the target, and any declared id, group, time
        and weight. The index is that of the table, or else each row's position in it.
    features : list of str
        The columns that a frozen model gets.
    target : str
        The label column.
    classes : list or None
        The labels, in the order in which a model's scores are read. Of two, the second is positive.
    cv : cross-validator
        Folds of `train` by the split's own rule, for `GridSearchCV` and `cross_validate`.
    checks : DataFrame
        The findings of the leakage checks.
    """

    train: pd.DataFrame
    validation: pd.DataFrame
    features: list[str]
    target: str
    classes: list[Any] | None
    cv: SplitFolds
    checks: pd.DataFrame
    _description: str = field(default="")

    @list_keywords
    @isolated()
    @fixed_time()
    def freeze(
        self,
        models: Any,
        /,
        *,
        batch: Batcher | None = None,
        batch_size: int = 256,
        classes: Sequence[Any] | None = None,
        params: Mapping[str, Any] | None = None,
        curves: Any = None,
        progress: bool | None = None,
        **settings: Unpack[ConfigKeys],
    ) -> Result:
        """Freeze a model that was fitted on `train`, and report on the validation rows.

        The calibration and threshold are fitted on the validation rows. The scores reported there
        are cross-fitted, so that no row is judged by a threshold that saw it.

        Parameters
        ----------
        models : model, or a dict of models by seed
            A fitted estimator, a function of a DataFrame of `features`, a PyTorch module, or a
            Hugging Face pipeline. The first seed's is the one to deploy.
        batch : callable, optional
            For a module, turns a DataFrame of `features` into its input: a tensor, a tuple or a
            dict of them, or a DataLoader. For a pipeline, returns the texts.
        batch_size : int, default 256
            The most rows in one pass through a module or a pipeline.
        classes : sequence, optional
            The class of each of the model's outputs or numbered labels, in their order.
        params : mapping, optional
            The hyperparameters, for MLflow and the report. An estimator's own are added.
        curves : mapping or DataFrame, optional
            Values by name and step, such as `{"loss": [0.7, 0.5]}`, or a dict of those by seed.
        progress : bool, optional
            Whether to show progress. By default, only a notebook does.
        **settings
            Further config keys, such as `metric` or `out`. They must leave the split as it is.

        Returns
        -------
        Result
            The frozen run. `open_test` takes the look.

        Raises
        ------
        InputError
            If the model cannot predict the rows, or the data has changed since the split.
        LeakageError
            If the model shows that it was fitted on the validation rows too.
        """
        if (source := _SOURCES.get(self)) is None:
            raise InputError(
                "A copy of a split cannot freeze. Call testonce.split again with the same "
                "settings, which gives the same rows, and freeze with that."
            )
        if batch_size < 1:
            raise InputError("batch_size must be at least 1.")
        more, frame, _ = read_sources([], settings)
        if frame is not None:
            raise InputError("freeze takes no data. Give it to testonce.split.")
        _require_own_model([*source.layers, *more])
        given = arrange_by_seed(models, source.seed)
        own, batch = self._without_rows((given, batch))
        caller = replace(source.caller, outputs=classes, batch=batch, batch_size=batch_size)
        fitted = FittedModels(
            by_seed={seed: caller.wrap(each) for seed, each in own.items()},
            development=source.development,
            params=describe_parameters(next(iter(given.values())), _flatten_params(params)),
            curves=read_curves(curves, list(own)),
        )
        layers = [*source.layers, *more, _OWN_MODEL, {"seeds": list(own)}]
        return run_layers("run", layers, source.frame, fitted, progress)

    def __repr__(self) -> str:
        return self._description

    def _without_rows(self, code: Any) -> Any:
        """Return the user's objects, or if they refer to a split, a copy that has only its names.

        A notebook's function is stored with the variables that it reads, such as `split`.
        """
        import cloudpickle

        names: list[SplitColumns] = []

        class Writer(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, part: Any) -> int | None:
                if not isinstance(part, SealedSplit):
                    return None
                names.append(SplitColumns(part.features, part.target, part.classes, part.cv))
                return len(names) - 1

        class Reader(pickle.Unpickler):
            def persistent_load(self, position: Any) -> SplitColumns:
                return names[int(position)]

        buffer = io.BytesIO()
        try:
            Writer(buffer).dump(code)
        except Exception as error:  # the user's objects may raise anything
            raise InputError(f"The fitted model cannot be stored: {error}.") from error
        return Reader(io.BytesIO(buffer.getvalue())).load() if names else code


@list_keywords
@isolated()
@fixed_time()
def split(
    *sources: ConfigSource, progress: bool | None = None, **settings: Unpack[ConfigKeys]
) -> SealedSplit:
    """Split and check the data for a training loop of your own, and seal the test rows.

    The split is the one that `run` makes with the same settings, and is pinned in the ledger.

    Parameters
    ----------
    *sources : str, path or dict
        Settings, as for `run`, but without a model.
    progress : bool, optional
        Whether to show progress. By default, only a notebook does.
    **settings
        Further config keys, which override the sources.

    Returns
    -------
    SealedSplit
        It has `train`, `validation` and `cv`, and `freeze` for the fitted model.

    Raises
    ------
    InputError
        If the settings or the data cannot be used.
    LeakageError
        If a leakage check fails.

    Examples
    --------
    >>> import testonce
    >>> from sklearn.linear_model import Ridge
    >>> from testonce.data.examples.deliveries import generate
    >>> table = generate(rows=400).select_dtypes("number").dropna()
    >>> data = {"path": table, "target": "minutes"}
    >>> split = testonce.split(task="regression", data=data, preset="quick")
    >>> model = Ridge().fit(split.train[split.features], split.train[split.target])
    >>> split.freeze(model).metrics["partition"].unique().tolist()
    ['validation']
    """
    layers, frame, _ = read_sources(sources, settings)
    _require_own_model(layers)
    with report_progress(progress) as listener:
        request = RunRequest("run", compose([*layers, _OWN_MODEL]), frame, FittedModels(), listener)
        data, checked = protocol.split(request)
    config, task = data.config, data.task
    if not as_fittable(task).learner(data.development_table).is_prefit(request.model):
        raise InputError(
            f"task={config.task} freezes no model from elsewhere. Take its split from "
            "run(stop_after='split').splits, and measure your predictions with testonce.score."
        )
    parts = [np.flatnonzero(data.partition == name) for name in (TRAIN, VALIDATION)]
    order, count = np.concatenate(parts), len(parts[0])
    rows, features = _restore_columns(data, parts[0], frame)
    rows, target = rows.iloc[order], data.development.roles.target
    labels = task.problem.classes if task.traits.has_classes else None
    sizes = data.facts.rows
    sealed = SealedSplit(
        train=rows.iloc[:count].copy(),
        validation=rows.iloc[count:].copy(),
        features=features,
        target=target,
        classes=_restore_classes(labels, data.development.take(order), rows[target]),
        cv=SplitFolds(
            hash_index(rows.index), count, _draw_folds(data, parts[0]), _draw_folds(data, order)
        ),
        checks=tables.tabulate_checks({n: f.model_dump() for n, f in checked.findings.items()}),
        _description=f"Split {data.facts.split}: {sizes[TRAIN]:,} train rows, "
        f"{sizes[VALIDATION]:,} validation rows, and {sizes[TEST]:,} sealed test rows",
    )
    texts = [name for name in features if name in data.development.roles.named("text")]
    sample = sealed.train[features].iloc[:SMOKE_TEST_ROWS].reset_index(drop=True)
    caller = ModelCaller(sample, texts, labels)
    development = data.facts.fingerprints["development"]
    _SOURCES[sealed] = _SplitSource(layers, frame, development, caller, config.seeds[0])
    return sealed


def _require_own_model(layers: Sequence[Layer]) -> None:
    """Refuse the keys that choose or fit a model, or that end the run before the freeze."""
    # A file may also serve runs that fit, and its choice of a model is then replaced.
    stated = {key for layer in layers if not isinstance(layer, ConfigFile) for key in layer}
    if unused := [key for key in _KEYS_OF_FITS if key in stated]:
        raise InputError(
            f"With split, your own code fits the model for freeze. Remove {unused[0]}."
        )
    if compose(layers).stop_after == "split":
        raise InputError("With split, freeze is the next stage. Remove stop_after=split.")


def _restore_columns(
    data: SplitData, train: Ints, frame: pd.DataFrame | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the development rows as pandas would read them, and the names of the features."""
    rows, table, settings = data.development, data.development_table, data.config.data
    native = build_native_step(rows.take(train), table)
    restored = native.transform(rows.frame[list_features_in_file_order(rows, table)])
    features, roles = list(restored.columns), rows.roles
    targets = [settings.target] if isinstance(settings.target, str) else settings.target or []
    stated = [table.find(name, "data") for name in (settings.query, settings.item) if name]
    declared = {roles.id, roles.group, roles.time, roles.weight, roles.target, *targets, *stated}
    others = {
        name: _restore_column(name, rows, table, frame)
        for name in table.frame.columns
        if name in declared and name not in features
    }
    restored = restored.assign(**others)
    restored = restored[[name for name in table.frame.columns if name in restored]]
    if frame is None or not frame.index.is_unique:
        return restored, features
    index = frame.index.take(rows.positions)
    if isinstance(index, pd.MultiIndex):  # its levels would hold the labels of test rows
        index = index.remove_unused_levels()
    elif isinstance(index, pd.CategoricalIndex):
        index = index.remove_unused_categories()
    # pandas cannot group by a name that both the index and a column have.
    names = [None if name in restored else name for name in index.names]
    return restored.set_axis(index.set_names(names)), features


def _restore_column(name: str, rows: Rows, table: Table, frame: pd.DataFrame | None) -> pd.Series:
    """Return a column that is no feature, with numbers and booleans where its source has them."""
    raw: pd.Series = table.frame[name].iloc[rows.positions].infer_objects()
    if isinstance(raw.dtype, pd.CategoricalDtype):
        raw = raw.cat.remove_unused_categories()
    elif raw.dtype.kind in "biu" and raw.notna().all():  # masking the test labels made it nullable
        raw = raw.astype(getattr(raw.dtype, "numpy_dtype", raw.dtype))
    if name not in rows.frame:
        return raw
    typed = rows.frame[name]
    if not pd.api.types.is_string_dtype(raw):
        is_merged = name == rows.roles.target and raw.nunique() != typed.nunique()
        return typed if is_merged and typed.dtype.kind == "O" else raw
    if typed.dtype.kind != "O" or frame is not None or table.states_text(name):
        return typed
    for spelt in (pd.to_numeric(typed, errors="coerce"), typed.str.lower().map(_BOOLEANS)):
        if spelt.notna().all() and to_text(spelt).str.lower().equals(to_text(typed).str.lower()):
            return spelt
    return typed


def _restore_classes(
    classes: Sequence[str] | None, rows: Rows, restored: pd.Series
) -> list[Any] | None:
    """Return the classes as the target column of the split spells them."""
    if classes is None:
        return None
    spelling = dict(zip(rows.target.tolist(), restored.tolist(), strict=True))
    return [spelling.get(name, name) for name in classes]


def _draw_folds(data: SplitData, positions: Ints) -> FoldList | str:
    """Draw folds of some development rows, as places in `positions`, or say why there are none."""
    order = np.argsort(positions)  # folds need the rows in their own order
    rows, settings = data.development.take(positions[order]), data.config.validation
    try:
        folds = make_folds(
            rows,
            data.components[positions[order]],
            data.task.traits.strata(rows),
            data.kind,
            data.config.split,
            folds=settings.folds,
            repeats=settings.repeats or 1,
        )
    except InputError as error:
        return str(error)
    return [(order[fold.fit], order[fold.held]) for fold in folds]


def _flatten_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    if params is not None and not isinstance(params, Mapping):
        raise InputError('params must be a dict, such as {"learning_rate": 0.01}.')
    flat: dict[str, Any] = {}
    for key, value in (params or {}).items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": each for name, each in _flatten_params(value).items()}
        else:
            flat[str(key)] = value.item() if isinstance(value, np.generic) else value
    return flat
