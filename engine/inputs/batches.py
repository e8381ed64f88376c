"""Three ways to hold a set of inputs. Each can be cut up, and can make the arrays for a subject."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.model.ranges import Axis
from ulpwatch.reference.formats import Floats, Format, Ordinals, widen
from ulpwatch.reference.forms import Inputs

_SAMPLE = 2**16


@dataclass(frozen=True)
class InputRun:
    """Consecutive values of one input, from the ordinal `first`."""

    BATCH: ClassVar[int] = 2**18
    first: int
    size: int

    def split(self, size: int) -> Iterator["InputRun"]:
        """Cut at the multiples of `size`, so that a narrowed sweep keeps the whole one's cuts."""
        end = self.first + self.size
        for start in range(self.first - self.first % size, end, size):
            yield InputRun(max(start, self.first), min(start + size, end) - max(start, self.first))

    def arrays(self, fmt: Format) -> list[NDArray[Any]]:
        """New arrays, as a subject may write to them. A batch never spans both signs."""
        from ulpwatch.reference.compiled import count_from  # planning a sweep needs no Numba

        x = np.empty(self.size, f"i{fmt.bits // 8}")
        if self.first >= 0:
            count_from(self.first, 1, x)
        else:
            count_from(-1 - self.first - 2 ** (fmt.bits - 1), -1, x)
        return [x.view(fmt.dtype)]


@dataclass(frozen=True)
class InputList:
    """Any inputs by ordinal, with a row for each argument. A sweep's lists ascend."""

    BATCH: ClassVar[int] = 2**16
    ordinals: Ordinals
    outputs: Floats | None = None  # if they were recorded, and no subject is to be called

    def __getitem__(self, at: Any) -> "InputList":
        return InputList(self.ordinals[:, at], None if self.outputs is None else self.outputs[at])

    @property
    def size(self) -> int:
        return int(self.ordinals.shape[1])

    def split(self, size: int) -> Iterator["InputList"]:
        return (self[start : start + size] for start in range(0, self.size, size))

    def arrays(self, fmt: Format) -> list[NDArray[Any]]:
        return [fmt.at(row) for row in self.ordinals]

    def values(self, fmt: Format) -> Inputs:
        return widen(self.arrays(fmt))

    def thinned(self) -> "InputList":
        """One point of every few. Where each x has a run of points, the place in the run varies."""
        step = -(-self.size // _SAMPLE)
        at = np.arange(0, self.size, step)
        if len(self.ordinals) > 1:
            at += (np.random.PCG64(0).random_raw(len(at)) % np.uint64(step)).astype(np.int64)
        return self[at[at < self.size]]

    def distinct(self) -> "InputList":
        """Each point once, in ascending order. Of equal points, the first is kept."""
        order = np.lexsort(self.ordinals[::-1])
        return self[order[np.append(True, np.diff(self.ordinals[:, order]).any(axis=0))]]


@dataclass(frozen=True)
class InputGrid:
    """`size` of all the combinations of `count` values from `axis`, starting at number `first`."""

    BATCH: ClassVar[int] = 2**16
    axis: Axis
    count: int
    first: int
    size: int

    def split(self, size: int) -> Iterator["InputGrid"]:
        pieces = InputRun(self.first, self.size).split(size)
        return (replace(self, first=piece.first, size=piece.size) for piece in pieces)

    def listed(self) -> InputList:
        numbers = np.arange(self.first, self.first + self.size)
        return InputList(
            self.axis.first + np.array(np.unravel_index(numbers, (self.axis.size,) * self.count))
        )

    def arrays(self, fmt: Format) -> list[NDArray[Any]]:
        return self.listed().arrays(fmt)


Batch = InputRun | InputList | InputGrid
