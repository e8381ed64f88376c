"""Tells whether a subject's Python can reach Triton, without running any of it."""

import pickletools
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ulpwatch.reference import cache
from ulpwatch.reference.errors import SubjectError
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.files import bundles

_IMPORT = re.compile(
    rb"^[ \t]*(?:from[ \t]+triton\b|(?:from[ \t]+\S+[ \t]+)?import[ \t][\w \t,.]*\btriton\b)",
    re.MULTILINE,
)
_KERNEL = re.compile(rb"triton\.jit\b|from triton\S* import [\w, ]*\bjit\b")
_NEVER_READ = {*sys.stdlib_module_names, "torch", "triton", "numpy", "cloudpickle", "ulpwatch"}


class PythonSources(NamedTuple):
    """The subject's own files, and those of the packages that it imports."""

    own: dict[Path, bytes]
    packages: list[Path]
    names_triton: bool  # as a pickled callable may, which has no file

    @property
    def import_triton(self) -> bool:
        if find_spec("triton") is None:
            return False
        if self.names_triton or any(map(_IMPORT.search, self.own.values())):
            return True
        return any(b"triton" in text and _KERNEL.search(text) for text in map(_read, self.packages))

    @property
    def may_use_torch(self) -> bool:
        return bool(self.packages) or any(b"torch" in text for text in self.own.values())

    def cache_folder(self) -> Path:
        """Where Triton is to keep what it compiles from these very files.

        Its own keys miss some edits, such as to a constant that a kernel reads as `module.NAME`.
        """
        own = (f"{path.name} {content!r}" for path, content in sorted(self.own.items()))
        stats = ((path, path.stat()) for path in self.packages if path not in self.own)
        others = (f"{path} {stat.st_size} {stat.st_mtime_ns}" for path, stat in stats)
        return cache.directory() / "triton" / cache.digest(*own, *others)


def of(spec: Spec) -> PythonSources:
    own: dict[Path, bytes] = {}
    with suppress(SubjectError):  # loading it will say what is wrong
        own = bundles.of_subject(spec)
    names = [name for text in own.values() for name in _imported(text)]
    if spec.pickled:
        strings = (text for _, text, _ in pickletools.genops(spec.pickled) if isinstance(text, str))
        names += (text.partition(".")[0] for text in strings)
    elif not Path(spec.source).is_absolute():
        top, *below = spec.source.split(".")
        names.append(top)
        for path in _files(top):  # the module may only pass on another package's kernel
            if path.with_suffix("").parts[-len(below) - 1 :] == (top, *below):
                names += _imported(_read(path))
    packages = [path for name in sorted({*names}) for path in _files(name)]
    return PythonSources(own, packages, bool(spec.pickled) and "triton" in names)


def _imported(text: bytes) -> Iterator[str]:
    return (name.partition(".")[0] for level, name in bundles.imported_names(text) if not level)


def _files(package: str) -> list[Path]:
    """The Python files of a top-level package or module, wherever it is installed."""
    with suppress(ImportError, ValueError):
        if package.isidentifier() and package not in _NEVER_READ and (found := find_spec(package)):
            folders = map(Path, found.submodule_search_locations or ())
            paths = [path for folder in folders for path in folder.rglob("*.py")]
            return sorted(filter(Path.is_file, paths or [Path(found.origin or "")]))
    return []


def _read(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes() if path.suffix == ".py" else b""
    return b""
