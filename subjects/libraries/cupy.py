"""`cupy`: CuPy's own functions. They run on a GPU only."""

from importlib import import_module
from typing import Any

from ulpwatch.kernels import gpu
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import devices
from ulpwatch.subjects.base import Kernel, Spec
from ulpwatch.subjects.libraries import offers
from ulpwatch.subjects.memory import CudaMemory

_SPECIAL = "cupyx.scipy.special"
OFFERS = {name: (_SPECIAL, name) for name in ("erf", "erfc", "erfinv", "ndtr")}
OFFERS |= {"sigmoid": (_SPECIAL, "expit"), "tanh": ("cupy", "tanh")}
_NO_GPU = "CuPy runs on a GPU only, and none is in use here."


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    index = spec.gpu(gpu.count)
    if index is None:
        raise UnsupportedError(_NO_GPU)
    (module, name), _ = offers.choose("CuPy", OFFERS, function)
    ufunc = getattr(import_module(module), name)
    if fmt.bits == 8 or f"{fmt.dtype.char}->{fmt.dtype.char}" not in ufunc.types:
        raise UnsupportedError(f"CuPy has no {fmt.name} {name}: it would promote the input.")

    def run(bits: Any) -> Any:
        with bits.device:
            return ufunc(bits.view(fmt.dtype)).view(bits.dtype)

    runtime = devices.native(index, {"cupy": import_module("cupy").__version__})
    return Kernel(run, runtime, CudaMemory(index, fmt), offsets=True)


def describe() -> str:
    if not gpu.count():
        raise UnsupportedError(_NO_GPU)
    return f"CuPy {import_module('cupy').__version__} on {gpu.name_of(0)}"
