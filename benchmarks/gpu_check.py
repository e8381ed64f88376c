"""`make gpu-check`: everything that needs a GPU, written to gpu-check.json.

It runs from a bare tree, so it uses the engine's runner and none of the service's dependencies.
Exit status: 0 all is well, 1 a check failed or a speed target was missed, 2 no GPU.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gpu_emulator import approximate_instructions, cooperating_threads, fusion

from ulpwatch import kernels
from ulpwatch.engine.execution import executors, runner
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.model import tally
from ulpwatch.engine.model.case import Case
from ulpwatch.kernels import arrays, catalogue, gpu, nvrtc
from ulpwatch.reference import formats, functions
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import FORMATS, WIDE, Format
from ulpwatch.subjects import registry
from ulpwatch.subjects.memory import CudaMemory

RESULT = Path("gpu-check.json")
BUFFER_BYTES = 2**29  # ten times an H100's L2 cache
SHARE_OF_COPY = 0.9
HERE = Path(__file__).parent
SOURCES = (
    ("cuda:../examples/dfdx_gelu.cu:forward", []),
    ("cuda:launchers.cu:by_rows", []),
    ("cuda:launchers.cu:launch", []),
    ("hip:../examples/migraphx_gelu.hip:by_erf", []),
    ("llvm:../examples/abramowitz_stegun_gelu.ll:gelu", ["--target=nvptx64"]),
    ("triton:triton_gelu.py:gelu", []),
)
Row = dict[str, Any]


def differing(a: Any, b: Any) -> int:
    return len(formats.differing(np.ravel(a), np.ravel(b)))


def same_bits() -> Iterator[Row]:
    for name in catalogue.NAMES:
        for fmt in FORMATS.values():
            program, memory = catalogue.program(name, fmt), CudaMemory(0, fmt)
            sweep, wrong = sweeps.plan(functions.lookup(name), fmt, "standard", None), 0
            for chunk in sweep.chunks:
                inputs = chunk.arrays(fmt)
                y = memory.get(gpu.run(program, *map(memory.put, inputs)))
                wrong += differing(y, arrays.emulate(program, *inputs))
            row = {"function": name, "dtype": fmt.name, "inputs": sweep.size, "differing": wrong}
            yield {**row, "ok": wrong == 0}


def array_kinds() -> Iterator[Row]:
    """CuPy and torch arrays, at odd offsets and strides, on a stream of their own."""
    import cupy
    import torch

    host = np.random.default_rng(0).normal(0, 3, (67, 131))
    views: dict[str, Callable[[Any], Any]] = {
        "whole": lambda x: x,
        "offset": lambda x: x.ravel()[1:],
        "strided": lambda x: x[::2, 3:67].T,
        "empty": lambda x: x[:0],
    }
    for dtype in ("float16", "float32", "float64"):
        x = host.astype(dtype)
        for layout, view in views.items():

            def both(array: Any, view: Callable[[Any], Any] = view) -> list[Any]:
                part = view(array)
                bias = array.ravel()[: part.shape[-1]]
                return [kernels.gelu(part), kernels.add_gelu(part, bias)]

            with cupy.cuda.Stream(non_blocking=True):
                found = [y.get() for y in both(cupy.asarray(x))]
            with torch.cuda.stream(torch.cuda.Stream()):
                found += [y.cpu().numpy() for y in both(torch.from_numpy(x).cuda())]
            wrong = sum(map(differing, found, both(x) * 2))
            yield {"dtype": dtype, "layout": layout, "differing": wrong, "ok": wrong == 0}

    x = torch.from_numpy(host).float().cuda().requires_grad_()
    kernels.gelu(x).sum().backward()
    wrong = differing(x.grad.cpu().numpy(), kernels.gelu_grad(host.astype("float32")))
    yield {"dtype": "float32", "layout": "autograd", "differing": wrong, "ok": wrong == 0}


def other_sources() -> Iterator[Row]:
    """Users' code on the GPU beside the emulator: it must give the same bits."""
    x = np.linspace(0.5, 4, 100_001, dtype=np.float32)
    function, fmt = functions.lookup("gelu"), FORMATS["float32"]
    for subject, flags in SOURCES:
        row: Row = {"subject": subject}
        specs = [registry.parse(subject, device, str(HERE)) for device in ("cuda", "cpu")]
        try:
            native, emulated = (
                registry.adapter(spec.kind).load(spec, function, fmt)
                for spec in registry.configured(specs, flags, None)
            )
        except UnsupportedError as error:  # an extra that this machine lacks
            yield {**row, "skipped": str(error), "ok": True}
            continue
        wrong, fidelity = (
            differing(native.from_host(x), emulated.from_host(x)),
            emulated.runtime.fidelity,
        )
        yield {
            **row,
            "fidelity": fidelity,
            "differing": wrong,
            "ok": (fidelity, wrong) == ("exact", 0),
        }


