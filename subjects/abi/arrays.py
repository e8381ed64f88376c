"""The arrays of one call of a compiled routine.

Each lies between two guard zones. In a sweep they only keep a stray write harmless. A probe
compares them before and after the call, or puts memory that cannot be touched in their place. The
emulator needs neither, as it checks each access itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.kernels.emulator.arguments import Buffer
from ulpwatch.reference.errors import InputChangedError, OutOfBoundsError
from ulpwatch.reference.formats import FORMATS, Format, differing
from ulpwatch.reference.forms import ARGUMENTS
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import Placement
from ulpwatch.subjects.memory import HostArray, Memory, fenced

SIZE = 4096  # elements in a guard zone
_BESIDE_INPUTS = 0.75  # no function is 0 there, or the identity, so any use of it leaves a trace


class ArrayShape(NamedTuple):
    rows: int  # 1 for flat arrays
    columns: int  # 0 in a trial, where the routine may have all of the room
    room: int  # elements, with the guard zone after them


class _GuardedArray(NamedTuple):
    fmt: Format
    given: Any  # from its first element on
    whole: Any  # with its guard zones
    start: int
    extent: int  # the elements that are the routine's
    before: HostArray | None  # a copy of the whole, if a probe is to compare it


@dataclass
class CallArrays:
    memory: Callable[[Format], Memory]
    fmt: Format
    out: Format
    shape: ArrayShape
    how: Placement
    as_buffers: bool
    _arrays: dict[str, _GuardedArray] = field(default_factory=dict)

    def add(self, role: str, inputs: Sequence[Any], blank: float) -> Any:
        """The argument for an array of inputs or outputs."""
        (rows, columns, room), parts = self.shape, role.split("|")
        fmt = self.out if "y" in parts else self.fmt
        memory, start = self.memory(fmt), SIZE + self.how.shift * (role in self.how.shifted)
        fill = _one(fmt, blank if "y" in parts else _BESIDE_INPUTS)
        extent = columns if role == "bias" else rows * columns * len(parts)

        def content(part: str) -> Any:
            name = signatures.operand(part)
            return inputs[ARGUMENTS.index(name)] if name else ()

        whole = memory.padded(
            content(role) if len(parts) == 1 else (), start, start + room * len(parts), fill
        )
        for k, part in enumerate(parts if len(parts) > 1 else ()):
            half = memory.padded(content(part), 0, rows * columns, fill).reshape(rows, columns)
            whole[start : start + extent].reshape(rows, -1, columns)[:, k] = half
        given = whole[start:]
        if self.how.check in ("page_after", "page_before"):
            given = fenced(given[:extent], self.how.check == "page_after")
        before = memory.get(whole).copy() if self.how.check in ("guards", "inputs") else None
        self._arrays[role] = _GuardedArray(fmt, given, whole, start, extent, before)
        if not self.as_buffers:
            return given
        own = given[:extent] if extent else whole
        return Buffer(own.ctypes.data, own.nbytes, role, True, given.ctypes.data - own.ctypes.data)

    def unjudged(self, role: str, dtype: str | None) -> Any:
        """An array full of a constant, or scratch that has room for two matrices of any type."""
        fmt = FORMATS[dtype or ("float64" if role == "_" else self.fmt.name)]
        fill = _one(fmt, 0 if role == "_" else float(role))
        return self.memory(fmt).padded((), 0, SIZE + 2 * self.shape.room, fill)[SIZE:]

    def check(self) -> None:
        for role, array in self._arrays.items():
            if array.before is None:
                continue
            changed = differing(array.before, self.memory(array.fmt).get(array.whole)) - array.start
            inside = (changed >= 0) & (changed < array.extent)
            if self.how.check == "guards" and not inside.all():
                low, high = changed[~inside][[0, -1]]
                places = f"{role}[{low}]" if low == high else f"{role}[{low}] to {role}[{high}]"
                raise OutOfBoundsError(f"it wrote {places}", int((~inside).sum()))
            if self.how.check == "inputs" and not signatures.is_output(role) and inside.any():
                raise InputChangedError(f"it changed {inside.sum():,} elements of {role}")

    def output(self) -> Any:
        role = next(filter(signatures.is_output, self._arrays))
        array, parts = self._arrays[role], role.split("|")
        if len(parts) == 1:
            return array.given
        halves = array.given[: array.extent].reshape(self.shape.rows, 2, -1)
        return halves[:, int(signatures.is_output(parts[1]))].ravel()


def _one(fmt: Format, value: float) -> HostArray:
    return fmt.narrow(fmt.round(np.array([value])))
