"""Generate docs/reference/config.md from the config's schema."""

import json
import sys
from itertools import groupby

from pydantic.fields import FieldInfo

from testonce.config.keys import all_keys, task_restrictions
from testonce.tasks.registry import TASKS
from tools.key_descriptions import describe_keys

_INTRODUCTION = """\
# Configuration

<!-- Generated from the schema by `make docs`. -->

Settings come from `experiment`, `preset`, YAML files and `key=value` arguments; later ones win. No
key needs Hydra's `+`. `testonce --keys` lists them. [Hydra](../operations/hydra.md) covers config
groups of your own, and the keys under `hydra` and `vars`.

- A plain value under `model`, `split`, `validation` or `compute` selects that choice from `conf/`,
  in a file too: `model: forest`. A file can use dotted keys, such as `model.params.max_depth: 8`.
- A plain `false` under `preprocess` or an analysis switches it off.
- A task refuses a key that is only for other tasks.
- One model's parameters never carry over to another.
- Names, labels and reasons stay as typed: `no`, `007` and `1.10` need no quotes.
- `${...}` is OmegaConf's interpolation, as in `${oc.env:DATABASE_URL}`.
- A `_target_` imports and runs code, so read a config before you run it.
"""


def render_page() -> str:
    """Return the page as Markdown, with a table of keys for each section."""
    lines = [_INTRODUCTION]
    for section, keys in groupby(all_keys(), lambda item: item[0].rpartition(".")[0].split(".")[0]):
        lines += [f"## {section or 'Top level'}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{key}` | {_format_default(field)} | {_format_meaning(key)} |"
            for key, field in keys
        ]
        lines.append("")
    return "\n".join(lines)


def _format_default(field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    if default in (None, [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _format_meaning(key: str) -> str:
    meaning = describe_keys()[key].replace("|", "\\|")
    if key == "task":
        meaning += f" They are {', '.join(f'`{name}`' for name in TASKS)}."
    marks = [mark for marked, mark in task_restrictions() if f"{key}.".startswith(f"{marked}.")]
    # The last mark is the key's own, or else its nearest section's.
    return f"{meaning} *Only for {', '.join(marks[-1].tasks)}.*" if marks else meaning


if __name__ == "__main__":
    sys.stdout.buffer.write(render_page().encode())
