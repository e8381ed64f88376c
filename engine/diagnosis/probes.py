"""Consistency probes: the same values, handed over in other ways, must give the same bits.

A sweep passes long, aligned arrays, so it never reaches a kernel's tail loop or its strided path.
The probes first call it on one plain array, the base call, and then pass those values alone, at
other lengths, at offsets and as views. Each output is compared with the base call's.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np

from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.model.case import Case, Mismatch, ProbeResults
from ulpwatch.engine.model.parts import GROSS, Probe, ProbeVerdict
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format, Mask, differing, widen
from ulpwatch.reference.forms import Form, Function
from ulpwatch.subjects.base import Kernel
from ulpwatch.subjects.memory import HostArray

Caller = Callable[[Kernel, list[HostArray], float], HostArray]  # the last is extra time, in s
USUAL = ("repeated", "alone", "lengths", "offsets", "strided", "transposed")
LARGE = ("many_workgroups", "many_elements")
SIZE = 4096  # elements in the base call
_RAGGED, _SHIFTS = 259, (1, 3, 7)
_LENGTHS = (2, *(2**k + d for k in range(2, 9) for d in (-1, 0, 1)), 1023, 1025, 4095, 4099, 4351)
_LARGE = dict(zip(LARGE, (65536 * 1024 + _RAGGED, 2**31 + _RAGGED), strict=True))
_BASE_FILL, _FILL = 0xD3, 0xD7  # as bytes of any format, a large negative number
_M_PERTURB = -6
_SLICE = 2**22
_SPARE = 5  # a call may need this many times its input: the output, and copies of both


class _Call(NamedTuple):
    """A call on `length` of the values, repeated from number `start` and laid out by `arrange`."""

    words: str
    length: int
    start: int = 0
    arrange: Callable[[HostArray], HostArray] = np.asarray


def values(sample: InputList, function: Function, fmt: Format) -> InputList:
    """The values to pass, shuffled: a quarter from the whole sweep, the rest of ordinary size."""
    size = abs(function.form.location(sample.values(fmt)))
    ordinary = np.flatnonzero((size >= 2**-4) & (size < 16))
    whole = np.arange(sample.size)
    parts = ((whole, SIZE // 4), (ordinary if len(ordinary) else whole, SIZE - SIZE // 4))
    at = np.concatenate([part[np.arange(count) * len(part) // count] for part, count in parts])
    golden = 2531  # odd, and SIZE over the golden ratio
    return InputList(sample.ordinals[:, at[np.arange(SIZE) * golden % SIZE]])


def run(
    call: Caller,
    kernel: Kernel,
    case: Case,
    given: InputList,
    names: Sequence[str],
    watched: Mask | None,
) -> ProbeResults:
    """Run the named probes. If `watched` is given, only those values' outputs are compared."""
    form, fmt = case.function.form, case.fmt
    try:
        with _prefilled(kernel, fmt, _BASE_FILL) as filled:
            base = call(filled, given.arrays(fmt), 0).copy()
    except (SubjectError, UnsupportedError) as error:
        return {Probe(name, "refused", detail=str(error)): Mismatch() for name in names}
    with _prefilled(kernel, fmt, _FILL) as filled:
        prober = _Prober(partial(call, filled), form, fmt, given.arrays(fmt), base, watched)
        found = [prober.probe(n, _calls_of(n, kernel, fmt, len(form.arguments))) for n in names]
    varies = any((probe.name, probe.verdict) == ("repeated", "unstable") for probe, _ in found)
    unsure = "Its outputs vary from call to call, so they cannot be compared."
    skipped = {
        p: Probe(p.name, "skipped", detail=unsure) for p, _ in found if p.verdict == "differs"
    }
    return {skipped.get(p, p) if varies else p: mismatch for p, mismatch in found}


def _calls_of(name: str, kernel: Kernel, fmt: Format, inputs: int) -> list[_Call] | str:
    """The calls that a probe makes, or the reason why it can make none."""

    def long(length: int, start: int = 0) -> _Call:
        return _Call(f"in an array of {length:,}", length, start)

    if name == "repeated":
        return [_Call("in the same way again", SIZE)] * 3
    if name == "alone":
        alone = [_Call("alone", 1, start) for start in range(256 if kernel.views else 48)]
        return alone if kernel.shortest == 1 else "It would be compiled anew for one element."
    if name == "lengths":
        moved = _Call("at another place in the array", SIZE, SIZE // 3)
        if kernel.compiles_each_length:
            return [moved, long(SIZE + 3)]
        return [moved, *(long(n, 37 * n % SIZE) for n in _LENGTHS), long(2**16 + _RAGGED)]
    if name == "offsets":
        words, size = "in an array that starts {} bytes past alignment", fmt.bits // 8
        shifted = [
            _Call(words.format(k * size), SIZE - k, 0, partial(_shifted, k)) for k in _SHIFTS
        ]
        return shifted if kernel.offsets else "Its inputs are copied to aligned memory."
    if name in _LARGE:
        import psutil

        needed = _LARGE[name] * fmt.bits // 8 * inputs * _SPARE
        free = psutil.virtual_memory().available
        lacking = f"It may need {needed / 1e9:.0f} GB, and {free / 1e9:.0f} GB are free."
        return lacking if needed > free else [long(_LARGE[name])]
    if not kernel.views:
        return "It takes contiguous arrays only."
    if name == "strided":
        return [_Call("in the view x[::2]", SIZE, 0, _strided)]
    return [_Call("in a transposed matrix", SIZE, 0, lambda x: x.reshape(32, -1).copy("F"))]


def _shifted(count: int, x: HostArray) -> HostArray:
    return np.concatenate([x[:count], x])[count:]


def _strided(x: HostArray) -> HostArray:
    return np.stack([x, x[::-1]], axis=1)[:, 0]


@contextmanager
def _prefilled(kernel: Kernel, fmt: Format, byte: int) -> Iterator[Kernel]:
    """The kernel with outputs that start as this byte. If it allocates them, glibc fills them."""
    if kernel.prefilled:
        yield replace(kernel, run=kernel.prefilled(float(_filled(fmt, byte)[0])))
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, byte ^ 0xFF)
    try:
        yield kernel
    finally:
        mallopt(_M_PERTURB, 0)