def probes() -> Iterator[Row]:
    """A sound kernel, and two broken ones that only the probes can tell from it."""
    source, function = (HERE / "mutation/kernels.cu").read_text(), functions.lookup("erf")
    changes = {
        None: ("", ""),
        "out_of_bounds": ("k < n", "k <= n"),
        "layout_dependent": (" && (size_t)y % 8 == 0", ""),
    }
    with TemporaryDirectory() as folder, executors.local() as executor:
        for kind, change in changes.items():
            (file := Path(folder, f"{kind}.cu")).write_text(source.replace(*change))
            case = Case(
                registry.parse(f"cuda:{file}:vectorised@cuda"), function, FORMATS["float16"]
            )
            (outcome,) = runner.run([case], executor)
            found = {probe.name: probe.kind for probe in outcome.probes if probe.kind}
            ok = outcome.subject.status == "ok" and {*found.values()} == {kind} - {None}
            yield {"expected": kind, "found": found, "reason": outcome.subject.reason, "ok": ok}


def audits() -> Iterator[Row]:
    """Our float32 kernels on every input, NVIDIA's functions beside the emulator's, and CuPy's."""
    ours = [name for name in catalogue.NAMES if functions.lookup(name).form.ordered]
    wanted = [("ulpwatch@cuda", name, "float32", "exhaustive") for name in ours]
    wanted += [
        (subject, name, dtype, "standard")
        for name in ("erf", "erfc", "erfinv", "tanh", "ndtr", "exp", "log", "rsqrt")
        for dtype in ("float32", "float64")
        for subject in ("cuda@cuda", "cuda@cpu")
    ]
    wanted += [
        ("cupy@cuda", name, "float32", "standard")
        for name in ("erf", "erfinv", "glu", "add_tanh", "exp")
    ]
    cases = [
        Case(registry.parse(subject), functions.lookup(name), FORMATS[dtype], sweep)
        for subject, name, dtype, sweep in wanted
    ]
    with executors.local() as executor:
        outcomes = runner.run(cases, executor)
    for names, outcome in zip(wanted, outcomes, strict=True):
        row: Row = dict(zip(("subject", "function", "dtype", "sweep"), names, strict=True))
        if outcome.subject.runtime is None or outcome.subject.status != "ok":
            yield {**row, "reason": outcome.subject.reason, "ok": False}
            continue
        total = tally.total(outcome.bins)
        misrounded, faults = int(total["misrounded"]), int(total["faults"]["count"].sum())
        yield {
            **row,
            "fidelity": outcome.subject.runtime.fidelity,
            "max_ulp": float(total["max_ulp"]),
            "misrounded": misrounded,
            "faults": faults,
            "ok": outcome.case.spec.kind != "ulpwatch" or misrounded == faults == 0,
        }


def seconds(work: Callable[[], object]) -> float:
    """The median of 15 timings by events. All are queued at once, so launching costs nothing."""
    import torch

    events = [torch.cuda.Event(enable_timing=True) for _ in range(19)]
    for event in events:
        work()
        event.record()
    torch.cuda.synchronize()
    laps = [start.elapsed_time(end) for start, end in pairwise(events[3:])]
    return float(np.median(laps)) / 1000


def throughput(name: str, fmt: Format) -> Row:
    """GB/s of the bytes that the function must read and write, on typical inputs."""
    import torch

    from ulpwatch.subjects.libraries import pytorch

    function, count = functions.lookup(name), BUFFER_BYTES * 8 // fmt.bits
    x = torch.randn(count, device="cuda")
    x = (x.erf() * 0.99 if name == "erfinv" else x).to(getattr(torch, fmt.name))
    inputs, y = [x.clone() for _ in function.arguments], torch.empty_like(x)
    gigabytes = BUFFER_BYTES * (len(inputs) + 1) / 1e9
    ours = gigabytes / seconds(partial(getattr(kernels, name), *inputs))
    copy = 2 * BUFFER_BYTES / 1e9 / seconds(partial(y.copy_, x))
    theirs = None
    if fmt.name in WIDE:
        operator = pytorch.TORCH.express(function, fmt)[0]
        if function.forward is not None:  # time the backward op, not the making of its ones
            form = "tanh" if "tanh" in name else "none"
            operator = partial(torch.ops.aten.gelu_backward, x, approximate=form)
        theirs = gigabytes / seconds(partial(operator, *inputs))
    fast_enough = fmt.bits not in (16, 32) or ours >= max(theirs or 0, SHARE_OF_COPY * copy)
    row = {"function": name, "dtype": fmt.name, "ours": ours, "torch": theirs, "copy": copy}
    return {**row, "ok": fast_enough}


def speeds() -> Iterator[Row]:
    return (throughput(name, fmt) for name in catalogue.NAMES for fmt in FORMATS.values())


def main() -> int:
    if not gpu.count():
        print("No GPU was found, so nothing was checked.", file=sys.stderr)
        return 2
    report: Row = {"device": gpu.name_of(0), "nvrtc": nvrtc.version()}
    print(report)
    failed = 0
    of_emulator = (cooperating_threads, fusion, approximate_instructions)
    for check in (same_bits, array_kinds, other_sources, probes, *of_emulator, speeds, audits):
        print(f"\n{check.__name__}")
        for row in check():
            print(" ".join(f"{key}={value}" for key, value in row.items()), flush=True)
            report.setdefault(check.__name__, []).append(row)
            RESULT.write_text(json.dumps(report, indent=1) + "\n")
            failed += not row["ok"]
    print(f"\n{failed} checks failed. The figures are in {RESULT}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
