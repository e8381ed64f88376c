"""Finds a C++ symbol by the name that it has in the source."""

import ctypes
import re
from collections.abc import Collection
from functools import cache

_HIDDEN_SCOPE = re.compile(r"\(anonymous namespace\)::|_INTERNAL_\w+::")


@cache
def in_full(symbol: str) -> str:
    """The symbol as the source would declare it."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    known = symbol.replace("DF16_", "Dh")  # before GCC 13 it cannot read `_Float16`
    text = demangle(known.encode(), None, None, None) if symbol.startswith("_Z") else None
    return _HIDDEN_SCOPE.sub("", text.decode()) if text else symbol


def split(text: str, separator: str = ",") -> list[str]:
    """The parts between those separators that no bracket encloses."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(rf"[<>(){{}}]|{separator}", text):
        depth += (found[0] in "<({") - (found[0] in ">)}")
        if depth == 0 and found[0] == separator:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def parameter_types(declared: str) -> list[str]:
    """What stands between the last parentheses of a function's declaration or type."""
    depth, text = 0, declared.removesuffix(" noexcept")
    for at in reversed(range(len(text))):
        depth += (text[at] == ")") - (text[at] == "(")
        if depth == 0:
            break
    return split(text[at + 1 : -1])


@cache
def demangled(symbol: str) -> str:
    """The qualified name with its template arguments, but no return type or parameters."""
    name = in_full(symbol)
    if symbol.startswith("_ZZ") and not name.endswith((")", ") const")):  # a function's variable
        return str(name.rpartition("::")[2])
    return _name_in(name)


def _name_in(name: str) -> str:
    depth = start = 0
    for at, mark in enumerate(name):
        depth += (mark == "<") - (mark == ">")
        if depth == 0 and mark == "(":
            return str(name[start:at])
        start = at + 1 if depth == 0 and mark == " " else start
    return str(name[start:])


def matching(name: str, symbols: Collection[str]) -> list[str]:
    """The symbols with that whole name, in which `*` is any text.

    Namespaces and template arguments may be left out, and so may the parameters of a function that
    is a template's argument.
    """
    if name in symbols:
        return [name]
    return [s for s in symbols if is_named(name, demangled(s)) or is_named(name, simplified(s))]


def is_named(name: str, whole: str) -> bool:
    pattern = ".*".join(map(re.escape, re.split(r"\*+", name.replace(" ", "").removeprefix("::"))))
    return bool(re.fullmatch(rf"(?:[^<]*::)?{pattern}(?:<.*>)?", whole.replace(" ", "")))


@cache
def simplified(symbol: str) -> str:
    """The demangled name, with each function among its template's arguments as a bare name."""
    head, _, rest = demangled(symbol).partition("<")
    arguments = (
        _name_in(each[1:].removeprefix("(")).partition("<")[0].rpartition("::")[2]
        if each[0] == "&"
        else each
        for each in split(rest[:-1])
    )
    return f"{head}<{','.join(arguments)}>" if rest else head


def abridged(symbol: str, others: Collection[str]) -> str:
    """The shortest name that matches none of the other symbols."""
    tried = (demangled(symbol).partition("<")[0], simplified(symbol), demangled(symbol))
    return next((name for name in tried if len(matching(name, others)) < 2), symbol)
