"""A function's table for the fast oracle, and the shape that the fitting of it shows."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ulpwatch.reference import cache
from ulpwatch.reference.definition import Definition, precision
from ulpwatch.reference.tables import builder, pieces, samples, shape


class Tabulated(NamedTuple):
    table: pieces.Table
    shape: shape.Shape


@lru_cache(maxsize=256)
@cache.on_disk
def load(definition: Definition) -> Tabulated:
    with precision(builder.WORKING_BITS):
        rows = {side: builder.SideBuilder(definition, side).pieces() for side in (1, -1)}
        surveyed = shape.survey(definition.lenient, rows)
    rows = {side: _merged(row) for side, row in rows.items()}
    table = np.zeros((2, max(map(len, rows.values()))), pieces.PIECE)
    table["start"] = math.nan
    for entries, (side, row) in zip(table, rows.items(), strict=True):
        for entry, piece in zip(entries, row, strict=False):
            entry["start"], entry["kind"] = piece.start, piece.kind
            entry["lead"], entry["divisor"] = samples.integers(piece.lead, side) or ((), 0)
            for name, value in (piece.fields or {}).items():
                entry[name] = value
    return Tabulated(table, surveyed)


def _merged(row: list[builder.Piece]) -> list[builder.Piece]:
    """One piece for each run of like pieces that have no polynomial."""
    kept = row[:1]
    for piece in row[1:]:
        is_plain = piece.kind not in (pieces.FITTED, pieces.LOGARITHMIC)
        if not (is_plain and repr(piece[1:4]) == repr(kept[-1][1:4])):
            kept.append(piece)
    return kept
