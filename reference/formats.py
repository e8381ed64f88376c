"""The six number formats.

Every value of every format is a float64, so values travel as float64 arrays and take their own
dtype only on the way to a subject. An *ordinal* numbers a format's bit patterns in ascending
order of value: -0 is -1, +0 is 0, and the NaNs lie beyond the infinities at both ends.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ulpwatch.reference.errors import UsageError, unknown

Floats = NDArray[np.float64]
Ordinals = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    precision: int
    emin: int
    emax: int
    aliases: tuple[str, ...]
    has_infinity: bool = True

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        home = np if hasattr(np, self.name) else import_module("ml_dtypes")  # a slow import
        dtype: np.dtype[Any] = np.dtype(getattr(home, self.name))
        return dtype

    @property
    def largest(self) -> float:
        # A format without infinities spends its last significand on NaN.
        significand = 2**self.precision - (1 if self.has_infinity else 2)
        return math.ldexp(significand, self.emax - self.precision + 1)

    @property
    def least_normal(self) -> float:
        return math.ldexp(1, self.emin)

    @property
    def least(self) -> float:
        return math.ldexp(1, self.emin - self.precision + 1)

    @property
    def overflow(self) -> float:
        """What a value rounds to when it is too large."""
        return math.inf if self.has_infinity else math.nan

    def narrow(self, values: Floats) -> NDArray[Any]:
        """Values that the format holds exactly, in its own dtype."""
        with np.errstate(invalid="ignore"):
            return values.astype(self.dtype)

    def ordinals(self, values: Floats) -> Ordinals:
        signed = self.narrow(values).view(f"i{self.dtype.itemsize}").astype(np.int64)
        return self._mirror(signed)

    def at(self, ordinals: Ordinals) -> NDArray[Any]:
        """The values with these ordinals, in the format's own dtype."""
        return self._mirror(ordinals).astype(f"i{self.dtype.itemsize}").view(self.dtype)

    def _mirror(self, integers: Ordinals) -> Ordinals:
        return integers ^ ((integers >> 63) & ((1 << self.bits - 1) - 1))

    def round(self, values: Floats) -> Floats:
        """Round to nearest-even, once. Library casts to the narrow formats round twice."""
        with np.errstate(over="ignore", invalid="ignore"):
            quantum = np.maximum(np.frexp(values)[1] - 1, self.emin) - self.precision + 1
            near = np.ldexp(np.rint(np.ldexp(values, -quantum)), quantum)
        result: Floats = np.where(abs(near) > self.largest, np.copysign(self.overflow, near), near)
        return result

    def ulp_exponent(self, value: Fraction) -> int:
        """log2 of ulp(value)."""
        binade = self.emin
        if value:
            binade = value.numerator.bit_length() - value.denominator.bit_length()
            binade -= abs(value) < Fraction(2) ** binade
        return min(max(binade, self.emin), self.emax) - self.precision + 1

    def round_exact(self, value: Fraction) -> float:
        ulp = Fraction(2) ** self.ulp_exponent(value)
        near = abs(round(value / ulp) * ulp)
        magnitude = self.overflow if near > self.largest else float(near)
        return -magnitude if value < 0 else magnitude

    def parse(self, text: str) -> float:
        """A decimal or hex float as typed, rounded to the format once."""
        number = parse_number(text)
        if not math.isfinite(number) or number == 0:
            return float(self.round(np.array(number)))
        spelt = _plain(text)
        hexadecimal = re.fullmatch(r"[-+]?0x(\w*?)\.?(\w*?)(?:p([-+]?\d+))?", spelt)
        if hexadecimal is None:
            return self.round_exact(Fraction(spelt))
        whole, part, exponent = hexadecimal.groups()
        places = len(part) if "." in spelt else 0
        exact = int(whole + part, 16) * Fraction(2) ** (int(exponent or 0) - 4 * places)
        return math.copysign(self.round_exact(exact), number)

    def show(self, value: float) -> str:
        """A short decimal that reads back as `value`, with the digits that the format deserves."""
        if self.precision == 53 or not math.isfinite(value):
            return repr(value).removesuffix(".0")
        enough = math.ceil(self.precision * math.log10(2)) + 1
        spellings = (f"{value:.{digits}g}" for digits in range(max(enough - 2, 5), enough + 2))
        whole = repr(value).removesuffix(".0")
        return next((text for text in spellings if self.parse(text) == value), whole)

    def show_point(self, point: Iterable[float], separator: str = ", ") -> str:
        return separator.join(self.show(float(value)) for value in point)

    def accept(self, values: Any, name: str) -> Floats:
        """A caller's numbers as float64.

        Plain Python numbers are rounded to the format. An array already has a dtype, and rounding
        it would judge other values than the caller's, so it must fit the format exactly.
        """
        typed = hasattr(values, "dtype")
        if hasattr(values, "detach"):  # a torch tensor; NumPy cannot read its narrow dtypes
            values = values.detach().cpu().double()
            values = values.numpy()
        try:
            array = np.asarray(values)
            if array.dtype.kind in "cmMSUO":
                raise TypeError(f"found {array.dtype}")
            wide = widen(array)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name} must hold real numbers: {error}") from error
        near = self.round(wide)
        moved = (near != wide) & ~np.isnan(wide)
        if typed and moved.any():
            raise UsageError(
                f"{name} holds {float(wide[moved][0])!r}, which is not a {self.name} value. "
                f"Name the dtype that the kernel used, or cast {name} to {self.name} first."
            )
        return near


