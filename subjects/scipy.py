"""`scipy`: the ufuncs of `scipy.special`."""

from typing import Any

import scipy.special

from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, Setting, Spec, versions

_NAMES = {name: name for name in ("erf", "erfc", "erfinv", "ndtr", "softplus")} | {
    "sigmoid": "expit"
}


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    ufunc: Any = getattr(scipy.special, _NAMES.get(function.name, ""), None)
    if ufunc is None:
        raise UnsupportedError(f"scipy.special has no {function.name}.")
    if fmt.bits < 32:
        raise UnsupportedError(f"SciPy has no {fmt.name} functions: it would promote the input.")
    setting = Setting(device_name=cpus.scalar(), versions=versions("scipy"))
    return Kernel(ufunc, setting, offsets=True, views=True)


def describe() -> str:
    return f"SciPy {scipy.__version__}"