def _filled(fmt: Format, byte: int) -> HostArray:
    return np.frombuffer(bytes([byte]) * fmt.dtype.itemsize, fmt.dtype)


@dataclass(frozen=True)
class _Prober:
    call: Callable[[list[HostArray], float], HostArray]
    form: Form
    fmt: Format
    inputs: list[HostArray]
    base: HostArray
    watched: Mask | None

    def probe(self, name: str, ways: list[_Call] | str) -> tuple[Probe, Mismatch]:
        """The gravest of what the calls showed, with the counts and the extent of all."""
        if isinstance(ways, str):
            return Probe(name, "skipped", detail=ways), Mismatch()
        found = [each for way in ways for each in self._try(name, way)]
        rank = get_args(ProbeVerdict).index
        probe, gravest = max(found, key=lambda each: (rank(each[0].verdict), each[1].size))
        compared, unlike = sum(p.compared for p, _ in found), sum(p.differing for p, _ in found)
        ends = [end for _, each in found for end in (each.low, each.high)]
        always = any(each.always_unwritten for _, each in found)
        gravest = gravest._replace(low=np.fmin.reduce(ends), high=np.fmax.reduce(ends))
        return replace(probe, compared=compared, differing=unlike), gravest._replace(
            always_unwritten=always
        )

    def _outputs(self, way: _Call) -> HostArray:
        inputs = [way.arrange(_cycled(x, way.start, way.length)) for x in self.inputs]
        return self.call(inputs, way.length / 2**21).ravel()

    def _try(self, name: str, way: _Call) -> Iterator[tuple[Probe, Mismatch]]:
        try:
            y = self._outputs(way)
            for start in range(0, way.length, _SLICE):
                probe, mismatch = self._compared(name, way, y[start : start + _SLICE], start)
                # A second call tells whether the layout is the cause. It may reuse the array y.
                suspect = probe.verdict == "differs" and name not in LARGE
                if suspect and (name == "repeated" or differing(y.copy(), self._outputs(way)).size):
                    probe = replace(probe, verdict="unstable")
                yield probe, mismatch
        except (SubjectError, UnsupportedError) as error:
            yield Probe(name, "refused", detail=f"{way.words.capitalize()}: {error}"), Mismatch()

    def _compared(
        self, name: str, way: _Call, outputs: HostArray, first: int
    ) -> tuple[Probe, Mismatch]:
        at = differing(outputs, _cycled(self.base, way.start, len(outputs)))
        if self.watched is not None:
            at = at[self.watched[(at + way.start) % SIZE]]
        if not len(at):
            return Probe(name, "same", len(outputs)), Mismatch()
        columns = widen([each[(at + way.start) % SIZE] for each in (*self.inputs, self.base)])
        inputs, usual, y = columns[:-1], columns[-1], widen(outputs[at])
        where = self.form.location(inputs)
        with np.errstate(all="ignore"):
            apart = np.nan_to_num(abs(y - usual) / np.maximum(abs(usual), 1), nan=np.inf)
            blank, always = self._blank(inputs[0], y, usual)
        # The clearest witness has an ordinary input: a special one may differ for its own reasons.
        apart = np.where((abs(where) < 2**16) | (apart == 0), apart, 2.0**-1000)
        k = int(blank.argmax() if blank.any() else _nearest_to_one(where, apart >= apart.max() / 4))
        place = f"{way.words}, at index {first + at[k]:,}" if way.length > 1 else way.words
        probe = Probe(name, "unwritten" if blank.any() else "differs", len(outputs), len(at), place)
        size = math.inf if blank.any() else apart[k]
        low, high = np.fmin.reduce(where), np.fmax.reduce(where)
        return probe, Mismatch(inputs[:, k], float(y[k]), float(usual[k]), low, high, size, always)

    def _blank(self, x: HostArray, y: HostArray, usual: HostArray) -> tuple[HostArray, bool]:
        """Outputs that hold our filling, or else all hold a zero or their input for no reason.

        Also says whether the base call has such outputs.
        """
        filled: HostArray = y == widen(_filled(self.fmt, _FILL))
        if filled.any():
            return filled, bool((usual == widen(_filled(self.fmt, _BASE_FILL))).any())
        for start in (np.zeros(len(x)), x):
            here, there = ((a == start) | (np.isnan(a) & np.isnan(start)) for a in (y, usual))
            plainly = (abs(y - usual) > GROSS) & np.isfinite(usual + y + x)
            if (here | there).all() and (here & plainly).any():
                return here & plainly, bool((there & plainly).any())
        return filled, False


def _nearest_to_one(x: HostArray, mask: HostArray) -> Any:
    return np.flatnonzero(mask)[np.nan_to_num(abs(abs(x[mask]) - 1), nan=np.inf).argmin()]


def _cycled(x: HostArray, start: int, length: int) -> HostArray:
    if start + length <= len(x):
        return x[start : start + length].copy()
    return np.resize(np.roll(x, -start), length)
