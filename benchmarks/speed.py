"""The auditor's speed and memory targets, each beside its peer in the same run.

It takes about ten minutes on two cores, and exits 1 if a target is missed. Name parts, such as
`searches`, to run those alone.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import CORES, EXHAUSTIVE, Figure, audit, command, main
from mpmath import mp
from scipy import special

from ulpwatch.engine.execution import executors
from ulpwatch.engine.execution.steps import Step
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.inputs.batches import Batch
from ulpwatch.engine.judging.builder import TallyBuilder
from ulpwatch.reference import formats, forms, functions
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Kernel


def whole_commands() -> Iterator[Figure]:
    audit("ulpwatch", "torch")
    audit("torch", "--function", "erf", *EXHAUSTIVE, "--range", "1:2")
    # Ours runs before and after the peer, so that a machine whose speed drifts favours neither.
    before = audit("torch", "--function", "erf", *EXHAUSTIVE)
    peer = command(str(Path(__file__).with_name("usual_script.py")))
    after = audit("torch", "--function", "erf", *EXHAUSTIVE)
    if (
        abs(json.loads(after.output)["results"][0]["max_ulp"] - float(peer.output.split()[0]))
        > 1e-4
    ):
        raise SystemExit("The two audits disagree, so their times cannot be compared.")
    ours = (before.seconds + after.seconds) / 2
    yield Figure("exhaustive float32 torch.erf: the usual script, s", peer.seconds)
    yield Figure("exhaustive float32 torch.erf: our whole command, s", ours)
    yield Figure("  times faster", peer.seconds / ours, ">=", 7)
    default = audit("ulpwatch", "torch")
    yield Figure("`ulpwatch audit ulpwatch torch`, warm, s", default.seconds, "<=", 30)
    yield Figure("peak memory of a process, GB", max(after.peak_gb, default.peak_gb), "<=", 1)


def emulation() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        (source := Path(folder, "gelu.cu")).write_text(
            "__device__ float gelu(float x) {"
            "  return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x))); }"
        )
        jobs = [
            ("torch", "--function=erf"),
            ("cuda", "--function=erf"),
            (f"cuda:{source}:gelu", "--function=gelu_tanh", "--flag=--use_fast_math"),
        ]
        for job in jobs:
            audit(*job, *EXHAUSTIVE, "--range", "1:1e6")
        peer, erf, gelu = (audit(*job, *EXHAUSTIVE).seconds for job in jobs)
    yield Figure("exhaustive float32 erff, emulated, s", erf)
    yield Figure("  times torch's erf", erf / peer, "<=", 2.5)
    yield Figure("exhaustive float32 fast-math tanh GELU, emulated, s", gelu)
    yield Figure("  times torch's erf", gelu / peer, "<=", 3.5)


def first_use() -> Iterator[Figure]:
    """An empty cache, which also pays for compiling the judge, and then further functions."""

    def added(cache: str, *arguments: str) -> float:
        cold, warm = (audit(*arguments, ULPWATCH_CACHE=cache).seconds for _ in range(2))
        return cold - warm

    with TemporaryDirectory() as cache:
        first = ("ulpwatch", "--function", "gelu_grad")
        yield Figure("an empty cache adds to an audit, s", added(cache, *first), "<=", 5)
        whole = added(cache, *first, *EXHAUSTIVE, "--range", "1:2")
        yield Figure("  and to the first exhaustive float32 one after that, s", whole, "<=", 5)
        for name in ("mish", "log_ndtr_grad", "ndtri_grad"):  # the last has the slowest table
            yield Figure(f"first use of {name} adds, s", added(cache, "torch", "-f", name), "<=", 5)


def quickest(*arguments: str) -> float:
    return min(audit(*arguments).seconds for _ in range(3))


def products() -> Iterator[Figure]:
    for dtype in ("bfloat16", "float32", "float64"):
        peer = quickest("torch", "-f", "add_gelu", "-d", dtype)
        yield Figure(f"torch's add_gelu in {dtype}, s", peer)
        for name in ("swiglu", "gelu_backward", "geglu_backward", "log_mul_backward"):
            ratio = quickest("torch", "-f", name, "-d", dtype) / peer
            yield Figure(f"  {name}, times that", ratio, "<=", 2)


def own_function() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "mine.py")).write_text(
            "from mpmath import mp\ndef mish(x): return x * mp.tanh(mp.log1p(mp.exp(x)))"
        )
        subject = "torch:torch.nn.functional:mish"
        for sweep in (*(("-d", dtype) for dtype in formats.WIDE), EXHAUSTIVE):
            runs = range(2 if sweep is EXHAUSTIVE else 3)
            ours, theirs = (
                min(audit(subject, "-f", name, *sweep).seconds for _ in runs)
                for name in ("mish", f"{file}:mish")
            )
            what = f"a user's mish, {' '.join(sweep)}: {theirs:.1f} s; times the built-in one's"
            yield Figure(what, theirs / ours, "<=", 2)


def searches() -> Iterator[Figure]:
    for name, target in (("erf", 1.30), ("erfc", 4.3)):
        arguments = ("libm", "--function", name, "--dtype", "float64")
        audit(*arguments)
        done = audit(*arguments, "--sweep", "search")
        (result,) = json.loads(done.output)["results"]
        what = f"search of {result['versions']['libc']}'s float64 {name}"
        yield Figure(f"{what}: ULP", result["max_ulp"], ">=", target)
        yield Figure("  in s", done.seconds, "<=", 25)


def diagnosis() -> Iterator[Figure]:
    """With and without in turns, and the quickest of each, as noise only ever adds time."""
    one = ("--function", "gelu", "--dtype", "float32")
    for arguments in (("ulpwatch", "torch"), ("jax",), ("torch", *one), ("cuda", "-f", "erf")):
        times = [
            [audit(*arguments, ULPWATCH_DIAGNOSE=setting).seconds for setting in "10"]
            for _ in range(4)
        ]
        with_, without = np.min(times, axis=0)
        what = f"findings and probes add to `audit {' '.join(arguments)}`, %"
        yield Figure(what, 100 * (with_ / without - 1), "<=", 25)


def own_seconds(name: str, dtype: str, batches: Sequence[Batch]) -> float:
    """In a worker: the time that these batches take, less the time inside the subject."""
    function, fmt = functions.lookup(name), formats.lookup(dtype)
    subject = "scipy" if name == "erfcinv" else "torch"
    if name == "erfcinv_grad":  # no library has it
        kernel = Kernel(lambda x: -(np.pi**0.5) / 2 * np.exp(special.erfcinv(x) ** 2))
    else:
        kernel = registry.adapter(subject).load(registry.parse(subject, "cpu"), function, fmt)
    for some in (batches[:1], batches):  # the first warms up
        start, theirs = time.perf_counter(), 0.0
        builder = TallyBuilder(function, fmt)
        for batch in some:
            inputs, called = batch.arrays(fmt), time.perf_counter()
            with np.errstate(all="ignore"):
                y = kernel.from_host(*inputs)
            theirs += time.perf_counter() - called
            builder.add(batch, y)
        builder.part()
    return time.perf_counter() - start - theirs


def own_shares(
    workers: Sequence[executors.Worker], names: list[str], dtype: str, sweep: str, step: int = 1
) -> list[float]:
    """Nanoseconds an input a core, with every core busy, on every `step`th batch of the sweep.

    The functions take turns, a part of the sweep each, so that a machine whose speed drifts
    favours none.
    """
    plans = (sweeps.plan(functions.lookup(n), formats.lookup(dtype), sweep, None) for n in names)
    listed = [[b for c in plan.chunks for b in c.split(c.BATCH)][::step] for plan in plans]
    turns, seconds = 4 if step > 1 else 1, [0.0] * len(names)
    for turn, (number, batches) in product(range(turns), enumerate(listed)):
        part = batches[turn * len(batches) // turns : (turn + 1) * len(batches) // turns]
        futures = [
            worker.submit(Step(None, own_seconds, (names[number], dtype, part[k :: len(workers)])))
            for k, worker in enumerate(workers)
        ]
        seconds[number] += sum(future.result() for future in futures)
    sizes = (sum(batch.size for batch in batches) for batches in listed)
    return [total / size * 1e9 for total, size in zip(seconds, sizes, strict=True)]


def mpmath_loop(name: str) -> float:
    """Nanoseconds an input to judge a sample of the float64 sweep one value at a time."""
    function, fmt = functions.lookup(name), formats.lookup("float64")
    chunks = sweeps.plan(function, fmt, "standard", None).chunks
    x = np.concatenate([chunk.arrays(fmt)[0][::200] for chunk in chunks])
    inputs = x[abs(x) < min(function.definition.domain[1], 1e100)].tolist()
    formula = {"erf": mp.erf, "gelu": lambda x: x * mp.ncdf(x)}[name]
    start, errors = time.perf_counter(), []
    with mp.workprec(100):
        for value in inputs:
            true = formula(mp.mpf(value))
            exponent = max(mp.frexp(true)[1] - 1, fmt.emin) - fmt.precision + 1
            errors.append(float(mp.ldexp(value - true, -exponent)))
    return (time.perf_counter() - start) / len(inputs) * 1e9


def shares() -> Iterator[Figure]:
    with executors.local(CORES) as executor:
        workers = executor.workers(registry.parse("torch"), True)
        for name in ("erf", "gelu"):
            (ours,), peer = own_shares(workers, [name], "float64", "standard"), mpmath_loop(name)
            what = f"float64 {name}: {peer / 1000:.0f} us by mpmath, {ours:.0f} ns; times faster"
            yield Figure(what, peer / ours, ">=", 100)
        names = [function.name for function in functions.every(forms.PLAIN, forms.GRADIENT)]
        found = dict(
            zip(names, own_shares(workers, names, "float32", "exhaustive", 15), strict=True)
        )
    erf = found.pop("erf")
    yield Figure("our share of exhaustive float32 erf, ns an input a core", erf, "<=", 1.2)
    for name, share in found.items():
        yield Figure(f"  {name}: {share:.2f} ns; times erf's", share / erf, "<=", 2)


def gate() -> Iterator[Figure]:
    for subject in ("ulpwatch", "torch"):
        with TemporaryDirectory() as folder:
            suite = Path(folder, "ulpwatch.toml")
            suite.write_text(
                f'[[case]]\nsubject = "{subject}@cpu"\nfunction = "gelu"\n'
                'dtype = ["float16", "bfloat16", "float32"]'
            )
            arguments = ("-m", "ulpwatch", "gate", f"--suite={suite}", f"--store={folder}")
            command(*arguments, "--update")
            seconds = command(*arguments).seconds
            size = suite.with_suffix(".baseline.json").stat().st_size
        peer = audit(subject, "--function", "gelu", "--dtype", "f16,bf16,f32").seconds
        yield Figure(f"gating {subject}'s gelu in three dtypes, s", seconds, "<=", 10)
        yield Figure("  times an audit of the same", seconds / peer)
        yield Figure("  its baseline, kB", size / 1000, "<=", 50)


def compiled_gate() -> Iterator[Figure]:
    """A float32 CUDA kernel, which the gate holds to every input, beside audits of the same."""
    with TemporaryDirectory() as folder:
        source, suite = Path(folder, "k.cu"), Path(folder, "ulpwatch.toml")
        subject, code = f"cuda:{source}:f", "__device__ float f(float x) {{ return erff({}); }}"
        case = f'[[case]]\nsubject = "{subject}@cpu"\nfunction = "erf"\ndtype = "float32"\n'
        arguments = ("-m", "ulpwatch", "gate", f"--suite={suite}", f"--store={folder}")
        source.write_text(code.format("x"))
        seconds = []
        for sweep in ('sweep = "standard"', ""):
            suite.write_text(case + sweep)
            command(*arguments, "--update")
            seconds.append(min(command(*arguments).seconds for _ in range(3)))
        source.write_text(code.format("x > 9 ? 9 : x"))
        whole = audit(subject, "--function", "erf", *EXHAUSTIVE).seconds
        changed = command(*arguments).seconds
    yield Figure("gating an unchanged float32 CUDA kernel, s", seconds[1])
    yield Figure("  times gating a sample of it", seconds[1] / seconds[0], "<=", 1.05)
    yield Figure("gating a changed one, s", changed)
    yield Figure("  times an exhaustive audit of it", changed / whole, "<=", 1.05)


if __name__ == "__main__":
    sys.exit(
        main(
            whole_commands,
            emulation,
            first_use,
            products,
            own_function,
            searches,
            diagnosis,
            gate,
            compiled_gate,
            shares,
        )
    )
