"""A kernel takes and gives arrays where they live. DLPack treats the CPU as it does a GPU."""

import jax
import numpy as np
import pytest
import torch

from tests.helpers import spelt
from ulpwatch.reference.formats import FORMATS


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_arrays_pass_between_libraries_without_a_copy(load, dtype):
    fmt, kernel = FORMATS[dtype], load("torch", dtype=dtype)
    x = fmt.narrow(np.arange(-64, 64) / 16)
    bits = jax.numpy.asarray(x.view(f"int{fmt.bits}"))
    there = kernel.memory.put(bits)
    assert (there.dtype, there.data_ptr()) == (getattr(torch, dtype), bits.unsafe_buffer_pointer())
    y = kernel.run(there)
    assert isinstance(y, torch.Tensor)
    assert spelt(kernel.memory.get(y)) == spelt(kernel.from_host(x))

    other = load("jax", dtype=dtype)
    again = other.run(other.memory.put(y.view(getattr(torch, f"int{fmt.bits}"))))
    assert isinstance(again, jax.Array)
    assert spelt(other.memory.get(again)) == spelt(other.from_host(kernel.from_host(x)))
