import os
from pathlib import Path

import pytest
from hypothesis import settings

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.subjects import registry

os.environ.setdefault("ULPWATCH_CACHE", str(Path(__file__).parents[1] / "build" / "cache"))
# The tests themselves fill the cores. Those about workers ask for more.
os.environ["ULPWATCH_WORKERS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("ULPWATCH_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def vulkan():
    try:
        registry.adapter("wgsl:").describe()
    except UnsupportedError as error:
        if not os.environ.get("CI"):
            pytest.skip(str(error))
