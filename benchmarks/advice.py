"""Tries advised tolerances, as pasted, on 10^7 fresh inputs each. Exits 1 if one does not hold.

Half of the inputs are spread evenly over the range, and half evenly over its representable values.
"""

import sys
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import ulpwatch
from ulpwatch.reference import formats, functions
from ulpwatch.subjects import registry

CHOICES = [
    ("torch", "gelu", "float32", -6, -3),
    ("torch", "gelu", "float32", -6, 6),
    ("torch", "gelu", "float32", -1, -0.5),
    ("torch", "gelu", "float64", -12, 4),
    ("torch", "gelu_tanh", "float32", -10, 10),
    ("torch", "gelu_grad", "float32", -4, 4),
    ("torch", "gelu_tanh_grad", "float64", -2, 0),
    ("torch", "add_gelu", "float32", -4, 4),
    ("torch", "erf", "bfloat16", -3, 3),
    ("torch", "erfinv", "float32", -1, 1),
    ("torch", "silu", "float32", -80, 80),
    ("torch", "softplus", "float64", -30, 30),
    ("jax", "gelu", "float32", -8, 8),
    ("jax", "erfc", "float32", 0, 11),
    ("onnxruntime", "gelu_tanh", "float32", -5, 5),
    ("onnxruntime", "sigmoid", "float32", -20, 20),
    ("scipy", "ndtr", "float64", -38, 8),
    ("libm", "erfc", "float64", 0.5, 26),
    ("cuda", "erfinv", "float32", 0, 0.999),
    ("ulpwatch", "gelu", "float64", -38, 6),
]
COUNT, BATCH = 10**7, 10**6


def failures(subject: str, name: str, dtype: str, low: float, high: float, snippet: str) -> int:
    function, fmt, spec = (
        functions.lookup(name),
        formats.lookup(dtype),
        registry.parse(subject, "cpu"),
    )
    kernel, random = registry.adapter(spec.kind).load(spec, function, fmt), np.random.default_rng()
    first, last = fmt.ordinals(fmt.round(np.array([low, high], float)))
    pasted: dict[str, Any] = {}
    exec(snippet, pasted)
    failed = 0
    for number in range(COUNT // BATCH):
        shape = (len(function.arguments), BATCH)
        even = fmt.ordinals(fmt.round(random.uniform(low, high, shape)))
        inputs = list(map(fmt.at, even if number % 2 else random.integers(first + 1, last, shape)))
        actual = torch.from_numpy(formats.widen(kernel.from_host(*inputs))).to(
            getattr(torch, dtype)
        )
        try:
            pasted["check"](*inputs, actual)
        except AssertionError as error:
            print(error)
            failed += 1
    return failed


def main() -> int:
    broken = 0
    for subject, name, dtype, low, high in CHOICES:
        with TemporaryDirectory() as store:
            run = ulpwatch.audit(subject, name, dtype, range=(low, high), device="cpu", store=store)
        advice: Any = run.results[0].tolerance
        broken += (failed := failures(subject, name, dtype, low, high, advice.snippet) > 0)
        print(
            f"{subject} {name} {dtype} {low}:{high}: rtol={advice.rtol:g} atol={advice.atol:g}, "
            f"from {advice.basis}: {'BROKEN' if failed else 'holds'}",
            flush=True,
        )
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
