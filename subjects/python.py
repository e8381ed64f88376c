"""`python:FILE_OR_MODULE:NAME`: a callable from NumPy arrays to a NumPy array."""

import pickle
import platform
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference import exact, userfiles
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, Setting, Spec, versions


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    setting = Setting(device_name=cpus.of_numpy(fmt), versions=versions("numpy"))
    return Kernel(resolve(spec), setting, offsets=True, views=True)


def describe() -> str:
    return f"Python {platform.python_version()}, NumPy {np.__version__}"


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
        kind = f"{spec.name} is a {type(target).__name__}, which cannot be called here."
        raise error if target is None else SubjectError(kind)
    return target


def _import(source: str) -> Any:
    """As Python would run it: a file sees its siblings, and a module the working directory."""
    path = Path(source)
    if not path.is_absolute():
        sys.path.insert(0, str(Path.cwd()))
        return import_module(source)
    if not path.is_file():
        raise SubjectError(f"There is no file {path}.")
    return userfiles.execute(path)


def is_forward_pass(run: Callable[..., NDArray[Any]], function: Function, fmt: Format) -> bool:
    """For a `_grad` function: whether the callable is nearer to the undifferentiated one."""
    if function.derivative_of is None:
        return False
    points = [0.0, 4.0, 8.0]
    y = widen(run(fmt.narrow(np.resize(points, 256)))).ravel()
    forward, gradient = (
        sum(abs(a - exact.evaluate(f, fmt, x).rounded) for x, a in zip(points, y, strict=False))
        for f in (function.derivative_of, function)
    )
    return bool(forward < gradient)


def choose(
    library: str,
    function: Function,
    operators: Mapping[str, Callable[..., Any]],
    composed: Mapping[str, tuple[str, Callable[..., Any]]],
) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """A library's way to compute the function, and what a reader should know about it."""
    if function.name in operators:
        return operators[function.name], ()
    if function.name not in composed:
        raise UnsupportedError(f"{library} has no {function.name}.")
    formula, operator = composed[function.name]
    return operator, (f"{library} has no one operator for this: it ran {formula}.",)
