"""Columns of numbers from a CSV file, as people save them."""

import csv
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import Floats, Format, parse_number
from ulpwatch.reference.forms import ARGUMENTS

_ALIASES = {"input": "x", "inputs": "x", "x1": "x", "output": "y", "outputs": "y", "bias": "x2"}
_SEPARATORS = "\t;|,"
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_BITS = re.compile(r"(?i)0x(?:[0-9a-f]{2}){1,8}")
NumberedRow = tuple[int, list[str]]


def column_name(name: str) -> str:
    spelt = name.strip("# \t\xa0").lower()
    return _ALIASES.get(spelt, spelt)


def unused_input(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    """An input that recorded outputs depend on, though the function does not take it."""
    return next((x for x in ARGUMENTS if x in names and x not in wanted and "y" in wanted), None)


def read(path: Path, wanted: Sequence[str], fmt: Format) -> tuple[list[Floats], list[str]]:
    """Each decimal is rounded to the format once. A hex float is exact, and is left as it is."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if "\0" in "".join(lines[:3]):
        raise UsageError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.")
    rows = _rows(path, lines)
    places, width, first = _layout(path, rows, wanted)
    columns = [_Column(fmt) for _ in wanted]
    for number, cells in chain([first], rows):
        if cells[0].partition(" ")[0] == "#":
            continue
        try:
            if len(cells) <= max(places) or any(cells[width:]):
                hint = " With decimal commas, separate by semicolons." if len(cells) > width else ""
                raise UsageError(f"It has {len(cells)} field(s), not {width}.{hint}")
            for column, place in zip(columns, places, strict=True):
                column.add(cells[place])
        except UsageError as error:
            raise UsageError(f"{path.name}, line {number}: {error}") from None
    for name, column in zip(wanted, columns, strict=True):
        if column.is_empty:
            raise UsageError(f"{path.name} has no value in its {name} column.")
    marks = {mark: text for column in columns for mark, text in column.marks.items()}
    if {"point", "comma"} <= set(marks) or set(marks) & {"comma", "thousands"} == {"thousands"}:
        example = marks.get("thousands") or marks["comma"]
        raise UsageError(
            f"{path.name} is ambiguous: is the comma in {example} a decimal mark? Use points."
        )
    notes = [
        note for name, column in zip(wanted, columns, strict=True) for note in column.notes(name)
    ]
    return [column.values() for column in columns], notes


def _rows(path: Path, lines: list[str]) -> Iterator[NumberedRow]:
    """The rows that are not empty. The last line with a digit shows the separator."""
    last = next((line for line in reversed(lines) if re.search(r"\d", line) and line[0] != "#"), "")
    unquoted = re.sub(r'"[^"]*"', "", last).strip(" ")
    spaced = " " if " " in unquoted else ","
    separator = next((mark for mark in _SEPARATORS if mark in unquoted), spaced)
    reader = csv.reader(
        (line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True
    )
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise UsageError(f"{path.name}, line {reader.line_num}: {error}.") from None


def _is_number(cell: str) -> bool:
    try:
        parse_number(cell.replace(",", "."))
    except UsageError:
        return False
    return True


def _layout(
    path: Path, rows: Iterator[NumberedRow], wanted: Sequence[str]
) -> tuple[list[int], int, NumberedRow]:
    """Where the columns are, how many there are, and the first row of numbers."""
    names: list[str] = []
    for row in rows:
        cells = row[1][row[1][0] == "#" :]
        spelt = list(map(column_name, cells))
        if set(wanted) <= set(names):
            if twice := [name for name in wanted if names.count(name) > 1]:
                raise UsageError(f"{path.name} has two columns named {twice[0]}.")
            if extra := unused_input(names, wanted):
                raise UsageError(f"{path.name} has an {extra} column, but the function takes none.")
            return [names.index(name) for name in wanted], len(names), row
        if not all(_is_number(cell) for cell in row[1] if cell):
            names = spelt
            continue
        places, named = [k for k, cell in enumerate(cells) if cell], list(filter(None, names))
        # A line with fewer words than there are columns is a title, not a header.
        if len(places) == len(wanted) and (len(wanted) == 1 or len(named) != len(wanted)):
            return places, len(cells), row
        found = (
            f"the columns {', '.join(named)[:200]}" if named else f"{len(places)} unnamed column(s)"
        )
        raise UsageError(
            f"{path.name} has {found}. It needs a header that names {', '.join(wanted)}."
        )
    raise UsageError(f"{path.name} holds no row of numbers.")


class _Column:
    def __init__(self, fmt: Format) -> None:
        self._fmt, self._numbers, self._is_hex = fmt, array("d"), array("b")
        self._empty = self._digits = 0
        self.marks: dict[str, str] = {}

    def add(self, cell: str) -> None:
        is_hex = "x" in cell or "X" in cell
        if is_hex and _BITS.fullmatch(cell):
            raise UsageError(f"{cell} may be a value's bits. Write a hex float, such as 0x1.8p+0.")
        if "," in cell:
            self.marks["thousands" if _THOUSANDS.fullmatch(cell) else "comma"] = cell
        elif "." in cell and not is_hex:
            self.marks["point"] = cell
        self._empty += not cell
        text = (cell if "." in cell else cell.replace(",", ".")).removesuffix("(ind)") or "nan"
        number = parse_number(text)
        if not is_hex and math.isfinite(number):
            self._digits = max(
                self._digits, len(text.lower().partition("e")[0].replace(".", "").lstrip("-+0"))
            )
            # Rounding its float64 again is right, unless that is a midpoint.
            halves = math.ldexp(math.frexp(number)[0], self._fmt.precision + 1)
            if halves % 2 == 1 or abs(number) < self._fmt.least_normal:
                number = self._fmt.parse(text)
        self._numbers.append(number)
        self._is_hex.append(is_hex)

    @property
    def is_empty(self) -> bool:
        return self._empty == len(self._numbers)

    def values(self) -> Floats:
        numbers = np.array(self._numbers)
        return np.where(np.array(self._is_hex), numbers, self._fmt.round(numbers))

    def notes(self, name: str) -> Iterator[str]:
        if self._empty:
            yield f"{self._empty:,} empty {name} cells were read as NaN, as pandas writes it."
        enough = math.ceil(self._fmt.precision * math.log10(2))
        moved = (self.values() != np.array(self._numbers)) | (self._fmt.bits == 64)
        if name == "y" and 0 < self._digits < enough and moved.any():
            yield (
                f"No y has more than {self._digits} digits, and {self._fmt.name} needs up to "
                f"{enough + 1}. If they were cut short, these errors include that."
            )
