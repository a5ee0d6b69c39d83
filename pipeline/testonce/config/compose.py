"""Compose a config with Hydra, resolve its interpolations, and validate it."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from testonce.config.hydra_adapter import hydra_state
from testonce.config.hydra_keys import check_hydra_settings, require_launcher
from testonce.config.keys import all_keys
from testonce.config.model import ModelSettings
from testonce.config.parse import (
    Arguments,
    ConfigFile,
    Layer,
    delete,
    flatten,
    merge,
    normalise,
    parse_file,
    parse_mapping,
    require_other_folder,
)
from testonce.config.precedence import (
    MODEL_CHOICES,
    MODEL_FIELDS,
    default_values,
    let_later_parts_win,
)
from testonce.config.schema import Config
from testonce.config.tree import CONF, FLAGS, NAMED_GROUPS, ConfigSources, list_built_in_models
from testonce.core.errors import InputError, suggest_name

HELPERS = "vars"
"""The top-level key for the user's own values, which interpolations may refer to."""


def compose(layers: Sequence[Layer]) -> Config:
    """Compose `layers` over the defaults, and validate the result. Later layers win.

    >>> compose([{"preset": "quick"}, {"seeds": 2}]).seeds
    [0, 1]
    """
    return Composition(layers).config


class Composition:
    """What Hydra makes of some layers.

    `multirun` says that they are for a sweep, and `skip_missing` that a group may stay at `???`.
    """

    def __init__(
        self, layers: Sequence[Layer], *, multirun: bool = False, skip_missing: bool = False
    ) -> None:
        self.tree = tree = ConfigSources(layers, skip_missing=skip_missing)
        self.parts, choices = tree.expand()
        self._multirun = multirun
        self._words = [word for x in layers if isinstance(x, Arguments) for word in x.words]
        self._deleted = let_later_parts_win(self.parts, choices.made, tree.layers)
        with tree.explain_errors():
            self.stated = tree.composer.merge(self.parts)
        """All that the layers and their configs state, with interpolations unresolved."""
        self.hydra_settings: Layer = self.stated.pop("hydra", {})
        """What they state under `hydra`."""
        of_hydra = {group: option for group, (option, _) in choices.unmatched.items()}
        check_hydra_settings(self.hydra_settings, of_hydra)
        if multirun:
            require_launcher(of_hydra.get("hydra/launcher"))
        # Only Hydra's own config shows a mistake in these, and it is slow to compose.
        self.uses_hydra = bool(self.hydra_settings or of_hydra)
        self.stated |= {g: choices.made[g] for g in NAMED_GROUPS if g in choices.made}
        _complete_model(self.stated, choices.made.get("model"))
        if (out := self._find_folder_setting()) is not None:
            self.stated["out"] = out

    @property
    def asks_for_sweep(self) -> bool:
        """Whether `hydra.mode` makes a sweep without `-m`."""
        return str(self.hydra_settings.get("mode")).endswith("MULTIRUN")

    @cached_property
    def config(self) -> Config:
        """The validated config."""
        values = self.resolved()
        try:
            config = Config.model_validate(values)
        except ValidationError as error:
            raise self._explain(error.errors()[0]) from error
        files = (x.path for x in self.tree.layers.values() if isinstance(x, ConfigFile))
        require_other_folder(files, [values])
        model = config.model
        self._require_option_was_read(model.kind)
        if model.kind not in ("auto", "custom") and not model.uri and not model.function:
            model = model.applied_to(load_built_in_model(config.task, model.kind))
        for word, was_stated in self._deleted.items():
            key = word[1:].partition("=")[0]
            section = {"model": model.model_dump(by_alias=True)}
            is_restated = any(f"{k}.".startswith(f"{key}.") for k, _ in flatten(values))
            if key.startswith(("model.params", "model.search")) and not is_restated:
                was_stated |= delete(section, word)  # it may come from the built-in model
                model = ModelSettings.model_validate(section["model"])
            if not was_stated and not _has_default(key) and not self._is_in_words(key):
                raise InputError(f"Nothing sets {key}, so {word} cannot remove it. {_suggest(key)}")
        return config.model_copy(update={"model": model})

    def resolved(self) -> Layer:
        """Return what is stated for testonce's own keys, with interpolations resolved."""
        if self.uses_hydra or "${" in repr(self.stated):
            self.require_known_keys()  # before the slow steps
        if self.uses_hydra and not self._multirun:
            self.hydra_config  # noqa: B018 (composing it finds a mistake in Hydra's keys)
        return self.resolve(self.without_helpers(self.stated))

    def resolve(self, keys: Layer) -> Layer:
        """Return the values of the keys that `keys` holds, with interpolations resolved."""
        if "${" not in repr(keys) and "???" not in repr(keys):
            return keys
        is_plain = "${hydra" not in repr(self.stated)
        whole = self._with_defaults() if is_plain else self.hydra_config
        with self.tree.explain_errors(), hydra_state(None if is_plain else whole):
            return normalise(_select(whole, keys))

    def without_helpers(self, values: Layer) -> Layer:
        """Return `values` without `vars`, and without unknown keys that interpolations name."""
        helpers = {HELPERS}
        if unknown := values.keys() - Config.model_fields.keys() - helpers:
            # An option that is not chosen this time counts too.
            text = repr([part.values for part in self.parts]) + self.tree.read_text()
            helpers |= {key for key in unknown if _is_referred_to(key, text)}
        return {key: value for key, value in values.items() if key not in helpers}

    def require_known_keys(self) -> None:
        """Raise for a stated key that the schema lacks. This resolves nothing."""
        try:
            Config.model_validate(self.without_helpers(self.stated))
        except ValidationError as error:
            for problem in error.errors():
                if problem["type"] == "extra_forbidden":
                    raise self._explain(problem) from error

    @cached_property
    def hydra_config(self) -> DictConfig:
        """The whole config as a Hydra application has it: defaults, helper values and `hydra`."""
        with self.tree.explain_errors():
            whole = self._with_defaults()
            whole.hydra = self.tree.composer.compose_hydra(
                self._words, multirun=self._multirun
            ).hydra
            whole.hydra.job.config_name = self.tree.primary
            name, out = "sweep" if self._multirun else "run", self.stated.get("out")
            has_dir = "dir" in self.hydra_settings.get(name, {})
            if out is not None and not has_dir:
                whole.hydra[name].dir = out
            if not self._multirun:
                if has_dir:
                    _set_output_dir(whole, "hydra.run.dir")
                if out is not None and out != self.hydra_settings.get("run", {}).get("dir"):
                    folder = _set_output_dir(whole, "out")
                    if has_dir:  # `out` may refer to the output folder that it has just replaced
                        whole.out = escape(folder)
        return whole

    def resolve_hydra(self, key: str) -> Any:
        """Return the value of one of Hydra's own keys, such as `sweeper.params`."""
        whole = self.hydra_config
        with self.tree.explain_errors(), hydra_state(whole):
            value = OmegaConf.select(whole.hydra, key, throw_on_missing=True)
            return (
                OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            )

    def _explain(self, problem: ErrorDetails) -> InputError:
        """Describe a validation error, and name the file of the user's tree that states the key."""
        key = ".".join(map(str, problem["loc"]))
        stating = [
            part.name
            for part in self.parts
            if any(f"{name}.".startswith(f"{key}.") for name, _ in flatten(part.values))
        ]
        is_in_tree = self.tree.folders and stating and stating[-1] not in self.tree.layers
        return InputError((f"{stating[-1]}.yaml: " if is_in_tree else "") + _explain_error(problem))

    def _require_option_was_read(self, kind: str) -> None:
        """Raise if an interpolation names a model for which the user has a file."""
        stated = self.stated.get("model")
        is_late = isinstance(stated, dict) and "${" in str(stated.get("kind"))
        if is_late and kind in self.tree.composer.list_options("model"):
            raise InputError(
                f"An interpolation cannot choose model/{kind}.yaml, since files are read before it "
                f"is resolved. Write model={kind}."
            )

    def _with_defaults(self) -> DictConfig:
        stated = self.stated
        model, task = stated.get("model"), stated.get("task", default_values()["task"])
        if isinstance(model, dict) and model.get("kind") in list_built_in_models(str(task)):
            built_in = load_built_in_model(str(task), model["kind"]).model_dump(by_alias=True)
            stated = merge({"model": built_in}, stated)
        with self.tree.explain_errors():
            return OmegaConf.create(merge(default_values(), stated))

    def _find_folder_setting(self) -> Any:
        """Return the last of `out` and `hydra.run.dir`, or for a sweep `hydra.sweep.dir`."""
        name = "hydra.sweep.dir" if self._multirun else "hydra.run.dir"
        found = [v for part in self.parts for k, v in flatten(part.values) if k in ("out", name)]
        return found[-1] if found else None

    def _is_in_words(self, key: str) -> bool:
        return any(word.lstrip("+").startswith((f"{key}=", f"{key}.")) for word in self._words)


