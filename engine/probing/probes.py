"""Consistency probes: the same values, handed over in other ways, must give the same bits.

A sweep passes long, aligned arrays, so it never reaches a kernel's tail loop or its strided path.
The probes first call it on one plain array, the base call, and then pass those values alone, at
other lengths, at offsets and as views. Each output is compared with the base call's.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.model.case import Case, Mismatch, ProbeResults
from ulpwatch.engine.model.parts import GROSS, Probe, ProbeVerdict
from ulpwatch.engine.model.ranges import SWEEPS
from ulpwatch.engine.probing import probe_calls
from ulpwatch.engine.probing.probe_calls import LARGE, SIZE, ProbeCall
from ulpwatch.kernels import watching
from ulpwatch.reference.errors import (
    DeviceError,
    InputChangedError,
    MisalignedError,
    OutOfBoundsError,
    SubjectError,
    UnsupportedError,
)
from ulpwatch.reference.formats import Floats, Format, Mask, differing, widen
from ulpwatch.reference.forms import ARGUMENTS, Form, Inputs
from ulpwatch.subjects.base import Kernel, Placement
from ulpwatch.subjects.memory import HOST, HostArray

Caller = Callable[[Kernel, list[HostArray], float], HostArray]  # the last is extra time, in s

_BASE_FILL, _FILL = 0xD3, 0xD7  # as bytes of any format, a large negative number
_M_PERTURB = -6
_SLICE = 2**22
_COINCIDENCES = 8  # outputs of a call that may rightly equal its filling
_VERDICTS: dict[type, ProbeVerdict] = {
    OutOfBoundsError: "out_of_bounds",
    InputChangedError: "input_changed",
    MisalignedError: "crashed",
}


class Outputs(NamedTuple):
    numbers: NDArray[np.intp]  # of the values
    y: Floats


def is_ordinary(form: Form, inputs: Inputs) -> Mask:
    """Where the location, and each operand that is not part of it, is of a network's usual size."""
    sizes = abs(np.vstack([form.location(inputs), inputs[1 : form.own], form.multipliers(inputs)]))
    return np.asarray(((sizes >= 2**-4) & (sizes < 16)).all(axis=0))


