"""Where oracle tables and compiled code are kept between runs. All of it can be deleted."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock

from ulpwatch.reference.errors import StoreError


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


def remembered(name: str, make: Callable[[], bytes]) -> bytes:
    """The bytes kept under `name`, made by one process only. A damaged entry is made again."""
    path = directory() / name
    with _using(path.parent), FileLock(path.with_name(f"{name}.lock")):
        stored = path.read_bytes() if path.exists() else b""
        checksum, content = stored[:32], stored[32:]
        if checksum != hashlib.sha256(content).digest():
            content = make()
            path.write_bytes(hashlib.sha256(content).digest() + content)
    return content


@contextmanager
def _using(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot use {folder} as the cache: {error.strerror}. Set ULPWATCH_CACHE to a folder."
        ) from error
