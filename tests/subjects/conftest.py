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
        typed,
        text=None,
        function="tanh",
        dtype="float32",
        flags=(),
        signature=None,
        out=None,
        **launch,
    ):
        if text is not None:
            (tmp_path / typed.split(":")[1]).write_text(text)
        (spec,) = registry.configured([registry.parse(typed, "cpu")], flags, signature, **launch)
        fmt = formats.lookup(dtype)
        function = custom.lookup(function).writing(formats.optional(out), fmt)
        with np.errstate(all="ignore"):  # as in a worker
            return registry.adapter(spec.kind).load(spec, function, fmt)

    return loaded


@pytest.fixture
def worst(load):
    """The largest error, in units of the dtype's epsilon, at an awkward length."""

    def measured(typed, text=None, function="tanh", dtype="float32", floor=0, **options):
        kernel, fmt = load(typed, text, function, dtype, **options), formats.lookup(dtype)
        rng, names = np.random.default_rng(0), custom.lookup(function).arguments
        inputs = [fmt.narrow(fmt.round(rng.uniform(0.1, 0.9, 10_000 + 16))) for _ in names]
        out = formats.lookup(options.get("out") or dtype)
        expected, y = (
            widen(rounded(function, dtype, *inputs, out_dtype=out.name)),
            kernel.from_host(*inputs),
        )
        assert y.dtype == out.dtype
        return (abs(widen(y) - expected) / np.maximum(abs(expected), floor)).max() * 2 ** (
            out.precision - 1
        )

    return measured
