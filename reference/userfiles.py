"""Users' own files: running a Python one, and the hash that a result keeps of any."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType


def execute(path: Path) -> ModuleType:
    """Run the file as a module that can import its siblings."""
    name, folder = f"ulpwatch_user_{path.stem}", str(path.parent)
    loader = SourceFileLoader(name, str(path))
    module_spec = spec_from_loader(name, loader)
    assert module_spec is not None
    module = sys.modules[name] = module_from_spec(module_spec)
    sys.path[:0] = [] if folder in sys.path else [folder]
    with without_bytecode():
        loader.exec_module(module)
    return module


@contextmanager
def without_bytecode() -> Iterator[None]:
    """Write no .pyc. Python keys one by size and second, so it could hide a quick edit."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def sha256(path: str | Path | None) -> str | None:
    """The hash of a file's content, or None where there is no such file."""
    try:
        with Path(path or "").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None
