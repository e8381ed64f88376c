"""What the benchmarks share: timed commands, and figures beside their targets."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ulpwatch.engine.execution import environment

CORES = 2
EXHAUSTIVE = ("--dtype", "float32", "--sweep", "exhaustive")


class Figure(NamedTuple):
    what: str
    value: float
    relation: str = ""
    target: float = 0.0

    @property
    def missed(self) -> bool:
        return {"": False, ">=": self.value < self.target, "<=": self.value > self.target}[
            self.relation
        ]

    def __str__(self) -> str:
        verdict = f"{self.relation} {self.target:g}  {'MISSED' if self.missed else 'met'}"
        return f"{self.what:70} {self.value:8.2f}  {verdict if self.relation else ''}"


class Finished(NamedTuple):
    seconds: float
    output: str
    peak_gb: float  # of the largest process, workers included


def command(*arguments: str, **variables: str) -> Finished:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(arguments)}\n{output}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Finished(time.perf_counter() - start, output, usage.ru_maxrss * unit / 1e9)


def audit(*arguments: str, **variables: str) -> Finished:
    with TemporaryDirectory() as store:
        options = ("--device", "cpu", "--workers", str(CORES), "--store", store, "--json")
        return command("-m", "ulpwatch", "audit", *arguments, *options, **variables)


def main(*parts: Callable[[], Iterator[Figure]]) -> int:
    """Run the parts that the command line names, or else all. 1 if a target is missed."""
    named = {part.__name__: part for part in parts}
    if set(sys.argv[1:]) - set(named):
        raise SystemExit(f"The parts are: {', '.join(named)}.")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    machine, missed = environment.describe(), False
    print(f"{CORES} cores of {machine['cpu']}, torch {machine['packages']['torch']}")
    for name in sys.argv[1:] or named:
        for figure in named[name]():
            print(figure, flush=True)
            missed |= figure.missed
    return int(missed)
