"""`ulpwatch`: our own CUDA kernels, on a GPU or emulated."""

from functools import partial

from ulpwatch.kernels import arrays, gpu, nvrtc
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import Kernel, Setting, Spec


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    index = spec.gpu(gpu.count)
    if index is None:
        arrays.emulated(function.name, fmt)  # compiled now, outside the timeout on a call
        return Kernel(partial(arrays.on_numpy, function.name), Setting(fidelity="exact"))
    setting = Setting(f"cuda:{index}", gpu.name_of(index))
    return Kernel(partial(gpu.run, function.name, fmt, index), setting)


def describe() -> str:
    where = gpu.name_of(0) if gpu.count() else "the CPU, emulated exactly (no GPU was found)"
    return f"NVRTC {nvrtc.version()} on {where}"
