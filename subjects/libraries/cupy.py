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
from ulpwatch.subjects.libraries.numpy import offers_of
from ulpwatch.subjects.memory import CudaMemory

_SPECIAL = "erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri logit"
_NO_GPU = "CuPy runs on a GPU only, and none is in use here."


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    index = spec.gpu(gpu.count)
    if index is None:
        raise UnsupportedError(_NO_GPU)
    cupy, special = import_module("cupy"), import_module("cupyx.scipy.special")
    offered = offers_of(cupy) | {name: getattr(special, name) for name in _SPECIAL.split()}
    offered |= {"sigmoid": special.expit, "logsigmoid": special.log_expit}
    library = offers.Library("CuPy", offered, lambda x, out: x.astype(out.dtype))
    (operator, notes), out = library.express(function, fmt), function.output(fmt)
    if 8 in (fmt.bits, out.bits):
        raise UnsupportedError("CuPy has no fp8 type.")

    def run(*inputs: Any) -> Any:
        with inputs[0].device:
            y = operator(*(bits.view(fmt.dtype) for bits in inputs))
        if y.dtype != out.dtype:
            raise UnsupportedError(f"CuPy promotes {fmt.name} to {y.dtype} in {function.name}.")
        return y.view(f"uint{out.bits}")

    runtime = devices.native(index, {"cupy": cupy.__version__}).with_notes(*notes)
    return Kernel(run, runtime, CudaMemory(index, fmt, function.out), offsets=True)


def describe() -> str:
    if not gpu.count():
        raise UnsupportedError(_NO_GPU)
    return f"CuPy {import_module('cupy').__version__} on {gpu.name_of(0)}"
