"""`c:FILE_OR_LIBRARY:NAME`: a function in a C or C++ file, or a symbol of a shared library."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ulpwatch.kernels import toolkit
from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import (
    CompileError,
    NotInstalledError,
    SubjectError,
    UnsupportedError,
)
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.abi import calling, scalars, signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, sha256_of
from ulpwatch.subjects.languages.cxx import resolving, uses
from ulpwatch.subjects.languages.cxx.outline import Outline

LANGUAGES = {".c": "c", ".h": "c"} | dict.fromkeys((".cc", ".cpp", ".cxx", ".hpp", ".C"), "c++")
_TYPES = {"float32": "float", "float64": "double", "float16": "_Float16", "bfloat16": "__bf16"}
_PROOFS = {"float16": "__FLT16_MAX__", "bfloat16": "__BFLT16_MAX__"}  # that the compiler has it
# -Bsymbolic: a file that defines its own erff must not get the C library's.
_FLAGS = ("-O2", "-fPIC", "-shared", "-w", "-Wl,-Bsymbolic", "-Wl,--no-undefined")
_UNUSED_CODE = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_CXX_LOOP = """
static void $loop(@(const void* $x)@, void* $y, long $n) {
  for (long $i = 0; $i < $n; ++$i) $EACH;
}"""
_C_LOOP = """
static void $loop(@(const $T* $x)@, $Y* $y, long $n) {
  for (long $i = 0; $i < $n; ++$i) $y[$i] = ($Y)$call(@($x[$i])@);
}"""
_SETUP = "\nstatic void $prepare(void) {{ {}(); }}\nvoid* $setup = (void*)$prepare;"
_CODES = (
    None,  # ends the list
    *(Parameter(kind) for kind in ("other", "integer", "pointer")),
    *(Parameter(kind, dtype) for kind in ("float", "pointer") for dtype in _TYPES),
)
"""C has no templates, so generated code describes types by their places here."""
_C_FORMS: Any = (("{}", "float"), ("{}*", "pointer"), ("const {}*", "pointer"))
_TARGET = "\nvoid* $target = (void*)({});"
_C_CODES = """
#line 1 "{wrapper}"
#define $code(v) _Generic((v), {known}, default: \\
  __builtin_classify_type(v) == 5 ? 3 : __builtin_classify_type(v) == 1 ? 2 : 1)
