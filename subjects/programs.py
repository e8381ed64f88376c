"""Any CUDA program as a subject: on a GPU where there is one, else emulated."""

from functools import partial

from ulpwatch.kernels import arrays, gpu, nvrtc
from ulpwatch.kernels.program import Program
from ulpwatch.subjects.base import Kernel, Setting, Spec


def load(spec: Spec, program: Program) -> Kernel:
    index = spec.gpu(gpu.count)
    if index is not None:
        return Kernel(
            partial(gpu.run, program, index), Setting(f"cuda:{index}", gpu.name_of(index))
        )
    assumed = tuple(each._asdict() for each in arrays.emulated(program).approximations)
    setting = Setting(fidelity="modelled" if assumed else "exact", approximations=assumed)
    return Kernel(partial(arrays.emulate, program), setting)


def describe() -> str:
    where = gpu.name_of(0) if gpu.count() else "the CPU, emulated (no GPU was found)"
    return f"NVRTC {nvrtc.version()} on {where}"
