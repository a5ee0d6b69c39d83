"""Tell the user's own modules from installed ones."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType


def is_user_module(module: ModuleType | None) -> bool:
    """Return whether a module is a source file outside the installed libraries."""
    file = getattr(module, "__file__", None)
    # torch.ops and its like give a bare name, which would resolve to the working directory.
    if file is None or not file.endswith(".py") or not Path(file).is_absolute():
        return False
    return _is_outside_libraries(file)


def names_user_module(name: str) -> bool:
    """Return whether this is the name of a script, or of an imported module of the user's."""
    if name.partition(".")[0] == "testonce":
        return False
    return name == "__main__" or is_user_module(sys.modules.get(name))


@cache
def _is_outside_libraries(file: str) -> bool:
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & {*path.parts}
    return not installed and not path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
