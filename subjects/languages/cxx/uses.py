"""Spells out a C++ name in full, with its namespaces and a template's missing arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ulpwatch.kernels.ptx import names
from ulpwatch.reference.errors import SubjectError, UnconfirmedError
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.languages.cxx import type_names
from ulpwatch.subjects.languages.cxx.outline import CALL, Declaration, Formal, Outline


class NameUse(NamedTuple):
    """One way to use a name. In its code, `$T` is the inputs' type and `$Y` the output's."""

    kind: Literal["call", "deduced call", "address", "overload"]
    code: str
    declaration: Declaration
    made: str = ""  # the class of a functor that is made with no values


def of(spec: Spec, outline: Outline, function: Function) -> list[NameUse]:
    """The ways that its declarations allow, with those of a scalar function first."""
    if not re.fullmatch(r"[\w:*]+(<[^;{}#\"]*)?(\{[-+.,\w]*\})?", spec.name.replace(" ", "")):
        raise SubjectError(f"{spec.name!r} is not a C++ name.")
    found = outline.named(spec.name)
    if not found:
        own = (
            each.name
            for each in outline.declarations
            if each.file == spec.source and each.parameters
        )
        raise spec.missing([*own, *outline.functions])
    if len(distinct := list(dict.fromkeys(each.name for each in found))) > 1:
        raise SubjectError(
            f"{spec.name} could be any of {'; '.join(distinct[:20])}. Name one of those."
        )
    fitting = [each for each in found if each.takes_arrays] if signatures.on_arrays(spec) else found
    uses, refusal = dict[tuple[str, str, int], NameUse](), None
    for each in sorted(
        fitting or found,
        key=lambda d: (d.takes_arrays, "global" not in d.attributes, len(d.parameters or ())),
    ):
        try:
            for use in _uses(each, found, spec, function):
                count = len(each.parameters or ()) * (use.kind == "call")
                uses.setdefault((use.kind, use.code, count), use)
        except UnconfirmedError as error:
            refusal = refusal or error
    if refusal and not uses:
        raise refusal
    return list(uses.values())


def _uses(
    declared: Declaration, overloads: Sequence[Declaration], spec: Spec, function: Function
) -> Iterator[NameUse]:
    name, brace, members = spec.name.partition("{")
    if brace and not (declared.is_functor or declared.parameters is None):
        raise UnconfirmedError(f"{name} is no functor, so it takes no values in braces.")
    members = "{" + (members or "}")
    written = [part.strip() for part in names.split(name, "::") if part]
    given = [names.split(part.partition("<")[2].removesuffix(">")) for part in written]
    owners = [part for part in declared.parts if part.name != CALL]
    given = [*([] for _ in owners), *given][-len(owners) :] + [[]] * declared.is_functor
    # Beside a plain overload, or with `auto`, only the compiler can choose. It needs real values.
    kinds = {
        bool(d.parts[-1].template) for d in overloads if d.takes_arrays == declared.takes_arrays
    }
    is_generic = any(re.search(r"\bauto\b|\.\.\.", each.type) for each in declared.parameters or ())
    deduces = not declared.takes_arrays and (is_generic or (len(kinds) > 1 and not given[-1]))
    spelt = []
    for part, explicit in zip(declared.parts, given, strict=True):
        left = () if deduces and part is declared.parts[-1] else part.template[len(explicit) :]
        arguments = [*explicit, *_missing(left, declared, spec, function)]
        spelt.append(part.name + (f"<{', '.join(arguments)}>" if arguments or left else ""))
    code = "::" + "::".join(spelt)
    if declared.parameters is None:  # an alias, a variable, or a class that inherits its operator
        yield NameUse("call", code + members, declared, "" if brace else code)
        if brace:
            return
        yield NameUse("call", code, declared)
        yield NameUse("address", code, declared)
    elif declared.takes_arrays:
        yield NameUse("address", code, declared)
        yield from [NameUse("overload", code, declared)] if len(overloads) > 1 else []
    else:
        owner = "::" + "::".join(spelt[:-1]) if declared.is_functor else ""
        called = f"{owner}{members}.{spelt[-1]}" if owner else code
        yield NameUse(
            "deduced call" if deduces else "call", called, declared, "" if brace else owner
        )


def _missing(
    left: Sequence[Formal], declared: Declaration, spec: Spec, function: Function
) -> list[str]:
    values = [_type_for(each, declared, spec, function) for each in left]
    while values and values[-1] is None and left[len(values) - 1].default is not None:
        values.pop()
    filled = [value or formal.default or "" for value, formal in zip(values, left, strict=False)]
    if not all(filled):
        every = (each for part in declared.parts for each in part.template)
        raise UnconfirmedError(
            f"{declared.name} is a template of "
            f"<{', '.join(each.name or '_' for each in every)}>, and "
            f"{left[filled.index('')].name} has no default. Give its arguments, as in "
            "NAME<float, 4>."
        )
    return filled


def _type_for(formal: Formal, declared: Declaration, spec: Spec, function: Function) -> str | None:
    """A template's type, from the parameters that have it. None where they do not tell."""
    if formal.type != "class" or not formal.name:
        return None
    word, parameters = re.compile(rf"\b{formal.name}\b"), declared.parameters or ()
    roles = spec.signature.split(",") if spec.signature else list(function.arguments)
    roles += [""] * len(parameters)
    users = [
        (role, p.type) for role, p in zip(roles, parameters, strict=False) if word.search(p.type)
    ]
    if declared.takes_arrays:
        is_stated = signatures.on_arrays(spec)
        if written := [
            role == "y" if is_stated else not type_names.is_read_only(kind)
            for role, kind in users
            if "*" in kind
        ]:
            return "$Y" if all(written) else "$T"
    elif any(role in ARGUMENTS for role, _ in users):
        return "$T"
    elif word.search(declared.returns):
        return "$Y"
    if users and formal.default is None:
        is_size = declared.takes_arrays and not any("." in role for role, _ in users)
        return "long long" if is_size else "$T"
    # A class's first type is its element's, though its members may call that by another name.
    is_first = any(formal in part.template[:1] for part in declared.parts)
    is_function = formal in declared.parts[-1].template and declared.parameters is not None
    return "$T" if is_first and not (is_function and formal.default) else None
