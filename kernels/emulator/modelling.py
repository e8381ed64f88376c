"""What the emulator can only estimate: approximate instructions, and multiply-adds left to ptxas.

An approximation is taken as correctly rounded, and a product that may be fused into a sum as
fused. A kernel with either has the fidelity `modelled`, and its results list what was assumed.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from ulpwatch.kernels.emulator import ptx
from ulpwatch.kernels.emulator.floats import floating
from ulpwatch.kernels.emulator.rules import (
    DOUBLE,
    LONG,
    Operation,
    Value,
    intrinsic,
    lanewise,
    width,
)
from ulpwatch.kernels.fidelity import Approximation

_SEED = ("none stated; it reads and writes 20 fraction bits", 2.0**-19)
_CIRCULAR = ("2^-20.5 absolute up to 2 pi, 2^-14.7 up to 100 pi, none beyond", 2.0**-14.7)
_BOUNDS = {
    "ex2.approx.f32": ("2 ULP from the correctly rounded result", 2.5 * 2.0**-23),
    "ex2.approx.f16": ("2^-9.9 relative", 2.0**-9.9),
    "ex2.approx.bf16": ("2^-7 relative", 2.0**-7),
    "lg2.approx.f32": ("2^-22, absolute in (0.5, 2) and relative elsewhere", 2.0**-22),
    "tanh.approx.f32": ("2^-11 relative", 2.0**-11),
    "tanh.approx.f16": ("2^-10.987 absolute", 2.0**-10.987),
    "tanh.approx.bf16": ("2^-8 absolute", 2.0**-8),
    "sin.approx.f32": _CIRCULAR,
    "cos.approx.f32": _CIRCULAR,
    "div.approx.f32": ("2 ULP, for a divisor from 2^-126 to 2^126", 2.0**-22),
    "div.full.f32": ("2 ULP", 2.0**-22),
    "rcp.approx.f32": ("1 ULP", 2.0**-23),
    "sqrt.approx.f32": ("2^-23 relative", 2.0**-23),
    "rsqrt.approx.f32": ("2^-22.9 relative", 2.0**-22.9),
    "rcp.approx.f64": _SEED,
    "rsqrt.approx.f64": _SEED,
}
_FUSABLE = re.compile(r"(mul|add|sub)((?:\.ftz)?(?:\.sat)?)\.(f32|f64|b?f16(?:x2)?)")
_CARRYING = ("mov", "neg", "abs", "selp", "prmt")  # ptxas can see a product through these


def _bound(opcode: str) -> tuple[str, float] | None:
    return _BOUNDS.get(opcode.replace(".ftz", "").removesuffix("x2"))


def _names(*operands: str) -> set[str]:
    return set(re.findall(r"[%\w$]+", " ".join(operands)))


def approximations(routines: list[ptx.Routine]) -> list[Approximation]:
    steps = [step for routine in routines for step in routine.instructions]
    opcodes = sorted({step.opcode for step in steps})
    found = [Approximation(opcode, *bound) for opcode in opcodes if (bound := _bound(opcode))]
    return found + [
        Approximation(f"mul.{kind} + add.{kind}", "ptxas may fuse them or not", 0.0)
        for kind in ("f16", "bf16", "f32", "f64")
        if _may_fuse(steps, kind)
    ]


def _may_fuse(steps: list[ptx.Instruction], kind: str) -> bool:
    """Whether an unrounded product can reach an unrounded sum. Where unsure, it says yes."""
    products: set[str] = set()
    addends: set[str] = set()
    for step in steps:
        if (found := _FUSABLE.fullmatch(step.opcode)) and found[3].removesuffix("x2") == kind:
            products |= _names(step.operands[0]) if found[1] == "mul" else set()
            addends |= _names(*step.operands[1:]) if found[1] != "mul" else set()
    links = []
    for step in steps:
        name, *modifiers = step.opcode.split(".")
        if name in _CARRYING:
            links.append((_names(*step.operands[1:]), _names(step.operands[0])))
        elif {"param", "local"} & set(modifiers):  # ptxas may inline the call or drop the store
            data = _names(step.operands[name == "st"])
            links.append((data, {"memory"}) if name == "st" else ({"memory"}, data))
    while fresh := {name for a, b in links if a & products for name in b} - products:
        products |= fresh
    return bool(products & addends)


def fused(routine: ptx.Routine) -> list[ptx.Statement]:
    """The routine's body, with each sum of an unrounded product turned into an `fma`."""
    steps = routine.instructions
    writes = Counter(name for step in steps for name in _names(*step.operands[:1]))
    products = {
        step.operands[0]: found[3]
        for step in steps
        if (found := _FUSABLE.fullmatch(step.opcode))
        and (found[1], "sat" in found[2], writes[step.operands[0]]) == ("mul", False, 1)
    }
    factors = [
        ptx.Variable("reg", f"{name}${part}", f"b{width(kind)}")
        for name, kind in products.items()
        for part in "abc"
    ]
    return [*factors, *(new for old in routine.body for new in _rewrite(old, products))]


