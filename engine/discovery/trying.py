"""In a worker: tries an entry of a file, to learn what it computes and how it is called."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.engine.execution import worker
from ulpwatch.engine.execution.steps import Task
from ulpwatch.reference import formats
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Floats, Format, widen
from ulpwatch.reference.forms import (
    ARGUMENTS,
    BACKWARD,
    PLAIN,
    PRODUCT,
    PRODUCT_BACKWARD,
    Function,
    Inputs,
)
from ulpwatch.subjects import entries
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import DECLARED, Kernel, Spec

_STAND_INS = ("identity", "identity_mul", "identity_mul_backward")  # for one input, two and three
_BACKWARD = {PLAIN: BACKWARD, PRODUCT: PRODUCT_BACKWARD}
_MOST_CONSTANTS, _LENGTH = 3, 4096
_FAILURES = (SubjectError, UnsupportedError)


class Working(NamedTuple):
    """A way in which an entry runs."""

    functions: tuple[str, ...]
    dtype: str
    out_dtype: str | None
    declared: dict[str, Any]


def list_entries(spec: Spec) -> list[entries.Candidate]:
    return worker.supervised(lambda: entries.of(spec))


def try_entry(spec: Spec, entry: entries.Candidate) -> list[Working] | str:
    """Each dtype in which it computes a built-in function, or else the reason why there is none."""
    found, reasons, known = [], [], None
    for dtype, out_dtype in entry.dtypes:
        fmt, out = formats.lookup(dtype), formats.optional(out_dtype)
        try:
            known = known or _identified(spec, entry.counts, fmt, out)
            found.append(_confirmed(*known, fmt, out))
            if entry.is_sampled:
                break
        except _FAILURES as error:
            reasons.append(re.sub(r" for identity\w*", "", str(error)))
            if not (known or isinstance(error, UnsupportedError) or spec.kind in ("ptx:", "llvm:")):
                break
    return found or reasons[-1]


def _identified(
    spec: Spec, counts: Sequence[int], fmt: Format, out: Format | None
) -> tuple[Spec, Function]:
    from ulpwatch.engine.discovery.identification import identify

    failures, ran = list[Exception](), False
    for count in counts:
        name = _STAND_INS[count - 1]
        for each, kernel in _loaded(
            Task(replace(spec, dtype_declared=True), name, fmt, out=out), failures
        ):
            try:
                match = identify(lambda x, k=kernel: _outputs(k, x, fmt), count, fmt, out or fmt)  # type: ignore[misc]
            except _FAILURES as error:
                failures.append(error)
                continue
            if match:
                inputs = ",".join(ARGUMENTS[:count])
                roles = kernel.runtime.inferred.get("signature") or each.signature or inputs
                renamed = {ARGUMENTS[own]: ARGUMENTS[k] for k, own in enumerate(match.order)}
                signature = signatures.with_inputs(roles.split(","), renamed)
                return _declaring(
                    spec, kernel, None if signature == inputs else signature
                ), match.function
            ran = True
        if failures and isinstance(failures[-1], UnsupportedError):
            break
    if ran:
        raise SubjectError("Its outputs are those of no built-in function.")
    raise next(
        (each for each in failures if not isinstance(each, signatures.UnclearError)), failures[0]
    )


def _loaded(task: Task, failures: list[Exception]) -> Iterator[tuple[Spec, Kernel]]:
    """The subject as it loads by itself, or else with each float parameter at 0 or at 1."""
    try:
        yield task.spec, worker.load(task)
    except _FAILURES as error:
        failures.append(error)
        parameters = error.parameters if isinstance(error, signatures.UnclearError) else ()
        arguments = task.function.arguments
        if any(each.kind == "pointer" for each in parameters):
            roles = [{"float": "", "unused": "_"}.get(each.kind, "?") for each in parameters]
        else:
            roles = [
                *arguments,
                *("" if p.kind == "float" else "_" for p in parameters[len(arguments) :]),
            ]
        count = roles.count("")

        def with_constants(values: Sequence[str]) -> tuple[Spec, Kernel]:
            left = iter(values)
            spec = replace(task.spec, signature=",".join(role or next(left) for role in roles))
            return spec, worker.load(replace(task, spec=spec))

        if 0 < count <= _MOST_CONSTANTS:
            try:
                with_constants("1" * count)  # if that fails, the constants are not the cause
            except _FAILURES as refusal:
                failures.append(refusal)
                return
            for values in product("01", repeat=count):
                with suppress(*_FAILURES):
                    yield with_constants(values)


def _declaring(spec: Spec, kernel: Kernel, signature: str | None) -> Spec:
    """The subject with what the trial found. Sizes depend on the dtype, so they are left to it."""
    is_limited = "multiple" in kernel.runtime.inferred and "grid" in kernel.runtime.inferred
    bytes_each = int(kernel.runtime.inferred.get("aligned", 0))
    return replace(spec, signature=signature, aligned=bytes_each if is_limited else None)


def _confirmed(spec: Spec, function: Function, fmt: Format, out: Format | None) -> Working:
    """Load it as the command will, which declares all that can be."""
    multiple = spec.aligned and max(spec.aligned * 8 // fmt.bits, 1)
    task = Task(replace(spec, multiple=multiple, dtype_declared=False), function.name, fmt, out=out)
    kernel, points = worker.load(task), function.form.inputs_at(np.array([0.5]))
    _outputs(kernel, points, fmt)
    inferred = {name: v for name, v in kernel.runtime.inferred.items() if v != "any"}
    if "widest row" in inferred:  # a declared launch would be given rows of any width
        del inferred["grid"]
    declared = {name: getattr(task.spec, name) or inferred.get(name) for name in DECLARED}
    names = [function.name]
    if spec.kind in ("torch:", "jax:") and (form := _BACKWARD.get(function.form)):
        with suppress(*_FAILURES):
            backward = replace(task, function_name=function.in_form(form).name)
            _outputs(worker.load(backward), form.inputs_at(np.array([0.5])), fmt)
            names.append(backward.function_name)
    typed = {n: int(v) if str(v).isdigit() else v for n, v in declared.items() if v}
    return Working(tuple(names), fmt.name, out.name if out else None, typed)


def _outputs(kernel: Kernel, points: Inputs, fmt: Format) -> Floats:
    y = worker.call(kernel, [fmt.narrow(np.resize(x, _LENGTH)) for x in points])
    return widen(y[: points.shape[1]])
