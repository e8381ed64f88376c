"""What each parameter of a Triton kernel is. Triton declares no types, so its body must tell.

An array is what the address of a load or a store starts from. A number is an integer if it meets an
index, and else a float if it meets a loaded value.
"""

import ast
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import triton

Use = Literal["output", "input", "integer", "float"]
_RANK: tuple[Use, ...] = ("output", "input", "integer", "float")  # the first that applies holds
_INDICES = ("program_id", "num_programs", "arange", "range", "static_range", "cdiv")
_PASSING_ON = ("make_block_ptr", "advance", "multiple_of", "max_contiguous", "to", "cast")
_VALUES = ("other", "value", "val")  # the keywords of a load or a store that take no integer


class _Derivation(NamedTuple):
    base: str | None = None  # the parameter to which all the rest is added
    parameters: frozenset[str] = frozenset()  # all that went into it
    kind: Literal["index", "loaded"] | None = None


def uses(kernel: Any) -> dict[str, Use]:
    """A parameter that nothing tells of is taken for an integer."""
    found: dict[str, set[Use]] = {name: set() for name in kernel.arg_names}
    _BodyReader(
        kernel, {name: _Derivation(name, frozenset([name])) for name in found}, found, ()
    ).read()
    return {name: min(seen or {"integer"}, key=_RANK.index) for name, seen in found.items()}


class _BodyReader(ast.NodeVisitor):
    """Follows the parameters through one function, and into the Triton functions that it calls."""

    def __init__(
        self,
        function: Any,
        names: dict[str, _Derivation],
        found: dict[str, set[Use]],
        callers: tuple[Any, ...],
    ) -> None:
        self._function, self._names, self._found = function, names, found
        self._callers, self._results = (*callers, function), list[_Derivation]()

    def read(self) -> _Derivation:
        for statement in self._function.parse().body[0].body:
            self.visit(statement)
        return self._mixed(self._results)._replace(base=_first_base(self._results))

    def _note(self, use: Use, names: Iterable[str | None]) -> None:
        for name in filter(None, names):
            self._found[name].add(use)

    def _mixed(self, values: list[_Derivation]) -> _Derivation:
        parameters = frozenset[str]().union(*(each.parameters for each in values))
        kinds = {each.kind for each in values}
        if "loaded" in kinds:
            self._note("float", parameters)
            return _Derivation(kind="loaded")
        self._note("integer", parameters if "index" in kinds else ())
        return _Derivation(None, parameters, "index" if "index" in kinds else None)

    def generic_visit(self, node: ast.AST) -> _Derivation:
        return self._mixed([self.visit(child) for child in ast.iter_child_nodes(node)])

    def visit_Name(self, node: ast.Name) -> _Derivation:
        return self._names.get(node.id, _Derivation())

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> Any:
        return _Derivation() if getattr(node, "attr", "") == "dtype" else self.visit(node.value)

    visit_Attribute = visit_Subscript

    def visit_BinOp(self, node: ast.BinOp) -> _Derivation:
        sides = [self.visit(node.left), self.visit(node.right)]
        is_sum = isinstance(node.op, ast.Add | ast.Sub)
        return self._mixed(sides)._replace(base=_first_base(sides) if is_sum else None)

    def visit_Compare(self, node: ast.Compare) -> _Derivation:
        self.generic_visit(node)
        return _Derivation()

    def visit_Assign(self, node: ast.Assign) -> _Derivation:
        for target in node.targets:
            self._bind(target, node.value)
        return _Derivation()

    def visit_AnnAssign(self, node: ast.AnnAssign) -> _Derivation:
        return self._bind(node.target, node.value or ast.Constant(None))

    def visit_AugAssign(self, node: ast.AugAssign) -> _Derivation:
        return self._bind(node.target, ast.BinOp(node.target, node.op, node.value))

    def visit_For(self, node: ast.For) -> _Derivation:
        self._bind(node.target, node.iter)
        for statement in node.body:
            self.visit(statement)
        return _Derivation()

    def visit_If(self, node: ast.If | ast.While) -> _Derivation:
        for child in ast.iter_child_nodes(node):
            self.visit(child)
        return _Derivation()

    visit_While = visit_If

    def visit_Return(self, node: ast.Return) -> _Derivation:
        self._results += [self.visit(node.value)] if node.value else []
        return _Derivation()

    def _bind(self, target: ast.expr, source: ast.expr) -> _Derivation:
        if isinstance(target, ast.Tuple):
            parts = source.elts if isinstance(source, ast.Tuple) else [source] * len(target.elts)
            for pair in zip(target.elts, parts, strict=False):
                self._bind(*pair)
        elif isinstance(target, ast.Name):
            self._names[target.id] = self.visit(source)
        return _Derivation()

    def visit_Call(self, node: ast.Call) -> _Derivation:
        name = ast.unparse(node.func).rpartition(".")[2]
        listed = [self.visit(each) for each in node.args]
        named = {each.arg or "": self.visit(each.value) for each in node.keywords}
        every = [*listed, *named.values()]
        if name in ("load", "store") or name.startswith("atomic_"):
            address = named.get("pointer") or every[0]
            self._note("input" if name == "load" else "output", [address.base])
            self._note("integer", address.parameters)
            values = [*listed[2:3]] if name == "load" else [*listed[1:2]]
            values += [value for keyword, value in named.items() if keyword in _VALUES]
            return self._mixed([*values, _Derivation(kind="loaded")])
        if name in _INDICES:
            return self._mixed([*every, _Derivation(kind="index")])
        callee = self._callee(node.func)
        if isinstance(callee, triton.JITFunction) and callee not in self._callers:
            names = dict(zip(callee.arg_names, listed, strict=False)) | named
            return _BodyReader(callee, names, self._found, self._callers).read()
        every.insert(0, self.visit(node.func))  # such as the x of `x.to(...)`
        base = named.get("base", _Derivation()).base or _first_base(every[:2])
        return self._mixed(every)._replace(base=base if name in _PASSING_ON else None)

    def _callee(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._callee(node.value), node.attr, None)
        return self._function.__globals__.get(getattr(node, "id", ""))


def _first_base(values: list[_Derivation]) -> str | None:
    return next((each.base for each in values if each.base), None)
