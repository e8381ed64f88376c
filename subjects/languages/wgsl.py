"""`wgsl:FILE:NAME`: a WGSL scalar function or compute shader, run by wgpu."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from ulpwatch.reference import errors
from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, signatures
from ulpwatch.subjects.abi.launch import CompiledRoutine, Launcher
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, sha256_of, versions

_ARRAY = "\n@group(0) @binding({}) var<storage, read_write> ${}: array<{}>;"
_LOOP = """
@compute @workgroup_size(64) fn $loop(@builtin(global_invocation_id) $id: vec3<u32>) {{
  $y[$id.x] = {element}({name}({arguments}));
}}"""
_ATTRIBUTES = r"((?:@\w+\s*(?:\([^()]*\))?\s*)*)"
_FUNCTION = re.compile(
    rf"{_ATTRIBUTES}\bfn\s+(\w+)\s*\((.*?)\)\s*(?:->\s*([^{{]*?)\s*)?\{{", re.DOTALL
)
_VARIABLE = re.compile(rf"{_ATTRIBUTES}var\s*<\s*(storage|uniform)[^>]*>\s*(\w+)\s*:\s*([^;]+);")
_SCALARS = {"u32": Parameter("integer"), "i32": Parameter("integer")}
_SCALARS["f32"] = Parameter("float", "float32")
_MOST_WORKGROUPS = 65535
_HALVES = r"\benable\s[^;]*\bf16"
# WGSL promises only the accuracy of these formulas, and some drivers use them.
_FORMULAS = {"tanh": "(sinh({0}) / cosh({0}))", "pow": "exp2(({1}) * log2({0}))"}


class _Binding(NamedTuple):
    group: int
    binding: int
    parameters: list[Parameter]  # one array, or a struct's scalars


class _Shader:
    """What a module that compiles declares."""

    def __init__(self, text: str) -> None:
        self.code = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL)
        self.functions = {found[2]: found for found in _FUNCTION.finditer(self.code)}

    def expanded(self, kind: str) -> str:
        """A type with each alias replaced by its meaning, and each struct by its members' types."""

        def meaning(word: re.Match[str]) -> str:
            if alias := re.search(rf"\balias\s+{word[0]}\s*=([^;]*)", self.code):
                return self.expanded(alias[1])
            struct = re.search(rf"\bstruct\s+{word[0]}\s*\{{([^}}]*)", self.code)
            return self.expanded(re.sub(r"\w+\s*:", "", struct[1])) if struct else word[0]

        return re.sub(r"\w+", meaning, kind).strip()

    def with_defining_formulas(self) -> str:
        """The code with built-in functions spelt as the formulas that a driver may use."""
        code, names = self.code, "|".join(_FORMULAS.keys() - self.functions.keys()) or "$^"
        while calls := list(re.finditer(rf"\b({names})\s*\(", code)):
            at, depth, commas = calls[-1].end(), 1, []  # the last call has no other inside it
            while depth:
                depth += (code[at] in "([") - (code[at] in ")]")
                commas += [at] if depth == 1 and code[at] == "," else []
                at += 1
            cuts = [calls[-1].end() - 1, *commas, at - 1]
            formula = _FORMULAS[calls[-1][1]].format(*(code[a + 1 : b] for a, b in pairwise(cuts)))
            code = code[: calls[-1].start()] + formula + code[at:]
        return code

    def dtype(self, kind: str) -> str | None:
        found = re.search(r"\b(?:(f32|vec\df)|f16|vec\dh)\b", self.expanded(kind))
        return None if found is None else "float32" if found[1] else "float16"

    def converted(self, kind: str, out: Format) -> str:
        """A scalar or vector type like `kind`, of another dtype."""
        if out.name != "float32" and not (out.name == "float16" and re.search(_HALVES, self.code)):
            raise UnsupportedError(f"This shader has no {out.name} type.")
        vector = re.match(r"vec\d", self.expanded(kind))
        return f"{vector[0]}<f{out.bits}>" if vector else f"f{out.bits}"

    def bindings(self, entry: str) -> list[_Binding]:
        """The buffers that the entry can reach, in their order."""
        starts = [found.start() for found in self.functions.values()] + [len(self.code)]
        bodies = {
            name: _VARIABLE.sub("", self.code[found.end() : end])
            for (name, found), end in zip(self.functions.items(), starts[1:], strict=True)
        }
        words = [entry]
        for word in words:
            words += set(re.findall(r"\w+", bodies.get(word, ""))) - set(words)
        found = []
        for attributes, _, name, kind in _VARIABLE.findall(self.code):
            place = dict(re.findall(r"@(\w+)\s*\(\s*(\d+)", attributes))
            if name in words:
                found.append(
                    _Binding(int(place["group"]), int(place["binding"]), self._members(name, kind))
                )
        return sorted(found)

    def _members(self, name: str, kind: str) -> list[Parameter]:
        members = re.findall(r"[^,\s][^,]*", self.expanded(kind))
        if members[0].startswith("array"):
            return [Parameter("pointer", self.dtype(kind))]
        if not all(member.strip() in _SCALARS for member in members):
            raise SubjectError(f"{name} must be an array, or hold only u32, i32 and f32 values.")
        return [_SCALARS[member.strip()] for member in members]


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    device, runtime = _device(spec)
    text, entry = spec.text(), spec.name
    if re.search(_HALVES, text) and "shader-f16" not in device.features:
        raise UnsupportedError(f"{runtime.device_name} has no f16 in shaders.")
    _module(spec, device, text)
    shader = _Shader(text)
    if entry not in shader.functions:
        raise spec.missing(shader.functions)
    constants = {name: float(value) for name, value in spec.definitions().items()}
    attributes, _, listed, result = shader.functions[entry].groups()
    loop = ""
    if "@compute" not in attributes:
        kinds = re.findall(r":\s*([^,]+)", listed)
        declared = [
            Parameter("float" if shader.dtype(k) else "other", shader.dtype(k)) for k in kinds
        ]
        roles = signatures.of_scalar(spec, function, declared, fmt)
        notes = calling.looped(spec, function, fmt, shader.dtype(result or "")).notes
        arguments = (
            f"${role}[$id.x]" if role in signatures.DATA else f"{kind}({role})"
            for role, kind in zip(roles, kinds, strict=True)
        )
        element, arrays = kinds[roles.index("x")], [*function.arguments, "y"]
        output = shader.converted(element, function.out) if function.out else element
        types = [*(element for _ in function.arguments), output]
        loop = "".join(map(_ARRAY.format, range(len(arrays)), arrays, types))
        loop += _LOOP.format(element=output, name=entry, arguments=", ".join(arguments))
        loop = loop.replace("$", calling.PREFIX)
        text, entry = text + loop, calling.LOOP
        spec = replace(spec, signature=",".join(arrays))
        runtime = runtime.with_notes(*notes)

    bindings = _Shader(text).bindings(entry)

    def launcher(code: str) -> Launcher:
        stage = {
            "module": _module(spec, device, code),
            "entry_point": entry,
            "constants": constants,
        }
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        return lambda arguments, grid, _: _dispatch(device, pipeline, bindings, arguments, grid)

    other = shader.with_defining_formulas()
    routine = CompiledRoutine(
        [parameter for binding in bindings for parameter in binding.parameters],
        launcher(text),
        blocks=(1,),  # the shader states its own
        most_blocks=_MOST_WORKGROUPS,
        copies=True,
        other_driver=launcher(other + loop) if other != shader.code else None,
    )
    runtime = replace(runtime, code_sha256=sha256_of(shader.code, loop, entry, *spec.flags))
    callee = calling.Callee(spec, list(routine.parameters), looped=bool(loop), per_block=64)
    return calling.adapt(routine, callee, function, fmt, runtime)


