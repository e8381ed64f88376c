"""Finds the elementwise kernels in a source file, and what each computes."""

import os
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from ulpwatch.engine.discovery import trying
from ulpwatch.engine.execution import processes, runner
from ulpwatch.engine.execution.steps import Step
from ulpwatch.reference.errors import SubjectError
from ulpwatch.subjects import entries, registry
from ulpwatch.subjects.entries import Candidate


class Found(NamedTuple):
    """A subject that has run, with what it computes and how it is called."""

    subject: str
    functions: tuple[str, ...]
    dtypes: list[str]
    out_dtype: str | None
    declared: dict[str, Any]
    is_scalar: bool

    def command(self, options: Sequence[str]) -> str:
        words = [self.subject, "-f", ",".join(self.functions), "-d", ",".join(self.dtypes)]
        given = {"out-dtype": self.out_dtype, **self.declared}
        words += [
            word for name, value in given.items() if value for word in (f"--{name}", str(value))
        ]
        return shlex.join(["ulpwatch", "audit", *words, *options])


class Survey(NamedTuple):
    found: list[Found]
    others: dict[str, str]  # why each other entry is not among them


class BuildOptions(NamedTuple):
    flags: Sequence[str] = ()
    compile_commands: str | None = None
    setup: str | None = None


def shared_out(files: Sequence[str], given: BuildOptions) -> dict[str, BuildOptions]:
    """Beside CUDA and C files, a file of another language gets none of their options."""
    of_c = [each for each in files if entries.kind_of(Path(each)) in ("cuda:", "hip:", "c:")]
    return {each: given if each in (of_c or files) else BuildOptions() for each in files}


def survey(
    file: str,
    given: BuildOptions,
    progress: runner.Progress,
    kernels_first: bool = False,
) -> Survey:
    """With `kernels_first`, scalar functions are tried only if no kernel is found."""
    kind = entries.kind_of(Path(file))
    (whole,) = registry.configured(
        [registry.parse(f"{kind}{file}:_", "cpu")],
        given.flags,
        None,
        given.compile_commands,
        setup=given.setup,
    )
    count, done = len(os.sched_getaffinity(0)), Survey([], {})
    with ExitStack() as stack:
        threads, idle = (
            stack.enter_context(ThreadPoolExecutor(count)),
            SimpleQueue[processes.ProcessPair](),
        )
        for _ in range(count):
            idle.put(stack.enter_context(closing(processes.ProcessPair(processes.Limits()))))
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)

        def take(code: Any, *arguments: Any) -> Any:
            pair = idle.get()
            try:
                return pair.take(Step(whole, code, arguments))
            finally:
                idle.put(pair)

        def attempt(entry: Candidate) -> Any:
            try:
                return take(
                    trying.try_entry, replace(whole, kind=entry.kind, name=entry.name), entry
                )
            except SubjectError as error:  # it crashed, or hung
                return str(error)

        listed: list[Candidate] = take(trying.list_entries, whole)
        for is_scalar in (False, True):
            some = [each for each in listed if each.is_scalar == is_scalar]
            some = [] if kernels_first and done.found else some
            for k, (entry, ways) in enumerate(zip(some, threads.map(attempt, some), strict=True)):
                progress((k + 1) / len(some), entry.name)
                if isinstance(ways, str):
                    done.others[entry.name] = ways
                else:
                    done.found.extend(_grouped(f"{entry.kind}{file}:{entry.name}", entry, ways))
    return done


def _grouped(subject: str, entry: Candidate, ways: Sequence[trying.Working]) -> list[Found]:
    """The dtypes that are called alike share a command."""
    groups: dict[str, Found] = {}
    for way in ways:
        found = Found(subject, way.functions, [], way.out_dtype, way.declared, entry.is_scalar)
        groups.setdefault(repr(found), found).dtypes.append(way.dtype)
    return list(groups.values())
