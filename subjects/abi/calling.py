"""From a compiled routine, in any language, to a kernel of one dtype."""

import ctypes
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import inference, signatures
from ulpwatch.subjects.abi.launch import EVERYTHING, SIZE, CompiledRoutine, Launch
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec

PREFIX = "ulpwatch_"
"""Every name in generated code has it, so that no user's macro meets one. Templates write `$`."""
LOOP = f"{PREFIX}loop"
_NEAR = 0.25  # relative error, within which a dtype may be the right one


class Callee(NamedTuple):
    """What is launched: the user's routine on arrays, or a loop around their scalar function."""

    spec: Spec  # with this one's signature
    parameters: list[Parameter]
    notes: tuple[str, ...] = ()
    stored_bits: frozenset[int] = frozenset()  # a hint, where no element type is declared
    looped: bool = False  # the loop is ours, so there is nothing to learn of its launch
    per_block: int = 0  # elements that a block of that loop takes, if not one for each thread


def generated(code: str, function: Function) -> str:
    """Fill in a template. `@(...)@` is repeated, with commas, for each input as `$x`."""

    def listed(item: re.Match[str]) -> str:
        return ", ".join(item[1].replace("$x", f"${name}") for name in function.arguments)

    return re.sub(r"@\((.*?)\)@", listed, code).replace("$", PREFIX)


def looped(spec: Spec, function: Function, fmt: Format, result: str | None) -> Callee:
    """The loop around a scalar function that returns `result`. It takes the inputs, y and n."""
    if result is None:
        raise SubjectError(f"{spec.name} does not return a floating-point value.")
    note = f"It returns {result}, which was converted to {fmt.name} as a C++ store converts it."
    arrays = [*function.arguments, "y"]
    return Callee(
        replace(spec, signature=",".join([*arrays, "n"])),
        [*(Parameter("pointer", fmt.name) for _ in arrays), Parameter("integer")],
        () if result == fmt.name else (note,),
        looped=True,
    )


def on_host(address: int, parameters: Sequence[Parameter]) -> CompiledRoutine:
    """The C function at this address."""
    floats: dict[Parameter, Any] = {Parameter("float", "float32"): ctypes.c_float}
    floats[Parameter("float", "float64")] = ctypes.c_double
    kinds: list[Any] = [floats.get(each, ctypes.c_uint64) for each in parameters]
    if any(each.kind == "float" and each not in floats for each in parameters):
        raise SubjectError("A scalar parameter must be an integer, a float or a double.")
    function = ctypes.CFUNCTYPE(None, *kinds)(address)

    def launch(arguments: Sequence[Any], *_: int) -> None:
        words = (word.to_bytes(8, "little") for word in addresses(arguments))
        function(*(kind.from_buffer_copy(word) for kind, word in zip(kinds, words, strict=True)))

    return CompiledRoutine(parameters, launch, has_grid=False)


def addresses(arguments: Sequence[Any]) -> list[int]:
    return [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]


def adapt(
    routine: CompiledRoutine, callee: Callee, function: Function, fmt: Format, runtime: RuntimeInfo
) -> Kernel:
    spec = callee.spec
    stated = signatures.of_routine(spec, function, routine.parameters)
    data = [
        parameter.dtype
        for k, parameter in enumerate(routine.parameters)
        if parameter.kind == "pointer" and (stated is None or stated[k] in signatures.DATA)
    ]
    if set(data) - {None, fmt.name}:
        raise UnsupportedError(
            f"{spec.name} takes {' and '.join(sorted(filter(None, {*data})))}, not {fmt.name}"
            + (" alone." if fmt.name in data else ".")
        )

    if callee.looped and (spec.grid or spec.block):
        raise SubjectError(f"{spec.name} is no kernel, so it takes no grid and no block.")

    def as_dtype(each: Format) -> Kernel:
        if callee.looped:  # a loop of ours that has one thread covers everything
            block = routine.blocks[0]
            per_block = (callee.per_block or block) if block != 1 else EVERYTHING
            launch, facts = Launch(routine, stated or (), each, block, per_block), dict[str, str]()
        else:
            launch, facts = inference.infer(routine, spec, stated, function, each)

        adds = ("It adds to its output, which started as -0.",) if launch.adds else ()
        return Kernel(
            launch.run,
            replace(runtime.with_notes(*callee.notes, *adds), inferred=facts),
            routine.memory(each),
            offsets=not routine.copies,
            placed=launch.placed,
            arrays=() if callee.looped else tuple(r for r in launch.roles if r in signatures.DATA),
            has_other_driver=routine.other_driver is not None,
        )

    if any(data):
        return as_dtype(fmt)
    return in_confirmed_dtype(as_dtype, spec, function, fmt, callee.stored_bits)


def in_confirmed_dtype(
    as_dtype: Callable[[Format], Kernel],
    spec: Spec,
    function: Function,
    fmt: Format,
    stored_bits: frozenset[int] = frozenset(),
) -> Kernel:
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
    if not best and stored_bits and fmt.bits > max(stored_bits):
        raise UnsupportedError(f"{spec.name} stores no {fmt.bits}-bit value.")
    if failure:
        raise failure
    if not (best or spec.dtype_declared):
        raise UnconfirmedError(
            f"{spec.name} declares no type, and is far from {function.name} in each. If it "
            "does take "
            f"{fmt.name}, name that dtype alone, and give a signature: --signature x, or x,y,n."
        )
    kernel = as_dtype(fmt)
    facts = kernel.runtime.inferred | ({} if spec.dtype_declared else {"dtype": fmt.name})
    return replace(kernel, runtime=replace(kernel.runtime, inferred=facts))


def _gap(kernel: Kernel, function: Function, fmt: Format) -> float:
    inputs = function.form.inputs_at(inference.POINTS)
    y = widen(kernel.from_host(*(fmt.narrow(np.resize(x, SIZE)) for x in inputs)))
    true = np.resize([function.exact(fmt, point).rounded for point in inputs.T], SIZE)
    gaps = (abs(y - true) / np.maximum(abs(true), 0.5))[np.isfinite(true)]
    return float(gaps.max()) if gaps.size else math.inf
