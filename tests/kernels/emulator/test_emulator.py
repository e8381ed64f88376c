"""Integer and modelled PTX instructions against the ISA's definitions, and what is refused."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import spelt
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.reference.errors import SubjectError, UnsupportedError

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
    "add.sat.s32 %r0, %r1, %r2;": lambda a, b, c, d: np.clip(
        signed(a) + signed(b), -(2**31), 2**31 - 1
    ),
    "or.b32 %r2, %r2, 2; rem.s32 %r0, %r1, %r2;": lambda a, b, c, d: int(
        math.fmod(signed(a), signed(b | 2))
    ),
    "mad.lo.cc.u32 %r0, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, %r4;": lambda a, b, c, d: (
        a * b + (d << 32 | c) >> 32
    ),
    "sub.cc.u32 %r0, %r1, %r2; subc.u32 %r0, %r3, %r4;": lambda a, b, c, d: c - d - (a < b),
    "abs.s32 %r0, %r1;": lambda a, b, c, d: abs(signed(a)),
    "lop3.b32 %r0, %r1, %r2, %r3, 0xCA;": lambda a, b, c, d: a & b | ~a & c,
    "shf.l.wrap.b32 %r0, %r1, %r2, %r3;": lambda a, b, c, d: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 %r0, %r1, %r2, %r3;": lambda a, b, c, d: (b << 32 | a) >> min(c, 32),
    "clz.b32 %r0, %r1;": lambda a, b, c, d: 32 - a.bit_length(),
    "popc.b32 %r0, %r1;": lambda a, b, c, d: a.bit_count(),
    "cvt.sat.u8.s32 %r0, %r1;": lambda a, b, c, d: min(max(signed(a), 0), 255),
    "setp.hi.u32 %p, %r1, %r2; setp.eq.xor.u32 _|%p, %r3, %r4, !%p; selp.u32 %r0, 1, 0, %p;": (
        lambda a, b, c, d: (c != d) ^ (a <= b)
    ),
    ".local .b32 room[2]; st.local.u32 [room+4], %r2; ld.local.u32 %r0, [room+4];": (
        lambda a, b, c, d: b
    ),
    "mov.u32 %r0, %r1; { .reg .b32 %r0; mov.u32 %r0, 7; }": lambda a, b, c, d: a,
}


@pytest.mark.parametrize("body", INTEGER)
@given(st.tuples(*[st.integers(0, 2**32 - 1) | st.integers(0, 40)] * 4))
def test_integer_instructions(body, values):
    assert run(body, *([value] for value in values))[0] == INTEGER[body](*values) % 2**32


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
    ("tanh.approx.f32 %r0, %r1;", [0.5], np.float32(math.tanh(0.5)), True),
    ("div.full.f32 %r0, %r1, %r2;", [-8, 2**127], -(2**-124), True),
    ("div.approx.f32 %r0, %r1, %r2;", [-8, 2**127], -0.0, True),
    ("div.approx.ftz.f32 %r0, %r1, %r2;", [math.inf, 2**127], math.nan, True),
    ("div.full.f32 %r0, %r1, %r2;", [3, -math.inf], -0.0, True),
    ("add.f32 %f1, %r1, %r2; mul.f32 %r0, %f1, 0.5;", [1, 2], 1.5, False),  # nothing to fuse
    ("mul.f32 %f1, %r1, %r1; neg.f32 %f0, %f1; add.f32 %r0, %f0, %r2;", [2, 1], -3, True),
    ("mul.ftz.f32 %f1, %r1, %r1; sub.ftz.f32 %r0, %f1, %r2;", [E, 1], 2**-11 + 2**-24, True),
    ("testp.subnormal.f32 %p, %r1; selp.f32 %r0, 1.0, 2.0, %p;", [2**-140], 1, False),
    ("testp.finite.f32 %p, %r1; selp.f32 %r0, 1.0, 2.0, %p;", [-math.inf], 2, False),
]


@pytest.mark.parametrize(("body", "inputs", "expected", "modelled"), FLOATING)
def test_floating_instructions(body, inputs, expected, modelled):
    assert spelt(run(body, *([x] for x in inputs), dtype=np.float32)) == spelt([expected])
    assert bool(kernel(body).approximations) == modelled


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("bar.sync 0;", "bar.sync"),
        ("cvt.rna.tf32.f32 %r0, %r1;", "cvt.rna.tf32.f32"),
        ("shfl.sync.down.b32 %r0, %r1, 1, 31, -1;", "shfl.sync.down.b32"),
        ("mov.u32 %r0, %laneid;", "%laneid"),
        (".shared .b32 tile[4]; mov.u32 %r0, tile;", ".shared"),
        ("call.uni elsewhere, ();", "elsewhere"),
    ],
)
def test_anything_else_is_refused_by_name(body, named):
    with pytest.raises(UnsupportedError, match=named):
        kernel(body)


def test_a_misaligned_access_faults_as_on_a_gpu():
    with pytest.raises(SubjectError, match="misaligned"):
        run("ld.global.v2.u32 {%r0, %r1}, [%a+4];", [0])


def test_a_trap_is_an_error():
    with pytest.raises(SubjectError, match="trapped"):
        run("setp.eq.u32 %p, %r1, 7; @%p trap;", [1, 7])


def test_the_model_of_ex2_is_correctly_rounded():
    x = np.append(np.random.default_rng(0).uniform(-160, 130, 50_000), [np.nan, np.inf, -1e30, 3])
    with np.errstate(over="ignore"):
        expected = np.exp2(x.astype("f4").astype("f8")).astype("f4")
    assert spelt(run("ex2.approx.f32 %r0, %r1;", x, dtype=np.float32)) == spelt(expected)