def compose_changes(layers: Sequence[Layer]) -> Layer:
    """Return what `layers` change in a stored run's config, for `apply_overrides`.

    The primary config describes new runs, so only its `tracking` counts.
    """
    composition = Composition(layers, skip_missing=True)
    flags = [{key: value for key, value in x.items() if key in FLAGS} for x in layers]
    usual = ConfigSources(flags, skip_missing=True).expand()[0] if any(flags) else []
    own = [part for part in composition.parts if part.name in composition.tree.layers]
    chosen = {
        f"{group.rpartition(' ')[2].lstrip('/')}/{option}"
        for entry in (entry for part in own for entry in part.defaults if isinstance(entry, dict))
        for group, option in entry.items()
    }
    skipped = {part.name for part in usual} - composition.tree.layers.keys() - chosen
    stated = composition.tree.composer.merge(
        [p for p in composition.parts if p.name not in skipped]
    )
    _complete_model(stated, None)
    taken = ["tracking", *(["out"] if "dir" in stated.pop("hydra", {}).get("run", {}) else [])]
    stated |= {key: composition.stated[key] for key in taken if key in composition.stated}
    stated = escape(composition.resolve(composition.without_helpers(stated)))
    for word in (word for x in layers if isinstance(x, Arguments) for word in x.deletions):
        key = word[1:].partition("=")[0]
        if not _has_default(key):
            raise InputError(f"{word} cannot restore a default of the stored run. {_suggest(key)}")
        stated = merge(parse_mapping({key: _look_up(default_values(), key)}), stated)
    return stated


