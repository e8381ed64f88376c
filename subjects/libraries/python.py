"""`python:FILE_OR_MODULE:NAME`: a callable from NumPy arrays to a NumPy array."""

import platform

import numpy as np

from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files import callables
from ulpwatch.subjects.libraries import layouts, offers


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    runtime = RuntimeInfo(device_name=cpus.of_numpy(fmt), versions=versions("numpy"))
    operator = layouts.with_arguments(callables.resolve(spec), spec)
    kernel = Kernel(operator, runtime, offsets=True, views=True)
    return offers.own_callable(spec, function, fmt, kernel)


def describe() -> str:
    return f"Python {platform.python_version()}, NumPy {np.__version__}"
