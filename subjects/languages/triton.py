"""`triton:FILE:NAME`: a Triton kernel or scalar function, compiled ahead of time.

Triton's interpreter does not reproduce a GPU's arithmetic, so without one its PTX is emulated.
"""

import ast
import re
import warnings
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource, CompilationError

from ulpwatch.kernels import gpu, toolkit
from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices, signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, Spec, sha256_of, versions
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
    architecture = int((toolkit.ARCHITECTURE if index is None else gpu.architecture_of(index))[3:])

    def compiled(jitted: Any, parameters: list[Parameter], constants: dict[str, Any]) -> Any:
        def of(element: Format) -> Any:
            names = [name for name in jitted.arg_names if name not in constants]
            types: list[Any] = [
                _type_of(each, None if element is fmt else element) for each in parameters
            ]
            types = [tuple(types[:-2]), *types[-2:]] if jitted is _loop else types
            left = (_annotated(jitted, n) or kind for n, kind in zip(names, types, strict=True))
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
    defaults: dict[int, tuple[str, float]] = {}
    if any(isinstance(node, ast.Return) and node.value for node in ast.walk(tree)):
        if spec.signature or given:
            raise SubjectError("A scalar Triton function takes no signature and no definitions.")
        callee = calling.looped(spec, function, fmt, function.output(fmt).name)
        inner = {"function": kernel}
        try:
            built = compiled(_loop, callee.parameters, inner | {"alike": True})
        except CompileError as error:
            if not (result := _RESULT.search(error.log)):
                raise
            dtype = next((name for name, kind in _TYPES.items() if kind == result[1]), None)
            callee = calling.looped(spec, function, fmt, dtype)
            built = compiled(_loop, callee.parameters, inner | {"alike": False})
        callee = callee._replace(per_block=_BLOCK)
    else:
        fixed = _constants(kernel, given)
        every, defaults = _parameters(spec, function, fmt, kernel, fixed, given)
        callee = calling.Callee(spec, [each for k, each in enumerate(every) if k not in defaults])
        try:
            built = compiled(kernel, every, fixed)
        except CompileError as error:
            if spec.signature:
                raise
            raise SubjectError(
                f"{error}\nWe took its parameters as ({', '.join(map(str, every))}). If that "
                "is wrong, give --signature."
            ) from None

    text, cubin, used = built.asm["ptx"], built.asm["cubin"], versions("triton")
    entry, shared = built.metadata.name, built.metadata.shared
    every = every if defaults else callee.parameters
    unfused = () if built.metadata.enable_fp_fusion else ("--fmad=false",)
    ptxas = toolkit.Assembler(unfused, path=get_ptxas(architecture).path)  # Triton brings its own
    whole, runtime = devices.routine(spec, text, entry, every, used, ptxas, lambda _: cubin, shared)

    def launch(arguments: Sequence[Any], grid: int, block: int) -> None:
        listed = list(arguments)
        for place, (_, value) in defaults.items():
            listed.insert(place, signatures.bits(str(value), every[place].dtype))
        whole.launch(listed, grid, block)

    routine = replace(whole, parameters=callee.parameters, launch=launch)
    held = tuple(f"{name} at {value}" for name, value in defaults.values())
    runtime = replace(
        runtime, held_constant=held, code_sha256=sha256_of(runtime.code_sha256, *held)
    )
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
    values = {each.name: each.default for each in kernel.params if each.has_default} | given
    # A number is passed at run time unless it is marked so. Triton fixes any other value.
    marked = {each.name for each in kernel.params if each.is_constexpr}
    constants = {k: v for k, v in values.items() if k in marked or type(v) not in (int, float)}
    if unknown := set(given) - set(kernel.arg_names):
        raise SubjectError(f"It has no parameter {', '.join(sorted(unknown))}.")
    for name in (each.name for each in kernel.params if each.is_constexpr):
        if name not in constants and not re.search("(?i)block|tile", name):
            raise SubjectError(f"Its constant {name} needs a value: --define {name}=VALUE.")
        constants.setdefault(name, _BLOCK)
    return constants


def _type_of(parameter: Parameter, element: Format | None) -> str:
    """Triton's name for a parameter's type. `element` takes the place of an array's own."""
    if parameter.kind == "pointer":
        return f"*{_TYPES[element.name if element else parameter.dtype or '']}"
    return "i32" if parameter.kind == "integer" else _TYPES[parameter.dtype or "float32"]


def _annotated(kernel: Any, name: str) -> str | None:
    """The scalar type that a parameter is marked with, such as `fp64` for `tl.float64`."""
    kind = kernel.params[kernel.arg_names.index(name)].annotation_type
    return kind if re.fullmatch(r"[iu]\d+|fp\d+|bf16", kind or "") else None


def _parameters(
    spec: Spec,
    function: Function,
    fmt: Format,
    kernel: Any,
    fixed: Container[str],
    given: dict[str, Any],
) -> tuple[list[Parameter], dict[int, tuple[str, float]]]:
    """Each run-time parameter, and by place the name and value of those that keep their default."""
    listed = [each for each in kernel.params if each.name not in fixed]
    roles = signatures.roles(spec, function) if spec.signature else []
    values = {each.name: each.default for each in listed if each.has_default} | given
    values = {} if len(roles) == len(listed) else values  # a signature may list them, or not
    counts, factors, read = _uses(kernel.parse())
    left, parameters, defaults = iter(roles), [], {}
    for place, name in enumerate(each.name for each in listed):
        if name in values:
            defaults[place], role = (name, values[name]), str(values[name])
        else:
            role = next(left, "n" if name in counts or name not in read else "0.0")
        scalar = role == "n" or name in values or name in counts | factors or name not in read
        if annotated := _annotated(kernel, name):
            dtype = next((dtype for dtype, kind in _TYPES.items() if kind == annotated), None)
            parameters.append(Parameter("float", dtype) if dtype else Parameter("integer"))
        elif scalar and role not in signatures.DATA:
            parameters.append(signatures.implied(role, FORMATS["float32"]))
        else:
            is_output = role == "y" if roles else name in _stored_through(kernel.parse())
            parameters.append(
                Parameter("pointer", (function.output(fmt) if is_output else fmt).name)
            )
    return parameters, defaults


def _stored_through(tree: ast.AST) -> set[str]:
    """The names in the address of each `tl.store`, and those from which these are worked out."""

    def names(node: ast.AST) -> set[str]:
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}

    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    found = {
        k for call in calls if ast.unparse(call.func).endswith("store") for k in names(call.args[0])
    }
    for node in reversed([node for node in ast.walk(tree) if isinstance(node, ast.Assign)]):
        found |= names(node.value) if names(node.targets[0]) & found else set()
    return found


def _uses(tree: ast.AST) -> tuple[set[str], set[str], set[str]]:
    """The names that are compared or divided like a count, multiplied like a factor, or read."""
    counts, factors, read = set[str](), set[str](), set[str]()
    for node in ast.walk(tree):
        used = {child.id for child in ast.iter_child_nodes(node) if isinstance(child, ast.Name)}
        kind, read = getattr(node, "op", node), read | used
        bounds = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("cdiv", "range"))
        if bounds or isinstance(kind, ast.Compare | ast.FloorDiv | ast.Mod):
            counts |= used
        elif isinstance(kind, ast.Mult | ast.Div):
            factors |= used
    return counts, factors, read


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
