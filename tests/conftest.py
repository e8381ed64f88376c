import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("ULPWATCH_CACHE", str(Path(__file__).parents[1] / "build" / "cache"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("ULPWATCH_STORE", str(tmp_path / "store"))
    return tmp_path / "store"
