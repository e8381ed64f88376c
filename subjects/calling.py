"""How a compiled routine on arrays is called, whatever its language.

Few routines declare all that a caller must know. So a trial on some ordinary values finds which
array is the output, how many elements a block covers, and the element type where none is declared.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference import exact
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format, widen
from ulpwatch.subjects import signatures
from ulpwatch.subjects.base import Kernel, Setting, Spec
from ulpwatch.subjects.signatures import Parameter

Run = Callable[..., NDArray[Any]]
Launch = Callable[[Sequence[Any], int, int], None]
"""Takes the arguments (an array, or a scalar's bits), the blocks, and the threads of a block."""

_POINTS = np.array([-0.875, 0.625, -0.375, 0.75, -0.625, 0.875, 0.375])  # exact in every format
_TRIAL = 4096
_ROOM = 64 * _TRIAL  # a routine may cover more than it is asked to
_NEAR = 0.25
_EVERYTHING = 2**62


@dataclass(frozen=True)
class Routine:
    parameters: Sequence[Parameter]
    launch: Launch
    blocks: tuple[int, ...] = (1,)  # the block sizes to try
    most_blocks: int = 2**31 - 1
    stored_bits: frozenset[int] = frozenset()  # a hint, where no element type is declared


def on_host(address: int, parameters: Sequence[Parameter]) -> Launch:
    """Calls a C function."""
    floats = {
        Parameter("float", "float32"): ctypes.c_float,
        Parameter("float", "float64"): ctypes.c_double,
    }
    kinds: list[Any] = [floats.get(each, ctypes.c_uint64) for each in parameters]
    if any(each.kind == "float" and each not in floats for each in parameters):
        raise SubjectError("A scalar parameter must be an integer, a float or a double.")
    function = ctypes.CFUNCTYPE(None, *kinds)(address)

    def launch(arguments: Sequence[Any], *_: int) -> None:
        words = (word.to_bytes(8, "little") for word in addresses(arguments))
        function(*(kind.from_buffer_copy(word) for kind, word in zip(kinds, words, strict=True)))

    return launch


def addresses(arguments: Sequence[Any]) -> list[int]:
    return [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]


def adapt(
    routine: Routine, spec: Spec, function: Function, fmt: Format, setting: Setting
) -> Kernel:
    """The routine as a kernel. `spec.signature` is that of the routine as it is called."""
    stated = signatures.of_routine(spec, function, routine.parameters)
    data = [
        parameter.dtype
        for k, parameter in enumerate(routine.parameters)
        if parameter.kind == "pointer" and (stated is None or stated[k] in signatures.DATA)
    ]
    if other := set(data) - {None, fmt.name}:
        raise UnsupportedError(
            f"{spec.name} takes {' and '.join(sorted(map(str, other)))}, not {fmt.name}."
        )
    notes: tuple[str, ...] = ()
    if not any(data):
        notes = check_dtype(
            lambda each: _calibrated(routine, stated, function, each).run,
            spec,
            function,
            fmt,
            routine.stored_bits,
        )
    call = _calibrated(routine, stated, function, fmt)
    notes += (f"Its parameters were taken as {','.join(call.roles)}.",) * (stated is None)
    return Kernel(call.run, setting.noting(*notes, *call.notes))


def check_dtype(
    as_dtype: Callable[[Format], Run],
    spec: Spec,
    function: Function,
    fmt: Format,
    stored_bits: frozenset[int] = frozenset(),
) -> tuple[str, ...]:
    """Where no type is declared, it is the one in which the outputs are nearest to the truth.

    Bits read as another type would give a figure, and a wrong one.
    """
    scores, failure = {}, None
    for each in FORMATS.values():
        try:
            gap = _gap(as_dtype(each), function, each)
        except SubjectError as error:
            failure = error if each is fmt else failure
            continue
        if gap < _NEAR:
            scores[each] = gap * 2**each.precision
    # Some wrong readings are roughly right too. In ULP they are far worse, or the format coarser.
    best = min(scores, key=lambda each: (max(scores[each], 4), -each.bits), default=None)
    if best not in (None, fmt):
        raise UnsupportedError(f"{spec.name} takes {best and best.name}, not {fmt.name}.")
    if best:
        return ()
    if stored_bits and fmt.bits not in stored_bits:
        raise UnsupportedError(f"{spec.name} stores no {fmt.bits}-bit value.")
    if failure:
        raise failure
    if not (stored_bits or spec.signature):
        raise SubjectError(
            f"{spec.name} declares no type, and is far from {function.name} in each. If it does "
            f"take {fmt.name}, say how it is called: --signature x, or --signature x,y,n."
        )
    return (f"It declares no element type, and {fmt.name} could not be confirmed.",)


def _gap(run: Run, function: Function, fmt: Format) -> float:
    x = np.resize(_POINTS, _TRIAL)
    y = widen(run(*map(fmt.narrow, (x, x * 0)[: function.inputs])))
    true = np.resize([exact.evaluate(function, fmt, each).rounded for each in _POINTS], _TRIAL)
    gaps = (abs(y - true) / np.maximum(abs(true), 0.5))[np.isfinite(true)]
    return float(gaps.max()) if gaps.size else math.inf


@dataclass(frozen=True)
class _Call:
    routine: Routine
    roles: Sequence[str]
    fmt: Format
    block: int
    per_block: int = _ROOM  # elements that one block covers
    per_count: int = 1  # elements for each that `n` counts; more where it counts vectors
    blank: float = math.nan  # what the output holds before, so that a gap in it shows
    notes: tuple[str, ...] = ()

    def run(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        most = self.per_block * self.routine.most_blocks
        pieces = []
        for start in range(0, len(inputs[0]), most):
            piece = [x[start : start + most] for x in inputs]
            count = len(piece[0])
            grid = -(-count // self.per_block)
            size = (count if self.per_block == _EVERYTHING else grid * self.per_block) + _TRIAL
            pieces.append(self.launch(piece, -(-count // self.per_count), grid, size)[:count])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def launch(self, inputs: Sequence[NDArray[Any]], n: int, grid: int, size: int) -> NDArray[Any]:
        given = {"x": inputs[0], "xy": inputs[0], "x2": inputs[-1]}
        arguments: list[Any] = []
        for role, parameter in zip(self.roles, self.routine.parameters, strict=True):
            if role in given:
                arguments.append(_array(self.fmt, size, 0.0, given[role]))
            elif parameter.kind == "pointer" and role != "null":
                fill = self.blank if role == "y" else float(role)
                arguments.append(_array(FORMATS[parameter.dtype or self.fmt.name], size, fill))
            else:
                arguments.append(n if role == "n" else signatures.bits(role, parameter.dtype))
        self.routine.launch(arguments, grid, self.block)
        y: NDArray[Any] = arguments[self.roles.index("y" if "y" in self.roles else "xy")]
        return y


def _array(fmt: Format, size: int, fill: float, start: NDArray[Any] | None = None) -> NDArray[Any]:
    """Aligned as a GPU's allocations are."""
    room = np.empty(size * fmt.dtype.itemsize + 256, np.uint8)
    array = room[-room.ctypes.data % 256 :][: size * fmt.dtype.itemsize].view(fmt.dtype)
    known = 0 if start is None else len(start)
    array[:known], array[known:] = start if known else 0, fmt.narrow(fmt.round(np.array(fill)))
    return array


def _changed(before: NDArray[Any], after: NDArray[Any]) -> NDArray[np.bool_]:
    changed: NDArray[np.bool_] = before.view(f"u{before.itemsize}") != after.view(
        f"u{after.itemsize}"
    )
    return changed


def _inferred(routine: Routine, function: Function, fmt: Format) -> list[str]:
    """The output is the array that changes. The others are the inputs, in their order."""
    kinds = [parameter.kind for parameter in routine.parameters]
    before = {
        k: fmt.narrow(np.resize(np.roll(_POINTS, k), _ROOM))
        for k, kind in enumerate(kinds)
        if kind == "pointer"
    }
    after = {k: _array(fmt, _ROOM, 0, x) for k, x in before.items()}
    routine.launch([after.get(k, _TRIAL) for k in range(len(kinds))], 1, routine.blocks[0])
    written = [k for k in before if _changed(before[k], after[k]).any()]
    if len(written) != 1:
        raise signatures.unclear(f"In a trial it wrote {len(written)} arrays", routine.parameters)
    in_place = len(before) == function.inputs
    inputs = iter(["x", "x2"][in_place:])
    return [
        "n" if k not in before else next(inputs) if k not in written else "xy" if in_place else "y"
        for k in range(len(kinds))
    ]


def _calibrated(
    routine: Routine, stated: Sequence[str] | None, function: Function, fmt: Format
) -> _Call:
    roles = stated or _inferred(routine, function, fmt)
    x = fmt.narrow(np.resize(_POINTS, _ROOM))
    partial: list[_Call] = []

    def trial(call: _Call, act: Callable[[_Call], NDArray[Any]]) -> tuple[NDArray[np.bool_], bool]:
        """Which outputs are written, and whether they depend on what was there."""
        blanks = [fmt.narrow(np.array([blank])) for blank in (3.0, 6.0)]
        first, second = (act(replace(call, blank=float(blank[0]))) for blank in blanks)
        if "xy" in roles:
            return _changed(x[: len(first)], first), False
        written = _changed(blanks[0], first) | _changed(blanks[1], second)
        return written, bool(_changed(first, second)[written].any())

    def covered(call: _Call, n: int) -> int:
        return int(trial(call, lambda each: each.launch([x], n, 1, _ROOM))[0].sum())

    for block in routine.blocks:
        call = _Call(routine, roles, fmt, block)
        reach = covered(call, _TRIAL)
        if not reach:
            continue
        loops = reach >= _TRIAL and covered(call, 2 * _TRIAL) == 2 * reach
        call = replace(
            call,
            per_block=_EVERYTHING
            if loops and block == 1
            else reach,  # one thread's loop does it all
            per_count=reach // _TRIAL if loops else 1,
        )
        written, adds = trial(call, lambda each: each.run(x[: 4 * _TRIAL]))
        if adds:
            call = replace(call, blank=-0.0, notes=("It adds to its output, which started as -0.",))
        if written.all():
            return call
        partial.append(call)
    if not partial:
        raise signatures.unclear("In a trial it wrote no output", routine.parameters)
    call = max(partial, key=lambda each: each.block == 256)
    gaps = "In a trial it left outputs unwritten, at every block size tried. Those count as NaN."
    return replace(call, notes=(*call.notes, gaps))
