"""`llvm:FILE:NAME`: a function in LLVM IR or bitcode, on the CPU or through the NVPTX back end."""

import ctypes
import ctypes.util
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding

from ulpwatch.kernels import toolkit
from ulpwatch.kernels.emulator.compiling import host_machine
from ulpwatch.reference import errors, userfiles
from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.abi import calling, devices, signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, sha256_of

_NVPTX, _TRIPLE = "--target=nvptx64", "nvptx64-nvidia-cuda"
_FLOATS = {"half": "float16", "bfloat": "bfloat16", "float": "float32", "double": "float64"}
_LOOP = """
define {convention} void @{entry}({inputs}, ptr %ys, i64 %n) {{
start:
  br label %next
next:
  %i = phi i64 [0, %start], [%following, %next]
  {loads}
  %result = {call}
  %y = {convert} {result} %result to {output}
  %y.at = getelementptr {output}, ptr %ys, i64 %i
  store {output} %y, ptr %y.at
  %following = add i64 %i, 1
  %more = icmp ult i64 %following, %n
  br i1 %more, label %next, label %done
done:
  ret void
}}"""
_LOAD = "%{0}.at = getelementptr {1}, ptr %{0}s, i64 %i\n  %{0} = load {1}, ptr %{0}.at\n  "
_FORWARD = "\ndefine {convention} void @{entry}({arguments}) {{\n  {result}{call}\n  ret void\n}}"
_MATH_INTRINSIC = re.compile(
    r"llvm\.(exp|exp2|exp10|log|log2|log10|pow|a?sinh?|a?cosh?|a?tanh?)\.f(32|64)"
)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    if set(spec.flags) - {_NVPTX}:
        raise SubjectError(f"llvm: subjects take no flag but {_NVPTX}.")
    module = _parsed(spec, spec.content())
    defined = {each.name: each for each in module.functions if not each.is_declaration}
    if (target := defined.get(spec.name.removeprefix("@"))) is None:
        raise spec.missing(defined)
    as_ptx = bool(spec.flags) or "nvptx" in module.triple or spec.device not in (None, "cpu")
    is_kernel = "ptx_kernel" in _heading(target).partition("@")[0].split()
    code, callee = _entry(spec, function, fmt, target, "ptx_kernel" if as_ptx else "", is_kernel)
    module = _parsed(spec, (str(module) + code).encode())
    used = {"llvm": ".".join(map(str, binding.llvm_version_info))}
    if as_ptx:
        entry = target.name if is_kernel else calling.LOOP
        text, used = _ptx(module, entry), used | {"libdevice": _libdevice_version()}
        routine, runtime = devices.routine(
            spec, text, entry, callee.parameters, used, toolkit.Assembler()
        )
        routine = routine if is_kernel else replace(routine, blocks=(1,), has_grid=False)
        runtime = runtime.with_notes(
            "It went through the NVPTX back end, with NVIDIA's math library."
        )
    else:
        digest = sha256_of(str(module))
        routine = calling.on_host(_jit(module), callee.parameters)
        runtime = RuntimeInfo(
            device_name=cpus.scalar(), versions=used | {"libc": cpus.libc()}, code_sha256=digest
        )
    return calling.adapt(routine, callee, function, fmt, runtime)


def describe() -> str:
    return f"LLVM {'.'.join(map(str, binding.llvm_version_info))}"


def _parsed(spec: Spec, content: bytes) -> Any:
    try:
        if content.startswith(b"BC"):
            module = binding.parse_bitcode(content, _context())
        else:
            text = content.decode("utf-8-sig", errors="replace")
            module = binding.parse_assembly(text, _context())
        module.verify()
    except RuntimeError as error:
        raise CompileError("LLVM", str(error).replace("<string>", spec.source)) from None
    return module


def _heading(function: Any) -> str:
    return next(line for line in str(function).splitlines() if line.startswith("define"))


def _parameter(kind: str) -> Parameter:
    if kind in _FLOATS:
        return Parameter("float", _FLOATS[kind])
    return Parameter(
        "pointer" if kind.startswith("ptr") else "integer" if kind[0] == "i" else "other"
    )


