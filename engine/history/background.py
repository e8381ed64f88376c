"""An indexer for the server. A long backlog goes to another process, and no page waits for it."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from ulpwatch.engine.history import database
from ulpwatch.engine.history.indexing import Indexer
from ulpwatch.engine.storage.store import Store
from ulpwatch.reference.errors import StoreError

_LONG = 100  # runs: about a second's work


class Background(Indexer):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._turn, self._total = threading.Lock(), 0
        self._process: subprocess.Popen[bytes] | None = None
        self._able = True

    def catch_up(self, patience: float) -> int:
        with self._turn:
            if self._process and self._process.poll() is None:
                with database.opened(self._store.root) as db:
                    (done,) = db.execute("SELECT count(*) FROM runs").fetchone()
                return max(abs(self._total - int(done)), 1)
            if self._process:
                self._able, self._process, self._seen = self._process.returncode == 0, None, None
            left = super().catch_up(0)
            if left > _LONG and self._able:
                self._total = len(self._store.ids())
                command = [sys.executable, "-P", "-m", __name__, str(self._store.root)]
                self._process = subprocess.Popen(command, start_new_session=True)
                return left
        return left and super().catch_up(patience)

    def close(self) -> None:
        with self._turn:
            self._able = False
            if self._process:
                self._process.kill()
                self._process.wait()
                self._process = None


if __name__ == "__main__":
    os.nice(10)
    parent, indexer = os.getppid(), Indexer(Store(Path(sys.argv[1])))
    try:
        while indexer.catch_up(1) and os.getppid() == parent:
            pass
    except StoreError as error:
        sys.exit(str(error))
