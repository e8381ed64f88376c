"""Where oracle tables and compiled code are kept between runs. All of it can be deleted."""

import ast
import hashlib
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, wraps
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

from filelock import FileLock

from ulpwatch.reference.errors import StoreError, file_errors

F = TypeVar("F", bound=Callable[..., Any])


def directory() -> Path:
    """`ULPWATCH_CACHE`, or `ulpwatch` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("ULPWATCH_CACHE") or Path(home) / "ulpwatch")
    with _using(path):
        path.mkdir(parents=True, exist_ok=True)
    return path


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@cache
def source_digest(*paths: Path) -> str:
    """A key that changes when any of these source files does."""
    return digest(*(path.read_text(encoding="utf-8") for path in paths))


@cache
def module_digest(name: str) -> str:
    """A key that changes with a loaded module, or with any of ours that it imports at its top."""
    names = [name]
    for each in names:
        names += [other for other in _imports(each) if other not in names]
    return source_digest(*(Path(sys.modules[each].__file__ or "") for each in names))


@cache
def _imports(name: str) -> list[str]:
    return [
        module if (module := f"{node.module}.{alias.name}") in sys.modules else str(node.module)
        for node in ast.parse(Path(sys.modules[name].__file__ or "").read_bytes()).body
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("ulpwatch")
        for alias in node.names
    ]


def value_digest(value: object, inside: tuple[object, ...] = ()) -> str:
    """A key that changes with a value, or with any code or constant that it can reach."""
    value = inspect.unwrap(value)  # type: ignore[arg-type]
    if any(value is each for each in inside):  # a function that calls itself
        return ""
    if isinstance(value, FunctionType):
        code = [value.__code__]
        for each in code:
            code += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        used = [value.__globals__.get(name) for each in code for name in each.co_names]
        closed = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *used, *closed]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, tuple):
        parts = list(value)
    else:
        return re.sub(r" at 0x\w+", "", repr(value))
    return digest(*(value_digest(part, (*inside, value)) for part in parts))


def cached_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """The bytes cached under `name`. One process makes them, and again if they are damaged."""
    path = directory() / name
    with _using(path.parent), FileLock(path.with_name(f"{name}.lock")):
        stored = path.read_bytes() if path.exists() else b""
        checksum, content = stored[:32], stored[32:]
        if checksum != hashlib.sha256(content).digest():
            content = make()
            path.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def on_disk(make: F) -> F:
    """Cache a fact about a definition, which is the first argument, unless it has no `key`."""

    @wraps(make)
    def cached(definition: Any, *arguments: object) -> Any:
        if not definition.key:
            return make(definition, *arguments)
        key = digest(module_digest(make.__module__), definition.key, repr(arguments))
        name = f"{make.__name__.strip('_')}-{key}"
        return pickle.loads(cached_bytes(name, lambda: pickle.dumps(make(definition, *arguments))))

    return cast(F, cached)


def _using(folder: Path) -> AbstractContextManager[None]:
    return file_errors(f"Set ULPWATCH_CACHE to another folder. Cannot use {folder}", StoreError)
