"""The table of supported instructions, and the helpers that their rules share.

A rule is a pattern for an opcode, and a function from its groups to an Operation. An instruction
that no rule matches is refused.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir

Value = Any
WORD, LONG, DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOATS = {"f32": ir.FloatType(), "f64": DOUBLE}


class Operation(NamedTuple):
    """The types of the result and of the sources, and the IR from the sources to the result."""

    result: str
    sources: tuple[str, ...]
    emit: Callable[..., Value]


Rule = TypeVar("Rule", bound=Callable[..., Operation | None])
_RULES: list[tuple[re.Pattern[str], Callable[..., Operation | None]]] = []


def rule(pattern: str) -> Callable[[Rule], Rule]:
    """Register a rule for the opcodes that match. A dot in the pattern matches only a dot."""

    def register(make: Rule) -> Rule:
        _RULES.append((re.compile(pattern.replace(".", r"\.")), make))
        return make

    return register


def operation_of(opcode: str) -> Operation | None:
    for pattern, make in _RULES:
        if found := pattern.fullmatch(opcode):
            return make(*found.groups())
    return None


def width(kind: str) -> int:
    if kind.endswith("x2"):
        return 2 * width(kind[:-2])
    return {"pred": 1, "e4m3": 8, "e5m2": 8}.get(kind) or int(kind.lstrip("bsuf"))


def llvm_type(kind: str) -> Any:
    """The LLVM type for a PTX type. Narrow and packed floats stay integers; see `rounding`."""
    return _FLOATS.get(kind) or ir.IntType(width(kind))


def resize(builder: Any, value: Value, bits: int, signed: bool = False) -> Value:
    grow = builder.sext if signed else builder.zext
    return (grow if bits > value.type.width else builder.trunc)(value, ir.IntType(bits))


def intrinsic(builder: Any, name: str, *values: Value) -> Value:
    kind = values[0].type
    signature = ir.FunctionType(kind, [value.type for value in values])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature), values)


def unpack(builder: Any, value: Value, count: int) -> list[Value]:
    """The equal parts of an integer, the lowest first."""
    if count == 1:
        return [value]
    bits = value.type.width // count
    return [resize(builder, builder.lshr(value, value.type(k * bits)), bits) for k in range(count)]


def pack(builder: Any, parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    bits = parts[0].type.width
    whole = ir.IntType(bits * len(parts))(0)
    for k, part in enumerate(parts):
        piece = builder.shl(builder.zext(part, whole.type), whole.type(k * bits))
        whole = builder.or_(whole, piece)
    return whole


def lanewise(operation: Operation, packed: str | None) -> Operation:
    """With `packed`, the operation on both halves of each operand."""
    if not packed:
        return operation

    def emit(builder: Any, *values: Value) -> Value:
        lanes = zip(*(unpack(builder, value, 2) for value in values), strict=True)
        return pack(builder, [operation.emit(builder, *lane) for lane in lanes])

    return Operation(
        f"{operation.result}x2", tuple(f"{kind}x2" for kind in operation.sources), emit
    )
