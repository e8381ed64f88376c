"""Reads PTX text into variables, routines and statements. It gives instructions no meaning."""

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ulpwatch.reference.errors import UnsupportedError


class Variable(NamedTuple):
    space: str  # reg, param, global, ...
    name: str  # for `%r<9>`, the stem `%r`
    bits: int  # of one element
    length: int
    initial: bytes

    @property
    def size(self) -> int:
        return self.bits // 8 * self.length


class Instruction(NamedTuple):
    guard: str | None  # `%p1` or `!%p1`
    opcode: str
    operands: list[str]


Statement = Variable | Instruction | str  # a string is `{`, `}` or a label


class Routine(NamedTuple):
    is_entry: bool
    returns: list[Variable]
    parameters: list[Variable]
    body: list[Statement]


@dataclass
class Module:
    variables: list[Variable] = field(default_factory=list)
    routines: dict[str, Routine] = field(default_factory=dict)


_HEADER = re.compile(r"\s*\.(?:version|target|address_size)\b[^\n]*")
_ROUTINE = re.compile(
    r"\s*(?:\.(?:visible|weak|extern)\s+)?\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*"
    r"(?:\(([^)]*)\))?[^{;]*([{;])"
)
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]+);)")
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak)\s+)?\.(\w+)\s*(?:\.align\s+\d+\s*)?\.(?:pred|[bsuf](\d+))\s+"
    r"(?:\.ptr\s+(?:\.\w+\s+)?\.align\s+\d+\s+)?([^=]+?)\s*(?:=\s*\{?(.*?)\}?)?",
    re.DOTALL,
)
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)


def refuse(what: str) -> UnsupportedError:
    return UnsupportedError(f"The emulator does not support {' '.join(what.split())[:120]}.")


def parse(text: str) -> Module:
    text, at, module = (
        re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL).rstrip(),
        0,
        Module(),
    )
    while at < len(text):
        if found := _HEADER.match(text, at):
            at = found.end()
        elif found := _ROUTINE.match(text, at):
            kind, returns, name, parameters, opening = found.groups()
            at = found.end()
            if opening == "{":
                body, at = _body(text, at)
                signature = (
                    [v for part in re.findall(r"[^,\s][^,]*", listed or "") for v in _declare(part)]
                    for listed in (returns, parameters)
                )
                module.routines[name] = Routine(
                    kind == "entry", next(signature), next(signature), body
                )
        else:
            found = _next_statement(text, at)
            module.variables += _declare(found[3] or found[0])
            at = found.end()
    return module


def literal(text: str) -> int | None:
    """The bits of a number, or None if `text` is not one."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        return int(text[2:], 16)
    number = re.fullmatch(r"(-?(?:0[xX][0-9a-fA-F]+|0|[1-9]\d*))U?", text)
    return int(number[1], 0) if number else None


def split(operands: str) -> list[str]:
    """At the commas that are outside brackets."""
    return re.findall(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+", operands)


def _next_statement(text: str, at: int) -> re.Match[str]:
    found = _STATEMENT.match(text, at)
    if found is None:
        raise refuse(f"the text `{text[at : at + 60]}`")
    return found


def _body(text: str, at: int) -> tuple[list[Statement], int]:
    body: list[Statement] = []
    depth = 1
    while True:
        found = _next_statement(text, at)
        at, (brace, label, statement) = found.end(), found.groups()
        depth += (brace == "{") - (brace == "}")
        if depth == 0:
            return body, at
        if statement is None:
            body.append(brace or label)
        elif instruction := not statement.startswith(".") and _INSTRUCTION.fullmatch(statement):
            body.append(Instruction(instruction[1], instruction[2], split(instruction[3])))
        elif not statement.startswith(".pragma"):
            body += _declare(statement)


def _declare(text: str) -> list[Variable]:
    found = _VARIABLE.fullmatch(text.strip())
    if found is None:
        raise refuse(f"the directive `{text}`")
    space, width, names, values = found.groups()
    bits, initial = int(width or 1), b""
    for value in values.split(",") if values else ():
        number = literal(value.strip())
        if number is None:
            raise refuse(f"the initial value `{value}`")
        initial += struct.pack("<Q", number % 2**64)[: bits // 8]
    declared = re.findall(r"([%\w$]+)\s*(?:<\d+>|\[(\d+)\])?", names)
    return [Variable(space, name, bits, int(length or 1), initial) for name, length in declared]