def values(sample: InputList, case: Case) -> InputList:
    """The values to pass: special ones, then a shuffle of the sweep's, most of ordinary size."""
    function, fmt = case.function, case.fmt
    ordinary = np.flatnonzero(is_ordinary(function.form, sample.values(fmt)))
    whole = np.arange(sample.size)
    parts = ((whole, SIZE // 4), (ordinary if len(ordinary) else whole, SIZE - SIZE // 4))
    at = np.concatenate([part[np.arange(count) * len(part) // count] for part, count in parts])
    golden = 2531  # odd, and SIZE over the golden ratio
    chosen = sample.ordinals[:, at[np.arange(SIZE) * golden % SIZE]]
    if case.sweep in SWEEPS:
        sizes = np.array([1, 0, np.inf, np.nan, fmt.least, fmt.least_normal, fmt.largest, 2])
        special = fmt.ordinals(fmt.round(function.form.inputs_at(np.append(sizes, -sizes))))
        special = special[:, case.axis.holds(special)]
        chosen[:, : special.shape[1]] = special
    return InputList(chosen)


def run(
    call: Caller,
    kernel: Kernel,
    case: Case,
    given: InputList,
    names: Sequence[str],
    watched: Mask | None,
) -> tuple[ProbeResults, dict[str, list[Outputs]]]:
    """Run the named probes. If `watched` is given, only those values' outputs are compared.

    Also gives each probe's outputs, and the base call's under the name "".
    """
    prober = _Prober(call, kernel, case, given.arrays(case.fmt), watched)
    try:
        prober.begin()
    except DeviceError:
        raise
    except (SubjectError, UnsupportedError) as error:
        return {Probe(name, "refused", detail=str(error)): Mismatch() for name in names}, {}
    kernel = replace(kernel, runtime=kernel.runtime.with_launches(prober.launches))
    found = [prober.probe(name, probe_calls.of(name, kernel, case)) for name in names]
    if prober.stray:  # whichever call made it, it belongs to `bounds` where that probe is run
        at = names.index("bounds") if "bounds" in names else 0
        found[at] = prober.with_strays(found[at][0])
    varies = any((probe.name, probe.verdict) == ("repeated", "unstable") for probe, _ in found)
    unsure = "Its outputs vary from call to call, so they cannot be compared."
    skipped = {
        p: Probe(p.name, "skipped", detail=unsure) for p, _ in found if p.verdict == "differs"
    }
    return {skipped.get(p, p) if varies else p: mismatch for p, mismatch in found}, prober.outputs


def _placed(kernel: Kernel, placement: Placement) -> Kernel:
    """The kernel, called in this way. Only a compiled routine's arrays are all ours to lay out."""
    if kernel.placed:
        return replace(kernel, run=kernel.placed(placement))

    def checked(*inputs: Any) -> Any:
        before = [kernel.memory.get(x).copy() for x in inputs]
        y = kernel.run(*inputs)
        for name, was, x in zip(ARGUMENTS, before, inputs, strict=False):
            if changed := differing(was, kernel.memory.get(x)).size:
                raise InputChangedError(f"it changed {changed:,} elements of {name}")
        return y

    return replace(kernel, run=checked) if placement.check == "inputs" else kernel


@contextmanager
def _allocations_filled(byte: int) -> Iterator[None]:
    """Have glibc fill new memory, for a subject that allocates its own outputs."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, byte ^ 0xFF)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


def _filled(fmt: Format, byte: int) -> HostArray:
    return np.frombuffer(bytes([byte]) * fmt.dtype.itemsize, fmt.dtype)


class _Prober:
    def __init__(
        self,
        call: Caller,
        kernel: Kernel,
        case: Case,
        inputs: list[HostArray],
        watched: Mask | None,
    ) -> None:
        self.call, self.kernel, self.inputs, self.watched = call, kernel, inputs, watched
        self.function, self.fmt, self.out = case.function, case.fmt, case.out
        self.outputs: dict[str, list[Outputs]] = {}
        self.launches, self.stray = watching.LaunchLog(), ""

    def begin(self) -> None:
        self.base = self._outputs(ProbeCall(f"in an array of {SIZE:,}"), _BASE_FILL).copy()
        self._keep("", np.arange(SIZE), self.base, _BASE_FILL)

    def probe(self, name: str, ways: list[ProbeCall] | str) -> tuple[Probe, Mismatch]:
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
        stray = sum(p.stray for p, _ in found)
        if (name, probe.verdict) == ("lengths", "same"):
            most = max(way.elements for way in ways)
            probe = replace(probe, detail=f"up to {most:,} elements")
        return replace(probe, compared=compared, differing=unlike, stray=stray), gravest._replace(
            always_unwritten=always
        )

    def with_strays(self, probe: Probe) -> tuple[Probe, Mismatch]:
        """The probe, with every access that the emulator has found out of bounds."""
        found = Probe(probe.name, "out_of_bounds", detail=self.stray, stray=self.launches.strays)
        return found, self._of_first_value()

    def _of_first_value(self, faulted: bool = False) -> Mismatch:
        first = widen([x[0] for x in (*self.inputs, self.base)])
        return Mismatch(first[:-1], first[-1], faulted=faulted)

    def _outputs(self, way: ProbeCall, fill: int = _FILL) -> HostArray:
        inputs = [way.arrange(_cycled(x, way.start, way.length)) for x in self.inputs]
        shift = way.placement.shift
        for k, x in enumerate(inputs):
            if ARGUMENTS[k] in way.placement.shifted and not self.kernel.placed:  # that shifts them
                inputs[k] = HOST.padded(x, shift, len(x) + shift, x[:1])[shift:]
        placement = way.placement._replace(blank=float(_filled(self.out, fill)[0]))
        order = watching.thread_order(placement.order)
        with _allocations_filled(fill), order, watching.logging_to(self.launches):
            y = self.call(_placed(self.kernel, placement), inputs, way.length / 2**21).ravel()
        if self.launches.stray and not self.stray:
            self.stray = way.told(self.launches.stray)
        return y

    def _keep(self, name: str, numbers: NDArray[np.intp], y: HostArray, fill: int = _FILL) -> None:
        """An output that was never written is kept as a NaN."""
        wide = widen(y)
        unwritten = wide == widen(_filled(self.out, fill))
        unwritten &= self.out.bits > 8
        if 0 < np.count_nonzero(unwritten) <= _COINCIDENCES * -(-len(y) // SIZE):
            for k in np.flatnonzero(unwritten):
                true = self.function.exact(self.fmt, widen([x[numbers[k]] for x in self.inputs]))
                unwritten[k] = not abs(true.rounded / wide[k] - 1) < GROSS
        self.outputs.setdefault(name, []).append(
            Outputs(numbers, np.where(unwritten, np.nan, wide))
        )

    def _try(self, name: str, way: ProbeCall) -> Iterator[tuple[Probe, Mismatch]]:
        try:
            y = self._outputs(way)
            if way.placement.check:  # other probes judge the outputs at these lengths
                yield Probe(name, "same", way.length), Mismatch()
                return
            for start in range(0, way.length, _SLICE):
                probe, mismatch = self._compared(name, way, y[start : start + _SLICE], start)
                # A second call tells whether the layout is the cause. It may reuse the array y.
                suspect = probe.verdict == "differs" and name not in LARGE
                if suspect and (name == "repeated" or differing(y.copy(), self._outputs(way)).size):
                    probe = replace(probe, verdict="unstable")
                yield probe, mismatch
        except DeviceError:
            raise
        except (SubjectError, UnsupportedError) as error:
            stray = error.count if isinstance(error, OutOfBoundsError) else 0
            verdict = _VERDICTS.get(type(error), "refused")
            probe = Probe(name, verdict, detail=way.told(str(error)), stray=stray)
            yield probe, self._of_first_value(faulted=verdict == "crashed")

    def _compared(
        self, name: str, way: ProbeCall, outputs: HostArray, first: int
    ) -> tuple[Probe, Mismatch]:
        at = differing(outputs, _cycled(self.base, way.start, len(outputs)))
        for mask in (each for each in (self.watched, way.kept) if each is not None):
            at = at[mask[(at + way.start) % SIZE]]
        if way.placement.other_driver:  # its last bits are its own, so only a lost value counts
            at = at[~np.isfinite(widen(outputs[at])) & np.isfinite(widen(self.base[at]))]
        elif name in LARGE:
            self._keep(name, (at[:SIZE] + way.start) % SIZE, outputs[at[:SIZE]])
        else:
            places = np.arange(len(outputs)) if way.kept is None else np.flatnonzero(way.kept)
            self._keep(name, (places + way.start) % SIZE, outputs[places])
        count = len(outputs) if way.kept is None else int(way.kept.sum())
        if not len(at):
            return Probe(name, "same", count), Mismatch()
        columns = widen([each[(at + way.start) % SIZE] for each in (*self.inputs, self.base)])
        inputs, usual, y = columns[:-1], columns[-1], widen(outputs[at])
        where = self.function.form.location(inputs)
        with np.errstate(all="ignore"):
            unit = np.fmax(abs(self.function.form.scale(inputs)), 1)
            apart = np.nan_to_num(abs(y - usual) / np.maximum(abs(usual), unit), nan=np.inf)
            blank, always = self._blank(inputs, y, usual)
        # The clearest witness has an ordinary input: a special one may differ for its own reasons.
        apart = np.where((abs(where) < 2**16) | (apart == 0), apart, 2.0**-1000)
        k = int(blank.argmax() if blank.any() else _nearest_to_one(where, apart >= apart.max() / 4))
        place = f"{way.words}, at index {first + at[k]:,}" if way.length > 1 else way.words
        probe = Probe(name, "unwritten" if blank.any() else "differs", count, len(at), place)
        size = math.inf if blank.any() else apart[k]
        low, high = np.fmin.reduce(where), np.fmax.reduce(where)
        found = Mismatch(inputs[:, k], float(y[k]), float(usual[k]), low, high, size, always)
        return probe, found._replace(elements=way.elements)

    def _blank(self, inputs: Floats, y: HostArray, usual: HostArray) -> tuple[HostArray, bool]:
        """Outputs that hold our filling, or else all hold a zero or their input for no reason.

        Also says whether the base call has such outputs.
        """
        filled: HostArray = (y == widen(_filled(self.out, _FILL))) & ~(abs(usual / y - 1) < GROSS)
        if filled.any():
            return filled, bool((usual == widen(_filled(self.out, _BASE_FILL))).any())
        x = inputs[0]
        for start in (np.zeros(len(x)), x):
            here, there = ((a == start) | (np.isnan(a) & np.isnan(start)) for a in (y, usual))
            if self.kernel.placed and start is not x:  # only a -0 can be our own filling
                here &= np.signbit(y)
            plainly = (
                abs(y - usual) > GROSS * np.fmax(abs(self.function.form.scale(inputs)), 1)
            ) & np.isfinite(usual + y + x)
            k = int((here & plainly).argmax())
            if not ((here | there).all() and here[k] and plainly[k]):
                continue
            if abs(y[k] - self.function.exact(self.fmt, inputs[:, k], y[k]).rounded) > GROSS:
                return here & plainly, bool((there & plainly).any())
        return filled, False


def _nearest_to_one(x: HostArray, mask: HostArray) -> Any:
    return np.flatnonzero(mask)[np.nan_to_num(abs(abs(x[mask]) - 1), nan=np.inf).argmin()]


def _cycled(x: HostArray, start: int, length: int) -> HostArray:
    if start + length <= len(x):
        return x[start : start + length].copy()
    return np.resize(np.roll(x, -start), length)
