"""Finds a C++ symbol by the name that it has in the source."""

import ctypes
import re
from collections.abc import Collection

from ulpwatch.reference.errors import SubjectError
from ulpwatch.subjects.base import Spec


def demangled(symbol: str) -> str:
    """The qualified name with its template arguments, but no return type or parameters."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    text = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    if not text:
        return symbol
    name, depth, start = text.decode().replace("(anonymous namespace)::", ""), 0, 0
    for at, mark in enumerate(name):
        depth += (mark == "<") - (mark == ">")
        if depth == 0 and mark == "(":
            return str(name[start:at])
        start = at + 1 if depth == 0 and mark == " " else start
    return str(name[start:])


def find(spec: Spec, symbols: Collection[str]) -> str:
    """The one symbol whose whole name is the subject's. Namespaces and `<...>` may be left out."""
    if spec.name in symbols:
        return spec.name
    names = {symbol: demangled(symbol) for symbol in symbols}
    wanted = rf"(?:[^<]*::)?{re.escape(spec.name.replace(' ', ''))}(?:<.*>)?"
    found = [
        symbol for symbol, name in names.items() if re.fullmatch(wanted, name.replace(" ", ""))
    ]
    if not found:
        raise spec.missing(names.values())
    if len(found) > 1:
        raise SubjectError(
            f"{spec.name} could be any of {', '.join(found[:20])}. Name one of those."
        )
    return found[0]
