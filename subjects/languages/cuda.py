"""`cuda:FILE:NAME` and `hip:FILE:NAME`: a device function, a kernel or a host function."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ulpwatch.kernels import gpu, toolkit
from ulpwatch.kernels.ptx import names, parser
from ulpwatch.kernels.sources import host_functions, nvcc
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices
from ulpwatch.subjects.abi.calling import PREFIX, Callee
from ulpwatch.subjects.abi.launch import CompiledRoutine
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, sha256_of, versions
from ulpwatch.subjects.languages.cxx import resolving, uses
from ulpwatch.subjects.languages.cxx.outline import Outline
from ulpwatch.subjects.languages.cxx.resolving import ElementType

TYPES = {
    "float32": ElementType("float"),
    "float64": ElementType("double"),
    "float16": ElementType("__half", "#include <cuda_fp16.h>"),
    "bfloat16": ElementType("__nv_bfloat16", "#include <cuda_bf16.h>"),
    "float8_e4m3fn": ElementType("__nv_fp8_e4m3", "#include <cuda_fp8.h>"),
    "float8_e5m2": ElementType("__nv_fp8_e5m2", "#include <cuda_fp8.h>"),
}
_PAIRS = {
    dtype: TYPES[dtype]._replace(name=f"{TYPES[dtype].name}2")
    for dtype in ("float32", "float16", "bfloat16")
}
_OF_FRAMEWORKS = {
    "float16": ("c10::Half", "cutlass::half_t"),
    "bfloat16": ("c10::BFloat16", "cutlass::bfloat16_t"),
    "float8_e4m3fn": ("c10::Float8_e4m3fn", "cutlass::float_e4m3_t"),
    "float8_e5m2": ("c10::Float8_e5m2", "cutlass::float_e5m2_t"),
}
_LOOP = """
extern "C" __global__ void $loop(@(const void* $x)@, void* $y, unsigned long long $n) {
  unsigned long long $i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
  if ($i < $n) $EACH;
}"""
_INSTANCE = "\n__device__ auto $instance = $ADDRESS;"
_HOST_CALL = """
#include <utility>
template <class $R, class... $P, size_t... $k>
void $apply($R (*$f)($P...), void** $a, std::index_sequence<$k...>) {
  $f(*static_cast<std::remove_reference_t<$P>*>($a[$k])...);
}
template <class $R, class... $P> void $apply($R (*$f)($P...), void** $a) {
  $apply($f, $a, std::index_sequence_for<$P...>());
}
extern "C" __attribute__((visibility("default"))) void $host(void** $a) { $apply($ADDRESS, $a); }"""
_SETUP = """
#line 1 "--setup"
extern "C" __attribute__((visibility("default"))) void $setup(void**) {{ {}(); }}"""


class _Compilation(NamedTuple):
    code: str  # what follows the user's file
    entry: str | None  # None for a host function


class Unit:
    """The user's file, as nvcc sees it with their flags."""

    def __init__(self, spec: Spec) -> None:
        spec.content()
        self.index, self.assembler = spec.gpu(gpu.count), nvcc.assembler(spec.flags)
        card = toolkit.ARCHITECTURE if self.index is None else gpu.architecture_of(self.index)
        hip = [f"-I{nvcc.SUPPORT / 'hip'}", "-include hip/hip_runtime.h"] * (spec.kind == "hip:")
        self.source = nvcc.SourceFile(
            Path(spec.source), [*hip, *spec.flags], self.assembler.architecture or card
        )

    @cached_property
    def outline(self) -> Outline:
        """Of all but CUDA's own headers."""
        text = self.source.preprocessed
        cudas = tuple(re.findall(r'^# 1 "(.*/)cuda_runtime\.h"', text, re.MULTILINE)[:1])
        return Outline(text, lambda file: not file.startswith(cudas))

    @property
    def entries(self) -> list[str]:
        return parser.parse(self.source.ptx()).entries

    def element_types(self, dtype: str, name: str) -> list[ElementType]:
        """A framework's own type comes first, where the name is its own or the kernels use it."""
        usual, found = TYPES[dtype], []
        for each in _OF_FRAMEWORKS.get(dtype, ()):
            space, _, word = each.partition("::")
            if re.search(rf"\b{word} ?(?:final ?)?[:{{]", self.source.preprocessed):
                is_own = any(d.name.startswith(space) for d in self.outline.named(name))
                if is_own or any(each in names.in_full(entry) for entry in self.entries):
                    found.append(ElementType(each))
        return [*found, usual]


