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


class _Value(NamedTuple):
    base: str | None = None  # the parameter to which all the rest is added
    parameters: frozenset[str] = frozenset()  # all that went into it
    kind: Literal["index", "loaded"] | None = None


def uses(kernel: Any) -> dict[str, Use]:
    """A parameter that nothing tells of is taken for an integer."""
    found: dict[str, set[Use]] = {name: set() for name in kernel.arg_names}
    _Reader(kernel, {name: _Value(name, frozenset([name])) for name in found}, found, ()).read()
    return {name: min(seen or {"integer"}, key=_RANK.index) for name, seen in found.items()}


class _Reader(ast.NodeVisitor):
    """Follows the parameters through one function, and into the Triton functions that it calls."""

    def __init__(
        self,
        function: Any,
        names: dict[str, _Value],
        found: dict[str, set[Use]],
        callers: tuple[Any, ...],
    ) -> None:
        self._function, self._names, self._found = function, names, found
        self._callers, self._results = (*callers, function), list[_Value]()

    def read(self) -> _Value:
        for statement in self._function.parse().body[0].body:
            self.visit(statement)
        return self._mixed(self._results)._replace(base=_first_base(self._results))

    def _note(self, use: Use, names: Iterable[str | None]) -> None:
        for name in filter(None, names):
            self._found[name].add(use)

    def _mixed(self, values: list[_Value]) -> _Value:
        parameters = frozenset[str]().union(*(each.parameters for each in values))
        kinds = {each.kind for each in values}
        if "loaded" in kinds:
            self._note("float", parameters)
            return _Value(kind="loaded")
        self._note("integer", parameters if "index" in kinds else ())
        return _Value(None, parameters, "index" if "index" in kinds else None)

    def generic_visit(self, node: ast.AST) -> _Value:
        return self._mixed([self.visit(child) for child in ast.iter_child_nodes(node)])

    def visit_Name(self, node: ast.Name) -> _Value:
        return self._names.get(node.id, _Value())

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> Any:
        return _Value() if getattr(node, "attr", "") == "dtype" else self.visit(node.value)

    visit_Attribute = visit_Subscript

    def visit_BinOp(self, node: ast.BinOp) -> _Value:
        sides = [self.visit(node.left), self.visit(node.right)]
        is_sum = isinstance(node.op, ast.Add | ast.Sub)
        return self._mixed(sides)._replace(base=_first_base(sides) if is_sum else None)

    def visit_Compare(self, node: ast.Compare) -> _Value:
        self.generic_visit(node)
        return _Value()

    def visit_Assign(self, node: ast.Assign) -> _Value:
        for target in node.targets:
            self._bind(target, node.value)
        return _Value()

    def visit_AnnAssign(self, node: ast.AnnAssign) -> _Value:
        return self._bind(node.target, node.value or ast.Constant(None))

    def visit_AugAssign(self, node: ast.AugAssign) -> _Value:
        return self._bind(node.target, ast.BinOp(node.target, node.op, node.value))

    def visit_For(self, node: ast.For) -> _Value:
        self._bind(node.target, node.iter)
        for statement in node.body:
            self.visit(statement)
        return _Value()

    def visit_If(self, node: ast.If | ast.While) -> _Value:
        for child in ast.iter_child_nodes(node):
            self.visit(child)
        return _Value()

    visit_While = visit_If

    def visit_Return(self, node: ast.Return) -> _Value:
        self._results += [self.visit(node.value)] if node.value else []
        return _Value()

    def _bind(self, target: ast.expr, source: ast.expr) -> _Value:
        if isinstance(target, ast.Tuple):
            parts = source.elts if isinstance(source, ast.Tuple) else [source] * len(target.elts)
            for pair in zip(target.elts, parts, strict=False):
                self._bind(*pair)
        elif isinstance(target, ast.Name):
            self._names[target.id] = self.visit(source)
        return _Value()

    def visit_Call(self, node: ast.Call) -> _Value:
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
            return self._mixed([*values, _Value(kind="loaded")])
        if name in _INDICES:
            return self._mixed([*every, _Value(kind="index")])
        callee = self._callee(node.func)
        if isinstance(callee, triton.JITFunction) and callee not in self._callers:
            names = dict(zip(callee.arg_names, listed, strict=False)) | named
            return _Reader(callee, names, self._found, self._callers).read()
        every.insert(0, self.visit(node.func))  # such as the x of `x.to(...)`
        base = named.get("base", _Value()).base or _first_base(every[:2])
        return self._mixed(every)._replace(base=base if name in _PASSING_ON else None)

    def _callee(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._callee(node.value), node.attr, None)
        return self._function.__globals__.get(getattr(node, "id", ""))


def _first_base(values: list[_Value]) -> str | None:
    return next((each.base for each in values if each.base), None)
