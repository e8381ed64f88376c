"""What a C, C++ or CUDA file declares, read by tree-sitter from the preprocessor's output.

It tells which names there are and how to spell a use of one. Types always come from the compiler.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from ulpwatch.kernels.ptx import names

_GRAMMAR = Language(tree_sitter_cuda.language())
_LINE_MARKER = re.compile(r'^# \d+ "(.*)"(.*)\n', re.MULTILINE)
_COPIES = """(call_expression function: (_) @name arguments: (argument_list) @arguments
              (#match? @name "MemcpyToSymbol|GetSymbolAddress"))"""
CALL = "operator()"


class Formal(NamedTuple):
    """A parameter of a function or of a template, as it is written."""

    type: str  # `class` for a template's type, and `...` for a pack
    name: str
    default: str | None


class NamePart(NamedTuple):
    name: str
    template: tuple[Formal, ...] = ()
    is_namespace: bool = False


class Declaration(NamedTuple):
    parts: tuple[NamePart, ...]  # of its qualified name
    file: str
    parameters: tuple[Formal, ...] | None = None  # None unless it is a function
    returns: str = ""
    attributes: frozenset[str] = frozenset()  # such as `global` and `device`
    is_initialised: bool = False

    @property
    def is_functor(self) -> bool:
        return self.parts[-1].name == CALL

    @property
    def name(self) -> str:
        """A functor goes by its class."""
        return "::".join(part.name for part in self.parts if part.name != CALL)

    @property
    def takes_arrays(self) -> bool:
        needed = (each for each in self.parameters or () if each.default is None)
        return "global" in self.attributes or any(re.search(r"[*\[]", p.type) for p in needed)


class Outline:
    def __init__(self, preprocessed: str, is_wanted: Callable[[str], bool] = bool) -> None:
        """System headers are left out, and so are the files that are not wanted."""
        pieces = _LINE_MARKER.split(preprocessed)
        self._files, kept = list[str](), []  # the first has an entry for each line
        for file, marks, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            is_expansion = "3" in marks and self._files[-1:] == [file]  # of a system's macro
            if is_expansion or ("3" not in marks and is_wanted(file)):
                kept.append(text)
                self._files += [file] * text.count("\n")
        self.text = "".join(kept)
        self._root = Parser(_GRAMMAR).parse(self.text.encode(errors="replace")).root_node
        self._classes: dict[tuple[str, ...], tuple[Formal, ...]] = {}
        self.declarations = list(self._declared(self._root, ()))

    def named(self, name: str) -> list[Declaration]:
        """Those of that name, in which namespaces may be left out. The functions, if any are."""
        parts = names.split(name.partition("{")[0], "::")
        bare = "::".join(part.partition("<")[0].strip() for part in parts if part)
        last = bare.rpartition("::")[2].rpartition("*")[2]
        likely = (each for each in self.declarations if each.name.endswith(last))
        found = [each for each in likely if names.is_named(bare, each.name)]
        found = [each for each in found if each.parameters is not None] or found
        if not found and self._root.has_error and "*" not in bare and f" {last}(" in self.text:
            # The grammar could not read all of the file. The compiler will tell what this is.
            return [Declaration(tuple(map(NamePart, bare.split("::"))), "")]
        return [each for each in found if each.name == bare] or found

    @property
    def functions(self) -> list[str]:
        return [each.name for each in self.declarations if each.parameters is not None]

    @cached_property
    def copied_to(self) -> set[str]:
        """Each word in a call that fills a device variable from the host."""
        calls = QueryCursor(Query(_GRAMMAR, _COPIES)).matches(self._root)
        listed = (
            (_text(call["name"][0]), call["arguments"][0].named_children) for _, call in calls
        )
        symbols = (given["Address" in name :][:1] for name, given in listed)
        return {
            word for each in symbols for node in each for word in re.findall(r"\w+", _text(node))
        }

    def _declared(
        self, node: Node, scope: tuple[NamePart, ...], template: tuple[Formal, ...] = ()
    ) -> Iterator[Declaration]:
        file = self._files[min(node.start_point.row, len(self._files) - 1)] if self._files else ""
        name, inner = node.child_by_field_name("name"), node.named_children
        match node.type:
            case "namespace_definition":
                spelt = names.split(_text(name), "::") if node.children[0].type != "inline" else []
                scope, template = (*scope, *(NamePart(each, (), True) for each in spelt)), ()
            case "template_declaration":
                template, inner = _formals(inner[0]), inner[1:]
            case "struct_specifier" | "class_specifier" if name:
                bare, is_special, _ = _text(name).partition("<")
                path = (*(part.name for part in scope), bare.strip())
                template = self._classes.setdefault(path, () if is_special else template)
                scope, template = (*scope, NamePart(path[-1], template)), ()
                yield Declaration(scope, file)
            case "alias_declaration":
                yield Declaration((*scope, NamePart(_text(name), template)), file)
                return
            case "function_definition" | "declaration" | "field_declaration" | "type_definition":
                for declarator in node.children_by_field_name("declarator"):
                    yield from _declaration(node, declarator, scope, template, file)
                inner = [each for each in inner if each.type.endswith("_specifier")]
            case "compound_statement" | "attribute_specifier" | "friend_declaration":
                return
        for child in inner:
            yield from self._declared(child, scope, template)


def _declaration(
    node: Node,
    declarator: Node,
    scope: tuple[NamePart, ...],
    template: tuple[Formal, ...],
    file: str,
) -> Iterator[Declaration]:
    nested = list(_nested(declarator))
    call = next((each for each in nested[-2:] if each.type == "function_declarator"), None)
    spelt = names.split(_text(nested[-1]), "::") if _text(nested[-1]) != CALL else [CALL]
    if not re.fullmatch(r"\w+|operator ?\(\)", "".join(spelt[-1:])):  # a specialisation, say
        return
    if len(spelt) > 1 and template:  # a member, which its class has declared
        return
    marks = (each for owner in (node, call or node) for each in owner.named_children)
    attributes = " ".join(_text(each) for each in marks if each.type == "attribute_specifier")
    last = NamePart(spelt[-1].replace(" ", ""), template)
    yield Declaration(
        (*scope, *map(NamePart, spelt[:-1]), last),
        file,
        _formals(call.child_by_field_name("parameters")) if call else None,
        _text(node.child_by_field_name("type")),
        frozenset(re.findall(r"\w+", attributes)),
        declarator.type == "init_declarator",
    )


def _nested(declarator: Node | None) -> Iterator[Node]:
    """A declarator and those inside it, down to the name."""
    while declarator:
        yield declarator
        has_no_field = re.match("(reference|parenthesized|variadic)_decl", declarator.type)
        last = declarator.named_children[-1] if has_no_field and declarator.named_children else None
        declarator = last or declarator.child_by_field_name("declarator")


def _formals(listed: Node | None) -> tuple[Formal, ...]:
    nodes = (each for each in listed.named_children if _text(each) != "void") if listed else ()
    return tuple(map(_formal, nodes))


def _formal(node: Node) -> Formal:
    given = node.child_by_field_name("default_value") or node.child_by_field_name("default_type")
    default = _text(given) if given else None
    written = _text(node).removesuffix(default or "").rstrip("= \n")
    if "variadic" in node.type:
        return Formal("...", "", "")
    if "type_parameter" in node.type:
        return Formal("class", "".join(written.split()[1:]), default)
    inner = [*_nested(node.child_by_field_name("declarator"))][-1:]
    name = _text(inner[0]) if inner and inner[0].type == "identifier" else ""
    before, _, after = written.rpartition(name) if name else (written, "", "")
    return Formal(f"{before}{after}".strip(), name, default)


def _text(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""
