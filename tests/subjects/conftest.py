"""Subjects loaded in this process, which is quicker than a worker where one fact is in question."""

import numpy as np
import pytest

from ulpwatch.reference import formats, rounded
from ulpwatch.reference.formats import widen
from ulpwatch.reference.functions import custom
from ulpwatch.subjects import registry


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes `text` to the subject's file, and gives its kernel."""
    monkeypatch.chdir(tmp_path)

    def loaded(
        typed, text=None, function="tanh", dtype="float32", flags=(), signature=None, **launch
    ):
        if text is not None:
            (tmp_path / typed.split(":")[1]).write_text(text)
        (spec,) = registry.configured([registry.parse(typed, "cpu")], flags, signature, **launch)
        return registry.adapter(spec.kind).load(
            spec, custom.lookup(function), formats.lookup(dtype)
        )

    return loaded


@pytest.fixture
def worst(load):
    """The largest error, in units of the dtype's epsilon, at an awkward length."""

    def measured(typed, text=None, function="tanh", dtype="float32", **options):
        kernel, fmt = load(typed, text, function, dtype, **options), formats.lookup(dtype)
        rng, names = np.random.default_rng(0), custom.lookup(function).arguments
        inputs = [fmt.narrow(fmt.round(rng.uniform(0.1, 0.9, 10_000 + 16))) for _ in names]
        expected, y = widen(rounded(function, dtype, *inputs)), kernel.from_host(*inputs)
        assert y.dtype == fmt.dtype
        return abs(widen(y) / expected - 1).max() * 2 ** (fmt.precision - 1)

    return measured
