"""Our kernels: which there are, and the program of each."""

from ulpwatch import kernels
from ulpwatch.kernels.program import Program
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format

NAMES = tuple(kernels.__all__)
GRADIENTS = {f"{add}{f}": f"{f}_grad" for f in ("gelu", "gelu_tanh") for add in ("", "add_")}


def program(name: str, fmt: Format) -> Program:
    if name not in NAMES:
        raise UnsupportedError(f"ulpwatch has no {name} kernel. It has: {', '.join(NAMES)}.")
    prologue = (
        "#include <ulpwatch/ulpwatch.cuh>\n"
        f"using Op = ulpwatch::ops::{name}<ulpwatch::detail::{fmt.name}>;\n"
        "using T = Op::Bits;"
    )
    return Program(fmt, prologue, "ulpwatch::detail::elementwise<Op>(x, x2, y, n, period);")
