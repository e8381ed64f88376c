"""How a user's callable is given its inputs: their order, constants beside them, and their shape.

The engine deals in flat arrays of equal length. A `CallLayout` makes matrices of those, or pads
them to a multiple, and makes a flat array of the result.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ulpwatch.reference.errors import InputChangedError, SubjectError
from ulpwatch.reference.formats import differing
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.base import ArrayFunction, Kernel, Placement, Spec
from ulpwatch.subjects.memory import HOST, HostArray
from ulpwatch.subjects.views import TensorView, ViewKind

_HALVES = ("x|x2", "x2|x")
_HOLDS = {name: (name,) for name in ARGUMENTS} | dict.fromkeys(_HALVES, ("x", "x2"))
_HOLDS |= {"xy": ("x",), "bias": ("x2",)}
"""The inputs that are in the array which each word of a signature stands for."""
_OF_MATRICES = ("rows", "cols", "bias", *_HALVES)
_NOT_PASSED = ("rows", "cols", "forward", "gradient")
# Below a vector, whole vectors in part of a block, odd, and wider than the usual block:
_WIDTHS = (7, 96, 1001, 4112)


class ShapeError(SubjectError):
    """A callable's output does not have the shape of its input."""


def _words(spec: Spec) -> list[str]:
    return spec.signature.split(",") if spec.signature else []


def _passed(spec: Spec) -> list[str]:
    """The words that stand for arguments. Alone, or beside another word for x, `xy` is not one."""
    words = [word for word in _words(spec) if word not in _NOT_PASSED]
    others = [word for word in words if word != "xy"]
    return others if not others or any("x" in _HOLDS.get(w, ()) for w in others) else words


def with_arguments(operator: ArrayFunction, spec: Spec) -> ArrayFunction:
    """The callable, taking its arrays in the order x, x2, x3, whatever order the signature has."""
    words, in_place = _passed(spec), "xy" in _words(spec)
    if not (words or in_place):
        return operator
    named = sorted((word for word in words if word in _HOLDS), key=_HOLDS.__getitem__)
    constants = {word: _number(word, spec) for word in words if word not in _HOLDS}

    def call(*arrays: Any) -> Any:
        if words and len(arrays) != len(named):
            raise SubjectError(f"The signature {spec.signature} does not name each input once.")
        given = constants | dict(zip(named, arrays, strict=False))
        y = operator(*([given[word] for word in words] or arrays))
        return arrays[0] if y is None and in_place else y

    return call


def _number(word: str, spec: Spec) -> float:
    try:
        return int(word) if word.lstrip("+-").isdigit() else float(word)
    except ValueError:
        raise SubjectError(
            f"{spec.name} is a Python callable, so its signature cannot hold {word}. It takes "
            f"numbers and these words: {', '.join([*_HOLDS, *_NOT_PASSED])}."
        ) from None


