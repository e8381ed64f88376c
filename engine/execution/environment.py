"""What a run was measured on. It holds no host name, user name or path."""

import platform
from typing import Any

from llvmlite import binding

from ulpwatch.reference import sampling
from ulpwatch.subjects.base import versions

METHOD = 5
"""Raise it when the launch, the emulator, the probes or the judge may give other results."""
OUR_VERSIONS = {"standard_sweep_version": sampling.VERSION, "method_version": METHOD}
_PACKAGES = (
    *("ulpwatch", "mpmath", "numpy", "ml_dtypes", "numba", "llvmlite"),
    *("torch", "scipy", "cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cuda-nvcc"),
    *("jax", "onnxruntime", "triton", "wgpu"),
)


def describe() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": binding.get_host_cpu_name(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "python": platform.python_version(),
        **OUR_VERSIONS,
        "packages": versions(*_PACKAGES),
    }


def flat(described: dict[str, Any]) -> dict[str, Any]:
    """The description with its packages listed beside the other facts, and not nested."""
    groups = (v if isinstance(v, dict) else {name: v} for name, v in described.items())
    return {name: value for group in groups for name, value in group.items()}
