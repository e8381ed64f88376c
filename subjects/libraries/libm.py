"""`libm`: the C library of this machine, called from a compiled loop."""

import ctypes
import ctypes.util

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.abi import scalars
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec
from ulpwatch.subjects.libraries import offers

OFFERS = {name: {32: f"{name}f", 64: name} for name in ("erf", "erfc", "tanh")}  # by bits

describe = cpus.libc


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    if fmt.bits < 32:
        raise UnsupportedError(f"libm has no {fmt.name} functions, only float32 and float64.")
    names, _ = offers.choose("libm", OFFERS, function)
    routine = ctypes.CDLL(ctypes.util.find_library("m"))[names[fmt.bits]]
    runtime = RuntimeInfo(device_name=cpus.scalar(), versions={"libc": cpus.libc()})
    return Kernel(scalars.looped(routine, function, fmt), runtime)
