"""Reads a function's name: its base, its form and its parameters, as in `softplus_grad(beta=2)`."""

import re
from collections.abc import Container, Mapping
from fractions import Fraction
from typing import NamedTuple

from ulpwatch.reference.errors import UsageError, unknown
from ulpwatch.reference.forms import FORMS, Form

Parameters = tuple[tuple[str, Fraction], ...]
_NUMBER = re.compile(
    r"[-+]?(\d{1,40}\.?\d{0,60}|\.\d{1,60})(e[-+]?\d{1,3})?|[-+]?\d{1,20}/[1-9]\d{0,19}"
)
_LEAST, _MOST = Fraction(1, 10**12), 10**12


class Spelling(NamedTuple):
    name: str  # without the parameters
    parameters: list[str]

    @classmethod
    def of(cls, text: str) -> "Spelling":
        found = re.fullmatch(r"([^()]*?)\s*(?:\(([^()]*)\)(\w*))?", text.strip())
        if found is None:
            raise UsageError(
                f"The brackets in {text[:80]!r} do not match. Write parameters as in "
                "softplus(beta=2, threshold=20)."
            )
        listed = [each.strip() for each in (found[2] or "").split(",")]
        return cls(found[1] + (found[3] or ""), list(filter(None, listed)))


def base_and_form(name: str, bases: Container[str]) -> tuple[str, Form] | None:
    """A name as a base function in a form. One that is itself a base is that, in the plain form."""
    for form in FORMS.values():
        found = re.fullmatch(form.name.replace("F", "(.+)"), name)
        if found and found[1] in bases:
            return found[1], form
    return None


def parameters(base: str, listed: list[str], defaults: Mapping[str, object]) -> Parameters:
    """The parameters that differ from their defaults. They may be named, or given in order."""
    given: dict[str, Fraction | None] = {}
    if len(listed) > len(defaults):
        takes = f"the parameters {' and '.join(defaults)}" if defaults else "no parameters"
        raise UsageError(f"{base} takes {takes}.")
    for text, in_order in zip(listed, defaults, strict=False):
        name, _, value = (part.strip() for part in text.rpartition("="))
        name = next((each for each in defaults if each.lower() == name.lower()), name or in_order)
        if name not in defaults:
            raise unknown(f"parameter of {base}:", name, defaults)
        if name in given:
            raise UsageError(f"{base} is given {name} twice.")
        given[name] = (
            None if value.lower() == "none" and defaults[name] is None else _number(name, value)
        )
    changed = ((name, given.get(name)) for name in defaults)
    return tuple((k, v) for k, v in changed if v is not None and v != defaults[k])


def _number(name: str, text: str) -> Fraction:
    spelt = text.lower().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(spelt):
        raise UsageError(f"{name} must be a decimal such as 0.2, or a ratio, not {text[:80]!r}.")
    if (value := Fraction(spelt)) and not _LEAST <= abs(value) <= _MOST:
        raise UsageError(f"{name} must be 0, or from 1e-12 to 1e12 in size.")
    return value