extern {declarations};
const unsigned char $codes[64] = {{{codes}}};
"""


_Loaded = tuple[ctypes.CDLL, str]  # with the hash of its code


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    language = LANGUAGES.get(Path(spec.source).suffix)
    if Path(spec.source).suffix in (".cu", ".cuh", ".hip"):
        raise SubjectError("c: takes C, C++ or a library. Write cuda: or hip: for this file.")
    if language is None:
        return _from_library(spec, function, fmt)
    spec.content()
    compiler, flags = _compiler(language), _flags(spec, language)
    _run(compiler, "-fsyntax-only", "-w", *flags, "-x", language, spec.source)
    macros = _run(compiler, "-dM", "-E", *flags, "-x", language, os.devnull)
    types = {dtype: name for dtype, name in _TYPES.items() if _PROOFS.get(dtype, "") in macros}

    def build(code: str, use: uses.NameUse) -> tuple[_Loaded, bytes]:
        if "call" in use.kind:
            return _built(spec, language, code + calling.generated(_CXX_LOOP, function), "$loop")
        return _built(spec, language, code, "$ADDRESS")

    if language == "c":
        (library, digest), callee = _resolve_c(types, spec, function, fmt)
    else:
        dialect = resolving.Dialect(
            {d: [resolving.ElementType(name)] for d, name in types.items()}, "", build
        )
        (library, digest), callee = resolving.resolve(
            dialect, spec, outline_of(spec), function, fmt
        )
    if spec.setup:
        ctypes.CFUNCTYPE(None)(_pointer(library, "setup"))()
    address = _pointer(library, "target")
    used = {"compiler": _run(compiler, "--version").partition("\n")[0], "libc": cpus.libc()}
    routine = calling.on_host(address, callee.parameters)
    tuned = any(flag.endswith("=native") for flag in spec.flags)
    name = cpus.named(cpus.widest()) if tuned else cpus.scalar()
    runtime = RuntimeInfo(device_name=name, versions=used, code_sha256=digest)
    return calling.adapt(routine, callee, function, fmt, runtime)


def describe() -> str:
    return _run(_compiler("c"), "--version").partition("\n")[0]


def outline_of(spec: Spec) -> Outline:
    language = LANGUAGES[Path(spec.source).suffix]
    return Outline(
        _run(_compiler(language), "-E", *_flags(spec, language), "-x", language, spec.source)
    )


def _flags(spec: Spec, language: str) -> list[str]:
    return [*(["-std=gnu++17"] if language == "c++" else []), *toolkit.words(spec.flags)]


def _pointer(library: ctypes.CDLL, name: str) -> int:
    return ctypes.c_uint64.in_dll(library, f"{calling.PREFIX}{name}").value


def _compiler(language: str) -> str:
    variable, usual = ("CC", "cc") if language == "c" else ("CXX", "c++")
    command = os.environ.get(variable) or usual
    if not shutil.which(shlex.split(command)[0]):
        raise NotInstalledError(
            f"There is no {command} here. Run `apt install g++`, or set {variable}."
        )
    return command


def _run(compiler: str, *arguments: str) -> str:
    done = subprocess.run(
        [*shlex.split(compiler), *arguments],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
    )
    if done.returncode:
        raise CompileError(compiler, done.stderr)
    return done.stdout


def _built(spec: Spec, language: str, code: str, target: str) -> tuple[_Loaded, bytes]:
    code += _TARGET.format(target) + (_SETUP.format(spec.setup) if spec.setup else "")
    with TemporaryDirectory() as folder:
        source, library, exports = (
            Path(folder, name) for name in ("wrapper", "built.so", "exports")
        )
        whole = f'#include "{spec.source}"\n{code.replace("$", calling.PREFIX)}'
        source.write_text(whole, errors="surrogateescape")
        exports.write_text(toolkit.EXPORTS)
        files = ("-x", language, str(source), "-x", "none", "-o", str(library))
        linking = (*_UNUSED_CODE, f"-Wl,--version-script={exports}")
        _run(_compiler(language), *_FLAGS, *linking, *files, *_flags(spec, language), "-lm")
        return (ctypes.CDLL(str(library)), _code_digest(str(library))), library.read_bytes()


def _code_digest(library: str) -> str:
    """The hash of a shared library, and of each one that it loads."""
    needed = filter(os.path.isfile, re.findall(r"\t(?:.* => )?(.*) \(0x", _run("ldd", library)))
    return sha256_of(*map(userfiles.sha256, [library, *needed]))


def _resolve_c(
    types: dict[str, str], spec: Spec, function: Function, fmt: Format
) -> tuple[_Loaded, calling.Callee]:
    """Build a C function. To learn its parameters' types, declare them again as variables."""
    outline = outline_of(spec)
    parts = next((d.parameters for d in outline.declarations[::-1] if d.name == spec.name), None)
    if not parts:
        raise spec.missing(outline.functions)
    variables = [re.sub(r"\[.*", "*", part.type) + f" $p{k}" for k, part in enumerate(parts)]
    known = ", ".join(
        f"{form.format(name)}: {_CODES.index(Parameter(kind, dtype))}"
        for dtype, name in types.items()
        for form, kind in _C_FORMS
    )

    def build(code: str, target: str, *values: str) -> tuple[_Loaded, list[Parameter]]:
        described = _C_CODES.format(
            wrapper=resolving.WRAPPER,
            known=known,
            declarations="; extern ".join(variables).replace("register ", ""),
            codes=", ".join(f"$code({value})" for value in values),
        )
        built, _ = _built(spec, "c", calling.generated(described + code, function), target)
        codes = (ctypes.c_ubyte * 64).in_dll(built[0], f"{calling.PREFIX}codes")
        return built, [parameter for code in codes if (parameter := _CODES[code])]

    # A second declaration gives an `inline` function a body that can be called.
    again = f"extern __typeof__({spec.name}) {spec.name};"
    names = [f"$p{k}" for k in range(len(parts))]
    built, parameters = build(again, spec.name, *names)
    if any(parameter.kind == "pointer" for parameter in parameters):
        return built, calling.Callee(spec, parameters)
    roles = signatures.of_scalar(spec, function, parameters, fmt)
    arguments = ", ".join(
        f"${role}" if role[0] == "x" else role.replace("_", "0") for role in roles
    )
    if (out := function.output(fmt).name) not in types:
        raise UnsupportedError(f"This compiler has no {out} type.")
    call = f"typedef {_TYPES[fmt.name]} $T; typedef {_TYPES[out]} $Y;\n"
    call += f"#define $call(@($x)@) {spec.name}({arguments})"
    built, (result,) = build(
        f"{again}\n{call}{_C_LOOP}", "$loop", f"{spec.name}({', '.join(names)})"
    )
    return built, calling.looped(spec, function, fmt, result.dtype)


