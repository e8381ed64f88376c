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

OFFERS = "erf erfc tanh exp exp2 expm1 log log2 log1p sqrt sinh cosh atanh".split()  # noqa: SIM905

describe = cpus.libc


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    if (working := offers.working_format(function, fmt)).bits < 32:
        raise UnsupportedError(f"libm has no {working.name} functions, only float32 and float64.")
    offered = {}
    if function.base in OFFERS:
        symbol = function.base + ("f" if working.bits == 32 else "")
        routine = ctypes.CDLL(ctypes.util.find_library("m"))[symbol]
        offered[function.base] = scalars.looped(routine, 1, working, working)
    operator, notes = offers.Library("libm", offered, offers.on_host).express(function, fmt)
    used = {"libc": cpus.libc()}
    return Kernel(operator, RuntimeInfo(device_name=cpus.scalar(), notes=notes, versions=used))
