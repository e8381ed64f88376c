"""Builds a use of a C++ name, and learns its types. CUDA, HIP and host C++ share this.

We append a use of the name to the user's file. That code instantiates `$took<TYPE, SIZE>` for each
type that we need to know, so the compiler names the types in the symbols of what it builds.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from ulpwatch.kernels.ptx import names
from ulpwatch.reference.errors import CompileError, SubjectError, UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.abi import calling, signatures
from ulpwatch.subjects.abi.calling import PREFIX, Callee
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.languages.cxx import type_names, uses
from ulpwatch.subjects.languages.cxx.outline import Outline
from ulpwatch.subjects.languages.cxx.uses import NameUse

Built = TypeVar("Built")
WRAPPER = "<ulpwatch>"
_TOOK = re.compile(rb"_Z\d+%stookI\w+" % PREFIX.encode())
_PREAMBLE = """
#line 1 "{wrapper}"
{namespaces}
using $T = {element};
using $Y = {output};
template <class, int, int> {device} char $took;
"""
_ADDRESS = """
template <int $k> struct $Rank : $Rank<$k - 1> {{}};
template <> struct $Rank<0> {{}};
#define $PICK(rank, ...) template <class $R, class $A = void, class... $P> \\
  auto $pick($R (*)(__VA_ARGS__, $P...), $Rank<rank>) -> $R (*)(__VA_ARGS__, $P...);
$PICK(3, const $T*) $PICK(2, $T*) $PICK(1, $A, const $T*) $PICK(0, $A, $T*)
#define $ADDRESS {address}
{device} void* $described = &$took<decltype($ADDRESS), 0, 0>;
"""
# An `$Input` turns into the type of the parameter that it is passed to, and tells us which that
# is. One that turns into `$T` alone is tried first, so that it picks the overload for that type.
_CALL = """
template <class $V> struct $Plain {{ using $type = $V; }};
template <class $V> struct $Plain<const $V> {{ using $type = $V; }};
template <class, class> struct $Fits {{}};
template <class $V> struct $Fits<$V, $V> {{ using $type = $V; }};
template <class $V> struct $Fits<void, $V> {{ using $type = $V; }};
template <bool> struct $If {{}};
template <> struct $If<true> {{ using $type = void; }};
template <class $Only> struct $Input {{
  const void* $array;
  unsigned long long $i;
  template <class $V, class $P = typename $Fits<$Only, typename $Plain<$V>::$type>::$type>
  {inline} operator $V() const {{
    (void)&$took<$P, sizeof($P), 1>;
    return static_cast<const $P*>($array)[$i];
  }}
}};
struct $Constant {{
  double $value;
  template <class $V, class = decltype(static_cast<$V>(0.0))>
  {inline} operator $V() const {{ return static_cast<$V>($value); }}
}};
struct $Empty {{
  template <class $V, class = typename $If<__is_empty($V)>::$type>
  {inline} operator $V() const {{ return {{}}; }}
}};
template <class $I = $Input<$T>>
{inline} auto $call(@(const void* $x)@, unsigned long long $i, int) -> decltype({call}) {{
  return {call};
}}
template <class $I = $Input<void>>
{inline} auto $call(@(const void* $x)@, unsigned long long $i, long) {{ return {call}; }}

