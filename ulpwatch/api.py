"""The Python API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ulpwatch.engine.audit import perform
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.model.job import LocalJob
from ulpwatch.engine.storage.store import Run, Store
from ulpwatch.reference import formats, functions
from ulpwatch.reference.errors import UlpwatchError, UsageError
from ulpwatch.reference.functions import custom
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Spec

__all__ = ["Run", "UlpwatchError", "audit", "load_run", "measure"]

SubjectLike = str | Callable[..., Any]


def audit(
    subject_or_callable: SubjectLike | Sequence[SubjectLike],
    function: str | Sequence[str] = functions.DEFAULT,
    dtype: Any = formats.WIDE,
    sweep: str = "standard",
    *,
    out_dtype: Any = None,
    range: str | tuple[float, float] | None = None,
    budget: int | float | None = None,
    seed: int | None = None,
    against: SubjectLike | None = None,
    probe_large: bool = False,
    inputs: str | PathLike[str] | None = None,
    flags: str | Sequence[str] | None = None,
    signature: str | None = None,
    grid: str | int | None = None,
    block: str | int | None = None,
    multiple: int | None = None,
    aligned: int | None = None,
    setup: str | None = None,
    compile_commands: str | PathLike[str] | None = None,
    device: str | None = None,
    framework: str | None = None,
    labels: Mapping[str, str] | None = None,
    store: str | PathLike[str] | None = None,
    workers: int | None = None,
    timeout: float | None = None,
) -> Run:
    """Audit each subject on each function in each dtype, and store the run.

    A callable gets NumPy arrays, unless it is torch's or JAX's own, an `nn.Module` or jitted, or
    `framework` is "torch" or "jax". A subject that fails gives its case the status "error".
    """
    options = dict(locals())
    settings = Settings.of(**{name: options.pop(name) for name in ("store", "workers", "timeout")})
    job, specs = described(options.pop("subject_or_callable"), **options)
    return perform(job, settings, specs=specs)


def described(
    subject: SubjectLike | Sequence[SubjectLike],
    function: str | Sequence[str],
    dtype: Any,
    out_dtype: Any = None,
    against: SubjectLike | None = None,
    framework: str | None = None,
    inputs: str | PathLike[str] | None = None,
    flags: str | Sequence[str] | None = None,
    compile_commands: str | PathLike[str] | None = None,
    **fields: Any,
) -> tuple[LocalJob, list[Spec]]:
    specs: list[Spec] = []
    subjects = dict.fromkeys(several(subject))
    for each in subjects if against is None else [*subjects, against]:
        spec = _spec(each, framework, fields.get("device"))
        if spec.pickled and any(other.typed == spec.typed for other in specs):  # two lambdas
            spec = replace(spec, typed=f"{spec.typed}#{len(specs) + 1}")
        specs.append(spec)
    job = LocalJob.of(
        subjects=[spec.typed for spec in specs[: len(subjects)]],
        against=None if against is None else specs[-1].typed,
        functions=several(function),
        dtypes=[formats.lookup(each).name for each in several(dtype)],
        out_dtype=None if out_dtype is None else formats.lookup(out_dtype).name,
        inputs=inputs and fspath(inputs),
        flags=flags and several(flags),
        compile_commands=compile_commands and str(compile_commands),
        **fields,
    )
    return job, specs


def measure(
    function: str,
    dtype: Any,
    x: ArrayLike,
    y: ArrayLike,
    x2: ArrayLike | None = None,
    x3: ArrayLike | None = None,
    *,
    out_dtype: Any = None,
) -> pd.DataFrame:
    """Judge outputs that you already have: a row for each input, all as float64.

    `ulp_error` is signed, and NaN where `y` or `expected` is not finite.
    """
    from ulpwatch.engine.judging import judge
    from ulpwatch.reference import oracle

    fmt = formats.lookup(dtype)
    found = custom.lookup(function).writing(formats.optional(out_dtype), fmt)
    inputs, outputs = found.accept(fmt, x, x2, x3), found.output(fmt).accept(y, "y")
    if outputs.shape != inputs.shape[1:]:
        raise UsageError(f"x has shape {inputs.shape[1:]} and y {outputs.shape}.")
    inputs, errors = inputs.reshape(len(inputs), -1), np.empty(outputs.size)
    truth = oracle.evaluate(found, fmt, inputs, outputs.ravel())
    judge.errors(outputs.ravel(), truth, errors)
    columns = dict(zip(found.arguments, inputs, strict=True))
    columns |= {"y": outputs.ravel(), "expected": truth.rounded, "ulp_error": errors}
    return pd.DataFrame(columns, copy=False)


def load_run(run_id: str, store: str | PathLike[str] | None = None) -> Run:
    """Open a stored run. The id may be `latest`."""
    return Store(Settings.of(store=store).store).load(run_id)


def several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _spec(subject: object, framework: str | None, device: str | None) -> Spec:
    if isinstance(subject, str):
        return registry.parse(subject, device)
    if callable(subject):
        return registry.of_callable(subject, framework, device)
    raise UsageError(f"A subject is a name or a callable, not a {type(subject).__name__}.")