def apply_overrides(config: Config, layer: Layer) -> Config:
    """Return `config` with the values in `layer` changed, and validated again."""
    changes = Composition([layer]).resolved() if "${" in repr(layer) else normalise(layer)
    return validate(merge(config.model_dump(by_alias=True), changes))


def list_trainable_models(task: str) -> list[str]:
    """Return the names of a task's built-in models that need no download and no server."""
    models = {kind: load_built_in_model(task, kind) for kind in list_built_in_models(task)}
    return [kind for kind, model in models.items() if model.target and model.name is None]


def load_built_in_model(task: str, kind: str) -> ModelSettings:
    """Read a built-in model's settings from `conf/model/TASK/KIND.yaml`."""
    if task not in (folder.name for folder in (CONF / "model").iterdir()):
        raise InputError(f"task={task} has no built-in models. Check it, or remove model={kind}.")
    if kind not in (options := list_built_in_models(task)):
        raise InputError(f"There is no model={kind}. {suggest_name(kind, options)}")
    file = parse_file(CONF / "model" / task / f"{kind}.yaml", "model")
    return ModelSettings.model_validate(file["model"])


def validate(values: Layer) -> Config:
    """Return `values` as a config, or raise an `InputError` that names the faulty key."""
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain_error(error.errors()[0])) from error


