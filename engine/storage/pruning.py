"""Deleting old runs. A store may share its folder with a user's files, which are never touched."""

import re
import shutil
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ulpwatch.engine.storage.store import DRAFT, ID, MARKER, TABLES, Store, new_id
from ulpwatch.reference.errors import StoreError, UsageError, file_errors

_OUR_FILES = {"manifest.json", *(f"{table}.parquet" for table in TABLES)}
_NAMED_DRAFTS = re.compile(rf"{DRAFT}(?:job-[0-9a-f]{{16}}|{ID.pattern})")
_DAY = 86_400  # seconds


def older(store: Store, days: float, keep: int) -> list[str]:
    """The runs that are older than this and not among the `keep` newest."""
    ours = [run_id for run_id in store.ids() if _is_run(store.root / "runs" / run_id)]
    # Format 1 had no marker. Its stores are known by their runs, or by the file that began them.
    ignored = store.root / ".gitignore"
    begun = (store.root / "runs").is_dir() and ignored.is_file() and ignored.read_bytes() == b"*\n"
    if store.root.exists() and not (ours or begun or (store.root / MARKER).is_file()):
        raise UsageError(f"{store.root} is not an ulpwatch store, so nothing was deleted.")
    border = new_id(datetime.now(UTC) - timedelta(days))
    return [run_id for run_id in ours[keep:] if run_id < border]


def delete(store: Store, ids: Sequence[str]) -> None:
    """Delete these runs, each at one stroke, and what a crash left in `tmp/` over a day ago."""
    drafts = store.root / "tmp"
    with file_errors(f"Cannot delete from the store {store.root}", StoreError):
        for run_id in ids:
            store.prepare()
            shutil.rmtree((store.root / "runs" / run_id).rename(drafts / f"{DRAFT}{run_id}"))
        for draft in drafts.glob("*"):
            if time.time() - draft.lstat().st_mtime > _DAY and _is_draft(draft):
                shutil.rmtree(draft, ignore_errors=True)


def _names(folder: Path) -> set[str]:
    return (
        {p.name for p in folder.iterdir()} if folder.is_dir() and not folder.is_symlink() else set()
    )


def _is_run(folder: Path) -> bool:
    """Whether it holds a run's files and no other. A damaged run may lack one or two."""
    names = _names(folder)
    return names <= _OUR_FILES and len(names) > len(_OUR_FILES) // 2


def _is_draft(folder: Path) -> bool:
    """A job's sources and a run being deleted go by their name, a new run by its files."""
    if _NAMED_DRAFTS.fullmatch(folder.name):
        return True
    if re.fullmatch(rf"{DRAFT}run-\w{{8}}", folder.name):
        return _names(folder) <= {"run"} and _names(folder / "run") <= _OUR_FILES
    of_format_1 = re.fullmatch(r"tmp\w{8}", folder.name) and _names(folder) == {"run"}
    return bool(of_format_1 and _is_run(folder / "run"))
