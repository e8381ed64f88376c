"""`ulpwatch`: our own CUDA kernels."""

from functools import partial

from ulpwatch.kernels import arrays, catalogue, gpu, nvrtc
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import devices
from ulpwatch.subjects.base import Kernel, Spec, versions
from ulpwatch.subjects.memory import CudaMemory

describe = devices.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    if function.out:
        raise UnsupportedError("ulpwatch's kernels give their input's dtype only.")
    program, index = catalogue.program(function.name, fmt), spec.gpu(gpu.count)
    used = {**versions("ulpwatch"), "nvrtc": nvrtc.version()}
    if index is not None:
        runtime, memory = devices.native(index, used), CudaMemory(index, fmt)
        return Kernel(partial(gpu.run, program), runtime, memory, offsets=True)
    runtime = devices.emulated(arrays.emulated(program), used)
    return Kernel(partial(arrays.emulate, program), runtime, offsets=True)
