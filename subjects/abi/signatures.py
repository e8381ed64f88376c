"""`--signature`: what each parameter of a compiled function is, in their order."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError, UsageError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.base import Spec

DATA = (*ARGUMENTS, "y", "xy")
OF_CALLABLES = ("xy", "forward", "gradient")  # all that there is to declare of a Python callable
_WORDS = (*DATA, "n", "null")
_HOW = (
    "x, x2 and x3 are the inputs, y the output, xy both in one array, n the count, null no array, "
    "and a number is a constant or an array of it."
)


class Parameter(NamedTuple):
    kind: Literal["pointer", "integer", "float", "other"]
    dtype: str | None = None  # of a float, or of what a pointer is declared to point to

    def __str__(self) -> str:
        return (
            f"{self.dtype}*" if self.dtype and self.kind == "pointer" else self.dtype or self.kind
        )


def normalised(text: str) -> str:
    roles = text.lower().replace(",", " ").split()
    for role in [] if roles and {*roles} <= {*OF_CALLABLES} else roles or [""]:
        try:
            if role not in _WORDS and not math.isfinite(float(role)):
                raise ValueError
        except ValueError:
            raise UsageError(f"A signature cannot hold {role[:40]!r}. {_HOW}") from None
    return ",".join(roles)


def parse_grid(text: str | int) -> str:
    if not re.fullmatch(r"(n/)?[1-9]\d{0,8}|n", spelt := str(text).lower().replace(" ", "")):
        raise UsageError(
            f"A grid is a number of blocks, or n/K, such as n/256, not {spelt[:40]!r}."
        )
    return spelt


def declares(spec: Spec, word: str) -> bool:
    return word in (spec.signature or "").split(",")


def constants(spec: Spec) -> list[str]:
    """The operands that a signature holds at one value, in words."""
    listed = enumerate(spec.signature.split(",") if spec.signature else (), 1)
    return [
        f"parameter {k} at {role}" for k, role in listed if role not in (*_WORDS, *OF_CALLABLES)
    ]


def on_arrays(spec: Spec) -> bool:
    return declares(spec, "y") or declares(spec, "xy")


def roles(spec: Spec, function: Function) -> list[str]:
    """Each parameter's role as the signature states it, or else as in a plain scalar function."""
    inputs = list(function.arguments)
    listed = spec.signature.split(",") if spec.signature else inputs
    data = Counter(
        part for role in listed if role in DATA for part in role.replace("xy", "x y").split()
    )
    if data != Counter([*inputs, "y"] if on_arrays(spec) else inputs) or (
        not on_arrays(spec) and {"n", "null"} & set(listed)
    ):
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
        raise unclear(f"It cannot be called as {','.join(listed)}", parameters)
    for role, parameter in zip(listed, parameters, strict=True):
        if role in DATA and parameter not in (Parameter("float", fmt.name), Parameter("float")):
            raise UnsupportedError(f"{spec.name} takes {parameter}, not {fmt.name}.")
    return listed


def implied(role: str, fmt: Format) -> Parameter:
    """The type that a role implies, where none is declared: `2` is an integer, `2.0` a float."""
    if role in (*DATA, "null"):
        return Parameter("pointer")
    is_integer = role == "n" or role.lstrip("-").isdigit()
    return Parameter("integer") if is_integer else Parameter("float", fmt.name)


def of_routine(spec: Spec, function: Function, parameters: Sequence[Parameter]) -> list[str] | None:
    """The stated roles, checked. None where they are left to a trial, which can then find them."""
    if not spec.signature:
        kinds = Counter(parameter.kind for parameter in parameters)
        arrays, counts = kinds.pop("pointer", 0), kinds.pop("integer", 0)
        inputs = arrays - 1 or 1  # one array is the output, unless it is the only one
        if kinds or counts > 1 or inputs != len(function.arguments):
            raise unclear(f"It is not clear how to call it for {function.name}", parameters)
        return None
    listed = roles(spec, function)

    def fits(role: str, kind: str) -> bool:
        if role in _WORDS:
            return kind == ("integer" if role == "n" else "pointer")
        return kind in ("pointer", "float") or float(role).is_integer()

    matched = len(listed) == len(parameters) and on_arrays(spec)
    if not (matched and all(map(fits, listed, (each.kind for each in parameters)))):
        raise unclear(f"It cannot be called as {spec.signature}", parameters)
    return listed


def bits(role: str, dtype: str | None) -> int:
    """A constant, as an integer or as a float of that dtype."""
    if role == "null" or dtype is None:
        return 0 if role == "null" else int(float(role)) % 2**64
    fmt = FORMATS[dtype]
    return int(fmt.narrow(np.array(fmt.parse(role))).view(f"uint{fmt.bits}"))


def unclear(cause: str, parameters: Sequence[Parameter]) -> UnconfirmedError:
    return UnconfirmedError(
        f"{cause}. Its parameters are ({', '.join(map(str, parameters))}). "
        f"Say what each is with --signature, such as --signature n,x,y: {_HOW}"
    )
