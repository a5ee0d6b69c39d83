"""Names that tell runs apart in MLflow."""

from pathlib import Path
from typing import Any

from testonce.config.compose import compose
from testonce.config.schema import Config
from testonce.stages.stored_config import storable
from testonce.tracking.keys import flattened, shapes_results

_MOST_SETTINGS = 3
_LONGEST_VALUE = 24
_ALREADY_NAMED = ("data.path", "data.loader", "data.name", "data.target", "model._target_")


def data_name(config: Config, source: str) -> str:
    return config.data.name or Path(source).name.split(".")[0]


def shortened(key: str, value: object) -> str:
    """MLflow's table shows few letters: `forest` for model=forest, `C=1` for model.params.C=1."""
    text = str(value).replace("'", "")
    if len(text) > _LONGEST_VALUE:
        text = f"…{text[1 - _LONGEST_VALUE :]}"
    if key == "model":
        return text
    return f"{key.removeprefix('model.params.').removesuffix('.kind')}={text}"


def own_settings(config: Config) -> str:
    """How the config differs from the defaults of its model, preset and experiment."""
    choices: dict[str, Any] = config.model_dump(include={"task", "experiment", "preset"})
    usual = dict(flattened(storable(compose([choices | {"model": {"kind": config.model.kind}}]))))
    own = {
        key: value
        for key, value in flattened(storable(config))
        if shapes_results(key) and not key.startswith(_ALREADY_NAMED) and usual.get(key) != value
    }
    # What is said of the data is mostly the same from run to run, so it comes last.
    keys = sorted(own, key=lambda key: (not key.startswith("model."), key.startswith("data.")))
    words = [shortened(key, own[key]) for key in keys[:_MOST_SETTINGS]]
    if rest := keys[_MOST_SETTINGS:]:
        words.append(f"+{len(rest)}")
    return " ".join(words)
