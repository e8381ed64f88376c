"""How a built-in base function is declared."""

import inspect
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from ulpwatch.reference.definition import Definition


class Base(NamedTuple):
    formula: str  # for people
    made: Definition | Callable[..., Definition]  # the second from its parameters

    @property
    def defaults(self) -> dict[str, Fraction | None]:
        listed = inspect.signature(self.made).parameters if callable(self.made) else {}
        return {name: parameter.default for name, parameter in listed.items()}
