"""`scipy`: the ufuncs of `scipy.special`."""

import scipy.special

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.libraries import offers

OFFERS = {name: name for name in ("erf", "erfc", "erfinv", "ndtr", "softplus")}
OFFERS["sigmoid"] = "expit"


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    ufunc = getattr(scipy.special, offers.choose("scipy.special", OFFERS, function)[0])
    if fmt.bits < 32:
        raise UnsupportedError(f"SciPy has no {fmt.name} functions: it would promote the input.")
    runtime = RuntimeInfo(device_name=cpus.scalar(), versions=versions("scipy"))
    return Kernel(ufunc, runtime, offsets=True, views=True)


def describe() -> str:
    return f"SciPy {scipy.__version__}"