@cache
def _library(source: str) -> tuple[ctypes.CDLL, str]:
    """The library, and the file that the loader found for it."""
    try:
        library = ctypes.CDLL(source)
    except OSError as error:
        endings = " ".join(LANGUAGES)
        raise SubjectError(
            f"Cannot load {error}. A source file must end in one of {endings}"
        ) from None
    link_map = ctypes.POINTER(ctypes.c_char_p)()  # its second word is the path
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), 2, ctypes.byref(link_map))
    return library, os.fsdecode(link_map[1])


def _from_library(spec: Spec, function: Function, fmt: Format) -> Kernel:
    """Call a library's symbol: as a scalar function, unless a signature says otherwise."""
    library, path = _library(spec.source)
    if spec.flags:
        raise SubjectError("A library is already built, so it takes no flags.")
    if not shutil.which("nm"):
        raise NotInstalledError("Reading a library's symbols needs nm. Run: apt install binutils")
    # The loader would also find a name in the libraries that this one uses.
    names = re.findall(r" [TWi] ([^@\s]+)", _run("nm", "-D", "--defined-only", path))
    for name in filter(None, (spec.name, spec.setup)):
        if name not in names:
            raise replace(spec, name=name).missing(names)
    if spec.setup:
        library[spec.setup]()
    symbol, roles = library[spec.name], signatures.roles(spec, function)
    used = {Path(path).resolve().name: f"sha256 {userfiles.sha256(path)}"}
    runtime = RuntimeInfo(
        device_name=cpus.named(cpus.widest()), versions=used, code_sha256=_code_digest(path)
    )
    if signatures.on_arrays(spec):
        parameters = [signatures.implied(role, fmt) for role in roles]
        address = ctypes.cast(symbol, ctypes.c_void_p).value or 0
        routine, callee = calling.on_host(address, parameters), calling.Callee(spec, parameters)
        return calling.adapt(routine, callee, function, fmt, runtime)
    if roles != signatures.roles(replace(spec, signature=None), function):
        raise SubjectError("A library's scalar function can take the inputs only, in their order.")

    def as_dtype(each: Format) -> Kernel:
        if narrow := [one.name for one in (each, function.output(each)) if one.bits < 32]:
            raise SubjectError(f"A library's scalar function cannot be called with {narrow[0]}.")
        looped = scalars.looped(symbol, len(function.arguments), each, function.output(each))
        return Kernel(looped, runtime)

    return calling.in_confirmed_dtype(as_dtype, spec, function, fmt)
