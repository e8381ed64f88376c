"""Single PTX instructions against the ISA's definitions, written in Python."""

import math
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import every_value, spelt
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, widen

KERNEL = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 rows) {{
  .reg .b64 %a, %i; .reg .b32 %r<5>; .reg .b16 %h; .reg .pred %p; .reg .f32 %f<2>;
  ld.param.u64 %a, [rows];
  mov.u32 %r0, %tid.x;
  mad.wide.u32 %a, %r0, 16, %a;
  ld.global.v4.u32 {{%r1, %r2, %r3, %r4}}, [%a];
  {}
  st.global.u32 [%a], %r0;
  ret;
}}
"""


@cache
def kernel(body):
    return Emulated(KERNEL.format(body), "k")


def run(body, *columns, dtype=np.uint32):
    rows = np.zeros((len(columns[0]), 4), dtype)
    rows[:, : len(columns)] = np.transpose(columns)
    kernel(body).launch((rows.ctypes.data,), 1, len(rows))
    return rows[:, 0]


def signed(a):
    return a - 2**32 * (a >> 31)


def permuted(a, b, c, _):
    source = (a | b << 32).to_bytes(8, "little")
    picks = [c >> 4 * place & 15 for place in range(4)]
    chosen = (source[p & 7] if p < 8 else 255 * (source[p & 7] >> 7) for p in picks)
    return int.from_bytes(bytes(chosen), "little")


def inserted(a, b, c, d):
    mask = (2 ** (d & 255) - 1) << (c & 255)
    return b & ~mask | a << (c & 255) & mask


INTEGER = {
    "mul.hi.s32 %r0, %r1, %r2;": lambda a, b, c, d: signed(a) * signed(b) >> 32,
    "mul.hi.u32 %r0, %r1, %r2;": lambda a, b, c, d: a * b >> 32,
    "mad.lo.s32 %r0, %r1, %r2, %r3;": lambda a, b, c, d: a * b + c,
    "or.b32 %r2, %r2, 1; div.u32 %r0, %r1, %r2;": lambda a, b, c, d: a // (b | 1),
    "shl.b32 %r0, %r1, %r2;": lambda a, b, c, d: a << min(b, 32),
    "shr.u32 %r0, %r1, %r2;": lambda a, b, c, d: a >> b,
    "shr.s32 %r0, %r1, %r2;": lambda a, b, c, d: signed(a) >> b,
    "min.s32 %r0, %r1, %r2;": lambda a, b, c, d: min(signed(a), signed(b)),
    "max.u32 %r0, %r1, %r2;": lambda a, b, c, d: max(a, b),
    "bfe.u32 %r0, %r1, %r2, %r3;": lambda a, b, c, d: a >> (b & 255) & 2 ** (c & 255) - 1,
    "bfi.b32 %r0, %r1, %r2, %r3, %r4;": inserted,
    "prmt.b32 %r0, %r1, %r2, %r3;": permuted,
    "cvt.s32.s8 %r0, %r1;": lambda a, b, c, d: (a & 127) - (a & 128),
    "mov.b32 {_, %h}, %r1; mov.b32 %r0, {%h, %h};": lambda a, b, c, d: (a >> 16) * 0x10001,
    "setp.lt.s32 %p, %r1, %r2; mov.u32 %r0, %r3; @!%p not.b32 %r0, %r4;": lambda a, b, c, d: (
        c if signed(a) < signed(b) else ~d
    ),
    "mov.u32 %r0, %r1; { .reg .b32 %r0; mov.u32 %r0, 7; }": lambda a, b, c, d: a,
}


@pytest.mark.parametrize("body", INTEGER)
@given(st.tuples(*[st.integers(0, 2**32 - 1) | st.integers(0, 40)] * 4))
def test_integer_instructions(body, values):
    assert run(body, *([value] for value in values))[0] == INTEGER[body](*values) % 2**32


@pytest.mark.parametrize(("kind", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrowing_at_every_value_and_tie(kind, dtype):
    values = np.sort(widen(every_value(FORMATS[np.dtype(dtype).name])))
    with np.errstate(all="ignore"):
        ties = np.append((values[1:] + values[:-1]) / 2, [*values, 65520, 3.4e38]).astype("f4")
        x = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)])
        expected = x.astype(dtype)
    bits = run(f"cvt.rn.{kind}.f32 %h, %r1; cvt.u32.u16 %r0, %h;", x.view(np.uint32))
    assert spelt(bits.astype(np.uint16).view(dtype)) == spelt(expected)


def test_widening_every_float16():
    found = run("cvt.u16.u32 %h, %r1; cvt.f32.f16 %r0, %h;", np.arange(2**16)).view(np.float32)
    assert spelt(found) == spelt(every_value(FORMATS["float16"]))


E = 1 + 2**-12  # its square is not a float32
FLOATING = [
    ("mul.rn.f32 %f1, %r1, %r1; sub.rn.f32 %r0, %f1, %r2;", [E, 1], 2**-11, False),
    ("mul.f32 %f1, %r1, %r1; sub.f32 %r0, %f1, %r2;", [E, 1], 2**-11 + 2**-24, True),
    ("mul.f32 %f1, %r1, %r1; mov.b32 %r1, 0; sub.f32 %r0, %r2, %f1;", [E, 1], 1 - E * E, True),
    ("mul.f32 %r0, %r1, %r2;", [2**-140, 0.5], 2**-141, False),
    ("copysign.f32 %r0, %r1, %r2;", [-1, 3], -3, False),
    ("min.NaN.f32 %r0, %r1, %r2;", [1, math.nan], math.nan, False),
    ("cvt.rni.f32.f32 %r0, %r1;", [2.5], 2, False),
    ("cvt.rzi.f32.f32 %r0, %r1;", [-0.75], -0.0, False),
    ("setp.ltu.f32 %p, %r1, %r2; selp.f32 %r0, 0f40000000, %r2, %p;", [math.nan, 1], 2, False),
    ("ex2.approx.f32 %r0, %r1;", [-140], 2**-140, True),
    ("ex2.approx.ftz.f32 %r0, %r1;", [-140], 0, True),
    ("lg2.approx.ftz.f32 %r0, %r1;", [2**-140], -math.inf, True),
    ("rcp.approx.ftz.f32 %r0, %r1;", [-(2**127)], -0.0, True),
    ("rsqrt.approx.f32 %r0, %r1;", [16], 0.25, True),
]


@pytest.mark.parametrize(("body", "inputs", "expected", "modelled"), FLOATING)
def test_floating_instructions(body, inputs, expected, modelled):
    assert spelt(run(body, *([x] for x in inputs), dtype=np.float32)) == spelt([expected])
    assert bool(kernel(body).approximations) == modelled


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("bar.sync 0;", "bar.sync"),
        ("add.rz.f32 %r0, %r1, %r2;", "add.rz.f32"),
        ("add.sat.s32 %r0, %r1, %r2;", "add.sat.s32"),
        ("mov.u32 %r0, %laneid;", "%laneid"),
        (".shared .b32 tile[4];", ".shared"),
        ("call.uni elsewhere, ();", "elsewhere"),
    ],
)
def test_anything_else_is_refused_by_name(body, named):
    with pytest.raises(UnsupportedError, match=named):
        kernel(body)


def test_a_misaligned_access_faults_as_on_a_gpu():
    with pytest.raises(SubjectError, match="misaligned"):
        run("ld.global.v2.u32 {%r0, %r1}, [%a+4];", [0])