def escape(value: Any) -> Any:
    """Return `value` with its texts written so that OmegaConf finds no interpolation in them."""
    if isinstance(value, dict):
        return {key: escape(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [escape(inner) for inner in value]
    if value == "???":  # OmegaConf has no escape for its missing value
        return "${oc.select:_none_,'?'}??"
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _set_output_dir(whole: DictConfig, key: str) -> str:
    """Make the folder under `key` Hydra's output folder, and return it as it is stated."""
    with hydra_state(whole):
        folder = str(OmegaConf.select(whole, key))
    whole.hydra.runtime.output_dir = escape(str(Path(folder).absolute()))
    return folder


def _select(node: DictConfig, keys: Layer) -> Layer:
    """Resolve only the stated `keys`, so that a default stays one and helpers may be unset."""
    selected = {}
    for key, stated in keys.items():
        value = node[key]
        if isinstance(stated, dict):
            value = _select(value, stated)
        elif OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        selected[key] = value
    return selected


def _is_referred_to(key: str, text: str) -> bool:
    """Return whether an interpolation in `text` names a top-level key."""
    reference = rf"\$\{{\s*(?:oc\.[\w.]+:\s*)?\.*{re.escape(key)}[.,}}\[ ]"
    return re.search(reference, text) is not None


def _has_default(key: str) -> bool:
    return any(f"{known}.".startswith(f"{key}.") for known, _ in all_keys())


def _look_up(values: Any, key: str) -> Any:
    for name in key.split("."):
        values = values[name]
    return values


def _suggest(key: str) -> str:
    return suggest_name(key, [known for known, _ in all_keys()])


def _complete_model(stated: Layer, option: str | None) -> None:
    """Give the model its `kind`. A user's file with a built-in model's name adjusts that model."""
    model = stated.get("model")
    if isinstance(model, dict):
        is_built_in = option is not None and any(CONF.glob(f"model/*/{Path(option).name}.yaml"))
        if is_built_in and not model.keys() & MODEL_CHOICES:
            model["kind"] = option
        stated["model"] = _move_arguments_to_params(model)


def _move_arguments_to_params(model: Layer) -> Layer:
    """Move unknown keys beside a `_target_` into `params`.

    Hydra's users are used to writing an estimator's arguments there.
    """
    if model.get("_target_") is None:
        return model
    arguments = {key: value for key, value in model.items() if key not in MODEL_FIELDS}
    kept = {key: value for key, value in model.items() if key in MODEL_FIELDS}
    return merge({"params": arguments}, kept | {"kind": "custom"})


def _explain_error(problem: ErrorDetails) -> str:
    """Describe a validation error in one line, with the nearest known key."""
    known = [key for key, _ in all_keys()]
    location = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        value = problem["input"]
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            location += f".{name}"
        same_name = [key for key in known if key.endswith("." + location.rsplit(".", 1)[-1])]
        hint = f"Did you mean {same_name[0]!r}?" if len(same_name) == 1 else None
        hint = hint or suggest_name(location, known)
        if hint.startswith("Choose") and location.partition(".")[0] not in Config.model_fields:
            hint = f"testonce --keys lists all. Values of your own go under {HELPERS}."
        return f"There is no key {location}. {hint}"
    key = next((key for key in known if f"{location}.".startswith(f"{key}.")), location)
    if problem["type"] == "model_type" and key not in known:
        example = next(inner for inner in known if inner.startswith(f"{key}."))
        is_name = "." not in key and re.fullmatch(r"[\w-]+", str(problem["input"]))
        hint = " An option of your own needs --config-dir." if is_name else ""
        return f"{key} is a section: set one of its keys, such as {example}.{hint}"
    message = problem["msg"].removeprefix("Value error, ")
    got = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
    return f"{key}: {message[0].lower()}{message[1:]}{got}."
