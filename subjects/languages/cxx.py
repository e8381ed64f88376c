"""Finds out what a C++ name is. CUDA, HIP and host C++ share this.

A name may be a function, an overload, a template, a static member or a functor, and only a compiler
can tell. So we append one way of using it after another to the user's file, and keep the first that
compiles. That code also writes the parameters' types into an array, which we then read back.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Generic, TypeVar

from ulpwatch.reference.errors import CompileError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, signatures
from ulpwatch.subjects.abi.calling import PREFIX, Callee
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.languages import outline

Built = TypeVar("Built")
WRAPPER = "<ulpwatch>"
CODES = (
    None,  # ends the list
    *(Parameter(kind) for kind in ("other", "integer", "pointer")),
    *(Parameter(kind, dtype) for kind in ("float", "pointer") for dtype in FORMATS),
)
"""Generated code describes types in `$codes`, by their places here."""
CONSTANT = 128  # added for a pointer to const
_INTEGERS = [
    f"{sign} {size}" for sign in ("signed", "unsigned") for size in ("int", "long", "long long")
]
_UNKNOWN_NAME = re.compile(rf"{WRAPPER}.*error.*(undefined|has no|declared|(not a|no) member)")

_DESCRIBE = """
#line 1 "{wrapper}"
// The numbers are places in CODES: 1 is `other`, and 3 a pointer to anything.
template <class> constexpr unsigned char $code = 1;
template <class $V> constexpr unsigned char $code<$V*> = 3;
template <class $V> constexpr unsigned char $code<const $V*> = $code<$V*> | 128;
{codes}
using $T = {element};
using $Y = {output};
struct $Codes {{ unsigned char $each[64]; }};
"""
_ADDRESS = """
template <int $k> struct $Rank : $Rank<$k - 1> {{}};
template <> struct $Rank<0> {{}};
#define $PICK(rank, ...) template <class $R, class $A = void, class... $P> \\
  {device} auto $pick($R (*)(__VA_ARGS__, $P...), $Rank<rank>) -> $R (*)(__VA_ARGS__, $P...);