_units = lru_cache(maxsize=4)(Unit)


def unit_of(spec: Spec) -> Unit:
    """One for all the subjects of a file."""
    shared = ("device", "flags", "directory", "source_sha256", "includes_sha256")
    return _units(
        Spec("", spec.kind, spec.source, **{name: getattr(spec, name) for name in shared})
    )


def describe() -> str:
    return f"nvcc {toolkit.version(nvcc.program())} on {devices.place()}"


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    unit = unit_of(spec)
    built, callee = _shipped(unit, spec, function, fmt) or _appended(unit, spec, function, fmt)
    used = {"nvcc": toolkit.version(unit.source.nvcc)}
    if built.entry is None or spec.setup:
        routine, runtime = _with_host_code(unit, spec, built, callee, used)
    else:
        text = unit.source.ptx(built.code)
        _refuse_unfilled(unit, text, set(), built.entry)
        callee = _with_empty_structs(callee, text, built.entry)
        routine, runtime = devices.routine(
            spec, text, built.entry, callee.parameters, used, unit.assembler
        )
    hip = [("It was built by nvcc, with NVIDIA's math library and not AMD's.")] * (
        spec.kind == "hip:"
    )
    return calling.adapt(
        routine, callee, function, fmt, runtime.with_notes(*hip, *unit.source.notes)
    )


def _shipped(
    unit: Unit, spec: Spec, function: Function, fmt: Format
) -> tuple[_Compilation, Callee] | None:
    """The kernel of that name and dtype among those that the file itself instantiates."""
    declared = unit.outline.named(spec.name)
    is_pattern = "*" in spec.name
    if declared and not is_pattern and not any("global" in each.attributes for each in declared):
        return None
    found = [each for each in names.matching(spec.name, unit.entries) if each.startswith("_Z")]
    fitting, refusals = {}, []
    for symbol in found:
        try:
            fitting[symbol] = resolving.on_arrays(
                names.parameter_types(names.in_full(symbol)), spec, function, fmt
            )
        except UnsupportedError as error:
            refusals.append(error)
    counts = {len(each.parameters) for each in fitting.values()}
    if spec.signature and (count := len(spec.signature.split(","))) in counts:
        fitting = {
            symbol: each for symbol, each in fitting.items() if len(each.parameters) == count
        }
    if len(fitting) > 1:
        listed = "\n".join(names.abridged(each, unit.entries) for each in [*fitting][:20])
        raise SubjectError(
            f"{spec.name} could be any of {len(fitting)} kernels. Name one:\n{listed}"
        )
    if fitting:
        ((symbol, callee),) = fitting.items()
        return _Compilation("", symbol), callee
    is_template = any(each.parts[-1].template for each in declared)
    is_deducible = all(
        p.type == "class" or p.default for d in declared for p in d.parts[-1].template
    )
    if refusals and (is_pattern or "<" in spec.name or not (is_template and is_deducible)):
        raise refusals[0]
    if is_pattern and (not declared or "<" in spec.name):
        kernels = map(names.simplified, unit.entries)
        raise spec.missing([*kernels, *unit.outline.functions])
    return None


