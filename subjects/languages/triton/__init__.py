"""`triton:FILE:NAME`: a Triton kernel or scalar function, compiled ahead of time.

Triton's interpreter does not reproduce a GPU's arithmetic, so without one its PTX is emulated.
"""

import ast
import re
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import triton
import triton.language as tl

from ulpwatch.kernels import gpu
from ulpwatch.reference.errors import (
    CompileError,
    SubjectError,
)
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices, signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, Spec, sha256_of
from ulpwatch.subjects.files import callables, triton_sources
from ulpwatch.subjects.languages.triton import (
    autotune,
    builds,
    sessions,
    usage,
)
from ulpwatch.subjects.languages.triton.builds import OPTIONS, TritonBuilder, TritonBuilds
from ulpwatch.subjects.languages.triton.driver import TYPES

_BLOCK = 1024
_RESULT = re.compile(r": returns (\w+)")
_DTYPES = {kind: name for name, kind in TYPES.items()}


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
    sources, emulated = triton_sources.of(spec), spec.gpu(gpu.count) is None
    session = sessions.Session(sources.cache_folder(), emulated, sources.may_use_torch)
    with session.entered():
        kernel = callables.resolve(spec, _is_jitted)
    given = {name: _literal(value) for name, value in spec.definitions().items()}
    configurations, heuristics, prunes = [given], dict[str, Any](), False
    while not isinstance(kernel, triton.JITFunction):
        if offered := [each.all_kwargs() | given for each in getattr(kernel, "configs", [])]:
            configurations = [c for k, c in enumerate(offered) if c not in offered[:k]]
            prunes = bool(kernel.early_config_prune or kernel.perf_model)
        heuristics |= {k: v for k, v in getattr(kernel, "values", {}).items() if k not in given}
        kernel = kernel.fn
    builder = TritonBuilder(spec, fmt, session, sources.own)
    if any(isinstance(node, ast.Return) and node.value for node in ast.walk(kernel.parse())):
        return _scalar_function(builder, function, kernel, given)
    build = partial(_kernel, builder, function, kernel, heuristics)
    if len(configurations) == 1:
        return build(configurations[0])
    whole = autotune.combined(spec, kernel.__name__, configurations, build)
    notes = ["Its rule for pruning configurations was not applied."] if prunes else []
    return replace(whole, runtime=whole.runtime.with_notes(*notes))


def _scalar_function(
    builder: TritonBuilder, function: Function, scalar: Any, given: dict[str, Any]
) -> Kernel:
    spec, fmt = builder.spec, builder.fmt
    if spec.signature or given.keys() - {*OPTIONS}:
        raise SubjectError("A scalar Triton function takes no signature and no definitions.")

    def build(callee: calling.Callee, alike: bool, as_float32: bool = False) -> Any:
        *inputs, y, n = (builds.type_of(each, as_float32) for each in callee.parameters)
        types = {"inputs": tuple(inputs), "ys": y, "n": n}
        return builder.compiled(_loop, types, given | {"function": scalar, "alike": alike})

    callee = calling.looped(spec, function, fmt, function.output(fmt).name)
    try:
        built = build(callee, alike=True)
    except CompileError as error:
        if not (result := _RESULT.search(error.log)):
            build(callee, alike=False, as_float32=True)
            raise sessions.lacking(fmt, error) from None
        callee = calling.looped(spec, function, fmt, _DTYPES.get(result[1]))
        built = build(callee, alike=False)
    routine, runtime = builder.routine(built, callee.parameters)
    runtime = runtime.with_notes(_built_with({}, built))
    return calling.adapt(routine, callee._replace(per_block=_BLOCK), function, fmt, runtime)