// Two narrow types need not convert to each other, but a float holds any value of either.
template <class $V> {inline} $Y $converted($V $v) {{
  if constexpr (sizeof($V) < 4) return static_cast<$Y>(static_cast<float>($v));
  else return static_cast<$Y>($v);
}}
{inline} $Y $converted($Y $v) {{ return $v; }}
template <class $V> {inline} auto $store(void* $y, unsigned long long $i, $V $v, int)
    -> decltype(void(static_cast<float>($v))) {{
  (void)&$took<$V, sizeof($V), 2>;
  static_cast<$Y*>($y)[$i] = $converted($v);
}}
template <class $V> {inline} void $store(void* $y, unsigned long long $i, $V $v, long) {{
  (void)&$took<$V, sizeof($V), 3>;
  static_cast<$V*>($y)[$i] = $v;
}}
#define $EACH $store($y, $i, $call(@($x)@, $i, 0), 0)
"""
_NO_MEMBERS = """
using $Functor = {};
static_assert(__is_empty($Functor) || !__is_trivially_constructible($Functor), "$members");
"""
_ROUTINE, _INPUT, _CONVERTED, _STORED_AS_IT_IS = range(4)


class ElementType(NamedTuple):
    name: str
    includes: str = ""  # the lines that declare it


@dataclass(frozen=True)
class Dialect(Generic[Built]):
    types: Mapping[str, Sequence[ElementType]]  # for each dtype, the likeliest first
    device: str  # marks what is there where the code runs
    build: Callable[[str, NameUse], tuple[Built, bytes]]
    """Builds the file and this code, and adds a loop over `$EACH` or a way to call `$ADDRESS`.

    Also gives something that has the build's symbols in it.
    """
    pairs: Mapping[str, ElementType] = field(
        default_factory=dict
    )  # for a template that takes no other


def resolve(
    dialect: Dialect[Built], spec: Spec, outline: Outline, function: Function, fmt: Format
) -> tuple[Built, Callee]:
    ways = uses.of(spec, outline, function)
    try:
        return _first_that_fits(dialect, ways, spec, function, fmt)
    except CompileError as error:
        if f"{PREFIX}members" in error.log and "static assertion" in error.log:
            raise UnconfirmedError(
                f"{spec.name} has members with no initial value. Give those in braces, as in "
                f"{spec.name}{{0.01}}."
            ) from None
        said = next(iter(re.findall(".*error.*", error.log)), "")
        other = FORMATS["float16" if fmt.name == "float32" else "float32"]
        try:
            _first_that_fits(dialect, ways, spec, function, other)
        except (SubjectError, UnsupportedError):
            if not said.startswith(WRAPPER):
                raise error from None
            how = f"as {spec.signature}" if spec.signature else f"for {function.name}"
            advice = "" if spec.signature else " If it has other parameters, give a --signature."
            raise SubjectError(
                f"{spec.name} cannot be called {how} in {fmt.name}.{advice} {error}"
            ) from None
        said = re.sub(rf"^{WRAPPER}.*?error: ", "", said)
        raise UnsupportedError(
            f"{spec.name} compiles for {other.name} but not for {fmt.name}: {said}"
        ) from None


def _first_that_fits(
    dialect: Dialect[Built], ways: Sequence[NameUse], spec: Spec, function: Function, fmt: Format
) -> tuple[Built, Callee]:
    out = function.output(fmt)
    if lacking := {fmt.name, out.name} - {*dialect.types}:
        raise UnsupportedError(f"This compiler has no {min(lacking)} type.")
    errors: list[SubjectError | UnsupportedError] = []
    for use in ways:
        choices = dialect.types[fmt.name]
        takes_pairs = "call" in use.kind and out == fmt and fmt.name in dialect.pairs
        paired = [dialect.pairs[fmt.name]] if takes_pairs else []
        for element in [*choices, *paired] if "$T" in use.code else choices[-1:]:
            output = (
                element if out == fmt else dialect.types[out.name][0 if "$Y" in use.code else -1]
            )
            try:
                code = _preamble(dialect, use, element, output) + _code(
                    dialect, use, spec, function
                )
                built, symbols = dialect.build(calling.generated(code, function), use)
                callee = _callee(_types_in(symbols), spec, function, fmt)
            except (CompileError, UnsupportedError, signatures.UnclearError) as error:
                errors.append(error)
                continue
            is_chosen = "$T" in use.code and (len(choices) > 1 or element in paired)
            return built, callee._replace(
                inferred={"element type": element.name} if is_chosen else {}
            )
    raise next((each for each in errors if isinstance(each, UnsupportedError)), errors[0])


def _preamble(
    dialect: Dialect[Built], use: NameUse, element: ElementType, output: ElementType
) -> str:
    """With its namespaces open, a template's arguments can be written as they are beside it."""
    spaces = [part.name for part in use.declaration.parts if part.is_namespace]
    opened = (f"using namespace ::{'::'.join(spaces[: k + 1])};" for k in range(len(spaces)))
    return f"{element.includes}\n{output.includes}" + _PREAMBLE.format(
        wrapper=WRAPPER,
        namespaces=" ".join(opened),
        element=element.name,
        output=output.name,
        device=dialect.device or "__attribute__((used))",
    )


