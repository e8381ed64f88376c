"""Turns columns of text into values of a format, and refuses digits that cannot be trusted."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import Floats, Format, parse_number

_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_BITS = r"0x(?:[0-9a-f]{2}){1,8}"
_FEW = 8  # rows, among which the shortest exact decimals may all be a digit short by chance


def read(
    file: str, columns: Mapping[str, list[str]], lines: list[int], formats: Mapping[str, Format]
) -> tuple[list[Floats], list[str]]:
    """The values of each column, and notes on them. `lines` has each row's line number."""
    cells = {
        name: pd.Series(texts, lines, "string[pyarrow]").str.lower()
        for name, texts in columns.items()
    }
    every = pd.concat(cells.values())
    commas = every[every.str.contains(",", regex=False)]
    if len(commas) and (
        every.str.contains(r"^[^x]*\.").any() or commas.str.fullmatch(_THOUSANDS).all()
    ):
        raise UsageError(
            f"{file} is ambiguous: is the comma in {commas.iloc[0]} a decimal mark? Use points."
        )
    if len(bits := every[every.str.fullmatch(_BITS)]):
        advice = "may be a value's bits. Write a hex float, such as 0x1.8p+0."
        raise UsageError(f"{file}, line {bits.index[0]}: {bits.iloc[0]} {advice}")
    values, notes = [], []
    for name, texts in cells.items():
        fmt = formats[name]
        if (empty := int((texts == "").sum())) == len(texts):
            raise UsageError(f"{file} has no value in its {name} column.")
        if empty:
            notes.append(f"{empty:,} empty {name} cells were read as NaN, as pandas writes it.")
        texts = texts.str.replace(",", ".").str.removesuffix("(ind)").replace("", "nan")
        is_hex, numbers = texts.str.contains("x").to_numpy(bool), _numbers(file, texts)
        near = np.where(is_hex, numbers, fmt.round(numbers))
        # Rounding a decimal's float64 again is right, unless that is a midpoint.
        with np.errstate(invalid="ignore"):
            halves = np.ldexp(np.frexp(numbers)[0], fmt.precision + 1)
            unsure = ~is_hex & (
                (halves % 2 == 1) | ((abs(numbers) < fmt.least_normal) & (near != numbers))
            )
        near[unsure] = [fmt.parse(text) for text in texts[unsure]]
        if "y" in columns:  # inputs alone may be any numbers, as they are rounded anyway
            finite = ~is_hex & np.isfinite(near)
            notes += _check_digits(file, name, texts[finite], numbers[finite], near[finite], fmt)
        values.append(near)
    return values, notes


def _numbers(file: str, texts: "pd.Series[str]") -> Floats:
    with suppress(ValueError):  # Arrow rounds correctly, but knows no hex float and names no line
        return np.array(pa.array(texts).cast(pa.float64()))
    numbers = []
    for line, text in texts.items():
        try:
            numbers.append(parse_number(text))
        except UsageError as error:
            raise UsageError(f"{file}, line {line}: {error}") from None
    return np.array(numbers)


def _check_digits(
    file: str, name: str, texts: "pd.Series[str]", numbers: Floats, near: Floats, fmt: Format
) -> list[str]:
    """`%f` and `%g` drop digits, and that loss would be counted as the kernel's error."""
    mantissas = texts.str.replace(r"e.*|\D", "", regex=True)
    digits = int(np.max(mantissas.str.strip("0").str.len().to_numpy(int), initial=0))
    shown = int(np.max(mantissas.str.lstrip("0").str.len().to_numpy(int), initial=0))
    places = texts.str.replace(r"^[^.]*\.?", "", regex=True).str.len().to_numpy(int)
    fixed = (
        len(texts) > 1 and not texts.str.contains("e").any() and places.min() == places.max() > 2
    )
    with np.errstate(all="ignore"):
        step = 10.0 ** (-places if fixed else np.floor(np.log10(abs(numbers))) - shown + 1)
    ulp = np.ldexp(
        1.0,
        np.maximum(np.frexp(np.fmax(abs(near), fmt.least))[1] - 1, fmt.emin) - fmt.precision + 1,
    )
    inexact = (near != numbers) | ((fmt.bits == 64) & (numbers * 2**20 % 1 != 0))
    zeros = (numbers == 0) & bool(fixed and np.count_nonzero(numbers == 0) > 2)
    cut, enough = (inexact | zeros) & (step > 2 * ulp), math.ceil(fmt.precision * math.log10(2)) + 1
    # Short decimals are as people type them. An input may be one; an output seldom is.
    typed = digits < (3 if name == "y" else 5) and not (name == "y" and zeros.any())
    by_chance = not fixed and np.count_nonzero(inexact) < _FEW and shown >= enough - 2
    # Where digits step only a little further than values do, count the values that they would lose.
    loose = inexact & (step > ulp)
    lost = float(np.sum(1 - ulp[loose] / step[loose]))
    cut |= loose & (lost > _FEW)
    if cut.any() and not (typed or by_chance):
        first = texts[cut]
        raise UsageError(
            f"{file}, line {first.index[0]}: {name} = {first.iloc[0]} has too few digits to "
            "tell which "
            f"{fmt.name} value it is, as after printing with %f or %g. Print with "
            f"%.{enough}g, or with %a."
        )
    if name == "y" and inexact.any() and (shown < enough - 1 or lost > 1):
        return [
            f"No y has more than {shown} digits, and {fmt.name} needs up to {enough}. If they "
            "were cut short, these errors include that."
        ]
    return []
