"""`ptx:FILE:NAME`: a scalar `.func` or an elementwise `.entry`."""

from ulpwatch.kernels.ptx import parser
from ulpwatch.kernels.ptx.syntax import Group, Routine, Variable, width
from ulpwatch.kernels.toolkit import Assembler
from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices, mangling, signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Kernel, Spec

_FLOATS = {4: "float32", 8: "float64"}
_LOOP = """
.visible .entry {entry}({parameters}, .param .u64 p_y, .param .u64 p_n) {{
  .reg .u64 %i, %n, %at; .reg .u32 %r<3>; .reg .pred %done;
  .reg .b{bits} {registers}; .reg .b{out_bits} %y; .reg .b{result_bits} %result;
  mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
  cvt.u64.u32 %i, %r2; mad.wide.u32 %i, %r0, %r1, %i;
  ld.param.u64 %n, [p_n];
  setp.ge.u64 %done, %i, %n; @%done ret;
  {loads}
  {{ {call} }}
  {convert} %y, %result;
  ld.param.u64 %at, [p_y]; mad.lo.u64 %at, %i, {size}, %at; st.b{out_bits} [%at], %y;
}}
"""
_LOAD = "ld.param.u64 %at, [p_{0}]; mad.lo.u64 %at, %i, {1}, %at; ld.b{2} %{0}, [%at];"


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    text = spec.text()
    _check(spec, text)
    routines = parser.parse(text).routines
    name = mangling.find(spec, routines)
    declared = routines[name]()
    if declared.is_entry:
        parameters = [_parameter(declared, each) for each in declared.parameters]
        callee = calling.Callee(spec, parameters)
    else:
        loop, result = _wrapper(spec, function, fmt, name, declared)
        text, name, callee = text + loop, calling.LOOP, calling.looped(spec, function, fmt, result)
        if fmt.bits == 16:  # float16 and bfloat16 look alike
            untyped = [Parameter(each.kind) for each in callee.parameters]
            callee = callee._replace(parameters=untyped)
    routine, runtime = devices.routine(spec, text, name, callee.parameters, {}, Assembler())
    return calling.adapt(routine, callee, function, fmt, runtime)


def describe() -> str:
    return f"ptxas {Assembler().version} on {devices.place()}"


def _check(spec: Spec, text: str) -> None:
    """Have ptxas check the text, because the emulator would run some that is not valid PTX."""
    try:
        target = parser.parse(text).target
    except CompileError:  # ptxas says it better
        target = ""
    Assembler().for_target(target).cubin(text, spec.source)


def _parameter(entry: Routine, variable: Variable) -> Parameter:
    """Tell a pointer from a 64-bit count by its use: only a count is compared or converted."""
    if variable.length > 1:
        return Parameter("other")
    if variable.kind[0] == "f":
        return Parameter("float", f"float{width(variable.kind)}")
    steps = entry.instructions
    loaded = {s.operands[0] for s in steps if s.operands[1:] == (Group("[", (variable.name,)),)}
    uses = {s.name for s in steps if loaded & set(s.operands[1:])}
    is_count = variable.size < 8 or (
        "cvta" not in uses and uses & {"setp", "cvt", "shr", "min", "div"}
    )
    return Parameter("integer" if is_count else "pointer")


def _wrapper(
    spec: Spec, function: Function, fmt: Format, name: str, declared: Routine
) -> tuple[str, str | None]:
    """An entry that calls the function on each element, and the dtype that the function returns."""
    parameters = [Parameter("float", _FLOATS.get(each.size)) for each in declared.parameters]
    roles = signatures.of_scalar(spec, function, parameters, fmt)
    if len(declared.returns) != 1:
        raise SubjectError(f"{spec.name} does not return one value.")
    (result,), size = declared.returns, fmt.bits // 8
    if fmt.bits == 8 or declared.parameters[roles.index("x")].size != size:
        raise UnsupportedError(f"{spec.name} does not take {fmt.name}.")
    out = function.output(fmt)
    if out.bits == 8 or (8 * result.size != out.bits and (result.size, out.bits) != (8, 32)):
        raise UnsupportedError(f"{spec.name} does not return {out.name}.")

    def like(variable: Variable, alias: str) -> str:
        if variable.length > 1:
            return f".param .align {variable.size} .{variable.kind} {alias}[{variable.length}];"
        return f".param .{variable.kind} {alias};"

    call = like(result, "returned")
    for k, (role, variable, parameter) in enumerate(
        zip(roles, declared.parameters, parameters, strict=True)
    ):
        dtype = None if variable.kind[0] in "su" else parameter.dtype or fmt.name
        value = f"%{role}" if role in signatures.DATA else signatures.bits(role, dtype)
        call += f"{like(variable, f'a{k}')} st.param.b{8 * variable.size} [a{k}], {value};"
    call += f"call (returned), {name}, ({', '.join(f'a{k}' for k in range(len(roles)))});"
    return _LOOP.format(
        entry=calling.LOOP,
        parameters=", ".join(f".param .u64 p_{x}" for x in function.arguments),
        registers=", ".join(f"%{x}" for x in function.arguments),
        bits=fmt.bits,
        result_bits=8 * result.size,
        size=out.bits // 8,
        out_bits=out.bits,
        loads="".join(_LOAD.format(x, size, fmt.bits) for x in function.arguments),
        call=f"{call} ld.param.b{8 * result.size} %result, [returned];",
        convert=f"mov.b{out.bits}" if 8 * result.size == out.bits else "cvt.rn.f32.f64",
    ), _FLOATS.get(result.size, out.name)
