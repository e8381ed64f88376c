"""`triton:FILE:NAME`: a Triton kernel or scalar function, compiled ahead of time.

Triton's interpreter does not reproduce a GPU's arithmetic, so without one its PTX is emulated.
"""

import ast
import re
import warnings
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError

from ulpwatch.kernels import gpu
from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices, signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, Spec, versions
from ulpwatch.subjects.files import callables

_TYPES = dict(zip(FORMATS, ("fp8e4nv", "fp8e5", "fp16", "bf16", "fp32", "fp64"), strict=True))
_OPTIONS = ("num_warps", "enable_fp_fusion", "enable_reflect_ftz")
_BLOCK = 1024
_RESULT = re.compile(r": returns (\w+)")


@triton.jit  # type: ignore[untyped-decorator]
def _loop(inputs, ys, n, function: tl.constexpr, alike: tl.constexpr):  # type: ignore[no-untyped-def]
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    values = (tl.load(inputs[0] + at, mask=at < n),)
    for k in tl.static_range(1, len(inputs)):
        values += (tl.load(inputs[k] + at, mask=at < n),)  # type: ignore[assignment]
    y = function(*values)
    tl.static_assert(not alike or y.dtype == ys.dtype.element_ty, "returns " + y.dtype.name)
    tl.store(ys + at, y, mask=at < n)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    kernel, given = callables.resolve(spec, _is_jitted), dict[str, Any]()
    while not isinstance(kernel, triton.JITFunction):
        for config in getattr(kernel, "configs", [])[:1]:  # autotuning needs a GPU
            given |= config.kwargs | {"num_warps": config.num_warps}
        kernel = kernel.fn
    given |= {name: _literal(value) for name, value in spec.definitions().items()}
    options = {name: given.pop(name) for name in _OPTIONS if name in given}
    index, tree = spec.gpu(gpu.count), kernel.parse()
    architecture = devices.ARCHITECTURE if index is None else int(gpu.architecture_of(index)[3:])

    def compiled(jitted: Any, callee: calling.Callee, constants: dict[str, Any]) -> Any:
        def of(element: Format) -> Any:
            kinds = {"pointer": f"*{_TYPES[element.name]}", "integer": "i32", "float": "fp32"}
            types: list[Any] = [kinds[parameter.kind] for parameter in callee.parameters]
            left = iter([tuple(types[:-2]), *types[-2:]] if jitted is _loop else types)
            signature = {n: "constexpr" if n in constants else next(left) for n in jitted.arg_names}
            return _compile(spec, ASTSource(jitted, signature, constants), architecture, options)

        try:
            return of(fmt)
        except CompileError as error:
            if _RESULT.search(error.log):
                raise
            constants = constants | {"alike": False} if jitted is _loop else constants
            of(FORMATS["float32"])
            cause = error.log.strip().splitlines()[-1]
            raise UnsupportedError(
                f"It compiles for float32 but not for {fmt.name}: {cause}"
            ) from None

    fixed: dict[str, Any] = {}
    if any(isinstance(node, ast.Return) and node.value for node in ast.walk(tree)):
        if spec.signature or given:
            raise SubjectError("A scalar Triton function takes no signature and no definitions.")
        callee = calling.looped(spec, function, fmt, fmt.name)
        inner = {"function": kernel}
        try:
            built = compiled(_loop, callee, inner | {"alike": True})
        except CompileError as error:
            if not (result := _RESULT.search(error.log)):
                raise
            dtype = next((name for name, kind in _TYPES.items() if kind == result[1]), None)
            callee = calling.looped(spec, function, fmt, dtype)
            built = compiled(_loop, callee, inner | {"alike": False})
    else:
        fixed = _constants(kernel, given)
        names = [name for name in kernel.arg_names if name not in fixed]
        callee = calling.Callee(spec, _parameters(spec, function, fmt, tree, names))
        built = compiled(kernel, callee, fixed)

    text, cubin, used = built.asm["ptx"], built.asm["cubin"], versions("triton")
    if built.metadata.shared:
        raise UnsupportedError("It uses shared memory, which an elementwise kernel does not need.")
    entry = built.metadata.name
    routine, runtime = devices.routine(spec, text, entry, callee.parameters, used, lambda _: cubin)
    fixed["enable_fp_fusion"] = built.metadata.enable_fp_fusion
    note = f"It was built with {', '.join(f'{name}={value}' for name, value in fixed.items())}."
    return calling.adapt(routine, callee, function, fmt, runtime.with_notes(note))


def _is_jitted(value: object) -> bool:
    """Whether it is a Triton function, perhaps under `autotune` or `heuristics`."""
    return isinstance(value, triton.KernelInterface)


def describe() -> str:
    return f"Triton {triton.__version__} on {devices.place()}"


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _constants(kernel: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A value for each `tl.constexpr`: as given, or its default, or the usual one for a block."""
    constants = {each.name: each.default for each in kernel.params if each.has_default} | given
    if unknown := set(given) - set(kernel.arg_names):
        raise SubjectError(f"It has no parameter {', '.join(sorted(unknown))}.")
    for name in (each.name for each in kernel.params if each.is_constexpr):
        if name not in constants and not re.search("(?i)block|tile", name):
            raise SubjectError(f"Its constant {name} needs a value: --define {name}=VALUE.")
        constants.setdefault(name, _BLOCK)
    return constants


def _parameters(
    spec: Spec, function: Function, fmt: Format, tree: ast.AST, names: list[str]
) -> list[Parameter]:
    """Guess each type from its use: a count is compared or divided, and a factor multiplied."""

    counts: set[str] = set()
    factors: set[str] = set()
    for node in ast.walk(tree):
        used = {child.id for child in ast.iter_child_nodes(node) if isinstance(child, ast.Name)}
        kind = getattr(node, "op", node)
        bounds = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("cdiv", "range"))
        if bounds or isinstance(kind, ast.Compare | ast.FloorDiv | ast.Mod):
            counts |= used
        elif isinstance(kind, ast.Mult | ast.Div):
            factors |= used
    roles = signatures.roles(spec, function)
    parameters = []
    for k, name in enumerate(names):
        role = roles[k] if spec.signature and k < len(roles) else "n" if name in counts else "0.0"
        is_array = role in signatures.DATA or (role != "n" and name not in counts | factors)
        scalar = signatures.implied(role, FORMATS["float32"])
        parameters.append(Parameter("pointer", fmt.name) if is_array else scalar)
    return parameters


def _compile(spec: Spec, source: Any, architecture: int, options: dict[str, Any]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    except CompilationError as outer:
        error = outer
        while isinstance(error.__cause__, CompilationError) and _line(spec, error.__cause__):
            error = error.__cause__
        cause: BaseException = outer
        while cause.__cause__:
            cause = cause.__cause__
        said = getattr(cause, "error_message", None) or repr(cause)
        raise CompileError("Triton", f"{spec.source}:{_line(spec, error) or ''}: {said}") from None


def _line(spec: Spec, error: Any) -> int | None:
    """An error's line in the user's file, if it is there. Triton counts from the function."""
    text, heading = spec.text(), (error.src or "\0").partition("\n")[0]
    if heading not in text:
        return None
    return int(text.count("\n", 0, text.index(heading)) + getattr(error.node, "lineno", 1))
