"""Where a subject's arrays live. A kernel takes arrays from its own memory, and gives one there.

So nothing is copied to the host unless a caller asks for it. Device arrays pass from one library to
another by DLPack, as integers of the format's width, because not every library has every format.
"""

import ctypes
import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.errors import SubjectError, not_an_array
from ulpwatch.reference.formats import Format

HostArray = NDArray[Any]
ALIGNMENT = 16  # bytes. A new NumPy array has this much, and a vector load wants it.
_FENCE = 2**20  # bytes


class Memory:
    """The host's memory, with NumPy arrays. A library or a GPU overrides these methods."""

    def put(self, x: Any) -> Any:
        """The array in this memory. One that is on this device already is not copied."""
        return x

    def get(self, y: Any) -> HostArray:
        """The array on the host. Raises SubjectError if a subject gave some other object."""
        if not isinstance(y, np.ndarray):
            raise not_an_array(y, "a NumPy array")
        return y

    def output(self, y: Any) -> HostArray:
        """The same for a subject's output, which need not have the inputs' dtype."""
        return self.get(y)

    def padded(self, content: Any, at: int, size: int, fill: HostArray) -> Any:
        """An array of `fill` with `content` from index `at` on, aligned as a GPU's are."""
        room = np.empty(size * fill.itemsize + 256, np.uint8)
        array = room[-room.ctypes.data % 256 :][: size * fill.itemsize].view(fill.dtype)
        end = at + len(content)
        array[:at], array[at:end], array[end:] = fill, content, fill
        return array


def wrong_dtype(returned: str, given: str, out: Format | None) -> SubjectError:
    advice = f"not {out.name}." if out else "If it is meant to, say so with --out-dtype."
    return SubjectError(
        f"It returned dtype {returned} for {given} inputs{',' if out else '.'} {advice}"
    )


def fenced(content: HostArray, at_end: bool) -> HostArray:
    """A copy that ends, or else begins, right at memory which crashes the process if touched."""
    room = -(-content.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * _FENCE), np.uint8)
    for start in (0, _FENCE + room):
        address = ctypes.c_void_p(whole.ctypes.data + start)
        ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(_FENCE), 0)
    array = whole[_FENCE + (room - content.nbytes if at_end else 0) :][: content.nbytes]
    array[:] = content.view(np.uint8)
    return array.view(content.dtype)


@dataclass(frozen=True)
class CudaMemory(Memory):
    """A GPU's memory, with CuPy arrays of bits."""

    index: int
    fmt: Format
    out: Format | None = None  # if it differs. Its arrays are told from the inputs by `output`.

    def put(self, x: Any) -> Any:
        import cupy

        bits = f"uint{self.fmt.bits}"
        with cupy.cuda.Device(self.index):
            if not isinstance(x, np.ndarray):
                return cupy.from_dlpack(x).view(bits)
            content, at = cupy.asarray(x.view(bits)), x.ctypes.data % ALIGNMENT // x.itemsize
        # A probe's misalignment must reach the kernel.
        return self.padded(content, at, at + len(x), x[:1])[at:] if at else content

    def get(self, y: Any) -> HostArray:
        return np.asarray(y.get()).view(self.fmt.dtype)

    def output(self, y: Any) -> HostArray:
        return np.asarray(y.get()).view((self.out or self.fmt).dtype)

    def padded(self, content: Any, at: int, size: int, fill: HostArray) -> Any:
        import cupy

        bits = fill.view(f"u{fill.itemsize}")
        with cupy.cuda.Device(self.index):
            array = cupy.full(size, bits.item(), bits.dtype)
            if len(content):
                array[at : at + len(content)] = content
        return array


HOST = Memory()
