"""The outline of a C, C++ or CUDA file: its declarations at namespace level, found by brackets."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_INERT = re.compile(
    r"//[^\n]*|/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])'|^[ \t]*#(?:\\\n|[^\n])*",
    re.DOTALL | re.MULTILINE,
)
_SCOPE = re.compile(r"\s*(?:(inline\s+)?namespace\s*([\w:]*)|extern)\s*")
_NOT_NAMES = re.compile(r"__(?:launch_bounds|attribute|align)__|decltype|alignas")


class Declaration(NamedTuple):
    start: int
    end: int
    code: str  # without comments, strings and directives
    scope: str  # such as `outer::inner::`

    @property
    def name(self) -> str | None:
        """The qualified name of the function or class that it defines."""
        head, brace, _ = self.code.partition("{")
        head = re.sub(r"template\s*<[^>]*>", "", head)
        names = re.findall(r"(?:struct|class)\s+(\w+)\s*(?::|$)|(\w+)\s*(?:<[^<>()]*>)?\s*\(", head)
        found = (a or b for a, b in names if not _NOT_NAMES.fullmatch(b))
        return next((self.scope + name for name in found), None) if brace else None

    @property
    def word(self) -> str | None:
        """The unqualified name of the function, class or variable that it defines."""
        variable = re.match(r"(?!\s*template)[^=({]*?(\w+)\s*(?:\[[^=]*)?=", self.code)
        return variable[1] if variable else self.name and self.name.rpartition("::")[2]


def _blanked(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def without(text: str, declaration: Declaration) -> str:
    """The text with a declaration blanked out. Directives stay, and each line keeps its number."""
    start, end, code, _ = declaration
    kept = (old if new.isspace() else " " for old, new in zip(text[start:end], code, strict=True))
    # A string is blank in `code`, and must go all the same.
    rest = _INERT.sub(lambda m: m[0] if m[0].lstrip()[0] == "#" else _blanked(m[0]), "".join(kept))
    return text[:start] + rest + text[end:]


def declarations(text: str) -> Iterator[Declaration]:
    code = _INERT.sub(lambda found: _blanked(found[0]), text)
    scopes: list[str] = []
    start = depth = 0
    for token in re.finditer(r"[{}();]", code):
        mark, end = token[0], token.end()
        if depth == 0 and mark == "{" and (scope := _SCOPE.fullmatch(code, start, token.start())):
            scopes.append(f"{scope[2]}::" if scope[2] and not scope[1] else "")
        elif depth == 0 and mark == "}":
            del scopes[-1:]
        else:
            depth += (mark in "{(") - (mark in "})")
            # A macro that makes whole kernels is often written with no semicolon.
            macro = mark == ")" and re.compile(r"\s*[A-Z][A-Z\d_]*\s*\(").match(code, start)
            if depth or (mark == ")" and not (macro and re.compile(r" *\n\s*\w").match(code, end))):
                continue
            yield Declaration(start, end, code[start:end], "".join(scopes))
        start = end


def names(text: str) -> list[str]:
    return [name for declaration in declarations(text) if (name := declaration.name)]


def qualified(name: str, text: str) -> str:
    """The name with its namespaces, where the file has it in just one."""
    bare, bracket, arguments = name.partition("<")
    found = {each for each in names(text) if f"::{each}".endswith(f"::{bare}")}
    return found.pop() + bracket + arguments if len(found) == 1 else name
