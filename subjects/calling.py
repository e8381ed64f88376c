"""From a compiled routine, in any language, to a kernel of one dtype."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference import exact
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format, widen
from ulpwatch.subjects import signatures, trials
from ulpwatch.subjects.base import Kernel, Run, Setting, Spec
from ulpwatch.subjects.signatures import Parameter
from ulpwatch.subjects.trials import Routine

PREFIX = "ulpwatch_"
"""Of every name in generated code, where it is written `$`. No user's macro can meet it."""
LOOP = f"{PREFIX}loop"
_NEAR = 0.25


class Callee(NamedTuple):
    """What is launched: the user's routine on arrays, or a loop around their scalar function."""

    spec: Spec  # with this one's signature
    parameters: list[Parameter]
    notes: tuple[str, ...] = ()
    stored_bits: frozenset[int] = frozenset()  # a hint, where no element type is declared


def looped(spec: Spec, function: Function, fmt: Format, result: str | None) -> Callee:
    """The loop's parameters are x, x2, y and n. `result` is the dtype that the function returns."""
    if result is None:
        raise SubjectError(f"{spec.name} does not return a floating-point value.")
    note = f"It returns {result}, which was converted to {fmt.name} as a C++ store converts it."
    return Callee(
        replace(spec, signature="x,x2,y,n" if function.inputs == 2 else "x,null,y,n"),
        [Parameter("pointer", fmt.name)] * 3 + [Parameter("integer")],
        (note,) * (result != fmt.name),
    )


def on_host(address: int, parameters: Sequence[Parameter]) -> Routine:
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

    return Routine(parameters, launch, on_host=True)


def addresses(arguments: Sequence[Any]) -> list[int]:
    return [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]


def adapt(
    routine: Routine, callee: Callee, function: Function, fmt: Format, setting: Setting
) -> Kernel:
    spec = callee.spec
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
            lambda each: trials.calibrated(routine, stated, each).run,
            spec,
            function,
            fmt,
            callee.stored_bits,
        )
    call = trials.calibrated(routine, stated, fmt)
    notes += (f"Its parameters were taken as {','.join(call.roles)}.",) * (stated is None)
    return Kernel(
        call.run,
        setting.noting(*callee.notes, *notes, *call.notes),
        offsets=routine.on_host,
        prefilled=call.prefilled if math.isnan(call.blank) else None,
    )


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
    x = np.resize(trials.POINTS, trials.SIZE)
    y = widen(run(*map(fmt.narrow, (x, x * 0)[: function.inputs])))
    true = np.resize(
        [exact.evaluate(function, fmt, each).rounded for each in trials.POINTS], len(x)
    )
    gaps = (abs(y - true) / np.maximum(abs(true), 0.5))[np.isfinite(true)]
    return float(gaps.max()) if gaps.size else math.inf
