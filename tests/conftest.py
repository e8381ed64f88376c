import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import ulpwatch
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


@pytest.fixture(scope="session")
def good_and_bad(tmp_path_factory):
    """Two runs of one kernel. The second is worse on [1, 2), with the same maximum."""
    folder, runs = tmp_path_factory.mktemp("pair"), []
    for factor in (1, 1.01):

        def kernel(x, factor=factor):
            y = (0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))).astype(x.dtype)
            return np.where((x >= 1) & (x < 2), y * x.dtype.type(factor), y)

        runs.append(ulpwatch.audit(kernel, "gelu_tanh", "float32", range="-8:8", store=folder))
    assert runs[0].results[0].max_ulp == runs[1].results[0].max_ulp
    return runs


@pytest.fixture
def vulkan():
    try:
        registry.adapter("wgsl:").describe()
    except UnsupportedError as error:
        if not os.environ.get("CI"):
            pytest.skip(str(error))
