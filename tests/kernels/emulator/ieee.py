"""IEEE 754 arithmetic in exact fractions: what the emulator is held to."""

import math
import operator
from fractions import Fraction

import numpy as np

from ulpwatch.reference import formats
from ulpwatch.reference.formats import widen

WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
RATIONAL = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "fma": lambda a, b, c: a * b + c,
}


def rounded(kind, value, mode="rn"):
    """A nonzero fraction as a float of that kind."""
    fmt = formats.lookup(kind)
    ulp = Fraction(2) ** fmt.ulp_exponent(value)
    size = abs(WHOLE[mode](value / ulp) * ulp)
    if size > fmt.largest:
        size = math.inf if mode in ("rn", "rp" if value > 0 else "rm") else fmt.largest
    return float(size) if value > 0 else -float(size)


def converted(kind, x, mode="rn"):
    return rounded(kind, Fraction(x), mode) if x and math.isfinite(x) else float(x)


def operate(name, kind, mode, *values):
    with np.errstate(all="ignore"):
        if name == "sqrt":
            if not 0 < values[0] < math.inf:
                return float(np.sqrt(values[0]))
            square = int(Fraction(values[0]) * 4**1200)
            root = math.isqrt(square)
            return rounded(kind, Fraction(2 * root + (root * root < square), 2**1201), mode)
        # With each finite number standing as its sign, floats give every special result.
        signs = [np.sign(v) if v and math.isfinite(v) else np.float64(v) for v in values]
        special = float(RATIONAL[name](*signs))
    if not all(map(math.isfinite, (*values, special))):
        return special
    if exact := RATIONAL[name](*map(Fraction, values)):
        return rounded(kind, exact, mode)
    if mode != "rm" or name not in ("add", "sub", "fma"):
        return special
    return -float(
        RATIONAL[name](*(s if (name, k) == ("fma", 0) else -s for k, s in enumerate(signs)))
    )


def flushed(kind, x):
    return math.copysign(0, x) if abs(x) < formats.lookup(kind).least_normal else x


def samples(kind, count, seed):
    """Specials, random bits, and short numbers, which tie and cancel."""
    fmt, rng = formats.lookup(kind), np.random.default_rng(seed)
    special = np.array([0, fmt.least, fmt.least_normal, 0.5, 1, fmt.largest, math.inf, math.nan])
    anything = widen(np.frombuffer(rng.bytes(count * fmt.bits // 8), fmt.dtype))
    near_one = 1 + np.ldexp(rng.integers(-9, 9, count), -rng.integers(0, fmt.precision, count))
    short = np.ldexp(rng.integers(1, 64, count), rng.integers(-fmt.precision - 8, 4, count))
    pool = np.stack([rng.choice(special, count), anything, near_one, short])
    chosen = pool[rng.integers(0, 4, count), np.arange(count)]
    with np.errstate(invalid="ignore"):
        return fmt.round(chosen * rng.choice([-1, 1], count))
