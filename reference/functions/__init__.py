"""The functions that can be audited. Each base function is defined in its family's module."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.forms import FORMS, PLAIN, Form, Function, decimal
from ulpwatch.reference.functions import activations, elementary, error_function, names

FAMILIES = {
    "Activations": activations.BASES,
    "The error function's family": error_function.BASES,
    "What kernels build them from": elementary.BASES,
}
BASES = {name: base for family in FAMILIES.values() for name, base in family.items()}
GATED = {
    "geglu": "gelu",
    "geglu_tanh": "gelu_tanh",
    "swiglu": "silu",
    "reglu": "relu",
    "glu": "sigmoid",
}
"""Other spellings of `F_mul`, and with `_backward` of `F_mul_backward`."""
ALIASES = {
    name + ending: f"{base}_mul{ending}"
    for name, base in GATED.items()
    for ending in ("", "_backward")
}
DEFAULT = ("gelu", "erf", "erfinv")


def lookup(name: str) -> Function:
    spelling = names.Spelling.of(str(name))
    spelt = spelling.name.lower().replace("-", "_")
    if (found := names.base_and_form(ALIASES.get(spelt, spelt), BASES)) is None:
        known = [*(each.name for each in every()), *ALIASES]
        nearest = get_close_matches(spelt[:80], known, n=3, cutoff=0.6)
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        raise UsageError(f"Unknown function {str(name)[:80]!r}.{hint} See: ulpwatch functions")
    base, form = found
    return of(base, names.parameters(base, spelling.parameters, BASES[base].defaults)).in_form(form)


@lru_cache(maxsize=1024)
def of(base: str, parameters: names.Parameters) -> Function:
    formula, made = BASES[base]
    try:
        definition = made(**dict(parameters)) if callable(made) else made
    except UsageError as error:
        raise UsageError(f"In {base}, {error}") from None
    return Function(base, replace(definition, name=base), PLAIN, parameters, formula)


def every(*forms: Form) -> Iterator[Function]:
    """Each base function with its default parameters, in these forms or in all."""
    return (of(base, ()).in_form(form) for base in BASES for form in forms or FORMS.values())


def expanded(name: str) -> list[str]:
    """The names that a group such as `activations` or `activations_mul` stands for, or this one."""
    found = names.base_and_form(name.strip().lower(), ["activations"])
    return [found[1].name.replace("F", base) for base in activations.BASES] if found else [name]


def catalogue() -> dict[str, Any]:
    """The base functions, the forms and the other spellings, as plain data."""
    bases = [
        {
            "name": name,
            "family": family,
            "formula": base.formula,
            "parameters": {k: None if v is None else decimal(v) for k, v in base.defaults.items()},
        }
        for family, members in FAMILIES.items()
        for name, base in members.items()
    ]
    forms = [{"name": f.name, "formula": f.formula, "inputs": f.arguments} for f in FORMS.values()]
    return {"bases": bases, "forms": forms, "aliases": ALIASES}
