"""The functions that can be audited. Each is defined in its family's module, and listed here."""

from dataclasses import replace

from ulpwatch.reference.errors import unknown
from ulpwatch.reference.forms import GRADIENT, PLAIN, SUM, Form, Function
from ulpwatch.reference.functions import activations as act
from ulpwatch.reference.functions.error_function import ERF, ERFC, ERFINV, NDTR

FUNCTIONS = {
    function.name: function
    for function in (
        *map(PLAIN.of, (ERF, ERFC, ERFINV)),
        *(form.of(base) for form in (PLAIN, GRADIENT, SUM) for base in (act.GELU, act.GELU_TANH)),
        *map(PLAIN.of, (act.GELU_SIGMOID, act.SILU, act.SIGMOID, act.TANH, act.SOFTPLUS, NDTR)),
    )
}
DEFAULT = ("gelu", "erf", "erfinv")


def lookup(name: str) -> Function:
    spelt = str(name).strip().lower().replace("-", "_")
    if spelt not in FUNCTIONS:
        raise unknown("function", str(name), FUNCTIONS)
    return FUNCTIONS[spelt]


def form_of(name: str) -> Form:
    """The form of a stored result's function, found without running a user's file."""
    return FUNCTIONS[name].form if name in FUNCTIONS else PLAIN


def alternatives(function: Function) -> list[Function]:
    """Each other definition, on the inputs of this function: what a subject may really compute."""
    found = {function.definition: function}
    for other in sorted(FUNCTIONS.values(), key=lambda f: f.arguments != function.arguments):
        found.setdefault(other.definition, replace(other, form=function.form))
    return list(found.values())[1:]