@dataclass(frozen=True)
class CallLayout:
    rank: int = 1  # of the arrays; at 3 the rows are split in two dimensions
    columns: int = 1024  # of a matrix, unless a probe asks for others
    halves: str = ""  # the word for the matrix that holds x and x2, if one does
    bias: bool = False  # x2 is one row
    multiple: int = 1
    aligned: int = 1

    @classmethod
    def declared(cls, spec: Spec, function: Function) -> Self:
        words = _words(spec)
        named = tuple(sorted(name for word in _passed(spec) for name in _HOLDS.get(word, ())))
        fitting = [each.arguments for each in (function, function.forward) if each]
        if _passed(spec) and named not in map(tuple, fitting):
            needs = ", or for its forward pass ".join(map(" and ".join, dict.fromkeys(fitting)))
            raise SubjectError(
                f"The signature {spec.signature} does not fit {function.name}, which needs each "
                f"of these once: {needs}."
            )
        return cls(
            rank=2 if {*words} & {*_OF_MATRICES} else 1,
            halves=next((word for word in words if word in _HALVES), ""),
            bias="bias" in words,
            multiple=spec.multiple or 1,
            aligned=spec.aligned or 1,
        )

    def applied(self, kernel: Kernel) -> Kernel:
        """The kernel on flat host arrays. One that takes them as they come is left as it is."""
        if self == CallLayout() and not kernel.placed:
            return kernel
        return replace(
            kernel,
            run=partial(self._run, kernel, Placement()),
            placed=lambda placement: partial(self._run, kernel, placement),
            memory=HOST,
            views=False,
            widths=tuple(dict.fromkeys(map(self.padded, _WIDTHS))) if self.rank > 1 else (),
            has_bias=self.bias,
            aligned=self.aligned,
        )

    def views(self, function: Function) -> list[TensorView]:
        """Those that arrays of its rank can have. Each of several arrays is also one alone."""
        kinds: list[ViewKind] = ["strided"]
        kinds += ["chunk", "transposed", "batch_transposed"] if self.rank > 1 else []
        kinds += ["batched"] if self.rank == 2 else []
        apart = [n for n in function.arguments if n != "x2" or not (self.halves or self.bias)]
        alone = [TensorView("chunk" if self.rank > 1 else "strided", name) for name in apart]
        return [*map(TensorView, kinds), *(alone if len(alone) > 1 else ())]

    def padded(self, count: int) -> int:
        return -(-count // self.multiple) * self.multiple

    def _run(self, kernel: Kernel, placement: Placement, *inputs: HostArray) -> HostArray:
        count, columns = len(inputs[0]), self.padded(placement.columns or self.columns)
        rows = max(-(-count // columns), placement.rows or 2)
        shape = (rows, columns) if self.rank > 1 else (self.padded(count),)
        arrays = dict(zip(ARGUMENTS, (np.resize(x, shape) for x in inputs), strict=False))
        kernel = replace(kernel, run=kernel.placed(placement)) if kernel.placed else kernel
        if not self.bias:
            return self._call(kernel, placement, arrays).ravel()[:count]
        if placement.rows:  # the rows are alike
            y = self._call(kernel, placement, arrays | {"x2": arrays["x2"][0]})
            return np.asarray(y[np.linspace(0, rows - 1, count, dtype=int), np.arange(count)])
        # Each row has a bias of its own. It is called beside a neighbour, whose output is dropped.
        outputs = []
        for row, bias in enumerate(arrays["x2"]):
            first = 0 if placement.columns else min(row - row % 2, rows - 2)
            some = slice(first, rows if placement.columns else first + 2)
            given = {name: bias if name == "x2" else x[some] for name, x in arrays.items()}
            outputs.append(self._call(kernel, placement, given)[row - first])
        return np.concatenate(outputs)[:count]

    def _call(self, kernel: Kernel, how: Placement, arrays: dict[str, HostArray]) -> HostArray:
        """One call. Its output has the shape of x."""
        shape, parts = arrays["x"].shape, self.halves.split("|")
        if self.halves:
            packed = np.hstack([arrays[name] for name in parts])
            arrays = {name: x for name, x in (arrays | {"x": packed}).items() if name != "x2"}
        given = [self._placed(name, x, how) for name, x in arrays.items()]
        y = kernel.from_host(*given)
        for (name, was), x in zip(arrays.items(), given, strict=True):
            if how.check == "inputs" and (changed := differing(was.ravel(), x.ravel()).size):
                raise InputChangedError(f"it changed {changed:,} elements of {name}")
        returned = y.shape
        if self.halves and y.size == arrays["x"].size:  # the gradient for both halves
            y = np.hsplit(y.reshape(arrays["x"].shape), 2)[parts.index("x")]
        loses_batch = how.view and how.view.is_batched and returned[:-1] != given[0].shape[:-1]
        if loses_batch or y.size != math.prod(shape) or y.shape[-1] not in (shape[-1], y.size):
            raise ShapeError(f"It returned shape {returned} for inputs of shape {given[0].shape}.")
        return y.reshape(shape)

    def _placed(self, name: str, x: HostArray, how: Placement) -> HostArray:
        """A copy with the misalignment, the rank and the strides that are wanted."""
        flat, shift = x.ravel(), how.shift * (name in how.shifted)
        copy = HOST.padded(flat, shift, x.size + shift, flat[:1])[shift:]
        is_split = (self.rank == 3 or (how.view and how.view.is_batched)) and x.ndim == 2
        shape = (2 - len(x) % 2, -1, x.shape[1]) if is_split else x.shape
        return how.view.of(name, copy.reshape(shape)) if how.view else copy.reshape(shape)
