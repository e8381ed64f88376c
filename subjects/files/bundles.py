"""The files that a subject needs on another machine: its own, and those that they name."""

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import SubjectError, file_errors
from ulpwatch.subjects.base import Spec

MOST_BYTES = 2**25
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def of_subject(spec: Spec) -> dict[Path, bytes]:
    start = absolute(spec.directory)
    folders = [absolute(start / flag[2:]) for flag in spec.flags if flag.startswith("-I")]
    if Path(spec.source).is_absolute():
        return gather([Path(spec.source)], folders)
    return gather(list(_modules(spec.source, start)) if spec.source else [], [start])


def identified(spec: Spec) -> Spec:
    """The subject with the hashes of its file, and of the files that it includes or imports."""
    others: list[bytes] = []
    with suppress(SubjectError):
        files = {} if spec.kind == "file:" else of_subject(spec)
        others = sorted(data for path, data in files.items() if path != absolute(spec.source))
    return replace(
        spec,
        source_sha256=userfiles.sha256(spec.source) if Path(spec.source).is_absolute() else None,
        includes_sha256=hashlib.sha256(b"\0".join(others)).hexdigest() if others else None,
    )


def require_utf8(spec: Spec) -> None:
    files: dict[Path, bytes] = {}
    with suppress(SubjectError):  # loading it will say what is wrong
        files = {} if spec.kind == "file:" else of_subject(spec)
    for path, content in files.items():
        userfiles.refuse_utf16(path, content)


def require_unchanged(spec: Spec) -> None:
    """Call it after reading a subject's files, so that no result has the hash of another text."""
    if (spec.source_sha256 or spec.includes_sha256) and identified(spec) != spec:
        raise SubjectError("Its files changed during the audit. Run it again.")


def absolute(path: str | Path) -> Path:
    """The absolute path, with `..` taken out and links left in."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def gather(firsts: list[Path], folders: list[Path]) -> dict[Path, bytes]:
    """Follows `#include` and `import` beside each file, in its package and in `folders` only."""
    found: dict[Path, bytes] = {}
    waiting, room = list(map(absolute, firsts)), MOST_BYTES
    starts, roots = [*waiting], [*(path.parent for path in waiting), *folders]
    while waiting:
        path = waiting.pop()
        if path in found or not os.path.isfile(path):  # noqa: PTH113 (never raises)
            continue
        with file_errors(f"Cannot read {path}", SubjectError):
            if (room := room - path.stat().st_size) < 0:
                raise SubjectError(f"Its files are too large to send: over {MOST_BYTES >> 20} MiB.")
            found[path] = path.read_bytes()
        if path.suffix == ".py":
            root, package = userfiles.package_of(path, found[path])
            roots += [] if root in roots or path not in starts else [root]
            waiting += _imports(path, found[path], roots, [*_modules(".".join(package), root)])
        else:
            names = map(os.fsdecode, _INCLUDE.findall(found[path]))
            waiting += (absolute(folder / n) for n in names for folder in (path.parent, *folders))
    return found


def _imports(path: Path, text: bytes, roots: list[Path], package: list[Path]) -> Iterator[Path]:
    """A relative import runs the `__init__.py` of each package above the file, too."""
    for level, name in imported_names(text):
        yield from (each for each in package if level and each.name == "__init__.py")
        for root in path.parents[level - 1 : level] if level else roots:
            yield from _modules(name, root)


@lru_cache(maxsize=1024)
def imported_names(text: bytes) -> list[tuple[int, str]]:
    """Each dotted name that a Python file imports, after the number of dots that lead it."""
    with suppress(SyntaxError, ValueError, RecursionError):  # running it will say what is wrong
        return [
            (
                getattr(node, "level", 0),
                f"{getattr(node, 'module', None) or ''}.{alias.name}".strip("."),
            )
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
    return []


def _modules(name: str, root: Path) -> Iterator[Path]:
    for part in name.split("."):
        root = root / part
        yield from (Path(f"{root}.py"), root / "__init__.py")
