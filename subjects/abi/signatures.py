"""`--signature`: what each parameter of a compiled function is, in their order."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError, UsageError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.abi import extents
from ulpwatch.subjects.base import Spec

_IN_PLACE = tuple(f"{name}y" for name in ARGUMENTS)
DATA = (*ARGUMENTS, "y", *_IN_PLACE, "bias")
OF_CALLABLES = ("forward", "gradient")
_WORDS = (*DATA, "n", "rows", "cols", *OF_CALLABLES, "null", "_", "?")
_MOST_SIZES = 4  # that a trial will try to tell apart
_HOW = (
    "x, x2 and x3 are the inputs, y the output, xy or x2y an input that the output replaces, x|x2 "
    "one matrix in halves, bias one row, n, rows and cols the sizes, _ what is not judged, null no "
    "array, and a number is a constant or an array of it."
)


class UnclearError(UnconfirmedError):
    """The parameters do not tell how to call it."""

    def __init__(self, message: str, parameters: Sequence["Parameter"] = ()) -> None:
        super().__init__(message)
        self.parameters = parameters


class Parameter(NamedTuple):
    kind: Literal["pointer", "integer", "float", "unused", "other"]  # a stream is unused
    dtype: str | None = None  # of a float, or of what a pointer is declared to point to
    lanes: int = 1  # the numbers in what it points to: 2 for a half2

    def __str__(self) -> str:
        return (
            f"{self.dtype}*" if self.dtype and self.kind == "pointer" else self.dtype or self.kind
        )


def normalised(text: str) -> str:
    roles = re.sub(r"\s*([|/])\s*", r"\1", text.lower()).replace(",", " ").split()
    for role in roles or [""]:
        halves = role.split("|")
        if len(halves) == 2 and {*halves} <= {*DATA, "_"} - {"bias"} and is_array(role):
            if "y" in halves and "_" not in halves:
                raise UsageError(
                    "An output that shares a matrix with an input is written xy or x2y."
                )
            continue
        try:
            if not (role in _WORDS or size(role) or math.isfinite(float(role))):
                raise ValueError
        except ValueError:
            raise UsageError(f"A signature cannot hold {role[:40]!r}. {_HOW}") from None
    if "?" in roles and any(is_array(role) or size(role) for role in roles):
        raise UsageError("A signature with ? leaves all of the arrays and sizes to a trial.")
    return ",".join(roles)


def size(role: str) -> extents.SizeTerm | None:
    """What it counts, if it is a size: `cols`, or `cols/2` for columns in pairs."""
    found = re.fullmatch(r"(n|rows|cols)|(cols)/([1-9]\d?)", role)
    return found and extents.SizeTerm(found[1] or found[2], int(found[3] or 1))


def is_array(role: str) -> bool:
    """Whether it holds inputs or outputs."""
    return any(part in DATA for part in role.split("|"))


def is_output(role: str) -> bool:
    return any(part.endswith("y") for part in role.split("|"))


def operand(part: str) -> str:
    """The input that an array, or a half of one, holds. It is empty for none."""
    return "x2" if part == "bias" else part.removesuffix("y") if part in DATA else ""


def of_matrices(words: Iterable[str]) -> bool:
    return any(re.search(r"rows|cols|bias|\|", word) for word in words)


def with_inputs(roles: Iterable[str], renamed: dict[str, str]) -> str:
    """The signature with its inputs named otherwise."""
    return re.sub(r"x[23]?", lambda found: renamed.get(found[0], found[0]), ",".join(roles))


def declares(spec: Spec, word: str) -> bool:
    return word in (spec.signature or "").split(",")


def constants(spec: Spec) -> list[str]:
    """The operands that a signature holds at one value, in words."""
    listed = enumerate(spec.signature.split(",") if spec.signature else (), 1)
    return [
        f"parameter {k} at {role}"
        for k, role in listed
        if not (role in _WORDS or is_array(role) or size(role))
    ]


def on_arrays(spec: Spec) -> bool:
    return declares(spec, "?") or is_output((spec.signature or "").replace(",", "|"))


def roles(spec: Spec, function: Function) -> list[str]:
    """Each parameter's role as the signature states it, or else as in a plain scalar function."""
    inputs = list(function.arguments)
    listed = spec.signature.split(",") if spec.signature else inputs
    parts = [part for role in listed for part in role.split("|")]
    data = Counter([*filter(None, map(operand, parts)), *("y" for p in parts if is_output(p))])
    is_scalar = not (of_matrices(listed) or {"n", "null"} & set(listed))
    fits = (
        data == Counter([*inputs, "y"])
        if on_arrays(spec)
        else data == Counter(inputs) and is_scalar
    )
    if not (fits or "?" in listed):
        raise SubjectError(
            f"The signature {spec.signature} does not fit {function.name}, which needs "
            f"{' and '.join(inputs)} once, and y once if the function works on arrays."
        )
    return listed


