"""What the emulator can only estimate: approximate instructions, and multiply-adds left to ptxas.

An approximation is taken as correctly rounded, and a product that may be fused into a sum as
fused. A module with either has the fidelity `modelled`, and its results list what was assumed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from ulpwatch.kernels import ptx
from ulpwatch.kernels.instructions import Form, Value, intrinsic, llvm_type


class Approximation(NamedTuple):
    instruction: str
    bound: str  # as the PTX ISA gives it
    relative_error: float  # the same as a number; 0 where only a rounding is in question


_BOUNDS = {
    "ex2.f32": ("2 ULP from the correctly rounded result", 2.5 * 2.0**-23),
    "lg2.f32": ("2^-22, absolute in (0.5, 2) and relative elsewhere", 2.0**-22),
    "rcp.f32": ("1 ULP", 2.0**-23),
    "rsqrt.f32": ("2^-22.9 relative", 2.0**-22.9),
    "rcp.f64": ("none stated; it reads and writes 20 fraction bits", 2.0**-19),
}
_APPROXIMATE = re.compile(r"(ex2|lg2|rcp|rsqrt)\.approx(\.ftz)?\.(f32)|(rcp)\.approx(\.ftz)\.(f64)")
_FUSABLE = re.compile(r"(mul|add|sub)\.(f32|f64)")


def _approximate(opcode: str) -> tuple[str, bool, str] | None:
    found = _APPROXIMATE.fullmatch(opcode)
    name, flush, kind = found.groups()[:3] if found and found[1] else ("rcp", ".ftz", "f64")
    return (name, bool(flush), kind) if found else None


def _instructions(routine: ptx.Routine) -> list[ptx.Instruction]:
    return [statement for statement in routine.body if isinstance(statement, ptx.Instruction)]


def approximations(module: ptx.Module) -> list[Approximation]:
    opcodes = {
        each.opcode for routine in module.routines.values() for each in _instructions(routine)
    }
    found = [
        Approximation(opcode, *_BOUNDS[f"{parts[0]}.{parts[2]}"])
        for opcode in sorted(opcodes)
        if (parts := _approximate(opcode))
    ]
    # Even a pair that is not adjacent here may be once ptxas has moved code about.
    for kind in ("f32", "f64"):
        if f"mul.{kind}" in opcodes and opcodes & {f"add.{kind}", f"sub.{kind}"}:
            found.append(Approximation(f"mul.{kind} + add.{kind}", "ptxas may fuse them or not", 0))
    return found


def fused(routine: ptx.Routine) -> list[ptx.Statement]:
    """The body with each sum of such a product as an `fma`, and every rounding made explicit."""
    instructions = _instructions(routine)
    writes = Counter(
        name
        for each in instructions
        for name in re.findall(r"[%\w$]+", each.operands[0] if each.operands else "")
    )
    products = {
        each.operands[0]: each.opcode.removeprefix("mul.")
        for each in instructions
        if each.opcode in ("mul.f32", "mul.f64") and writes[each.operands[0]] == 1
    }
    factors = [
        ptx.Variable("reg", f"{name}${part}", int(kind[1:]), 1, b"")
        for name, kind in products.items()
        for part in "abc"
    ]
    return [*factors, *(new for old in routine.body for new in _rewrite(old, products))]


def _rewrite(statement: ptx.Statement, products: dict[str, str]) -> Iterator[ptx.Statement]:
    found = isinstance(statement, ptx.Instruction) and _FUSABLE.fullmatch(statement.opcode)
    if not (found and isinstance(statement, ptx.Instruction)):
        yield statement
        return
    (name, kind), (result, a, b) = found.groups(), statement.operands

    def step(opcode: str, *operands: str) -> ptx.Instruction:
        return ptx.Instruction(statement.guard, f"{opcode}.{kind}", list(operands))

    if name == "mul" and result in products:  # the factors' registers may change before the sum
        yield from (step("mov", f"{result}$a", a), step("mov", f"{result}$b", b))
    sign = "neg" if name == "sub" else "mov"
    if name != "mul" and a in products:
        yield from (step(sign, f"{a}$c", b), step("fma.rn", result, f"{a}$a", f"{a}$b", f"{a}$c"))
    elif name != "mul" and b in products:
        yield from (step(sign, f"{b}$c", f"{b}$a"), step("fma.rn", result, f"{b}$c", f"{b}$b", a))
    else:
        yield step(f"{name}.rn", result, a, b)


def form_of(opcode: str) -> Form | None:
    parts = _approximate(opcode)
    return parts and Form(parts[2], (parts[2],), partial(_emit, *parts))


def _emit(name: str, flush: bool, kind: str, builder: Any, a: Value) -> Value:
    """Worked out in float64, whose own error is 2^-29 of a float32's last place."""
    double = ir.DoubleType()
    x = _flushed(builder, kind, a) if flush else a
    x = builder.fpext(x, double) if kind == "f32" else _upper_word(builder, x, 0)
    if name in ("ex2", "lg2"):
        y = intrinsic(builder, {"ex2": "exp2", "lg2": "log2"}[name], x)
    else:
        y = builder.fdiv(double(1), intrinsic(builder, "sqrt", x) if name == "rsqrt" else x)
    y = builder.fptrunc(y, a.type) if kind == "f32" else _upper_word(builder, y, 2**31)
    return _flushed(builder, kind, y) if flush else y


def _upper_word(builder: Any, value: Value, bias: int) -> Value:
    long = ir.IntType(64)
    bits = builder.and_(builder.add(builder.bitcast(value, long), long(bias)), long(-(2**32)))
    return builder.bitcast(bits, value.type)


def _flushed(builder: Any, kind: str, value: Value) -> Value:
    least_normal = llvm_type(kind)(2.0**-126 if kind == "f32" else 2.0**-1022)
    tiny = builder.fcmp_ordered("<", intrinsic(builder, "fabs", value), least_normal)
    return builder.select(tiny, intrinsic(builder, "copysign", value.type(0), value), value)
