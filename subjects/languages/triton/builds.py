"""Compiles a Triton kernel ahead of time, and again wherever its heuristics ask for other code."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError

from ulpwatch.kernels import gpu, watching
from ulpwatch.kernels.emulator.arguments import Buffer
from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.subjects.abi import devices
from ulpwatch.subjects.abi.launch import CompiledRoutine
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import RuntimeInfo, Spec, versions
from ulpwatch.subjects.languages.triton import driver, sessions
from ulpwatch.subjects.languages.triton.driver import TYPES

OPTIONS = (
    *("num_warps", "num_stages", "num_ctas", "maxnreg"),
    *("enable_fp_fusion", "enable_reflect_ftz"),
)
_USUAL = 1024  # the count and the length of the arrays for a first build
_LARGEST_BLOCK = 2**14  # elements. Compiling takes longer the more each thread has.


def type_of(parameter: Parameter, as_float32: bool = False) -> str:
    """Triton's name for a parameter's type, or for what it is if the arrays are float32."""
    if parameter.kind == "pointer":
        return f"*{TYPES['float32' if as_float32 else parameter.dtype or '']}"
    return "i32" if parameter.kind == "integer" else TYPES[parameter.dtype or "float32"]


def annotated(kernel: Any, name: str) -> str | None:
    """The scalar type that a parameter is marked with, such as `fp64` for `tl.float64`."""
    kind = kernel.params[kernel.arg_names.index(name)].annotation_type
    return kind if re.fullmatch(r"[iu]\d+|fp\d+|bf16", kind or "") else None


@dataclass(frozen=True)
class TritonBuilder:
    spec: Spec
    fmt: Format
    session: sessions.Session
    files: dict[Path, bytes]

    @property
    def _architecture(self) -> int:
        index = self.spec.gpu(gpu.count)
        return driver.ARCHITECTURE if index is None else int(gpu.architecture_of(index)[3:])

    @watching.compiling()
    def compiled(self, kernel: Any, types: dict[str, Any], fixed: dict[str, Any]) -> Any:
        """`fixed` has the constants and the options."""
        options = {name: value for name, value in fixed.items() if name in OPTIONS}
        constants = {name: value for name, value in fixed.items() if name not in OPTIONS}
        if options.get("num_ctas", 1) > 1:
            raise UnsupportedError("It is launched in clusters, as its num_ctas is over 1.")
        signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
        target = GPUTarget("cuda", self._architecture, 32)
        try:
            with self.session.entered(), warnings.catch_warnings(action="ignore"):
                return triton.compile(ASTSource(kernel, signature, constants), target, options)
        except CompilationError as error:
            raise sessions.compile_error(error, self.files) from None

    @watching.compiling()
    def routine(
        self, built: Any, parameters: Sequence[Parameter]
    ) -> tuple[CompiledRoutine, RuntimeInfo]:
        made, used = built.metadata, versions("triton")
        ptxas = driver.assembler(made.enable_fp_fusion, self._architecture)
        text, cubin = built.asm["ptx"], built.asm["cubin"]
        return devices.routine(
            self.spec, text, made.name, parameters, used, ptxas, lambda _: cubin, made.shared
        )


class TritonBuild(NamedTuple):
    built: Any
    routine: CompiledRoutine
    runtime: RuntimeInfo


class TritonBuilds:
    """A kernel's builds: one for each set of values that its heuristics give."""

    def __init__(
        self,
        builder: TritonBuilder,
        kernel: Any,
        parameters: dict[str, Parameter],
        fixed: dict[str, Any],
        rules: dict[str, Any],
    ) -> None:
        self._builder, self._kernel, self._parameters = builder, kernel, parameters
        self._fixed, self._rules, self._known = fixed, rules, dict[str, TritonBuild]()

    def first(self) -> TritonBuild:
        """The build for arrays of a usual length."""
        usual = {"pointer": np.empty(_USUAL), "integer": _USUAL}
        return self._for([usual.get(each.kind, 1.0) for each in self._parameters.values()])

    def launch(self, arguments: Sequence[Any], grid: Any, _: Any) -> None:
        """The block is the build's own, as a rule may set the number of warps."""
        variant = self._for(arguments)
        if variant.runtime.fidelity != "native":
            watching.note_emulated(variant.runtime.approximations)
        variant.routine.launch(arguments, grid, variant.routine.blocks[:1])

    def _for(self, arguments: Sequence[Any]) -> TritonBuild:
        ruled = self._ruled(arguments) if self._rules else {}
        if repr(ruled) not in self._known:
            self._known[repr(ruled)] = self._build(self._fixed | ruled)
        return self._known[repr(ruled)]

    def _ruled(self, arguments: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(self._parameters.items(), arguments, strict=True)
        named = {name: _as_in_python(each, value) for (name, each), value in pairs} | self._fixed
        for name, rule in self._rules.items():
            with self._builder.session.entered():
                value = named[name] = rule(dict(named))
            if re.search("(?i)block|tile", name) and value > _LARGEST_BLOCK:
                raise SubjectError(
                    f"Its heuristics make {name} {value:,} for the arrays that we gave it. If it "
                    "takes rows, say so with `rows` and `cols` in --signature, or audit its "
                    "wrapper as torch:FILE:NAME."
                )
        return {name: named[name] for name in self._rules}

    def _build(self, fixed: dict[str, Any]) -> TritonBuild:
        builder, kernel, listed = self._builder, self._kernel, self._parameters.items()

        def compiled(as_float32: bool) -> Any:
            types = {n: annotated(kernel, n) or type_of(each, as_float32) for n, each in listed}
            return builder.compiled(kernel, types, fixed)

        try:
            built = compiled(as_float32=False)
        except CompileError as error:
            compiled(as_float32=True)
            raise sessions.lacking(builder.fmt, error) from None
        return TritonBuild(built, *builder.routine(built, [*self._parameters.values()]))


def _as_in_python(parameter: Parameter, value: Any) -> Any:
    """An argument as a wrapper would have it. An array is a tensor that has no data."""
    if parameter.kind == "integer":
        return (value + 2**63) % 2**64 - 2**63
    fmt = FORMATS[parameter.dtype or "float32"]
    if parameter.kind == "float":
        is_bits = isinstance(value, int)
        return float(np.array(value, f"uint{fmt.bits}").view(fmt.dtype)) if is_bits else value
    if isinstance(value, int):
        return None
    import torch

    count = (value.size - value.offset) * 8 // fmt.bits if isinstance(value, Buffer) else value.size
    return torch.empty(count, dtype=getattr(torch, fmt.name), device="meta")
