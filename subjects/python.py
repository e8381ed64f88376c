"""`python:FILE_OR_MODULE:NAME`: a callable from NumPy arrays to a NumPy array."""

import pickle
import platform
import sys
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

import numpy as np

from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import Kernel, Spec


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    return Kernel(resolve(spec))


def describe() -> str:
    return f"Python {platform.python_version()}, NumPy {np.__version__}"


@cache
def resolve(spec: Spec) -> Callable[..., Any]:
    """The user's callable."""
    found: Any = pickle.loads(spec.pickled) if spec.pickled else _import(spec.source)
    for part in () if spec.pickled else spec.name.split("."):
        if not hasattr(found, part):
            nearest = get_close_matches(part, dir(found), n=3)
            hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
            raise SubjectError(f"{spec.source} has no {spec.name!r}.{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise SubjectError(f"{spec.name} is a {type(found).__name__}, which cannot be called.")
    target: Callable[..., Any] = found
    return target


def _import(source: str) -> Any:
    """As Python would run it: a file sees its siblings, and a module the working directory."""
    path = Path(source)
    if not path.is_absolute():
        sys.path.insert(0, str(Path.cwd()))
        return import_module(source)
    if not path.is_file():
        raise SubjectError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True  # a stale .pyc, keyed by size and second, would hide an edit
    name = f"ulpwatch_subject_{path.stem}"
    loader = SourceFileLoader(name, source)
    module_spec = spec_from_loader(name, loader)
    assert module_spec is not None
    module = sys.modules[name] = module_from_spec(module_spec)
    loader.exec_module(module)
    return module
