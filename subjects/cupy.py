"""`cupy`: CuPy's own functions. They run on a GPU only."""

from importlib import import_module
from typing import Any

from numpy.typing import NDArray

from ulpwatch.kernels import gpu
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import Kernel, Setting, Spec

_SPECIAL = "cupyx.scipy.special"
UFUNCS = {name: (_SPECIAL, name) for name in ("erf", "erfc", "erfinv", "ndtr")}
UFUNCS |= {"sigmoid": (_SPECIAL, "expit"), "tanh": ("cupy", "tanh")}
_NO_GPU = "CuPy runs on a GPU only, and none is in use here."


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    index = spec.gpu(gpu.count)
    if index is None:
        raise UnsupportedError(_NO_GPU)
    if function.name not in UFUNCS:
        raise UnsupportedError(f"CuPy has no {function.name}.")
    import cupy

    module, name = UFUNCS[function.name]
    ufunc = getattr(import_module(module), name)
    if fmt.bits == 8 or f"{fmt.dtype.char}->{fmt.dtype.char}" not in ufunc.types:
        raise UnsupportedError(f"CuPy has no {fmt.name} {name}: it would promote the input.")

    def run(x: NDArray[Any]) -> Any:
        with cupy.cuda.Device(index):
            return ufunc(cupy.asarray(x)).get()

    versions = {"cupy": cupy.__version__}
    return Kernel(run, Setting(f"cuda:{index}", gpu.name_of(index), versions=versions))


def describe() -> str:
    if not gpu.count():
        raise UnsupportedError(_NO_GPU)
    return f"CuPy {import_module('cupy').__version__} on {gpu.name_of(0)}"