def _appended(
    unit: Unit, spec: Spec, function: Function, fmt: Format
) -> tuple[_Compilation, Callee]:
    def build(code: str, use: uses.NameUse) -> tuple[_Compilation, bytes]:
        marks, is_known = use.declaration.attributes, use.declaration.parameters is not None
        if "call" in use.kind:
            code += calling.generated(_LOOP, function)
            try:
                text = unit.source.ptx(code)
            except SubjectError as error:
                if is_known and "device" not in marks and "__host__ function" in str(error):
                    raise SubjectError(
                        f"{spec.name} is host code, which no kernel can call. Mark it __device__, "
                        "or audit it as a c: subject."
                    ) from None
                raise
            # Code that runs off the end of a function is undefined, and nvcc leaves nothing of it.
            loop = parser.parse(text).routines[calling.LOOP]()
            if not any(step.name in ("st", "call") for step in loop.instructions):
                raise UnsupportedError(f"{spec.name} returns no value for {fmt.name}.")
            return _Compilation(code, calling.LOOP), text.encode()
        if "device" in marks and "host" not in marks:
            raise SubjectError(f"{spec.name} takes pointers, so it must be a __global__ kernel.")
        is_kernel = "global" in marks or not is_known
        code += (_INSTANCE if is_kernel else _HOST_CALL).replace("$", PREFIX)
        text = unit.source.ptx(code)
        instance = parser.parse(text).variables.get(f"{PREFIX}instance")
        return _Compilation(code, str(instance.values[0]) if instance else None), text.encode()

    if not unit.outline.named(spec.name):
        unit.source.check()  # a mistake in the file may hide the name
    needed = {fmt.name, function.output(fmt).name, "float32"}
    types = {d: unit.element_types(d, spec.name) if d in needed else [TYPES[d]] for d in TYPES}
    return resolving.resolve(
        resolving.Dialect(types, "__device__", build, _PAIRS), spec, unit.outline, function, fmt
    )


def _with_empty_structs(callee: Callee, text: str, entry: str) -> Callee:
    formals = parser.parse(text).routines[entry]().parameters
    pairs = zip(callee.parameters, formals, strict=True)
    is_empty = ((p, p.kind == "other" and (f.kind, f.size) == ("b8", 1)) for p, f in pairs)
    return callee._replace(
        parameters=[Parameter("unused") if empty else p for p, empty in is_empty]
    )


def _with_host_code(
    unit: Unit, spec: Spec, built: _Compilation, callee: Callee, used: dict[str, str]
) -> tuple[CompiledRoutine, RuntimeInfo]:
    if built.entry and unit.index is not None:
        raise UnsupportedError(
            "On a GPU, --setup needs a host function as the subject. Or use @cpu."
        )
    if spec.setup and not unit.outline.named(spec.setup):
        own = (each.name for each in unit.outline.declarations if each.file == spec.source)
        raise replace(spec, name=spec.setup).missing(own)
    setup = _SETUP.format(spec.setup).replace("$", PREFIX) if spec.setup else ""
    library, text = host_functions.build(unit.source, built.code + setup, unit.index)
    program = host_functions.HostProgram(library, text, unit.assembler, unit.index)
    program.before_first_launch = partial(_refuse_unfilled, unit, text, program.filled)
    if spec.setup:
        program.call(f"{PREFIX}setup")
    if built.entry:
        entries = parser.parse(text).entries
        entry = next(each for each in entries if names.in_full(each) == names.in_full(built.entry))
        program.before_first_launch(entry)
        routine, runtime = devices.routine(
            spec, text, entry, callee.parameters, used, unit.assembler, variables=program.variables
        )
    else:

        def launch(arguments: Sequence[Any], *_: object) -> None:
            program.call(f"{PREFIX}host", arguments)
            if unit.index is None and not program.launched:
                raise SubjectError(
                    f"{spec.name} launched no kernel. Audit host code as a c: subject."
                )

        is_emulated, used = unit.index is None, used | {"ptxas": unit.assembler.version}
        routine = CompiledRoutine(
            callee.parameters, launch, gpu=unit.index, has_grid=False, checks_accesses=is_emulated
        )
        if unit.index is None:
            runtime = RuntimeInfo(versions=used | versions("llvmlite")).emulating(())
        else:
            runtime = devices.native(unit.index, used)
    digest = sha256_of(unit.source.contents, spec.name, spec.setup, *spec.flags)
    return routine, replace(runtime, code_sha256=digest)


def _refuse_unfilled(unit: Unit, text: str, filled: set[str], entry: str) -> None:
    """An initial value does not count where host code that has not run replaces it."""
    # PTX leaves out an initialiser that is all zeros, so only the source tells of one.
    declared = (each for each in unit.outline.declarations if each.is_initialised)
    initialised = {each.parts[-1].name for each in declared}
    devices.refuse_unfilled(parser.parse(text), entry, initialised, unit.outline.copied_to, filled)
