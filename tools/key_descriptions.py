"""Read each config key's description from the docstring under its field.

pydantic can do this as it defines a class, but that would slow the start of every command.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from testonce.config.base import Settings
from testonce.config.schema import Config


@cache
def describe_keys(section: type[Settings] = Config, prefix: str = "") -> dict[str, str]:
    """Return one line for each key and section that has a docstring, by its dotted name."""
    docstrings: dict[str, str] = {}
    for owner in reversed(section.__mro__):
        if issubclass(owner, Settings):
            docstrings |= _read_docstrings(owner)
    described = {}
    for name, field in section.model_fields.items():
        key, inner = prefix + (field.alias or name), field.annotation
        if name in docstrings:
            described[key] = " ".join(docstrings[name].split())
        if isinstance(inner, type) and issubclass(inner, Settings):
            described |= describe_keys(inner, f"{key}.")
    return described


@cache
def _read_docstrings(section: type[Settings]) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = text
    return docstrings
