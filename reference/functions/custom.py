"""A user's own function: `FILE.py:NAME`, one mpmath formula and nothing else."""

import ast
import inspect
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any

import mpmath
from mpmath import mp

from ulpwatch.reference import cache as disk
from ulpwatch.reference import functions, userfiles
from ulpwatch.reference.definition import precision, real
from ulpwatch.reference.errors import FormulaError, UsageError
from ulpwatch.reference.forms import ARGUMENTS, PLAIN, Function
from ulpwatch.reference.functions import formulas, names

_MOST_CUTS = 32
_FINGERPRINT = (-7.25, -1.5, -0.375, 0.125, 0.625, 2.75, 9.5)  # inputs


def lookup(name: str, directory: str = "") -> Function:
    """A built-in function by its name, or a user's by `FILE.py:NAME`, which runs that file."""
    file, colon, _ = str(name).strip().rpartition(":")
    if not colon:
        return functions.lookup(name)
    path = Path(directory, os.path.expanduser(file)).absolute()  # noqa: PTH111 (never raises)
    return load(str(name).strip(), path, userfiles.sha256(path))


@cache
def load(name: str, path: Path, digest: str | None) -> Function:
    """The function that the user calls `name`, from the file whose content has this SHA-256."""
    file, _, typed = name.rpartition(":")
    defined, spelling = _run(path, digest), names.Spelling.of(typed)
    callables = {key for key, value in defined.items() if callable(value)}
    if (found := names.base_and_form(spelling.name, callables)) is None:
        listed = ", ".join(key for key, value in defined.items() if inspect.isfunction(value))
        raise UsageError(f"{path} has no function {spelling.name!r}. It has: {listed or 'none'}.")
    symbol, form = found
    count, defaults = _signature(defined[symbol])
    parameters = names.parameters(symbol, spelling.parameters, defaults)
    if not 0 < count <= len(ARGUMENTS) + 1 - len(form.arguments):
        raise UsageError(
            f"{spelling.name} would have {count + len(form.arguments) - 1} inputs. "
            f"A function may have 1 to {len(ARGUMENTS)}."
        )
    return _plain(f"{file}:{symbol}", path, digest, parameters).in_form(form)


@cache
def _run(path: Path, digest: str | None) -> dict[str, Any]:
    if digest is None:
        raise UsageError(f"There is no file {path}.")
    if digest != userfiles.sha256(path):
        raise UsageError(f"{path} changed during the audit. Run it again.")
    try:
        with precision(formulas.MOST_BITS):  # for the constants that the file works out
            return vars(userfiles.execute(path))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} raised {type(error).__name__}: {error}") from error


def _signature(formula: Any) -> tuple[int, dict[str, object]]:
    """The number of inputs, and the parameters. A default is a stand-in that equals no number."""
    if not inspect.isfunction(formula) or formula.__module__.startswith("mpmath"):
        return 1, {}
    listed = inspect.signature(formula).parameters.values()
    named = [each for each in listed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    defaults: dict[str, object] = {
        each.name: ... for each in named if each.default is not each.empty
    }
    return len(named) - len(defaults) or int(len(named) < len(listed)), defaults


@cache
def _plain(base: str, path: Path, digest: str | None, parameters: names.Parameters) -> Function:
    raw = _run(path, digest)[base.rpartition(":")[2]]
    with precision(formulas.MOST_BITS):
        given = {name: real(value) for name, value in parameters}
    formula, count = formulas.checked(base, partial(raw, **given)), _signature(raw)[0]
    sources = [each.read_bytes() for each in _sources(path)]
    values = []
    with precision(128):
        for x in _FINGERPRINT:
            with suppress(FormulaError):
                values.append(formula(*[mp.mpf(x)] * count))
    # The values stand in for whatever else it reads, such as a file of coefficients.
    code = (raw.__name__ if hasattr(raw, "__name__") else "", base.rpartition(":")[2], sources)
    key = disk.digest(
        repr((code, parameters, values, mpmath.__version__)), disk.module_digest(__name__)
    )
    numbers = [*(value for _, value in parameters), *_constants(sources)]
    sizes = list(dict.fromkeys(abs(each) for each in numbers if 2**-64 < abs(each) < 2**64))
    cuts = tuple(sign * size for size in sizes[:_MOST_CUTS] for sign in (1, -1))
    definition = formulas.UserDefinition(formula, cuts=cuts, name=base, digest=key)
    return Function(base, definition, replace(PLAIN, own=count), parameters, "", path, digest)


def _sources(path: Path) -> list[Path]:
    """The file, and the user's modules beside it that are loaded."""
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    paths = {Path(file) for file in files if isinstance(file, str) and file.endswith(".py")}
    imported = set(re.findall(r"\w+", path.read_text(errors="replace")))
    beside = (each for each in paths if each != path and each.is_relative_to(path.parent))
    tops = ((each, each.relative_to(path.parent).parts[0].removesuffix(".py")) for each in beside)
    return [path, *sorted(each for each, top in tops if top in imported and each.is_file())]


def _constants(sources: list[bytes]) -> Iterator[Fraction]:
    """The numbers with which the code may compare x. A table has an end at each of them.

    They are those in comparisons and in calls of min, max and abs, and those given a name.
    """
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        called = getattr(getattr(node, "func", None), "id", "")
        is_named = isinstance(node, ast.Assign | ast.AnnAssign | ast.arguments)
        if isinstance(node, ast.Compare) or called in ("min", "max", "abs") or is_named:
            for value in (each.value for each in ast.walk(node) if isinstance(each, ast.Constant)):
                with suppress(ValueError, TypeError, OverflowError):
                    yield from [Fraction(value)] if math.isfinite(float(value)) else []  # type: ignore[arg-type]
