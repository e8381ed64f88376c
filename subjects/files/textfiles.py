"""Finds the columns in a CSV file, as people save it. `decimals` turns their cells into numbers."""

import csv
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import Floats, Format, parse_number
from ulpwatch.reference.forms import ARGUMENTS

_ALIASES = {"input": "x", "inputs": "x", "x1": "x", "output": "y", "outputs": "y", "bias": "x2"}
_SEPARATORS = "\t;|, "


def column_name(name: str) -> str:
    spelt = name.strip("# \t\xa0").lower()
    return _ALIASES.get(spelt, spelt)


def unused_input(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    """An input that recorded outputs depend on, though the function does not take it."""
    return next((x for x in ARGUMENTS if x in names and x not in wanted and "y" in wanted), None)


def read(path: Path, formats: Mapping[str, Format]) -> tuple[list[Floats], list[str]]:
    """Each decimal is rounded to its column's format once. A hex float is left as it is."""
    from ulpwatch.subjects.files import decimals  # it imports pandas, which a worker rarely needs

    wanted = list(formats)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if "\0" in "".join(lines[:3]):
        raise UsageError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.")
    # The last line with a digit is data, so it shows the separator.
    last = next((line for line in reversed(lines) if re.search(r"\d", line) and line[0] != "#"), "")
    separator = next((s for s in _SEPARATORS if s in re.sub(r'"[^"]*"', "", last).strip(" ")), ",")
    try:
        rows = [
            [cell.strip() for cell in cells]
            for cells in csv.reader(
                (each.strip(" ") for each in lines), delimiter=separator, skipinitialspace=True
            )
        ]
    except csv.Error as error:
        raise UsageError(f"{path.name}: {error}.") from None
    places, width, start = _layout(path, rows, wanted)
    data = {
        n: row
        for n, row in enumerate(rows[start:], start + 1)
        if any(row) and row[0][:2].strip() != "#"
    }
    if not data:
        raise UsageError(f"{path.name} holds no row of numbers.")
    for number, row in data.items():
        if len(row) <= max(places) or any(row[width:]):
            hint = " With decimal commas, separate by semicolons." if len(row) > width else ""
            raise UsageError(
                f"{path.name}, line {number}: It has {len(row)} field(s), not {width}.{hint}"
            )
    cells = {
        name: [row[k] for row in data.values()] for name, k in zip(wanted, places, strict=True)
    }
    return decimals.read(path.name, cells, list(data), formats)


def _is_number(cell: str) -> bool:
    with suppress(UsageError):
        return parse_number(cell.replace(",", ".")) is not None
    return False


def _layout(path: Path, rows: list[list[str]], wanted: Sequence[str]) -> tuple[list[int], int, int]:
    """Where the columns are, how many there are, and the index of the first row of data."""
    names: list[str] = []
    for start, row in filter(lambda each: any(each[1]), enumerate(rows)):
        if not all(_is_number(cell) for cell in row if cell):
            names = list(map(column_name, row[row[0] == "#" :]))
            if not set(wanted) <= set(names):
                continue
            if twice := [name for name in wanted if names.count(name) > 1]:
                raise UsageError(f"{path.name} has two columns named {twice[0]}.")
            if extra := unused_input(names, wanted):
                raise UsageError(f"{path.name} has an {extra} column, but the function takes none.")
            return [names.index(name) for name in wanted], len(names), start + 1
        places = [k for k, cell in enumerate(row) if cell]
        # pandas heads unnamed columns 0, 1 and so on, after an empty cell if it writes the index.
        numbered = [row[k] for k in places] == list(map(str, range(len(places)))) and not names
        if numbered and not row[0] and len(places) == len(wanted):
            return places, len(row), start + 1
        if numbered and len(places) == len(wanted):
            raise UsageError(
                f"{path.name} is ambiguous: its first row, {','.join(row)}, may be the header "
                "that pandas "
                "writes for unnamed columns. Start the file with the header "
                f"{','.join(wanted)} instead, or above it if it is data."
            )
        if len(wanted) == 1 and len(names) == 2 and names[1] and not names[0] and len(row) == 2:
            return [1], 2, start  # a named Series with its index
        # A line with fewer words than there are columns is a title, not a header.
        named = list(filter(None, names))
        if len(places) == len(wanted) and (len(wanted) == 1 or len(named) != len(wanted)):
            return places, len(row), start
        found = (
            f"the columns {', '.join(named)[:200]}" if named else f"{len(places)} unnamed column(s)"
        )
        raise UsageError(
            f"{path.name} has {found}. It needs a header that names {', '.join(wanted)}."
        )
    raise UsageError(f"{path.name} holds no row of numbers.")
