"""`python:FILE_OR_MODULE:NAME`: a callable from NumPy arrays to a NumPy array."""

import platform

import numpy as np

from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files import callables


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    runtime = RuntimeInfo(device_name=cpus.of_numpy(fmt), versions=versions("numpy"))
    return Kernel(
        callables.resolve(spec),
        runtime,
        offsets=True,
        views=True,
        in_place=signatures.declares(spec, "xy"),
    )


def describe() -> str:
    return f"Python {platform.python_version()}, NumPy {np.__version__}"
