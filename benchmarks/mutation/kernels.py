"""Kernels for benchmarks/mutants.py, which changes one token at a time in one kernel's body."""

import triton
import triton.language as tl


@triton.jit
def masked(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n).to(tl.float32)
    u = 1.5957692 * (x + 0.044715 * x * x * x)
    tl.store(y_ptr + at, x / (1.0 + tl.exp(-u)), mask=at < n)


@triton.jit
def branching(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    x = tl.load(x_ptr + at, mask=inside).to(tl.float32)
    e = tl.exp(x)
    y = tl.where(x < -6.0, e - 0.5 * e * e, tl.log(1.0 + e))
    tl.store(y_ptr + at, tl.where(x > 20.0, x, y), mask=inside)
