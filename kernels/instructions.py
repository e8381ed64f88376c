"""The supported PTX instructions that compute, as LLVM IR.

Each has one result that the PTX ISA and IEEE 754 define, NaN payloads apart. A form that is
listed neither here nor in `modelling` is refused.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

Value = Any
_FLOATS = {"f32": ir.FloatType(), "f64": ir.DoubleType()}


def width(kind: str) -> int:
    return 1 if kind == "pred" else int(kind.lstrip("bsuf"))


def llvm_type(kind: str) -> Any:
    return _FLOATS.get(kind) or ir.IntType(width(kind))


def resize(builder: Any, value: Value, bits: int, signed: bool = False) -> Value:
    grow = builder.sext if signed else builder.zext
    return (grow if bits > value.type.width else builder.trunc)(value, ir.IntType(bits))


class Form(NamedTuple):
    """The types of the result and of the sources, and the IR from the sources to the result."""

    result: str
    sources: tuple[str, ...]
    emit: Callable[..., Value]


_RULES: list[tuple[re.Pattern[str], Callable[..., Form]]] = []
_INT, _BITS, _FLOAT = r"([su](?:16|32|64))", r"(b(?:16|32|64))", r"(f32|f64)"


def form_of(opcode: str) -> Form | None:
    for pattern, rule in _RULES:
        if found := pattern.fullmatch(opcode):
            return rule(*found.groups())
    return None


def _rule(pattern: str) -> Callable[[Callable[..., Form]], Callable[..., Form]]:
    def register(rule: Callable[..., Form]) -> Callable[..., Form]:
        _RULES.append((re.compile(pattern.replace(".", r"\.")), rule))
        return rule

    return register


def intrinsic(builder: Any, name: str, *values: Value) -> Value:
    kind = values[0].type
    signature = ir.FunctionType(kind, [value.type for value in values])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature), values)


def _compare(builder: Any, kind: str, relation: str, a: Value, b: Value) -> Value:
    return (builder.icmp_signed if kind[0] == "s" else builder.icmp_unsigned)(relation, a, b)


@_rule(rf"(add|sub|mul|div).rn.{_FLOAT}")
def _float_arithmetic(name: str, kind: str) -> Form:
    return Form(kind, (kind, kind), lambda builder, a, b: getattr(builder, f"f{name}")(a, b))


@_rule(rf"(fma.rn|abs|min.NaN).{_FLOAT}")
def _float_intrinsic(name: str, kind: str) -> Form:
    callee, count = {"fma.rn": ("fma", 3), "abs": ("fabs", 1), "min.NaN": ("minimum", 2)}[name]
    return Form(kind, (kind,) * count, lambda builder, *values: intrinsic(builder, callee, *values))


@_rule(rf"sqrt.rn.{_FLOAT}")
def _square_root(kind: str) -> Form:
    return Form(kind, (kind,), lambda builder, a: intrinsic(builder, "sqrt", a))


@_rule(rf"copysign.{_FLOAT}")
def _copy_sign(kind: str) -> Form:
    return Form(kind, (kind, kind), lambda ir, sign, size: intrinsic(ir, "copysign", size, sign))


@_rule(r"cvt.(rni|rzi).(f32).f32")
@_rule(r"cvt.(rni|rzi).(f64).f64")
def _round_to_whole(mode: str, kind: str) -> Form:
    return Form(kind, (kind,), lambda ir, a: intrinsic(ir, "rint" if mode == "rni" else "trunc", a))


@_rule(r"neg.([sf](?:32|64)|s16)")
def _negate(kind: str) -> Form:
    return Form(kind, (kind,), lambda builder, a: (builder.fneg if "f" in kind else builder.neg)(a))


@_rule(rf"(add|sub).{_INT}")
@_rule(r"(and|or|xor).(b16|b32|b64|pred)")
def _wrapping(name: str, kind: str) -> Form:
    method = f"{name}_" if name in ("and", "or") else name
    return Form(kind, (kind, kind), lambda builder, a, b: getattr(builder, method)(a, b))


@_rule(r"not.(b16|b32|b64|pred)")
def _not(kind: str) -> Form:
    return Form(kind, (kind,), lambda builder, a: builder.not_(a))


@_rule(rf"(mul|mad).(lo|hi|wide).{_INT}")
def _multiply(name: str, part: str, kind: str) -> Form:
    bits = width(kind)
    result = f"{kind[0]}{2 * bits}" if part == "wide" else kind

    def emit(builder: Any, a: Value, b: Value, *addend: Value) -> Value:
        product = builder.mul(*(resize(builder, v, 2 * bits, kind[0] == "s") for v in (a, b)))
        if part == "hi":
            product = builder.lshr(product, product.type(bits))
        product = resize(builder, product, width(result))
        return builder.add(product, *addend) if addend else product

    return Form(result, (kind, kind, result)[: 3 if name == "mad" else 2], emit)


@_rule(r"(div|rem).(u32|u64)")
def _divide(name: str, kind: str) -> Form:
    def emit(builder: Any, a: Value, b: Value) -> Value:
        # By zero a GPU gives an unspecified value and goes on; a CPU would stop the process.
        return getattr(builder, f"u{name}")(a, intrinsic(builder, "umax", b, b.type(1)))

    return Form(kind, (kind, kind), emit)


@_rule(rf"(min|max).{_INT}")
def _extreme(name: str, kind: str) -> Form:
    return Form(kind, (kind, kind), lambda builder, a, b: intrinsic(builder, kind[0] + name, a, b))


def _shifted(builder: Any, direction: str, value: Value, count: Value) -> Value:
    """A count past the width shifts everything out; in LLVM it would be undefined."""
    bits = value.type.width
    most = resize(builder, intrinsic(builder, "umin", count, count.type(bits - 1)), bits)
    result = getattr(builder, direction)(value, most)
    if direction == "ashr":
        return result
    return builder.select(
        builder.icmp_unsigned("<", count, count.type(bits)), result, value.type(0)
    )


@_rule(r"(shl|shr).([bsu](?:16|32|64))")
def _shift(name: str, kind: str) -> Form:
    direction = "shl" if name == "shl" else "ashr" if kind[0] == "s" else "lshr"
    return Form(kind, (kind, "u32"), lambda builder, a, n: _shifted(builder, direction, a, n))


def _field_mask(builder: Any, kind: Any, length: Value) -> Value:
    return builder.not_(_shifted(builder, "shl", kind(-1), builder.and_(length, length.type(255))))


@_rule(r"bfe.(u32|u64)")
def _extract_field(kind: str) -> Form:
    def emit(builder: Any, a: Value, start: Value, length: Value) -> Value:
        moved = _shifted(builder, "lshr", a, builder.and_(start, start.type(255)))
        return builder.and_(moved, _field_mask(builder, a.type, length))

    return Form(kind, (kind, "u32", "u32"), emit)


@_rule(r"bfi.(b32|b64)")
def _insert_field(kind: str) -> Form:
    def emit(builder: Any, field: Value, base: Value, start: Value, length: Value) -> Value:
        mask, moved = (
            _shifted(builder, "shl", value, builder.and_(start, start.type(255)))
            for value in (_field_mask(builder, base.type, length), field)
        )
        return builder.or_(builder.and_(moved, mask), builder.and_(base, builder.not_(mask)))

    return Form(kind, (kind, kind, "u32", "u32"), emit)


@_rule(r"prmt.b32")
def _permute() -> Form:
    def emit(builder: Any, a: Value, b: Value, selectors: Value) -> Value:
        word, long = a.type, ir.IntType(64)
        source = builder.or_(builder.zext(a, long), builder.shl(builder.zext(b, long), long(32)))
        result = word(0)
        for place in range(4):
            selector = builder.lshr(selectors, word(4 * place))
            offset = builder.zext(builder.shl(builder.and_(selector, word(7)), word(3)), long)
            byte = builder.trunc(builder.lshr(source, offset), ir.IntType(8))
            spread_sign = builder.trunc(builder.lshr(selector, word(3)), ir.IntType(1))
            byte = builder.select(spread_sign, builder.ashr(byte, byte.type(7)), byte)
            result = builder.or_(result, builder.shl(builder.zext(byte, word), word(8 * place)))
        return result

    return Form("b32", ("b32",) * 3, emit)


@_rule(r"selp.([bsu](?:16|32|64)|f32|f64)")
def _select(kind: str) -> Form:
    return Form(kind, (kind, kind, "pred"), lambda builder, a, b, p: builder.select(p, a, b))


_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@_rule(rf"setp.(eq|ne|lt|le|gt|ge).{_INT}")
@_rule(rf"setp.(eq|ne).{_BITS}")
def _compare_integers(name: str, kind: str) -> Form:
    return Form("pred", (kind, kind), lambda ir, a, b: _compare(ir, kind, _RELATIONS[name], a, b))


@_rule(rf"setp.((?:eq|ne|lt|le|gt|ge)u?|num|nan).{_FLOAT}")
def _compare_floats(name: str, kind: str) -> Form:
    relation = {"num": "ord", "nan": "uno"}.get(name) or _RELATIONS[name[:2]]
    method = "fcmp_unordered" if name.endswith("u") else "fcmp_ordered"
    return Form(
        "pred", (kind, kind), lambda builder, a, b: getattr(builder, method)(relation, a, b)
    )


@_rule(r"cvt.([su](?:8|16|32|64)).([su](?:8|16|32|64))")
def _convert_integer(result: str, kind: str) -> Form:
    return Form(result, (kind,), lambda ir, a: resize(ir, a, width(result), kind[0] == "s"))


@_rule(r"cvt.(f64).(f32)")
@_rule(r"cvt.rn.(f32).(f64)")
@_rule(rf"cvt.rn.{_FLOAT}.{_INT}")
def _convert_to_float(result: str, kind: str) -> Form:
    between_floats = "fpext" if width(result) > width(kind) else "fptrunc"
    method = {"s": "sitofp", "u": "uitofp", "f": between_floats}[kind[0]]
    return Form(result, (kind,), lambda builder, a: getattr(builder, method)(a, llvm_type(result)))


# float16 is converted with integer steps. LLVM's own conversions can become calls into a compiler
# runtime that is not loaded, and an unresolved symbol crashes the process.
@_rule(r"cvt.f32.f16")
def _convert_from_float16() -> Form:
    def emit(builder: Any, a: Value) -> Value:
        word, single = ir.IntType(32), ir.FloatType()
        bits = builder.zext(a, word)
        size = builder.and_(bits, word(0x7FFF))
        special = builder.icmp_unsigned(">=", size, word(0x7C00))
        rebias = builder.select(special, word(224 << 23), word(112 << 23))
        normal = builder.add(builder.shl(size, word(13)), rebias)
        small = builder.bitcast(builder.fmul(builder.sitofp(size, single), single(2.0**-24)), word)
        result = builder.select(builder.icmp_unsigned("<", size, word(0x400)), small, normal)
        return builder.or_(result, builder.shl(builder.xor(bits, size), word(16)))

    return Form("b32", ("b16",), emit)


@_rule(r"cvt.rn.f16.f32")
def _convert_to_float16() -> Form:
    def emit(builder: Any, bits: Value) -> Value:
        word, single = bits.type, ir.FloatType()
        size = builder.and_(bits, word(0x7FFFFFFF))
        rounded = _rounded_shift(builder, builder.sub(size, word(112 << 23)), 13)
        normal = intrinsic(builder, "umin", rounded, word(0x7C00))
        # The last place of 1/2 in float32 is float16's least subnormal, so this addition rounds.
        shifted = builder.bitcast(builder.fadd(builder.bitcast(size, single), single(0.5)), word)
        small = builder.sub(shifted, word(126 << 23))
        result = builder.select(builder.icmp_unsigned("<", size, word(113 << 23)), small, normal)
        result = builder.or_(result, builder.lshr(builder.xor(bits, size), word(16)))
        return _unless_nan(builder, bits, result)

    return Form("b16", ("b32",), emit)


@_rule(r"cvt.rn.bf16.f32")
def _convert_to_bfloat16() -> Form:
    return Form("b16", ("b32",), lambda ir, a: _unless_nan(ir, a, _rounded_shift(ir, a, 16)))


def _rounded_shift(builder: Any, bits: Value, count: int) -> Value:
    """bits / 2^count, to nearest-even."""
    odd = builder.and_(builder.lshr(bits, bits.type(count)), bits.type(1))
    bias = builder.add(odd, bits.type(2 ** (count - 1) - 1))
    return builder.lshr(builder.add(bits, bias), bits.type(count))


def _unless_nan(builder: Any, bits: Value, result: Value) -> Value:
    """The 16-bit result, or a 16-bit NaN where the float32 `bits` are one."""
    size = builder.and_(bits, bits.type(0x7FFFFFFF))
    is_nan = builder.icmp_unsigned(">", size, bits.type(0x7F800000))
    return builder.trunc(builder.select(is_nan, bits.type(0x7FFF), result), ir.IntType(16))