def _entry(
    spec: Spec, function: Function, fmt: Format, target: Any, convention: str, is_kernel: bool
) -> tuple[str, calling.Callee]:
    """IR for a function that can be launched, whatever the target's linkage and convention."""
    kinds = [str(argument.type) for argument in target.arguments]
    parameters = list(map(_parameter, kinds))
    result = str(target.global_value_type.get_function_return())
    its_convention = "".join(
        re.findall(r"\b(?:fastcc|coldcc|ptx_device) ", _heading(target).partition("@")[0])
    )

    def call(values: list[str]) -> str:
        return f'call {its_convention}{result} @"{target.name}"({", ".join(values)})'

    if any(parameter.kind == "pointer" for parameter in parameters):
        values = [f"{kind} %a{k}" for k, kind in enumerate(kinds)]
        code = _FORWARD.format(
            convention=convention,
            entry=calling.LOOP,
            arguments=", ".join(values),
            result="" if result == "void" else "%unused = ",
            call=call(values),
        )
        return "" if is_kernel else code, calling.Callee(spec, parameters)

    roles = signatures.of_scalar(spec, function, parameters, fmt)
    callee = calling.looped(spec, function, fmt, _FLOATS.get(result))
    element, values = kinds[roles.index("x")], []
    for kind, role, parameter in zip(kinds, roles, parameters, strict=True):
        if role in signatures.DATA:
            values.append(f"{kind} %{role}")
        else:
            bits = f"i{FORMATS[parameter.dtype].bits}" if parameter.dtype else kind
            values.append(
                f"{kind} bitcast ({bits} {signatures.bits(role, parameter.dtype)} to {kind})"
            )
    out = function.output(fmt)
    growth = out.bits - FORMATS[_FLOATS[result]].bits
    output = next((kind for kind, dtype in _FLOATS.items() if dtype == out.name), None)
    if output is None or (not growth and output != result):
        raise UnsupportedError(f"LLVM cannot convert its {_FLOATS[result]} result to {out.name}.")
    code = _LOOP.format(
        convention=convention,
        entry=calling.LOOP,
        inputs=", ".join(f"ptr %{x}s" for x in function.arguments),
        loads="".join(_LOAD.format(x, element) for x in function.arguments),
        call=call(values),
        convert="fptrunc" if growth < 0 else "fpext" if growth else "bitcast",
        result=result,
        element=element,
        output=output,
    )
    return code, callee


def _require(module: Any, is_there: Any, where: str) -> None:
    """Refuse a module that uses an undefined symbol, as calling it would crash the process."""
    text = str(module)
    outside = (
        each.name for each in (*module.functions, *module.global_variables) if each.is_declaration
    )
    used = (name for name in outside if len(re.findall(rf'@"?{re.escape(name)}\b', text)) > 1)
    if lacking := [name for name in used if not name.startswith("llvm.") and not is_there(name)]:
        raise SubjectError(f"It uses {', '.join(lacking)}, which neither it nor {where} defines.")


_kept: list[Any] = []  # engines, as each owns code that is still called, and contexts


def _context() -> Any:
    """A new one, never freed: the garbage collector could free it before a module that is in it."""
    _kept.append(binding.create_context())
    return _kept[-1]


def _jit(module: Any) -> int:
    """Compile as `llc` would here, without optimising the IR, and give the address."""
    machine = host_machine()
    for library in filter(None, map(ctypes.util.find_library, ("m", "gcc_s"))):
        binding.load_library_permanently(library)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    _require(module, binding.address_of_symbol, "the C library")
    for helper in re.findall(r"\b__(?:trunc|extend)\w+", machine.emit_assembly(module.clone())):
        if not binding.address_of_symbol(helper):
            raise UnsupportedError(f"This machine's compiler runtime has no {helper}.")
    _kept.append(engine := binding.create_mcjit_compiler(module, machine))
    engine.finalize_object()
    return int(engine.get_function_address(calling.LOOP))


@cache
def _libdevice() -> Path:
    from cuda.pathfinder import BitcodeLibNotFoundError, find_bitcode_lib

    try:
        return Path(find_bitcode_lib("device"))
    except BitcodeLibNotFoundError as error:
        raise errors.NotInstalledError(
            "libdevice is not installed. Run: pip install nvidia-nvvm"
        ) from error


def _libdevice_version() -> str:
    return f"sha256 {userfiles.sha256(_libdevice())}"


def _ptx(module: Any, entry: str) -> str:
    """Compile to PTX. Calls of the C library go to libdevice, as clang sends them."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(_TRIPLE)
    machine = target.create_target_machine(toolkit.ARCHITECTURE, "+ptx80")
    context = _context()
    library = binding.parse_bitcode(_libdevice().read_bytes(), context)
    known = {each.name for each in library.functions}
    text = re.sub(r'"target-(?:cpu|features)"="[^"]*"|"tune-cpu"="[^"]*"', "nounwind", str(module))
    for each in module.functions:
        found = _MATH_INTRINSIC.fullmatch(each.name)
        name = "__nv_" + (found[1] + ("f" if found[2] == "32" else "") if found else each.name)
        if each.is_declaration and name in known:
            if f"@{name}(" in text:  # declared already, under another spelling
                text = re.sub(rf"(?m)^declare .*@{re.escape(each.name)}\(.*", "", text)
            text = text.replace(f"@{each.name}(", f"@{name}(")
    module = binding.parse_assembly(text, context)
    for each in (module, library):
        each.triple, each.data_layout = _TRIPLE, str(machine.target_data)
    module.link_in(library)
    for each in module.functions:
        if not each.is_declaration and each.name != entry:
            each.linkage = "internal"
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(module, passes)
    _require(module, lambda name: name == "__nvvm_reflect", "libdevice")
    return str(machine.emit_assembly(module))
