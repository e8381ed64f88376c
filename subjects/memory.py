"""Where a subject's arrays live. A kernel takes arrays from its own memory, and gives one there.

So nothing is copied to the host unless a caller asks for it. Device arrays pass from one library to
another by DLPack, as integers of the format's width, because not every library has every format.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.errors import SubjectError
from ulpwatch.reference.formats import Format

HostArray = NDArray[Any]
ALIGNMENT = 16  # bytes. A new NumPy array has this much, and a vector load wants it.


class Memory:
    """The host's memory, with NumPy arrays. A library or a GPU overrides these methods."""

    def put(self, x: Any) -> Any:
        """The array in this memory. One that is on this device already is not copied."""
        return x

    def get(self, y: Any) -> HostArray:
        """The array on the host. Raises SubjectError if a subject gave some other object."""
        if not isinstance(y, np.ndarray):
            raise SubjectError(f"It returned a {type(y).__name__}, not a NumPy array.")
        return y

    def padded(self, start: Any, size: int, fill: HostArray, like: Any = None) -> Any:
        """`start`, then `fill`. It is as far past a GPU's alignment as `like` is past NumPy's."""
        shift = 0 if like is None else like.ctypes.data % ALIGNMENT
        room = np.empty(size * fill.itemsize + 256 + shift, np.uint8)
        array = room[-room.ctypes.data % 256 + shift :][: size * fill.itemsize].view(fill.dtype)
        array[: len(start)], array[len(start) :] = start, fill
        return array


@dataclass(frozen=True)
class CudaMemory(Memory):
    """A GPU's memory, with CuPy arrays of bits."""

    index: int
    fmt: Format

    def put(self, x: Any) -> Any:
        import cupy

        bits = f"uint{self.fmt.bits}"
        with cupy.cuda.Device(self.index):
            return (
                cupy.asarray(x.view(bits))
                if isinstance(x, np.ndarray)
                else cupy.from_dlpack(x).view(bits)
            )

    def get(self, y: Any) -> HostArray:
        return np.asarray(y.get()).view(self.fmt.dtype)

    def padded(self, start: Any, size: int, fill: HostArray, like: Any = None) -> Any:
        import cupy

        bits = fill.view(f"u{fill.itemsize}")
        with cupy.cuda.Device(self.index):
            array = cupy.full(size, bits.item(), bits.dtype)
            if len(start):
                array[: len(start)] = start
        return array


HOST = Memory()
