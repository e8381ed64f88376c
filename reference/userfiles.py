"""Users' own files: running a Python one, hashing any, and writing one whole."""

import codecs
import errno
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import BinaryIO

from ulpwatch.reference.errors import SubjectError, file_errors

_RELATIVE = re.compile(rb"^[ \t]*from[ \t]+(\.+)[\w.]*[ \t]+import\b", re.MULTILINE)


def execute(path: Path) -> ModuleType:
    """Run the file as a module that can import its siblings, and the package that it is in."""
    refuse_utf16(path, content := path.read_bytes())
    root, package = package_of(path, content)
    name = ".".join([*package, f"ulpwatch_user_{path.stem}"])
    loader = SourceFileLoader(name, str(path))
    module_spec = spec_from_loader(name, loader)
    assert module_spec is not None
    module = sys.modules[name] = module_from_spec(module_spec)
    sys.path[:0] = [] if str(root) in sys.path else [str(root)]
    # Last, as a package's own `triton` or `math` must not hide the real one.
    sys.path += [] if str(path.parent) in sys.path else [str(path.parent)]
    with without_bytecode():
        loader.exec_module(module)
    return module


def package_of(path: Path, content: bytes) -> tuple[Path, tuple[str, ...]]:
    """The folder from which a Python file's package is imported, and the parts of its name.

    A folder needs no `__init__.py` if it lies in a package, or if a relative import reaches it.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 (it takes out `..`, and leaves links in)
    depth = max(map(len, _RELATIVE.findall(content)), default=0)
    for level, folder in enumerate(path.parents, 1):
        if not folder.name or "." in folder.name:
            depth = min(depth, level - 1)
            break
        if level <= depth + 2 and (folder / "__init__.py").is_file():
            depth = max(depth, level)
    return path.parents[depth], path.parent.relative_to(path.parents[depth]).parts


@contextmanager
def without_bytecode() -> Iterator[None]:
    """Write no .pyc. Python keys one by size and second, so it could hide a quick edit."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def refuse_utf16(path: Path, content: bytes) -> None:
    """Compilers would take each of its zero bytes for a mistake in the code."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SubjectError(f"{path} is saved as UTF-16. Save it as UTF-8.")


@contextmanager
def written_whole(path: Path, overwrite: bool = True) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if all of it could be written."""
    target = path.resolve()
    with file_errors(f"Cannot write {path}"):
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(errno.EEXIST, "")
        if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".ulpwatch-") as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def sha256(path: str | Path | None) -> str | None:
    """The hash of a file's content, or None where there is no such file."""
    try:
        with Path(path or "").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None