def _code(dialect: Dialect[Built], use: NameUse, spec: Spec, function: Function) -> str:
    if use.kind in ("address", "overload"):
        cast = f"(decltype($pick({use.code}, $Rank<3>())))" if use.kind == "overload" else ""
        return _ADDRESS.format(address=f"{cast}&{use.code}", device=dialect.device)
    roles, formals = signatures.roles(spec, function), use.declaration.parameters
    if formals is not None and use.kind == "call":
        needed = [type_names.parameter(each.type) for each in formals if each.default is None]
        if not spec.signature and all(each.kind == "other" for each in needed[len(roles) :]):
            roles += ["empty"] * (len(needed) - len(roles))
        if signatures.on_arrays(spec) or not len(needed) <= len(roles) <= len(formals):
            raise signatures.unclear(
                spec, function, [type_names.parameter(p.type) for p in formals]
            )
    if use.declaration.returns == "void":
        raise SubjectError(f"{spec.name} does not return a floating-point value.")

    def argument(role: str) -> str:
        value = f"$I{{${role}, $i}}" if role in ARGUMENTS else f"$Constant{{{role}}}"
        if use.kind == "deduced call":
            value = f"{value}.operator $T()" if role in ARGUMENTS else f"$T({role})"
        return {"_": "{}", "empty": "$Empty{}"}.get(role, value)

    call = f"{use.code}({', '.join(map(argument, roles))})"
    check = _NO_MEMBERS.format(use.made) if use.made else ""
    return check + _CALL.format(call=call, inline=f"{dialect.device} inline")


class _Told(NamedTuple):
    name: str
    size: int
    purpose: int


def _types_in(symbols: bytes) -> list[_Told]:
    spelt = (names.in_full(each.decode()) for each in sorted({*_TOOK.findall(symbols)}))
    listed = (names.split(each.partition("<")[2][:-1]) for each in spelt if "<" in each)
    return [_Told(name, int(size), int(purpose)) for name, size, purpose in listed]


def _callee(told: Sequence[_Told], spec: Spec, function: Function, fmt: Format) -> Callee:
    if routine := next((each for each in told if each.purpose == _ROUTINE), None):
        return on_arrays(names.parameter_types(routine.name), spec, function, fmt)
    taken = [each for each in told if each.purpose == _INPUT]
    for each in taken:
        if (dtype := type_names.element(each.name)) != fmt.name or each.size != taken[0].size:
            raise UnsupportedError(f"{spec.name} takes {dtype or each.name}, not {fmt.name}.")
    result, out = max(told, key=lambda each: each.purpose), function.output(fmt)
    lanes, dtype = taken[0].size * 8 // fmt.bits if taken else 1, type_names.element(result.name)
    callee = calling.looped(spec, function, fmt, dtype)
    is_converted = result.purpose == _CONVERTED
    if lanes != 1 if is_converted else (dtype, result.size * 8) != (out.name, lanes * out.bits):
        raise UnsupportedError(
            f"{spec.name} returns {result.name}, not {lanes} of {out.name}. If it has another "
            "dtype for its output, give --out-dtype."
        )
    return callee._replace(lanes=lanes)


def on_arrays(types: Sequence[str], spec: Spec, function: Function, fmt: Format) -> Callee:
    """A routine with these parameters. Raises UnsupportedError if its arrays have other dtypes."""
    parameters = list(map(type_names.parameter, types))
    stated = signatures.roles(spec, function) if signatures.on_arrays(spec) else []
    calling.checked_arrays(
        spec, parameters, stated if len(stated) == len(types) else None, function, fmt
    )
    read = {
        p.dtype for p, name in zip(parameters, types, strict=True) if type_names.is_read_only(name)
    }
    if not stated and function.out and read == {function.out.name}:
        raise UnsupportedError(f"{spec.name} reads {function.out.name}, not {fmt.name}.")
    return Callee(spec, parameters)
