"""`cuda:FILE:NAME` and `hip:FILE:NAME`: a scalar device function or an elementwise kernel."""

import re
from collections.abc import Sequence
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

from ulpwatch.kernels import nvrtc, toolkit
from ulpwatch.kernels.emulator.contexts import DeviceVariables
from ulpwatch.kernels.program import INCLUDE
from ulpwatch.kernels.ptx import names, parser
from ulpwatch.reference.errors import CompileError, SubjectError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices
from ulpwatch.subjects.base import Kernel, Spec
from ulpwatch.subjects.languages import cxx, outline

TYPES = {
    "float32": ("float", "float2", "float4"),
    "float64": ("double", "double2"),
    "float16": ("__half", "__half2"),
    "bfloat16": ("__nv_bfloat16", "__nv_bfloat162"),
    "float8_e4m3fn": ("__nv_fp8_e4m3",),
    "float8_e5m2": ("__nv_fp8_e5m2",),
}
_LOOP = """
// Two narrow types need not convert to each other, but a float holds any value of either.
template <class $V> __device__ $Y $stored($V $v) {
  if constexpr (sizeof($V) < 4) return static_cast<$Y>(static_cast<float>($v));
  else return static_cast<$Y>($v);
}
__device__ inline $Y $stored($Y $v) { return $v; }

extern "C" __global__ void $loop(@(const $T* $x)@, $Y* $y, unsigned long long $n) {
  unsigned long long $i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
  if ($i < $n) $y[$i] = $stored($call(@($x[$i])@));
}"""
_PRELUDES = Path(__file__).with_name("include")
_FROM_LIBCUDACXX = ("limits", "type_traits", "array", "utility", "numbers", "bit")
_DISPENSABLE = re.compile(
    r"[a-z_]+|(?:math|float|limits|std\w+|inttypes|assert|string|time|unistd|sys/\w+|cuda_runtime)\.h"
    r"|(?:hip|torch|ATen|c10|pybind11)/.*"
)
"""Headers whose device side the prelude has. Leaving out any other could change the code."""
_HOST = re.compile(r"\((\d+)\): error: .*(?:host function|host variable|__host__ function)")

_FILLED_BY_HOST = re.compile(
    r"(?:MemcpyToSymbol\w*\s*\(|GetSymbolAddress\s*\([^,]*,)\s*(?:HIP_SYMBOL\s*\(|&)?\s*(?:\w+::)*(\w+)"
)
_NVCC_ONLY = re.compile(r"-O\d|--?expt-[\w-]+|--?extended-lambda")

describe = devices.describe


