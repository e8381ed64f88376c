"""`ulpwatch`: our own CUDA kernels."""

from functools import partial

from ulpwatch.kernels import arrays, catalogue, gpu, nvrtc
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import devices
from ulpwatch.subjects.base import Kernel, Spec, versions

describe = devices.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    program, index = catalogue.program(function.name, fmt), spec.gpu(gpu.count)
    used = {**versions("ulpwatch"), "nvrtc": nvrtc.version()}
    if index is not None:
        return Kernel(partial(gpu.run, program, index), devices.native(index, used))
    setting = devices.emulated(arrays.emulated(program), used)
    return Kernel(partial(arrays.emulate, program), setting, offsets=True)
