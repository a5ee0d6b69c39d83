"""Bundle the code that a frozen system needs: copy the user's own, and require packages."""

import shutil
import sys
from collections.abc import Collection
from importlib.metadata import packages_distributions, version
from pathlib import Path
from types import ModuleType

from testonce.utils.modules import is_user_module

_CORE_REQUIREMENTS = {
    "mlflow": "mlflow",
    "numpy": "numpy",
    "pandas": "pandas",
    "pyarrow": "pyarrow",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "skops": "skops",
}


def bundle_code(modules: Collection[str], folder: Path) -> list[str]:
    """Copy the user's modules, and those of theirs that they import. Return the requirements."""
    folder.mkdir(parents=True, exist_ok=True)
    packages, waiting = set(), {name.split(".")[0] for name in modules}
    seen = {"testonce", "__main__", *_CORE_REQUIREMENTS, *sys.stdlib_module_names}
    while waiting := waiting - seen:
        seen.add(top := waiting.pop())
        family = [m for name, m in list(sys.modules.items()) if name.split(".")[0] == top]
        own = [module for module in family if is_user_module(module)]
        if not own:
            packages.add(top)
        for module in own:
            _copy(module, folder)
            waiting |= {_defining_module(value).split(".")[0] for value in vars(module).values()}
    known = packages_distributions() if packages else {}
    names = {
        *_CORE_REQUIREMENTS.values(),
        *(name for top in packages for name in known.get(top, [])[:1]),
    }
    # A local version, as in torch's 2.9.0+cpu, is on no public index.
    return sorted(f"{name}=={version(name).partition('+')[0]}" for name in names)


def _copy(module: ModuleType, folder: Path) -> None:
    source, target = Path(module.__file__ or ""), folder.joinpath(*module.__name__.split("."))
    target = target / "__init__.py" if source.name == "__init__.py" else target.with_suffix(".py")
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _defining_module(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return name if isinstance(name, str) else "builtins"
