"""A `torch:` callable that launches Triton kernels: on the GPU, or else emulated on CPU tensors.

Such a wrapper does not say what shape it takes, so a trial finds one. Matrices come first, as a
kernel that confuses its rows would pass on one flat array.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import triton
from triton.compiler import CompilationError

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import CompileError, MisalignedError, UnconfirmedError
from ulpwatch.reference.formats import FORMATS, Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import Kernel, Placement, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files.triton_sources import PythonSources
from ulpwatch.subjects.languages.triton import driver, sessions
from ulpwatch.subjects.languages.triton.sessions import Session
from ulpwatch.subjects.libraries import offers
from ulpwatch.subjects.libraries.layouts import CallLayout
from ulpwatch.subjects.libraries.pytorch import view_trial
from ulpwatch.subjects.libraries.pytorch.operators import Watched

RoleLoader = Callable[[Format], tuple[Kernel, Kernel]]
"""Loads the callable, and gives it as it is and differentiated."""
_COLUMNS = (1024, 64, 4096)  # each is tried if the wrapper refuses those before it
_POINTS = np.arange(1, 8) / 8
_TRIED, _MOST_TRIED = 3 * 1024, 2**18  # elements
_MANY_CONFIGURATIONS = 8


def load(
    spec: Spec,
    function: Function,
    fmt: Format,
    sources: PythonSources,
    emulated: bool,
    roles: RoleLoader,
) -> tuple[Kernel | None, Exception | None]:
    """The kernel, or None if it launches no Triton kernel, with any error that came before one."""
    trial = _WrapperTrial(spec, function, sources, Session(sources.cache_folder(), emulated), roles)
    before, failure = {*sys.modules}, None
    try:
        kernel = trial.run(fmt)
        if trial.launches:
            return kernel, None
    except Exception as error:
        if trial.launches:
            raise trial.explained(error, fmt) from None
        failure = _with_advice(error)
    for name in {*sys.modules} - before:  # they may remember the answers of a GPU
        if Path(vars(sys.modules[name]).get("__file__") or "") in sources.own:
            del sys.modules[name]
    return None, failure


def _with_advice(error: Exception) -> Exception:
    if isinstance(error, TypeError) and "positional argument" in str(error):
        return UnconfirmedError(
            f"It does not take a tensor for each input: {error}. Say what it takes with "
            "--signature, such as 'x|x2' for one matrix in halves, or x,1.5 for a number after x."
        )
    return error


def with_triton(kernel: Kernel, emulated: bool) -> Kernel:
    """The kernel, described as one whose work is done by Triton kernels."""
    used = kernel.runtime.versions | {"triton": triton.__version__}
    runtime = replace(kernel.runtime, versions=used)
    if emulated:
        used |= versions("llvmlite") | {"ptxas": driver.assembler().version}
        runtime = RuntimeInfo(notes=runtime.notes, versions=used).emulating(())
    return replace(kernel, runtime=runtime, shortest=2, autotuned=True)


def _in_session(kernel: Kernel, session: Session, sources: PythonSources) -> Kernel:
    def run(placement: Placement, *inputs: Any) -> Any:
        try:
            with session.entered(), Watched(placement.blank, session.emulated):
                return kernel.run(*inputs)
        except CompilationError as error:
            raise sessions.compile_error(error, sources.own) from None

    described = with_triton(kernel, session.emulated)
    return replace(described, run=partial(run, Placement()), placed=lambda how: partial(run, how))


class _WrapperTrial:
    def __init__(
        self,
        spec: Spec,
        function: Function,
        sources: PythonSources,
        session: Session,
        roles: RoleLoader,
    ) -> None:
        self._spec, self._function, self._sources = spec, function, sources
        self._session, self._roles = session, roles
        self._log, self._launched, self._compiled = watching.LaunchLog(), 0, set[str]()
        self._tuning = watching.Tuning()

    @property
    def launches(self) -> bool:
        return bool(self._launched or self._log.triton_launches)

    def run(self, fmt: Format) -> Kernel:
        with self._session.entered():
            plain = self._roles(fmt)
        both = [_in_session(each, self._session, self._sources) for each in plain]
        declared = CallLayout.declared(self._spec, self._function)

        def called_with(layout: CallLayout) -> Kernel:
            return offers.own_callable(self._spec, self._function, fmt, both[0], both[1], layout)

        with self._counting():
            layout = self._layout(called_with, declared, fmt)
            kernel = called_with(layout)
            if not self.launches:  # it may leave small tensors to torch
                self._is_whole(kernel, fmt, _MOST_TRIED)
            if layout.rank == 1:
                known = len(self._compiled)
                self._is_whole(kernel, fmt, _TRIED + 16 * layout.multiple)
                kernel = replace(kernel, compiles_each_length=len(self._compiled) > known)
        kernel = self._described(kernel, layout, declared)
        if self._tuning.count > _MANY_CONFIGURATIONS:
            return _probed_less(kernel)
        if self._session.emulated:  # on a GPU, nothing would stop a stray write that a view causes
            return view_trial.with_views(kernel, layout, self._function, fmt)
        return kernel

    @contextmanager
    def _counting(self) -> Iterator[None]:
        """What goes wrong in a shape that we only tried stays out of the audit's log."""
        launch = triton.JITFunction.run

        def counted(*args: Any, **kwargs: Any) -> Any:
            self._launched += 1
            compiled = launch(*args, **kwargs)
            self._compiled.add(getattr(compiled, "hash", ""))
            return compiled

        counting = mock.patch.object(triton.JITFunction, "run", counted)
        with counting, watching.logging_to(self._log), watching.tuned_by(self._tuning):
            yield

    def _layout(
        self, called_with: Callable[[CallLayout], Kernel], declared: CallLayout, fmt: Format
    ) -> CallLayout:
        """The first kind of matrix that it does not refuse, unless it is plainly meant for none."""
        matrices = [replace(declared, rank=r, columns=c) for c in _COLUMNS for r in (2, 3)]
        may_be_flat, failures = declared.rank == 1, []
        for layout in [*matrices, declared] if may_be_flat else matrices:
            if may_be_flat and layout.rank > 1 and self._takes_bias(called_with, layout, fmt):
                return replace(layout, bias=True)
            launched = self._launched
            try:
                is_whole = self._is_whole(kernel := called_with(layout), fmt)
            except MisalignedError:
                raise
            except Exception as error:
                failures.append((self._launched == launched, error))
                continue
            if may_be_flat and not is_whole:
                # One that goes by `len(x)` is right on a flat array, and on one column as well.
                column = replace(kernel, run=kernel.placed(Placement(columns=1)))  # type: ignore[misc]
                with suppress(Exception):
                    if self._is_whole(column, fmt) and self._is_whole(called_with(declared), fmt):
                        return declared
            return layout
        raise min(failures, key=lambda each: each[0])[1]  # one that got to a launch says most

    def _takes_bias(
        self, called_with: Callable[[CallLayout], Kernel], layout: CallLayout, fmt: Format
    ) -> bool:
        """Whether it adds x2 soundly when that is one row, and only then."""

        def holds(each: CallLayout) -> bool:
            with suppress(Exception):
                return self._is_whole(called_with(each), fmt)
            return False

        is_open = self._function.form.is_sum and "x2" not in (self._spec.signature or "")
        return is_open and not holds(layout) and holds(replace(layout, bias=True))

    def _is_whole(self, kernel: Kernel, fmt: Format, count: int = _TRIED) -> bool:
        """Whether it keeps to its arrays, and gives equal inputs an output alike in each place."""
        strays, x = self._log.strays, fmt.narrow(np.resize(_POINTS, count))
        y = widen(kernel.from_host(*(x.copy() for _ in self._function.arguments)))
        first = np.resize(y[: len(_POINTS)], count)
        return self._log.strays == strays and np.allclose(y, first, rtol=0.25, atol=0)

    def _described(self, kernel: Kernel, layout: CallLayout, declared: CallLayout) -> Kernel:
        runtime, arguments = kernel.runtime, self._function.arguments
        role = runtime.inferred.get("signature")
        if layout.rank == 1:
            note = (
                "It was given flat arrays, as it refused matrices or took one for its first column."
            )
        else:
            note = f"The sweep gave it matrices of {layout.padded(layout.columns):,} columns"
            note += ", in three dimensions." if layout.rank == 3 else "."
        inferred = runtime.inferred
        if declared.rank == 1:
            shape = ["x,bias"] if layout.bias else ["rows,cols"] if layout.rank > 1 else []
            words = [*filter(None, [self._spec.signature, role]), *shape]
            inferred = {"signature": ",".join(words or arguments)}
        used = runtime.versions | _version_of_package(self._spec)
        runtime = replace(runtime.with_notes(note), inferred=inferred, versions=used)
        arrays = [name for name in arguments if not (layout.halves and name == "x2")]
        return replace(
            kernel, runtime=runtime, arrays=tuple(arrays) if self._session.emulated else ()
        )

    def explained(self, error: Exception, fmt: Format) -> Exception:
        """An error in compiling is the dtype's fault if there is none for float32."""
        if isinstance(error, CompileError) and fmt.name != "float32":
            with suppress(Exception):
                self.run(FORMATS["float32"])
                return sessions.lacking(fmt, error)
        return error


def _probed_less(kernel: Kernel) -> Kernel:
    """Each width and each alignment would have every configuration compiled anew."""
    widths = kernel.widths[-2:-1]  # the odd one
    shapes = f", and no other width than {widths[0]:,}" if widths else ""
    note = (
        f"It has so many configurations that the probes tried no view or misaligned array{shapes}."
    )
    return replace(kernel, widths=widths, offsets=False, runtime=kernel.runtime.with_notes(note))


def _version_of_package(spec: Spec) -> dict[str, str]:
    """That of the distribution beside the package in which a named module was found."""
    package = spec.source.partition(".")[0]
    if not (file := getattr(sys.modules.get(package), "__file__", None)):
        return {}
    found = metadata.distributions(name=package, path=[str(Path(file).parents[1])])
    return {each.name: each.version for each in found}