def describe() -> str:
    return f"wgpu {wgpu.__version__} on {_device(Spec('wgsl:', 'wgsl:'))[1].device_name}"


@cache
def _adapters() -> list[Any]:
    # OpenGL, and Mesa's choice among displays, would look for a screen and complain of it.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    set_instance_extras(backends=["Primary"])
    return list(wgpu.gpu.enumerate_adapters_sync())


@cache
def _device(spec: Spec) -> tuple[Any, RuntimeInfo]:
    every = _adapters()
    cpus = [each for each in every if each.info["adapter_type"] == "CPU"]
    nvidia = [each for each in every if each.info["vendor_id"] == 0x10DE]
    index = spec.gpu(nvidia.__len__)
    usable = [nvidia[index]] if index is not None else cpus if spec.device else every
    if not usable:
        raise errors.NotInstalledError(
            "wgpu finds no device. For the CPU, run: apt install mesa-vulkan-drivers"
        )
    adapter = min(usable, key=cpus.__contains__)
    place = "cpu" if adapter in cpus else "gpu" if index is None else f"cuda:{index}"
    used = versions("wgpu") | {"driver": adapter.info["description"]}
    device = adapter.request_device_sync(required_features=list(adapter.features & {"shader-f16"}))
    return device, RuntimeInfo(place, adapter.info["device"], versions=used)


def _module(spec: Spec, device: Any, text: str) -> Any:
    try:
        return device.create_shader_module(code=text)
    except wgpu.GPUError as error:
        log = re.sub(r"(?:wgsl)?:(\d+:\d+)", lambda at: f"{spec.source}:{at[1]}", str(error))
        raise CompileError("wgpu", log) from None


def _dispatch(
    device: Any,
    pipeline: Any,
    bindings: list[_Binding],
    arguments: Sequence[Any],
    grid: Sequence[int],
) -> None:
    values, groups, arrays = iter(arguments), dict[int, list[Any]](), []
    for group, binding, parameters in bindings:
        given = [next(values) for _ in parameters]
        is_array = isinstance(given[0], np.ndarray)
        data = (given[0] if is_array else np.array(given, "u8").astype("u4")).view(np.uint8)
        whole = np.pad(data, (0, -len(data) % 16))
        buffer = device.create_buffer_with_data(data=whole, usage="STORAGE|UNIFORM|COPY_SRC")
        groups.setdefault(group, []).append({"binding": binding, "resource": {"buffer": buffer}})
        arrays += [(data, buffer)] if is_array else []
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(pipeline)
    for group, entries in groups.items():
        layout = pipeline.get_bind_group_layout(group)
        work.set_bind_group(group, device.create_bind_group(layout=layout, entries=entries))
    work.dispatch_workgroups(*grid)
    work.end()
    device.queue.submit([encoder.finish()])
    for data, buffer in arrays:
        data[:] = np.frombuffer(device.queue.read_buffer(buffer), np.uint8, len(data))