def widen(values: ArrayLike) -> Floats:
    """A float64 copy of an array, or of a list of arrays as the rows of one."""
    with np.errstate(invalid="ignore"):  # signalling NaNs are inputs too
        return np.array(values, np.float64)


def differing(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.intp]:
    """The places where two arrays of one dtype have other bits, all NaNs being equal."""
    at = np.flatnonzero(a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}"))
    return at[~(np.isnan(widen(a[at])) & np.isnan(widen(b[at])))]


def short_hex(value: float) -> str:
    digits, mark, exponent = value.hex().partition("p")
    return digits.rstrip("0").rstrip(".") + mark + exponent if mark else digits


def _plain(text: str) -> str:
    return text.strip().lower().replace("\N{MINUS SIGN}", "-")


def parse_number(text: str) -> float:
    """A decimal or hex float, `inf` or `nan`, as a float64."""
    spelt = _plain(text)
    if len(spelt) > 1200:  # the longest exact float64 has 1,077 characters
        raise UsageError("A number may have at most 1,200 characters.")
    try:
        return float.fromhex(spelt) if "0x" in spelt else float(spelt)
    except OverflowError:
        return -math.inf if spelt.startswith("-") else math.inf
    except ValueError:
        raise UsageError(
            f"{text[:80]!r} is not a number. Write a decimal (-5.5) or a hex float (-0x1.6p+2)."
        ) from None


FORMATS = {
    fmt.name: fmt
    for fmt in (
        Format("float8_e4m3fn", 8, 4, -6, 8, ("e4m3", "e4m3fn"), False),
        Format("float8_e5m2", 8, 3, -14, 15, ("e5m2",)),
        Format("float16", 16, 11, -14, 15, ("f16", "fp16", "half")),
        Format("bfloat16", 16, 8, -126, 127, ("bf16",)),
        Format("float32", 32, 24, -126, 127, ("f32", "fp32", "float", "single")),
        Format("float64", 64, 53, -1022, 1023, ("f64", "fp64", "double")),
    )
}
WIDE = tuple(name for name, fmt in FORMATS.items() if fmt.bits > 8)
_SPELLINGS = {name: fmt for fmt in FORMATS.values() for name in (fmt.name, *fmt.aliases)}


def lookup(dtype: Any) -> Format:
    """The format for a name in any usual spelling, or for a NumPy or torch dtype."""
    if dtype is float:
        return FORMATS["float64"]
    name = str(getattr(dtype, "__name__", dtype))
    spelt = re.sub(r"^(torch|numpy|np|jnp|cupy|ml_dtypes)\.", "", name.strip().lower())
    spelt = re.sub(r"^(float8|fp8|f8)[-_]?(?=e)", "", spelt)
    if spelt not in _SPELLINGS:
        raise unknown("dtype", name, FORMATS)
    return _SPELLINGS[spelt]


def optional(dtype: Any) -> Format | None:
    return None if dtype is None else lookup(dtype)
