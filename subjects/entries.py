"""The entries of a source file that may be elementwise: candidates for `ulpwatch subjects FILE`."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ulpwatch.kernels.ptx import names
from ulpwatch.reference import formats, functions, userfiles
from ulpwatch.reference.errors import UsageError, file_errors
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import MissingNameError, Spec
from ulpwatch.subjects.languages import c, cuda
from ulpwatch.subjects.languages.cxx import type_names
from ulpwatch.subjects.languages.cxx.outline import Declaration, Outline

_KINDS = {".cu": "cuda:", ".cuh": "cuda:", ".hip": "hip:", ".ptx": "ptx:", ".ll": "llvm:"}
_KINDS |= {".bc": "llvm:", ".wgsl": "wgsl:", ".py": "python:"}
_USUAL = (("float32", None), ("float16", None), ("bfloat16", None), ("float64", None))


class Candidate(NamedTuple):
    kind: str
    name: str
    dtypes: tuple[tuple[str, str | None], ...] = _USUAL  # to try, each with any other output dtype
    is_scalar: bool = False
    counts: tuple[int, ...] = (1, 2, 3)  # of inputs, to try
    is_sampled: bool = False  # the first dtype that it takes is enough


def kind_of(path: Path) -> str:
    with file_errors(f"Cannot read {path}"):
        content = path.read_bytes()
    if path.suffix.lower() in _KINDS:
        return _KINDS[path.suffix.lower()]
    if path.suffix not in c.LANGUAGES:
        endings = " ".join([*_KINDS, *c.LANGUAGES])
        raise UsageError(f"{path} is no source file. Those end in one of {endings}")
    is_cuda = re.search(rb"__(device|global)__|[A-Z]_DEVICE\b", content)
    return "hip:" if b"<hip/" in content else "cuda:" if is_cuda else "c:"


def of(spec: Spec) -> list[Candidate]:
    """It runs in a worker, as a Python file has to be run."""
    if spec.kind in ("cuda:", "hip:"):
        unit = cuda.unit_of(spec)
        shipped = list(_instances(spec.kind, unit.entries))
        made = {each.name.partition("<")[0] for each in shipped}
        others = [each for each in _declared(spec, unit.outline) if each.name not in made]
        # Each dtype of a template takes a build of the whole file. Its kernels tell which it has.
        built = {pair for each in shipped for pair in each.dtypes}
        return shipped + [
            each._replace(
                dtypes=tuple(sorted(each.dtypes, key=lambda pair: pair not in built)),
                is_sampled=bool(shipped),
            )
            for each in others
        ]
    if spec.kind == "c:":
        return _declared(spec, c.outline_of(spec))
    if spec.kind == "python:":
        return list(_of_python(Path(spec.source)))
    try:
        nameless = replace(spec, name="\0")
        registry.adapter(spec.kind).load(nameless, functions.lookup("tanh"), formats.lookup("f32"))
    except MissingNameError as error:
        return [Candidate(spec.kind, name) for name in error.names]
    return []


def _declared(spec: Spec, outline: Outline) -> list[Candidate]:
    """The file's own functions, but for those that could not be elementwise as they are written."""
    found: dict[str, list[Candidate]] = defaultdict(list)
    for each in outline.declarations:
        if each.file == spec.source and (entry := _candidate(spec.kind, each)):
            found[each.name].append(entry)
    return [
        same[0]._replace(dtypes=_USUAL if len({*same}) > 1 else same[0].dtypes)
        for same in found.values()
    ]


def _candidate(kind: str, declared: Declaration) -> Candidate | None:
    formals = [each for each in declared.parameters or () if each.default is None]
    is_kernel = "global" in declared.attributes
    is_callable = (
        kind == "c:" or is_kernel or ("device" in declared.attributes) != declared.takes_arrays
    )
    is_changed = any("&" in each.type and "const" not in each.type for each in formals)
    if not (formals and is_callable) or is_changed:
        return None
    parameters = [type_names.parameter(each.type) for each in formals]
    data = [each for each in parameters if each.kind == "pointer"] or parameters[:1]
    known = {each.dtype for each in data}
    dtypes = ((dtype, None),) if len(known) == 1 and (dtype := known.pop()) else _USUAL
    if declared.takes_arrays:
        return Candidate(kind, declared.name, dtypes)
    if declared.returns in ("void", "bool", "int") or parameters[0].kind == "integer":
        return None
    alike = min(sum(each.type == formals[0].type for each in formals), 3)
    return Candidate(kind, declared.name, dtypes, True, tuple(range(alike, 0, -1)))


def _instances(kind: str, symbols: list[str]) -> Iterator[Candidate]:
    """The kernels that the file builds. Those that differ in their dtype alone share a name."""
    dtypes, groups = {each: _dtypes(each) for each in symbols}, defaultdict[str, list[str]](list)
    for symbol in symbols:
        head, _, rest = names.abridged(symbol, symbols).partition("<")
        arguments = ("*" if type_names.element(a) else a for a in names.split(rest[:-1]))
        pattern = re.sub(r"\*(,\*)+", "*", ",".join(arguments))
        groups[f"{head}<{pattern}>" if rest else head].append(symbol)
    for pattern, group in groups.items():
        listed = [each for symbol in group for each in dtypes[symbol]]
        if names.matching(pattern, symbols) == group and len({*listed}) == len(listed):
            yield Candidate(kind, pattern, tuple(sorted(listed, key=_precision_first)))
        else:
            yield from (
                Candidate(kind, names.abridged(each, symbols), dtypes[each]) for each in group
            )


def _dtypes(symbol: str) -> tuple[tuple[str, str | None], ...]:
    types = names.parameter_types(names.in_full(symbol)) if symbol.startswith("_Z") else []
    arrays = sorted((each for each in types if each.endswith("*")), key=type_names.is_read_only)
    known = [dtype for each in arrays if (dtype := type_names.parameter(each).dtype)]
    return ((known[-1], known[0] if known[0] != known[-1] else None),) if known else _USUAL


def _precision_first(dtypes: tuple[str, str | None]) -> tuple[bool, int]:
    return dtypes[0] == "float64", -formats.lookup(dtypes[1] or dtypes[0]).precision


def _of_python(path: Path) -> Iterator[Candidate]:
    module, text = userfiles.execute(path), path.read_text(errors="replace")
    library = re.search(r"^\s*(?:import|from) (torch|jax)\b", text, re.MULTILINE)
    for name, value in vars(module).items():
        homes = {each.__module__.partition(".")[0] for each in type(value).__mro__}
        inner = value
        while "triton" in homes and hasattr(inner, "fn"):
            inner = inner.fn
        if getattr(inspect.unwrap(inner), "__module__", None) != module.__name__:
            continue
        if "triton" in homes:
            yield Candidate("triton:", name, is_scalar=True)
        elif hasattr(value, "forward") or (callable(value) and _takes_inputs(value)):
            yield Candidate(f"{library[1]}:" if library else "python:", name, counts=(1, 2))


def _takes_inputs(function: object) -> bool:
    if isinstance(function, type):
        return False
    listed = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    return 1 <= sum(each.default is each.empty for each in listed) <= 3