$PICK(3, const $T*) $PICK(2, $T*) $PICK(1, $A, const $T*) $PICK(0, $A, $T*)
template <class $R, class... $P> {device} constexpr $Codes $of($R (*)($P...)) {{
  return {{{{$code<$P>...}}}};
}}
extern "C" {device} const $Codes $codes = $of(decltype({address})(nullptr));
"""
# A rival overload that takes anything exactly wins only if the user's needs a conversion.
_SCALAR = """
struct $Converted {{}};
struct $Any {{ template <class $V> {device} $Any($V); }};
{scope}
{device} $T $value();
{device} inline auto $call(@($T $x)@) {{ return {callee}({arguments}); }}
template <> constexpr unsigned char $code<$Converted> = 3;
extern "C" {device} const $Codes $codes = {{{{
  $code<decltype($call(@($value())@))>, $code<decltype({rival}({values}))>}}}};
{loop}
"""


@dataclass(frozen=True)
class Dialect(Generic[Built]):
    types: Mapping[str, tuple[str, ...]]  # for each dtype, its scalar type and its vectors
    device: str  # marks a function that can be called where the code runs
    loop: str  # sets $y[$i] to $call of the inputs at $i, for each $i below $n
    build: Callable[[str, str | None], tuple[Built, bytes]]
    """Compiles the file and this code, for the routine at that address. Gives `$codes` too."""


def decoded(codes: bytes) -> list[Parameter]:
    return [parameter for code in codes if (parameter := CODES[code & ~CONSTANT])]


def resolve(
    dialect: Dialect[Built],
    spec: Spec,
    text: str,
    function: Function,
    fmt: Format,
    generated: Sequence[str] = (),
) -> tuple[Built, Callee]:
    """Build the name, in a file that compiles. `generated` are names that macros made."""
    named = replace(spec, name=outline.qualified(spec.name, text))
    try:
        return _first_that_compiles(dialect, named, function, fmt)
    except CompileError as error:
        if _UNKNOWN_NAME.search(_first_error(error)):
            raise spec.missing([*outline.names(text), *generated]) from None
        for other in (FORMATS[name] for name in [*dialect.types][:3] if name != fmt.name):
            try:
                _first_that_compiles(dialect, named, function, other)
            except (SubjectError, UnsupportedError):
                continue
            said = re.sub(rf"^{WRAPPER}.*?error: ", "", _first_error(error))
            raise UnsupportedError(
                f"{spec.name} compiles for {other.name} but not for {fmt.name}: {said}"
            ) from None
        if _first_error(error).startswith(WRAPPER):
            raise SubjectError(
                f"{spec.name} is neither a scalar function of {fmt.name} nor a routine on arrays "
                f"of it. If it has other parameters, give a --signature. {error}"
            ) from None
        raise


def _first_that_compiles(
    dialect: Dialect[Built], spec: Spec, function: Function, fmt: Format
) -> tuple[Built, Callee]:
    if lacking := {fmt.name, function.output(fmt).name} - {*dialect.types}:
        raise UnsupportedError(f"This compiler has no {min(lacking)} type.")
    errors: list[CompileError] = []
    declared = second_best = refusal = None
    for code, address in _attempts(dialect, spec, function):
        try:
            code = calling.generated(_preamble(dialect, fmt, function.output(fmt)) + code, function)
            built, codes = dialect.build(code, address and address.replace("$", PREFIX))
        except CompileError as error:
            # An error inside the user's template shows that this was the way to call it.
            if not (second_best or _first_error(error).startswith((WRAPPER, "__nv_name_map"))):
                raise
            errors.append(error)
            continue
        parameters = decoded(codes)
        if address is None and parameters[1].kind == "pointer":
            refusal = UnsupportedError(
                f"{spec.name} does not take {fmt.name}: C++ would convert it."
            )
            if not function.out:
                raise refusal
            continue
        if address is None:
            found = built, calling.looped(spec, function, fmt, parameters[0].dtype)
            if not function.out or parameters[0].dtype == function.out.name:
                return found
            second_best = second_best or found
            continue
        if any(parameter.kind == "pointer" for parameter in parameters):
            second_best = second_best or (built, Callee(spec, parameters))
            if not function.out or _reads_and_writes(parameters, codes, spec, function, fmt):
                return built, Callee(spec, parameters)
        else:
            declared = declared or parameters
    if second_best:
        return second_best
    if refusal:
        raise refusal
    if declared:
        signatures.of_scalar(spec, function, declared, fmt)
    raise errors[0]


def _reads_and_writes(
    parameters: list[Parameter], codes: bytes, spec: Spec, function: Function, fmt: Format
) -> bool:
    """Whether the output's array has the output's type, and each input's array the inputs'."""
    roles = spec.signature.split(",") if spec.signature else []
    if len(roles) != len(parameters):
        roles = ["x" if code & CONSTANT else "y" for code in codes if code]
    wanted = dict.fromkeys(function.arguments, fmt.name) | {"y": function.output(fmt).name}
    pairs = zip(roles, parameters, strict=True)
    return all(
        each.dtype == wanted.get(role, each.dtype) for role, each in pairs if each.kind == "pointer"
    )


def _first_error(error: CompileError) -> str:
    return next(iter(re.findall(".*error.*", error.log)), "")


def _preamble(dialect: Dialect[Built], fmt: Format, out: Format) -> str:
    types = [(name, Parameter("integer")) for name in _INTEGERS]
    for dtype, names in dialect.types.items():
        types += [(names[0], Parameter("float", dtype))]
        types += [(f"{name}*", Parameter("pointer", dtype)) for name in names]
    codes = "".join(
        f"template <> constexpr unsigned char $code<{name}> = {CODES.index(parameter)};\n"
        for name, parameter in types
    )
    element, output = (dialect.types[each.name][0] for each in (fmt, out))
    return _DESCRIBE.format(wrapper=WRAPPER, codes=codes, element=element, output=output)


def _attempts(
    dialect: Dialect[Built], spec: Spec, function: Function
) -> Iterator[tuple[str, str | None]]:
    """Each way to use the name: the code, and the address that it takes unless it is a call."""
    roles, device = signatures.roles(spec, function), dialect.device

    def scalar(callee: str, scope: str, rival: str) -> tuple[str, None]:
        arguments, values = (
            ", ".join(each.format(role) if role[0] == "x" else f"$T({role})" for role in roles)
            for each in ("${}", "$value()")
        )
        fields = {"callee": callee, "arguments": arguments, "rival": rival, "values": values}
        return _SCALAR.format(**fields, scope=scope, device=device, loop=dialect.loop), None

    def rivals(name: str, explicit: str, before: str = "", after: str = "") -> str:
        """A rival overload for each mix of types and values in the explicit template arguments."""
        listed = [f"$U{k}" if role[0] == "x" else "$Any" for k, role in enumerate(roles)]
        deduced = [f"class {each}" for each in listed if each != "$Any"]
        listed, deduced = (listed, deduced) if "$Any" in listed else (["$U..."], ["class... $U"])
        count = min(explicit.count(",") + 1, 6) if explicit else 0
        return "".join(
            f"template <{', '.join([*mix, *deduced])}> {before} {device} $Converted "
            f"{name}({', '.join(listed)}) {after};\n"
            for mix in product(("class", "auto"), repeat=count)
        )

    # With two types, each order is tried. One that gives other types is passed over.
    lists = ("", "<$T>", "<$T, $Y>", "<$Y, $T>", "<$Y>") if function.out else ("", "<$T>")
    for name in (spec.name + each for each in (lists[:1] if spec.name.endswith(">") else lists)):
        parts = re.fullmatch(r"(?:(.*)::)?(\w+)(<.*>)?", name)
        if parts is None:
            raise SubjectError(f"{spec.name!r} is not a C++ name.")
        owner, last, explicit = parts[1], parts[2], parts[3] or ""
        plain, rival = name.removesuffix(explicit), f"$scope::{last}{explicit}"
        if not signatures.on_arrays(spec):
            scope = f"namespace $scope {{ using ::{plain}; {rivals(last, explicit)} }}"
            yield scalar(f"::{name}", scope, rival)
        for address in (f"&{name}", f"(decltype($pick({name}, $Rank<3>())))&{name}"):  # overloaded
            yield _ADDRESS.format(address=address, device=device), address
        if signatures.on_arrays(spec):
            continue
        if owner:
            scope = (
                f"struct $scope : {owner} {{ using {plain}; {rivals(last, explicit, 'static')} }};"
            )
            yield scalar(name, scope, rival)
        members = f"using {name}::operator(); {rivals('operator()', '', after='const')}"
        yield scalar(f"{name}{{}}", f"struct $scope : {name} {{ {members} }};", "$scope{}")
