"""The surroundings in which a subject's Triton code is imported, compiled and launched."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton import compiler
from triton.compiler import CompilationError
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import CompileError, UlpwatchError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.languages.triton import driver

_NEVER_CHOSEN = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""Triton's autotuner passes over a configuration that fails in one of these ways."""
_BY_TIMING = Autotuner.run
_COMPILE = watching.compiling()(compiler.compile)
_CACHE = "TRITON_CACHE_DIR"


@dataclass(frozen=True)
class Session:
    cache_folder: Path
    emulated: bool
    uses_torch: bool = True  # which takes seconds to import

    @contextmanager
    def entered(self) -> Iterator[None]:
        with ExitStack() as stack:
            before = os.environ.get(_CACHE)
            stack.callback(os.environ.update, {} if before is None else {_CACHE: before})
            stack.callback(os.environ.pop, _CACHE, None)
            stack.callback(setattr, Autotuner, "run", Autotuner.run)
            stack.callback(setattr, compiler, "compile", compiler.compile)
            os.environ[_CACHE], Autotuner.run = str(self.cache_folder), _in_turn
            compiler.compile = _COMPILE
            if self.emulated:
                stack.enter_context(driver.installed())
            if self.emulated and self.uses_torch:
                from ulpwatch.subjects.languages.triton import h100

                stack.enter_context(h100.answering())
            yield


def _in_turn(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch an autotuned kernel in the configuration that the audit has come to."""
    if len(tuner.configs) == 1:
        return _BY_TIMING(tuner, *args, **kwargs)
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    *firsts, last = watching.in_turn(tuner.prune_configs(kwargs))

    def run(config: Any) -> Any:
        single = copy(tuner)
        single.configs, tuner.best_config = [config], config
        launched = _BY_TIMING(single, *args, **kwargs)
        note_configuration(tuner.base_fn.__name__, config.all_kwargs())
        return launched

    for config in firsts:
        try:
            return run(config)
        except _NEVER_CHOSEN:
            continue
    return run(last)


def note_configuration(kernel: str, configuration: dict[str, Any]) -> None:
    watching.note_configuration(kernel, spelt(configuration))


def spelt(configuration: dict[str, Any]) -> str:
    usual = {"num_ctas": 1, "num_stages": 3}
    return ", ".join(f"{k}={v}" for k, v in configuration.items() if usual.get(k, ...) != v)


def compile_error(outer: Any, files: dict[Path, bytes]) -> CompileError:
    """Triton's error as one line, at the innermost place that is in one of these files."""
    place, cause = "", outer
    while True:
        place = (isinstance(cause, CompilationError) and _place(cause, files)) or place
        if cause.__cause__ is None:
            break
        cause = cause.__cause__
    said = getattr(cause, "error_message", None) or repr(cause)
    heading = (outer.src or "").partition("(")[0].removeprefix("def ")
    return CompileError("Triton", f"{place or heading}: {said}")


def is_never_chosen(error: Exception) -> bool:
    """Whether an error of ours comes from one for which Triton would drop the configuration."""
    cause: BaseException | None = error
    while isinstance(cause, UlpwatchError):
        cause = cause.__context__
    return isinstance(cause, _NEVER_CHOSEN)


def lacking(fmt: Format, error: CompileError) -> UnsupportedError:
    cause = error.log.strip().splitlines()[-1]
    return UnsupportedError(f"It compiles for float32 but not for {fmt.name}: {cause}")


def _place(error: Any, files: dict[Path, bytes]) -> str:
    """Triton counts lines from the function's first."""
    heading = (error.src or "\0").partition("\n")[0].encode()
    for path, text in files.items():
        if heading in text:
            line = text.count(b"\n", 0, text.index(heading)) + getattr(error.node, "lineno", 1)
            return f"{path}:{line}"
    return ""