class _Unit:
    """The user's file as NVRTC can take it, which is without host headers and host code."""

    def __init__(self, spec: Spec, source: str) -> None:
        self._spec, self._headers = spec, dict[str, str]()
        self.text, self.notes = source or spec.text(), list[str]()
        target, flags = toolkit.split_architecture(spec.flags)
        self.architecture = (target or toolkit.ARCHITECTURE).replace("sm_", "compute_")
        self._flags = [flag for flag in flags if not _NVCC_ONLY.fullmatch(flag)]
        beside = [] if spec.built_in else [Path(spec.source).parent]
        self._flags += ["-w", "-lineinfo", *(f"-I{each}" for each in (*beside, INCLUDE, _PRELUDES))]
        if spec.kind == "hip:":
            self.notes.append("It was built by NVRTC, with NVIDIA's math library and not AMD's.")
        self._leave_out_host_code()
        self._flags.append("-default-device")
        entries = parser.parse(self.compile("", self.architecture).code.decode()).entries
        self.entries = [name for name in entries if not name.startswith("_Z")]

    def compile(self, code: str, architecture: str, names: Sequence[str] = ()) -> nvrtc.Compiled:
        prelude = "hip" if self._spec.kind == "hip:" else "cuda"
        place = self._spec.source.replace("\\", "\\\\").replace('"', '\\"')
        source = f'#include <ulpwatch_{prelude}.h>\n#line 1 "{place}"\n{self.text}\n{code}'
        while True:
            try:
                return nvrtc.compile_(source, architecture, self._flags, self._headers, names)
            except CompileError as error:
                lacking = re.search(r'open source file "(.*?)"', error.log)
                if not lacking or lacking[1] in self._headers:
                    raise
                if not _DISPENSABLE.fullmatch(header := lacking[1]):
                    raise SubjectError(f"{error}\nName its folder with --include.") from None
                library = (
                    f"#include <cuda/std/{header}>\nnamespace std {{ using namespace cuda::std; }}"
                )
                self._headers[header] = library if header in _FROM_LIBCUDACXX else "\n"

    def _leave_out_host_code(self) -> None:
        """Blank out what the compiler calls host code, unless device code uses it."""
        whole, every = self.text, list(outline.declarations(self.text))
        host: list[outline.Declaration] = []
        while more := self._host_code([each for each in every if each not in host]):
            host += more  # one error can hide the next
            self.text = reduce(outline.without, more, self.text)
        while True:
            kept = [each for each in every if each not in host]
            macros = re.findall(r"#\s*define(?:\\\n|.)*", self.text)
            rest = " ".join([self._spec.name, *macros, *(each.code for each in kept)])
            used = set(re.findall(r"\w+", rest))
            lacking = used - {each.word for each in kept}
            needed = [each for each in host if each.word in lacking and "<<<" not in each.code]
            if not needed:
                break
            host = [each for each in host if each not in needed]
        self.text = reduce(outline.without, host, whole)
        dropped = ", ".join(each.word for each in host if each.word)
        self.notes += [f"Its host code was left out: {dropped}."] if dropped else []

    def _host_code(self, declarations: list[outline.Declaration]) -> list[outline.Declaration]:
        try:
            self.compile("", self.architecture)
        except CompileError as error:
            in_file = (row for row in error.log.splitlines() if row.startswith(self._spec.source))
            lines = {int(found[1]) for line in in_file if (found := _HOST.search(line))}
            return [each for each in declarations if self._is_host(each, lines)]
        return []

    def _is_host(self, declaration: outline.Declaration, lines: set[int]) -> bool:
        code = declaration.code
        last = self.text.count("\n", 0, declaration.end) + 1
        first = last - code.lstrip().count("\n")
        head = code.partition("{")[0]  # a host function may hold a device lambda
        on_device = re.search("__device__|__global__", head if "(" in head else code)
        return any(first <= line <= last for line in lines) and not on_device


_unit = cache(_Unit)


class _Compilation(NamedTuple):
    code: str  # what follows the user's file
    names: list[str]  # the kernel, where it is the user's own
    text: str
    entry: str | None


def load(spec: Spec, function: Function, fmt: Format, source: str = "") -> Kernel:
    """`source` takes the place of a file, for a built-in subject."""
    unit = _unit(spec, source)

    def build(code: str, address: str | None) -> tuple[_Compilation, bytes]:
        addresses = [address] if address else []
        try:
            text, symbols = unit.compile(code, unit.architecture, addresses)
        except CompileError as error:
            if "address of a non-__global__" not in error.log:
                raise
            text, symbols = unit.compile(code, unit.architecture)
        module = parser.parse(text.decode())
        codes = (
            DeviceVariables(module).content(module.variables[f"{calling.PREFIX}codes"]).tobytes()
        )
        entry = next(iter(symbols), None if address else calling.LOOP)
        return _Compilation(code, addresses, text.decode(), entry), codes

    dialect = cxx.Dialect(TYPES, "__device__", _LOOP, build)
    built, callee = cxx.resolve(dialect, spec, unit.text, function, fmt, unit.entries)
    if built.entry is None:
        raise SubjectError(f"{spec.name} takes pointers, so it must be a __global__ kernel.")
    # An initial value does not count where the host's code replaces it.
    filled = set() if spec.built_in else set(_FILLED_BY_HOST.findall(spec.text()))
    for variable in parser.parse(built.text).variables_of(built.entry) if filled else ():
        if (name := names.demangled(variable.name)).rpartition("::")[2] in filled:
            raise devices.unfilled(name)

    def cubin(architecture: str) -> bytes:
        return unit.compile(built.code, architecture, built.names).code

    text, used = built.text, {"nvrtc": nvrtc.version()}
    assembler = toolkit.Assembler.for_flags(spec.flags)
    routine, runtime = devices.routine(
        spec, text, built.entry, callee.parameters, used, assembler, cubin
    )
    return calling.adapt(routine, callee, function, fmt, runtime.with_notes(*unit.notes))
