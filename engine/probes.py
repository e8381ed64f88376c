"""Consistency probes: the same values, handed over in other ways, must give the same bits."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import worker
from ulpwatch.engine.diagnosis.found import GROSS
from ulpwatch.engine.sweeps import Listed
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.subjects.base import Kernel, Run

Array = NDArray[Any]
Verdict = Literal["same", "differs", "unstable", "unwritten", "crashed", "refused", "skipped"]
USUAL = ("repeated", "alone", "lengths", "offsets", "strided", "transposed")
LARGE = ("many_workgroups", "many_elements")
SIZE = 4096
"""Of the aligned, contiguous array that every probe is compared with."""
_RAGGED = 259
_LENGTHS = (2, *(2**k + d for k in range(2, 9) for d in (-1, 0, 1)), 1023, 1025, 4095, 4099, 4351)
_LARGE = dict(zip(LARGE, (65536 * 1024 + _RAGGED, 2**31 + _RAGGED), strict=True))
_BASE_FILL, _FILL = 0xD3, 0xD7  # as bytes of any format, a large negative number
_M_PERTURB = -6
_SLICE = 2**22
_SPARE = 5  # a call may need this many times its input: the output, and copies of both


@dataclass(frozen=True)
class Report:
    name: str
    verdict: Verdict = "same"
    compared: int = 0
    differing: int = 0
    detail: str | None = None  # how the witness was passed, or why there is no verdict
    witness: tuple[float, float, float] = (math.nan,) * 3  # x, x2 and y
    usual: float = math.nan  # the output for the same input in the base call
    low: float = math.nan  # of the inputs that differ
    high: float = math.nan
    worst: float = -1.0  # the witness's difference, as a share of the output or of 1
    always: bool = False  # the base call too leaves outputs unwritten

    @property
    def gross(self) -> bool:
        return self.worst > GROSS


class _Trial(NamedTuple):
    """`length` of the values, from number `start` on and round again, laid out by `arrange`."""

    words: str
    length: int
    start: int = 0
    arrange: Callable[[Array], Array] = np.asarray


def values(sample: Listed, fmt: Format) -> Listed:
    """A quarter from the whole sweep and the rest of ordinary size, mixed so that any few vary."""
    size = abs(sample.where(fmt))
    ordinary = np.flatnonzero((size >= 2**-4) & (size < 16))
    whole = np.arange(sample.size)
    parts = ((whole, SIZE // 4), (ordinary if len(ordinary) else whole, SIZE - SIZE // 4))
    at = np.concatenate([part[np.arange(count) * len(part) // count] for part, count in parts])
    golden = 2531  # odd, and SIZE over the golden ratio
    return Listed(sample.ordinals[:, at[np.arange(SIZE) * golden % SIZE]])


def run(
    kernel: Kernel, fmt: Format, given: Listed, names: Sequence[str], watched: Array | None = None
) -> list[Report]:
    """`watched` masks the values whose outputs are compared, if not all."""
    try:
        with _prefilled(kernel, fmt, _BASE_FILL) as code:
            base = worker.call(code, given.inputs(fmt)).copy()
    except (SubjectError, UnsupportedError) as error:
        return [Report(name, "refused", detail=str(error)) for name in names]
    with _prefilled(kernel, fmt, _FILL) as code:
        bench = _Bench(code, fmt, given.inputs(fmt), base, watched)
        reports = [
            bench.probe(name, _trials(name, kernel, fmt, len(given.ordinals))) for name in names
        ]
    if any(report.name == "repeated" and report.verdict == "unstable" for report in reports):
        unsure = "Its outputs vary from call to call, so they cannot be compared."
        return [
            Report(r.name, "skipped", detail=unsure) if r.verdict == "differs" else r
            for r in reports
        ]
    return reports


def lost(name: str, reason: str, inputs: list[float]) -> Report:
    """For a probe that cost its process. One killed from outside ran out of memory."""
    x, x2 = (*inputs, -0.0)[:2]
    verdict: Verdict = "refused" if "SIGKILL" in reason else "crashed"
    return Report(name, verdict, detail=reason, witness=(x, x2, math.nan))


def _trials(name: str, kernel: Kernel, fmt: Format, inputs: int) -> list[_Trial] | str:
    """Or why there are none."""

    def long(length: int, start: int = 0) -> _Trial:
        return _Trial(f"in an array of {length:,}", length, start)

    if name == "repeated":
        return [_Trial("in the same way again", SIZE)] * 3
    if name == "alone":
        alone = [_Trial("alone", 1, start) for start in range(256 if kernel.views else 48)]
        return alone if kernel.shortest == 1 else "It would be compiled anew for one element."
    if name == "lengths":
        moved = _Trial("at another place in the array", SIZE, SIZE // 3)
        if kernel.compiles_each_length:
            return [moved, long(SIZE + 3)]
        return [moved, *(long(n, 37 * n % SIZE) for n in _LENGTHS), long(2**16 + _RAGGED)]
    if name == "offsets":
        shifted = [
            _Trial(
                f"in an array that starts {k * fmt.bits // 8} bytes past alignment",
                SIZE - k,
                0,
                partial(_shifted, k),
            )
            for k in (1, 3, 7)
        ]
        return shifted if kernel.offsets else "Its inputs are copied to aligned memory."
    if name in _LARGE:
        return _beyond_memory(_LARGE[name] * fmt.bits // 8 * inputs * _SPARE) or [
            long(_LARGE[name])
        ]
    if not kernel.views:
        return "It takes contiguous arrays only."
    if name == "strided":
        return [_Trial("in the view x[::2]", SIZE, 0, _strided)]
    return [
        _Trial("in a transposed matrix", SIZE, 0, lambda x: np.asfortranarray(x.reshape(32, -1)))
    ]


def _shifted(count: int, x: Array) -> Array:
    return np.concatenate([x[:count], x])[count:]


def _strided(x: Array) -> Array:
    return np.stack([x, x[::-1]], axis=1)[:, 0]


def _beyond_memory(needed: int) -> str | None:
    import psutil

    free = psutil.virtual_memory().available
    return (
        f"It may need {needed / 1e9:.0f} GB, and {free / 1e9:.0f} GB are free."
        if needed > free
        else None
    )


@contextmanager
def _prefilled(kernel: Kernel, fmt: Format, byte: int) -> Iterator[Run]:
    """Where the subject allocates its own output, glibc fills all new memory for us."""
    if kernel.prefilled:
        yield kernel.prefilled(float(_filled(fmt, byte)[0]))
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, byte ^ 0xFF)
    try:
        yield kernel.run
    finally:
        mallopt(_M_PERTURB, 0)


def _filled(fmt: Format, byte: int) -> Array:
    return np.frombuffer(bytes([byte]) * fmt.dtype.itemsize, fmt.dtype)


def differing(a: Array, b: Array) -> NDArray[np.intp]:
    """The places where two outputs have other bits, all NaNs being equal."""
    bits = f"u{a.itemsize}"
    at = np.flatnonzero(a.view(bits) != b.view(bits))
    return at[~(np.isnan(widen(a[at])) & np.isnan(widen(b[at])))]


@dataclass(frozen=True)
class _Bench:
    code: Run
    fmt: Format
    inputs: list[Array]
    base: Array
    watched: Array | None

    def probe(self, name: str, trials: list[_Trial] | str) -> Report:
        if isinstance(trials, str):
            return Report(name, "skipped", detail=trials)
        report, refusal = Report(name), None
        for trial in trials:
            try:
                report = _joined(report, self._try(name, trial))
            except (SubjectError, UnsupportedError) as error:
                refusal = refusal or f"{trial.words.capitalize()}: {error}"
        return (
            replace(report, verdict="refused", detail=refusal)
            if refusal and not report.differing
            else report
        )

    def _call(self, trial: _Trial) -> Array:
        inputs = [trial.arrange(_cycled(x, trial.start, trial.length)) for x in self.inputs]
        return worker.call(self.code, inputs, grace=trial.length / 2**21).ravel()

    def _try(self, name: str, trial: _Trial) -> Report:
        y, report = self._call(trial), Report(name)
        for start in range(0, trial.length, _SLICE):
            report = _joined(report, self._compared(name, trial, y[start : start + _SLICE], start))
        if report.verdict == "differs" and name not in LARGE:
            first = y.copy()  # the subject may reuse its output array
            if name == "repeated" or differing(first, self._call(trial)).size:
                return replace(report, verdict="unstable")
        return report

    def _compared(self, name: str, trial: _Trial, outputs: Array, first: int) -> Report:
        at = differing(outputs, _cycled(self.base, trial.start, len(outputs)))
        if self.watched is not None:
            at = at[self.watched[(at + trial.start) % SIZE]]
        if not len(at):
            return Report(name, compared=len(outputs))
        x, *others, usual = (
            widen(each[(at + trial.start) % SIZE]) for each in (*self.inputs, self.base)
        )
        x2, y = others[0] if others else np.full(len(x), -0.0), widen(outputs[at])
        with np.errstate(all="ignore"):
            where = x + x2
            apart = np.nan_to_num(abs(y - usual) / np.maximum(abs(usual), 1), nan=np.inf)
            blank, always = self._blank(x, y, usual)
        # The clearest witness has an ordinary input: a special one may differ for its own reasons.
        apart = np.where((abs(where) < 2**16) | (apart == 0), apart, 2.0**-1000)
        k = int(blank.argmax() if blank.any() else _nearest_to_one(where, apart >= apart.max() / 4))
        place = f"{trial.words}, at index {first + at[k]:,}" if trial.length > 1 else trial.words
        return Report(
            name,
            "unwritten" if blank.any() else "differs",
            len(outputs),
            len(at),
            place,
            (float(x[k]), float(x2[k]), float(y[k])),
            float(usual[k]),
            float(np.fmin.reduce(where)),
            float(np.fmax.reduce(where)),
            math.inf if blank.any() else float(apart[k]),
            always,
        )

    def _blank(self, x: Array, y: Array, usual: Array) -> tuple[Array, bool]:
        """Outputs that hold our filling, or else all hold a zero or their input for no reason.

        Also says whether the base call has such outputs.
        """
        filled: Array = y == widen(_filled(self.fmt, _FILL))
        if filled.any():
            return filled, bool((usual == widen(_filled(self.fmt, _BASE_FILL))).any())
        for start in (np.zeros(len(x)), x):
            here, there = ((a == start) | (np.isnan(a) & np.isnan(start)) for a in (y, usual))
            plainly = (abs(y - usual) > GROSS) & np.isfinite(usual + y + x)
            if (here | there).all() and (here & plainly).any():
                return here & plainly, bool((there & plainly).any())
        return filled, False


def _nearest_to_one(x: Array, mask: Array) -> Any:
    return np.flatnonzero(mask)[np.nan_to_num(abs(abs(x[mask]) - 1), nan=np.inf).argmin()]


def _cycled(x: Array, start: int, length: int) -> Array:
    if start + length <= len(x):
        return x[start : start + length].copy()
    return np.resize(np.roll(x, -start), length)


def _joined(a: Report, b: Report) -> Report:
    """The graver one, with the counts of both."""
    order = ("same", "differs", "unstable", "unwritten")
    graver = max(a, b, key=lambda report: (order.index(report.verdict), report.worst))
    if not (a.differing or b.differing):
        return Report(a.name, compared=a.compared + b.compared)
    return replace(
        graver,
        compared=a.compared + b.compared,
        differing=a.differing + b.differing,
        low=float(np.fmin(a.low, b.low)),
        high=float(np.fmax(a.high, b.high)),
        always=a.always or b.always,
    )
