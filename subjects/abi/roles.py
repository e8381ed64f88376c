"""The roles that a routine's parameters may have, where its signature leaves them to a trial."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ulpwatch.reference.errors import UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import Format, differing
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.abi.arrays import SIZE
from ulpwatch.subjects.abi.launch import CompiledRoutine
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.memory import HostArray

POINTS = np.array([-0.875, 0.625, -0.375, 0.75, -0.625, 0.875, 0.375])  # exact in every format
ROOM = 64 * SIZE  # for a trial, in which a routine may cover more than it is asked to
_SIDE = 64  # each size, where there are several


def candidates(
    routine: CompiledRoutine, given: Sequence[str], spec: Spec, function: Function, fmt: Format
) -> Iterator[list[str]]:
    """Each usual way to fill in the `?`, the simplest first. The inputs are in their order."""
    pointers, sizes = (
        [k for k, each in enumerate(routine.parameters) if given[k] == "?" and each.kind == kind]
        for kind in ("pointer", "integer")
    )
    output, is_read = _output(routine, given, pointers, spec, function, fmt)
    inputs, count = list(function.arguments), len(pointers)
    arrays = []
    if count == len(inputs) + 1 or (count == len(inputs) and is_read):
        arrays = [inputs, *([[*inputs[:1], "bias", *inputs[2:]]] if inputs[1:] else [])]
    elif count == len(inputs) > 1:
        arrays = [["x|x2", *inputs[2:]]]
    if not arrays:
        raise signatures.unclear(spec, function, routine.parameters)
    lanes = routine.parameters[output].lanes
    for sized in (each for plain in _sizes(len(sizes)) for each in _in_vectors(plain, lanes)):
        for names in arrays:
            if len(names) < count:
                roles = dict(zip((k for k in pointers if k != output), names, strict=True))
                roles[output] = "y"
            else:
                roles = dict(zip(pointers, names, strict=True))
                roles[output] += "y"
            roles |= dict(zip(sizes, sized, strict=True))
            needs_columns = signatures.of_matrices(names) and not signatures.of_matrices(sized)
            if roles[output] != "biasy" and not needs_columns:
                yield [roles.get(k, role) for k, role in enumerate(given)]


def _sizes(count: int) -> Iterator[list[str]]:
    """One may count the elements or the rows. The others are the columns, or a row's stride."""
    if count < 2:
        return iter([["n"], ["cols"]] if count else [[]])
    one = (
        [name if k == at else "cols" for k in range(count)]
        for name in ("rows", "n")
        for at in range(count)
    )
    return chain(one, [["cols"] * count])


def _in_vectors(sizes: list[str], lanes: int) -> list[list[str]]:
    """A kernel whose arrays are of vectors, such as half2, may count a row's columns in those."""
    counted = [f"cols/{lanes}" if each == "cols" else each for each in sizes]
    return [counted, sizes] if lanes > 1 and "cols" in sizes else [sizes]


def _output(
    routine: CompiledRoutine,
    given: Sequence[str],
    pointers: Sequence[int],
    spec: Spec,
    function: Function,
    fmt: Format,
) -> tuple[int, bool]:
    """The array that changes in a trial, and whether its new values depend on its old ones."""
    out = function.output(fmt)
    wide = max(fmt, out, key=lambda each: each.bits)  # so that any array has room to be the output
    memory, kinds = routine.memory(wide), [each.kind for each in routine.parameters]
    is_flat = (
        sum(kind == "integer" for kind, role in zip(kinds, given, strict=True) if role == "?") < 2
    )
    size = spec.multiple or (_SIDE if not is_flat else SIZE if routine.has_grid else 4 * SIZE)
    size *= -(-_SIDE // size)

    def after(before: dict[int, HostArray]) -> dict[int, HostArray]:
        arrays = {
            k: memory.padded(memory.put(x), SIZE, SIZE + ROOM, x[:1])[SIZE:]
            for k, x in before.items()
        }
        scalars = (
            size if role == "?" else signatures.bits(role, each.dtype)
            for role, each in zip(given, routine.parameters, strict=True)
        )
        block = (spec.block if isinstance(spec.block, int) else routine.blocks[0],)
        routine.launch([arrays.get(k, value) for k, value in enumerate(scalars)], (1,), block)
        return {k: memory.get(each) for k, each in arrays.items()}

    held = (k for k, kind in enumerate(kinds) if kind == "pointer" and given[k] != "null")
    values = {
        k: np.roll(POINTS, k) if k in pointers else [float(given[k].replace("_", "0"))]
        for k in held
    }
    first = {k: wide.narrow(np.resize(each, ROOM)) for k, each in values.items()}
    result = after(first)
    written = {k: at for k in pointers if (at := differing(first[k], result[k])).size}
    if len(written) != 1:
        raise UnconfirmedError(
            f"In a trial it wrote {len(written)} arrays. {signatures.advice(routine.parameters)}"
        )
    ((output, at),) = written.items()
    if routine.parameters[output].dtype not in (None, out.name):
        raise UnsupportedError(f"It writes {routine.parameters[output].dtype}, not {out.name}.")
    again = after(first | {output: np.roll(first[output], 3)})
    return output, len(pointers) == 1 or bool(differing(result[output][at], again[output][at]).size)
