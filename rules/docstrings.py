"""The docstring under a model's field is its description, in the references and the console's forms."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import TypeVar

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)


def documented(model: type[Model]) -> type[Model]:
    """The model, with its fields' descriptions filled in.

    pydantic's `use_attribute_docstrings` would parse the source at import, and so at the start of every command.
    """
    ours = [base for base in reversed(model.__mro__) if not base.__module__.startswith(("pydantic", "builtins"))]
    texts = {name: text for base in ours for name, text in _docstrings(base.__module__).get(base.__name__, {}).items()}
    for name, field in model.model_fields.items():
        field.description = texts.get(name, field.description)
    return model


@cache
def _docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class, and then by field."""
    found: dict[str, dict[str, str]] = {}
    for owner in ast.parse(inspect.getsource(sys.modules[module])).body:
        for pair in pairwise(owner.body) if isinstance(owner, ast.ClassDef) else ():
            match owner, pair:
                case ast.ClassDef(name), (ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text)))):
                    found.setdefault(name, {})[field] = inspect.cleandoc(text)
    return found