def _kernel(
    builder: TritonBuilder,
    function: Function,
    kernel: Any,
    rules: dict[str, Any],
    given: dict[str, Any],
) -> Kernel:
    """The kernel in one configuration."""
    spec, fmt = builder.spec, builder.fmt
    options = {name: value for name, value in given.items() if name in OPTIONS}
    given = {name: value for name, value in given.items() if name not in OPTIONS}
    fixed = _constants(kernel, given, rules)
    every, defaults = _parameters(spec, function, fmt, kernel, {*fixed, *rules}, given)
    variants = TritonBuilds(builder, kernel, every, fixed | options, rules)
    try:
        built, whole, runtime = variants.first()
    except CompileError as error:
        if spec.signature or sessions.is_never_chosen(error):
            raise
        raise SubjectError(
            f"{error}\nWe took its parameters as ({', '.join(map(str, every.values()))}). If that "
            "is wrong, give --signature."
        ) from None

    def launch(arguments: Sequence[Any], grid: Any, block: Any) -> None:
        left = iter(arguments)
        listed = [
            signatures.bits(str(defaults[name]), each.dtype) if name in defaults else next(left)
            for name, each in every.items()
        ]
        (variants.launch if rules else whole.launch)(listed, grid, block)

    callee = calling.Callee(spec, [each for name, each in every.items() if name not in defaults])
    routine = replace(whole, parameters=callee.parameters, launch=launch)
    held = tuple(f"{name} at {value}" for name, value in defaults.items())
    code = None if rules else sha256_of(runtime.code_sha256, *held)  # a rule may pick other code
    notes = [_built_with(fixed, built)]
    notes += [f"Its heuristics set {', '.join(rules)} for each launch."] if rules else []
    runtime = replace(runtime.with_notes(*notes), held_constant=held, code_sha256=code)
    return calling.adapt(routine, callee, function, fmt, runtime)


def _built_with(constants: dict[str, Any], built: Any) -> str:
    listed = constants | {"enable_fp_fusion": built.metadata.enable_fp_fusion}
    return f"It was built with {sessions.spelt(listed)}."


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


def _constants(kernel: Any, given: dict[str, Any], ruled: Container[str]) -> dict[str, Any]:
    """A value for each `tl.constexpr`: as given, or its default, or the usual one for a block."""
    values = {each.name: each.default for each in kernel.params if each.has_default} | given
    # A number is passed at run time unless it is marked so. Triton fixes any other value.
    marked = {each.name for each in kernel.params if each.is_constexpr}
    constants = {k: v for k, v in values.items() if k in marked or type(v) not in (int, float)}
    if unknown := set(given) - set(kernel.arg_names):
        raise SubjectError(f"It has no parameter {', '.join(sorted(unknown))}.")
    for name in (each.name for each in kernel.params if each.is_constexpr):
        if name in ruled:
            continue
        if name not in constants and not re.search("(?i)block|tile", name):
            raise SubjectError(f"Its constant {name} needs a value: --define {name}=VALUE.")
        constants.setdefault(name, _BLOCK)
    return {name: value for name, value in constants.items() if name not in ruled}


def _parameters(
    spec: Spec,
    function: Function,
    fmt: Format,
    kernel: Any,
    fixed: Container[str],
    given: dict[str, Any],
) -> tuple[dict[str, Parameter], dict[str, float]]:
    """Each run-time parameter, and the values of those that keep their default."""
    listed = [each for each in kernel.params if each.name not in fixed]
    roles = signatures.roles(spec, function) if spec.signature else []
    values = {each.name: each.default for each in listed if each.has_default} | given
    values = {} if len(roles) == len(listed) else values  # a signature may list them, or not
    defaults = {each.name: values[each.name] for each in listed if each.name in values}
    uses, left, parameters = usage.uses(kernel), iter(roles), {}
    for name in (each.name for each in listed):
        role, use = str(defaults[name]) if name in defaults else next(left, ""), uses[name]
        is_array = use in ("input", "output") and not signatures.size(role) and name not in defaults
        if annotated := builds.annotated(kernel, name):
            dtype = _DTYPES.get(annotated)
            parameters[name] = Parameter("float", dtype) if dtype else Parameter("integer")
        elif signatures.is_array(role) or role == "null" or is_array:
            is_output = "y" in role.split("|") if roles and "?" not in roles else use == "output"
            parameters[name] = Parameter(
                "pointer", (function.output(fmt) if is_output else fmt).name
            )
        elif role[-1:].isdigit() and (name in defaults or use != "float"):
            parameters[name] = signatures.implied(role, FORMATS["float32"])
        elif use == "float" and not role[:1].isalpha():
            parameters[name] = Parameter("float", "float32")
        else:
            parameters[name] = Parameter("integer")
    return parameters, defaults
