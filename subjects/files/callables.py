"""Finds a user's Python object by its file or module, and its name."""

import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import SubjectError
from ulpwatch.subjects.base import Spec


def resolve(spec: Spec, suits: Callable[[object], bool] = callable) -> Any:
    """The user's callable, or whatever else `suits` the adapter. A file is run for each case."""
    if spec.pickled:
        return pickle.loads(spec.pickled)
    found = _import(spec.source)
    *owners, last = spec.name.split(".")
    for owner in owners:
        if not hasattr(found, owner):
            raise spec.missing(name for name in dir(found) if not name.startswith("_"))
        found = getattr(found, owner)
    if not suits(target := getattr(found, last, None)):
        public = (name for name in dir(found) if not name.startswith("_"))
        error = spec.missing(name for name in public if suits(getattr(found, name, None)))
        kind = f"{spec.name} is of type {type(target).__name__}, so it cannot be called here."
        if type(target).__module__.startswith("triton."):
            kind += " Name the function that launches it, or write triton: for the kernel alone."
        elif callable(target):
            kind += " Write torch: for a function that launches a kernel."
        raise error if target is None else SubjectError(kind)
    return target


def _import(source: str) -> Any:
    """Load a file, which can import its siblings, or a module from the working directory on."""
    path = Path(source)
    if not path.is_absolute():
        sys.path.insert(0, str(Path.cwd()))
        with userfiles.without_bytecode():
            return import_module(source)
    if not path.is_file():
        raise SubjectError(f"There is no file {path}.")
    return userfiles.execute(path)