def of_scalar(
    spec: Spec, function: Function, parameters: Sequence[Parameter], fmt: Format
) -> list[str]:
    listed = roles(spec, function)
    if len(listed) != len(parameters) or on_arrays(spec):
        raise unclear(spec, function, parameters)
    for role, parameter in zip(listed, parameters, strict=True):
        if role in DATA and parameter not in (Parameter("float", fmt.name), Parameter("float")):
            raise UnsupportedError(f"{spec.name} takes {parameter}, not {fmt.name}.")
    return listed


def implied(role: str, fmt: Format) -> Parameter:
    """The type that a role implies, where none is declared: `2` is an integer, `2.0` a float."""
    if is_array(role) or role in ("null", "_"):
        return Parameter("pointer")
    is_integer = size(role) or role == "?" or role.lstrip("-").isdigit()
    return Parameter("integer") if is_integer else Parameter("float", fmt.name)


def of_routine(spec: Spec, function: Function, parameters: Sequence[Parameter]) -> list[str]:
    """The stated roles, checked, with `?` for those that are left to a trial."""
    unstated = ["_" if each.kind == "unused" else "?" for each in parameters]
    listed = roles(spec, function) if spec.signature else unstated

    def fits(role: str, kind: str) -> bool:
        if role in ("?", "_", "null"):
            return role == "_" or kind in ("pointer", "integer" if role == "?" else "unused")
        if size(role) or is_array(role):
            return kind == ("integer" if size(role) else "pointer")
        return role not in _WORDS and (kind in ("pointer", "float") or float(role).is_integer())

    kinds = [each.kind for each in parameters]
    left = Counter(kind for kind, role in zip(kinds, listed, strict=False) if role == "?")
    is_usual = (
        left["pointer"] - len(function.arguments) in (0, 1) and left["integer"] <= _MOST_SIZES
    )
    matched = len(listed) == len(parameters) and (is_usual if "?" in listed else on_arrays(spec))
    if not (matched and all(map(fits, listed, kinds))):
        raise unclear(spec, function, parameters)
    return listed


def bits(role: str, dtype: str | None) -> int:
    """A constant, as an integer or as a float of that dtype."""
    if role in ("null", "_"):
        return 0
    if dtype is None:
        return (int(role) if role.lstrip("-").isdigit() else int(float(role))) % 2**64
    fmt = FORMATS[dtype]
    return int(fmt.narrow(np.array(fmt.parse(role))).view(f"uint{fmt.bits}"))


def advice(parameters: Sequence[Parameter]) -> str:
    return (
        f"Its parameters are ({', '.join(map(str, parameters))}). "
        f"Say what each is with --signature, such as --signature n,x,y: {_HOW}"
    )


def unclear(spec: Spec, function: Function, parameters: Sequence[Parameter]) -> UnclearError:
    if not spec.signature:
        return UnclearError(
            f"It is not clear how to call it for {function.name}. {advice(parameters)}", parameters
        )
    return UnclearError(
        f"It cannot be called as {spec.signature} for {function.name}: its {len(parameters)} "
        f"parameters are ({', '.join(map(str, parameters))}). In a signature, {_HOW}",
        parameters,
    )
