"""Reads PTX text into variables, routines and statements. It gives instructions no meaning."""

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ulpwatch.kernels.emulator.rules import width
from ulpwatch.reference.errors import UnsupportedError


class Variable(NamedTuple):
    space: str  # reg, param, global, ...
    name: str  # for `%r<9>`, the stem `%r`
    kind: str  # of one element
    length: int = 1
    values: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return width(self.kind) // 8 * self.length

    @property
    def initial(self) -> bytes:
        content = b""
        for value in self.values:
            number = literal(value, self.kind)
            if number is None:
                raise refuse(f"the initial value `{value}`")
            content += number.to_bytes(width(self.kind) // 8, "little")
        return content.ljust(self.size, b"\0")


class Instruction(NamedTuple):
    guard: str | None  # `%p1` or `!%p1`
    opcode: str  # or a directive that declares no plain variable
    operands: list[str]


Statement = Variable | Instruction | str  # a string is `{`, `}` or a label


class Routine(NamedTuple):
    is_entry: bool
    returns: list[Variable]
    parameters: list[Variable]
    threads: int | None  # the block size that it requires, or the largest that it allows
    body: list[Statement]

    @property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.body if isinstance(statement, Instruction)]


@dataclass
class Module:
    variables: dict[str, Variable] = field(default_factory=dict)
    routines: dict[str, Routine] = field(default_factory=dict)

    def reachable(self, entry: str) -> dict[str, Routine]:
        """The entry and all that it calls. Other kernels in the file may use anything."""
        names = [entry]
        for name in names:
            for step in self.routines[name].instructions:
                names += [o for o in step.operands if o in self.routines and o not in names]
        return {name: self.routines[name] for name in names}

    def variables_of(self, entry: str) -> dict[Variable, list[Instruction]]:
        """Each device variable that the entry can reach, with the instructions that name it."""
        found: dict[Variable, list[Instruction]] = {}
        for routine in self.reachable(entry).values():
            known = self.variables | {v.name: v for v in routine.body if isinstance(v, Variable)}
            for step in routine.instructions:
                for name in re.findall(r"[%\w$]+", " ".join(step.operands)):
                    if name in known and known[name].space in ("global", "const"):
                        found.setdefault(known[name], []).append(step)
        return found


_IGNORED = re.compile(
    r'\.(?:version|target|address_size|file|loc)\b[^\n]*|\.pragma\s*"[^;]*;'
    r"|\.section\s+\.\w+\s*\{[^}]*\}|//[^\n]*|/\*.*?\*/",
    re.DOTALL,
)
_ROUTINE = re.compile(
    r"\s*(?:\.(?:visible|weak|extern)\s+)?\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*"
    r"(?:\(([^)]*)\))?([^{;]*)([{;])"
)
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+)\s*:(?!:)|([^;]*);)")
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak|extern)\s+)?\.([a-z]+)\s*(?:\.align\s+\d+\s*)?"
    r"\.(pred|(?:bf|[bsuf])\d+(?:x2)?)\s+(?:\.ptr\s*(?:\.(?!align)\w+\s*)?(?:\.align\s+\d+\s+)?)?"
    r"([^=]+?)\s*(?:=\s*\{?(.*?)\}?)?",
    re.DOTALL,
)
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]*)\s*(.*)", re.DOTALL)


def refuse(what: str) -> UnsupportedError:
    return UnsupportedError(f"The emulator does not support {' '.join(what.split())[:120]}.")


def parse(text: str) -> Module:
    text, at, module = _IGNORED.sub("", text).rstrip(), 0, Module()
    while at < len(text):
        if found := _ROUTINE.match(text, at):
            kind, returns, name, parameters, tuning, opening = found.groups()
            at = found.end()
            if opening == "{":
                body, at = _body(text, at)
                threads = re.search(r"\.(?:req|max)ntid\s+(\d+)", tuning)
                module.routines[name] = Routine(
                    kind == "entry",
                    _signature(returns),
                    _signature(parameters),
                    int(threads[1]) if threads else None,
                    body,
                )
        else:
            found = _next_statement(text, at)
            module.variables |= {each.name: each for each in _declare(found[3] or "")}
            at = found.end()
    return module


def literal(text: str, kind: str) -> int | None:
    """The bits of a number as a value of that kind, or None if `text` is not one."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        if len(text) == 2 + width(kind) // 4:
            return int(text[2:], 16)
        (value,) = struct.unpack(f">{text[1].lower()}", bytes.fromhex(text[2:]))
    elif re.fullmatch(r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?", text):
        value = float(text)
    else:
        number = re.fullmatch(r"(-?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0|[1-9]\d*))U?", text)
        plain = number and kind not in ("f32", "f64")
        return int(number[1], 0) % 2 ** width(kind) if number and plain else None
    code = {"f32": ">f", "f64": ">d"}.get(kind)
    return int.from_bytes(struct.pack(code, value)) if code else None


def split(operands: str) -> list[str]:
    """Split operands at the commas that are outside brackets."""
    return re.findall(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+", re.sub(r"\s*\|\s*", "|", operands))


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
        elif declared := _declare(statement):
            body += declared
        elif step := statement.strip() and _INSTRUCTION.fullmatch(statement):
            body.append(Instruction(step[1], step[2], split(step[3])))


def _signature(listed: str | None) -> list[Variable]:
    parts = re.findall(r"[^,\s][^,]*", listed or "")
    declared = [variable for part in parts for variable in _declare(part)]
    if len(declared) != len(parts):
        raise refuse(f"the parameters `{listed}`")
    return declared


def _declare(text: str) -> list[Variable]:
    """The plain variables that a statement declares, or none if it is another statement."""
    found = _VARIABLE.fullmatch(text.strip())
    if found is None:
        return []
    space, kind, names, initial = found.groups()
    values = tuple(re.findall(r"[^,\s]+", initial or ""))
    declared = re.findall(r"([%\w$]+)\s*(?:<\d+>|\[(\d*)\])?", names)
    return [Variable(space, name, kind, int(n or len(values) or 1), values) for name, n in declared]
