"""How figures are written, the same in the terminal and on the pages."""

import math

from ulpwatch.engine.models import FaultRange, Result, Witness
from ulpwatch.reference import formats


def number(value: float | None) -> str:
    """An error in ULP, to the 1e-4 that it is good for, or to four digits when large."""
    if value is None or math.isnan(value):
        return "-"
    return (
        f"{value:.4f}" if abs(value) < 100 else f"{value:.4g}".replace("e+0", "e").replace("+", "")
    )


def small(value: float | None) -> str:
    """An absolute error."""
    return "-" if value is None or math.isnan(value) else f"{value:.3g}"


def maximum(result: Result) -> str:
    """A sampled maximum is only a lower bound, and says so."""
    sampled = result.max_ulp is not None and not result.exhaustive
    return "\N{GREATER-THAN OR EQUAL TO}" * sampled + number(result.max_ulp)


def decimal(dtype: str, value: str | float) -> str:
    return formats.lookup(dtype).show(float.fromhex(value) if isinstance(value, str) else value)


def short_hex(value: float) -> str:
    digits, mark, exponent = value.hex().partition("p")
    return digits.rstrip("0").rstrip(".") + mark + exponent if mark else digits


def point(dtype: str, witness: Witness) -> str:
    return ",".join(decimal(dtype, x) for x in (witness.x, witness.x2) if x is not None)


def extent(result: Result, fault: FaultRange) -> str:
    """`x = 3` or `x from 3 to 5`. A sum of two inputs need not be a value of the dtype."""
    two = fault.witness.x2 is not None
    low, high = (
        f"{float.fromhex(end):.9g}" if two else decimal(result.dtype, end)
        for end in (fault.low, fault.high)
    )
    span = f"= {low} and {high}" if result.faults[fault.fault] == 2 else f"from {low} to {high}"
    return ("x + x2 " if two else "x ") + (f"= {low}" if low == high else span)


def where(result: Result) -> str:
    """The device, and how far an emulated figure can be trusted."""
    if result.device == "recorded":
        return "the device that recorded it"
    how = {
        "native": "",
        "exact": ", emulated exactly (IEEE instructions only)",
        "modelled": ", modelled (an estimate)",
    }
    return (
        f"{result.device} ({result.device_name}){how[result.fidelity]}" if result.fidelity else ""
    )


def assumptions(result: Result) -> str:
    listed = "; ".join(f"{each.instruction} ({each.bound})" for each in result.approximations)
    return f"Modelled, not measured on a GPU. The model has to assume: {listed}."


def provenance(result: Result) -> list[str]:
    """What was swept, and how the subject was built."""
    facts = [
        f"sweep {result.sweep}",
        *[f"range {result.range}"] * bool(result.range),
        *result.flags,
    ]
    facts += [f"signature {result.signature}"] * bool(result.signature)
    facts += [f"{name} {version[:40]}" for name, version in result.versions.items()]
    hashes = {name: getattr(result, f"{name}_sha256") for name in ("source", "function", "inputs")}
    return facts + [f"{name} sha256 {digest[:12]}" for name, digest in hashes.items() if digest]
