"""From a compiled routine, in any language, to a kernel of one dtype."""

import ctypes
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format, widen
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.subjects.abi import inference, signatures
from ulpwatch.subjects.abi.arrays import SIZE
from ulpwatch.subjects.abi.launch import CompiledRoutine, Launch
from ulpwatch.subjects.abi.roles import POINTS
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
    looped: bool = False  # the loop is ours, so there is nothing to learn of its launch
    per_block: int = 0  # elements that a block of that loop takes, if not one for each thread
    lanes: int = 1  # elements that one call of a scalar function takes
    inferred: Mapping[str, str] = MappingProxyType({})  # what we chose in building it


def generated(code: str, function: Function) -> str:
    """Fill in a template. `@(...)@` is repeated, with commas, for each input as `$x`."""

    def listed(item: re.Match[str]) -> str:
        return ", ".join(item[1].replace("$x", f"${name}") for name in function.arguments)

    return re.sub(r"@\((.*?)\)@", listed, code).replace("$", PREFIX)


def looped(spec: Spec, function: Function, fmt: Format, result: str | None) -> Callee:
    """The loop around a scalar function that returns `result`. It takes the inputs, y and n."""
    if result is None:
        raise SubjectError(f"{spec.name} does not return a floating-point value.")
    out = function.output(fmt).name
    note = f"It returns {result}, which was converted to {out} as a C++ store converts it."
    arrays = [
        *(Parameter("pointer", fmt.name) for _ in function.arguments),
        Parameter("pointer", out),
    ]
    return Callee(
        replace(spec, signature=",".join([*function.arguments, "y", "n"])),
        [*arrays, Parameter("integer")],
        () if result == out else (note,),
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

    def launch(arguments: Sequence[Any], *_: object) -> None:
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
    data = checked_arrays(spec, routine.parameters, stated, function, fmt)
    if callee.looped and (spec.grid or spec.block):
        raise SubjectError(f"{spec.name} is no kernel, so it takes no grid and no block.")

    def as_dtype(each: Format) -> Kernel:
        if callee.looped:  # a loop of ours that has one thread covers everything
            block = routine.blocks[0]
            per_block = callee.per_block or block * callee.lanes
            grid = f"n/{per_block}" if routine.has_grid and per_block > callee.lanes else "1"
            launch = Launch(
                routine, stated, each, function.output(each), str(block), grid, callee.lanes
            )
            facts = dict[str, str]()
        else:
            launch, facts, _ = inference.infer(routine, spec, stated, function, each)

        lanes = max(callee.lanes, *(parameter.lanes for parameter in routine.parameters))
        packed = lanes * max(each.bits, launch.out.bits) // 8 if lanes > 1 else 1
        adds = ("It adds to its output, which started as -0.",) if launch.adds else ()
        strides = ["each row's stride at its length"] * (launch.roles.count("cols") > 1)
        return Kernel(
            launch.run,
            replace(
                runtime.with_notes(*callee.notes, *adds),
                inferred={**callee.inferred, **facts},
                held_constant=(*runtime.held_constant, *strides),
            ),
            routine.memory(each, function.out),
            offsets=not routine.copies,
            placed=launch.placed,
            arrays=() if callee.looped else tuple(filter(signatures.is_array, launch.roles)),
            widths=launch.widths,
            has_bias="bias" in launch.roles,
            picks_grid=not routine.has_grid
            and (routine.checks_accesses or routine.gpu is not None),
            aligned=spec.aligned or max(int(facts.get("aligned", 1)), packed),
            has_other_driver=routine.other_driver is not None,
        )

    kernel = as_dtype(fmt) if any(data) else in_confirmed_dtype(as_dtype, spec, function, fmt)
    _confirm_order(kernel, function, fmt)
    return kernel


def checked_arrays(
    spec: Spec,
    parameters: Sequence[Parameter],
    stated: Sequence[str] | None,
    function: Function,
    fmt: Format,
) -> list[str | None]:
    """The declared dtype of each array of data. Refuses any but the inputs' and the output's."""
    out = function.output(fmt).name
    stated = None if stated and "?" in stated else stated
    roles = stated or ["x"] * len(parameters)
    arrays = [
        (role, each.dtype)
        for role, each in zip(roles, parameters, strict=True)
        if each.kind == "pointer" and signatures.is_array(role)
    ]
    data = [dtype for _, dtype in arrays]
    if function.out and any(re.search(r"x\d?y", role) for role, _ in arrays):
        raise UnsupportedError("One array cannot hold the inputs and an output of another dtype.")
    fits = all(
        dtype in (None, out if "y" in role.split("|") else fmt.name) for role, dtype in arrays
    )
    if fits if stated else ({*data} <= {None, fmt.name, out} and (None in data or out in data)):
        return data
    taken = sorted(filter(None, {*data}))
    wanted = f"{fmt.name} to {out}" if function.out else fmt.name
    is_mixed = not function.out and fmt.name in data
    advice = " alone. If its output has another dtype, give --out-dtype." if is_mixed else "."
    raise UnsupportedError(f"{spec.name} takes {' and '.join(taken)}, not {wanted}{advice}")


def _confirm_order(kernel: Kernel, function: Function, fmt: Format) -> None:
    """We take the inputs in the order of the parameters. Refuse if its values suggest another."""
    form, roles = function.form, kernel.runtime.inferred.get("signature", "").split(",")
    if not (form.factors or form.own > 1) or len(roles) == 1 or "bias" in roles:
        return
    inputs = np.array([np.roll(abs(POINTS), 2 * k) for k in range(len(form.arguments))])
    if _gap(kernel, function, fmt, inputs) < _NEAR / 8:
        return
    for order in map(list, permutations(range(len(inputs)))):
        if _gap(kernel, function, fmt, inputs, order) < _gap(kernel, function, fmt, inputs) / 4:
            renamed = {form.arguments[row]: form.arguments[k] for k, row in enumerate(order)}
            other = signatures.with_inputs(roles, renamed)
            raise UnconfirmedError(
                f"Its outputs follow {function.name} only with its inputs swapped. If that is "
                f"meant, give --signature {other}, and else --signature {','.join(roles)}."
            )


def in_confirmed_dtype(
    as_dtype: Callable[[Format], Kernel],
    spec: Spec,
    function: Function,
    fmt: Format,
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
            scores[each] = gap * 2 ** function.output(each).precision
    # Some wrong readings are roughly right too. In ULP they are far worse, or the format coarser.
    best = min(scores, key=lambda each: (max(scores[each], 4), -each.bits), default=None)
    # A function such as relu may give the same bits, whichever of two types it takes them for.
    alike = [each for each in scores if scores[each] == 0 and best and each.bits == best.bits]
    if spec.dtype_declared and scores.get(fmt) == 0:
        best = fmt
    elif len(alike) > 1 and fmt in alike:
        raise UnconfirmedError(
            f"{spec.name} declares no type, and gives {function.name} in {alike[0].name} and in "
            f"{alike[1].name} alike. To say which it takes, {_declare_dtype(spec)}"
        )
    if best not in (None, fmt):
        raise UnsupportedError(f"{spec.name} takes {best and best.name}, not {fmt.name}.")
    if failure:
        raise failure
    if not (best or spec.dtype_declared):
        raise UnconfirmedError(
            f"{spec.name} declares no type, and is far from {function.name} in each. If it "
            f"does take {fmt.name}, {_declare_dtype(spec)}"
        )
    kernel = as_dtype(fmt)
    facts = kernel.runtime.inferred | ({} if spec.dtype_declared else {"dtype": fmt.name})
    return replace(kernel, runtime=replace(kernel.runtime, inferred=facts))


def _declare_dtype(spec: Spec) -> str:
    signature = "" if spec.signature else ", and give a signature: --signature x, or x,y,n"
    return f"name that dtype alone{signature}."


def _gap(
    kernel: Kernel,
    function: Function,
    fmt: Format,
    inputs: Inputs | None = None,
    order: list[int] | slice = slice(None),
) -> float:
    """How far its outputs are from the function of these inputs, taken in that order."""
    inputs = function.form.inputs_at(POINTS) if inputs is None else inputs
    y = widen(kernel.from_host(*(fmt.narrow(np.resize(x, SIZE)) for x in inputs)))
    true = np.resize([function.exact(fmt, point).rounded for point in inputs[order].T], SIZE)
    gaps = (abs(y - true) / np.maximum(abs(true), 0.5))[np.isfinite(true)]
    return float(gaps.max()) if gaps.size else math.inf