def _rewrite(statement: ptx.Statement, products: dict[str, str]) -> Iterator[ptx.Statement]:
    found = isinstance(statement, ptx.Instruction) and _FUSABLE.fullmatch(statement.opcode)
    if not (found and isinstance(statement, ptx.Instruction)):
        yield statement
        return
    (name, modifiers, kind), (result, a, b) = found.groups(), statement.operands

    def step(opcode: str, *operands: str) -> ptx.Instruction:
        return ptx.Instruction(statement.guard, opcode, list(operands))

    move = f"mov.{kind}" if kind in ("f32", "f64") else f"mov.b{width(kind)}"
    sign, fma = f"neg.{kind}" if name == "sub" else move, f"fma.rn{modifiers}.{kind}"
    if name == "mul" and result in products:  # the factors' registers may change before the sum
        yield from (step(move, f"{result}$a", a), step(move, f"{result}$b", b))
    if name != "mul" and products.get(a) == kind:
        yield from (step(sign, f"{a}$c", b), step(fma, result, f"{a}$a", f"{a}$b", f"{a}$c"))
    elif name != "mul" and products.get(b) == kind:
        yield from (step(sign, f"{b}$c", f"{b}$a"), step(fma, result, f"{b}$c", f"{b}$b", a))
    else:
        yield statement


def operation_of(opcode: str) -> Operation | None:
    """An approximate instruction, worked out in float64 to 2^-29 of a float32's last place."""
    if not _bound(opcode):
        return None
    name, *_, last = opcode.split(".")
    kind, packed, _ = last.partition("x2")
    step = partial(_seed if kind == "f64" and "ftz" in opcode else _ideal, opcode)
    return lanewise(floating(kind, 2 if name == "div" else 1, opcode, step, "rn"), packed)


def _ideal(opcode: str, builder: Any, x: Value, *divisor: Value) -> Value:
    name = opcode.partition(".")[0]
    if name == "div":
        # div.approx multiplies by a reciprocal, which it flushes to zero past 2^126.
        limit = DOUBLE(2.0**126 if "approx" in opcode else 2.0**128)
        huge = builder.fcmp_ordered(">", intrinsic(builder, "fabs", *divisor), limit)
        nothing = builder.fmul(x, intrinsic(builder, "copysign", DOUBLE(0), *divisor))
        return builder.select(huge, nothing, builder.fdiv(x, *divisor))
    if name in ("rcp", "rsqrt"):
        return builder.fdiv(DOUBLE(1), intrinsic(builder, "sqrt", x) if name == "rsqrt" else x)
    if name == "ex2":
        return _power(builder, x)
    return intrinsic(builder, {"lg2": "log2"}.get(name, name), x)


def _power(builder: Any, x: Value) -> Value:
    """2^x by its series, to 2^-52. It is in most kernels, and a call would not vectorise."""
    for relation, bound in (("<", -300), (">", 300)):
        x = builder.select(builder.fcmp_ordered(relation, x, DOUBLE(bound)), DOUBLE(bound), x)
    shifted = builder.fadd(x, DOUBLE(1.5 * 2**52 + 1023))  # its low bits are the exponent field
    part = builder.fsub(x, builder.fsub(shifted, DOUBLE(1.5 * 2**52 + 1023)))
    terms = [DOUBLE(math.log(2) ** k / math.factorial(k)) for k in range(13)]
    while len(terms) > 1:  # by pairs, as Horner's rule would be one long wait
        pairs = zip(terms[1::2], terms[::2], strict=False)
        summed = [intrinsic(builder, "fmuladd", high, part, low) for high, low in pairs]
        terms, part = summed + terms[2 * len(summed) :], builder.fmul(part, part)
    scale = builder.shl(builder.bitcast(shifted, LONG), LONG(52))
    return builder.fmul(terms[0], builder.bitcast(scale, DOUBLE))


def _seed(opcode: str, builder: Any, x: Value) -> Value:
    def upper_word(value: Value, bias: int) -> Value:
        bits = builder.add(builder.bitcast(value, LONG), LONG(bias))
        return builder.bitcast(builder.and_(bits, LONG(-(2**32))), DOUBLE)

    y = upper_word(_ideal(opcode, builder, upper_word(x, 0)), 2**31)
    return builder.select(builder.fcmp_unordered("uno", x, x), x, y)
