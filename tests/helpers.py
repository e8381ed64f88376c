import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ulpwatch.engine.execution import worker
from ulpwatch.engine.execution.case_run import CaseRun
from ulpwatch.engine.judging.builder import TallyBuilder
from ulpwatch.engine.model import tally
from ulpwatch.engine.model.case import Case
from ulpwatch.engine.storage import results
from ulpwatch.reference import formats, forms, functions, regions
from ulpwatch.reference.formats import widen
from ulpwatch.reference.functions import custom
from ulpwatch.subjects import registry

DATA = Path(__file__).with_name("data")
ROOT = DATA.parents[1]


ONE_INPUT = [each.name for each in functions.every(forms.PLAIN, forms.GRADIENT)]
TYPICAL = ["gelu", "gelu_grad", "erf", "erfinv", "softplus", "hardswish", "relu2", "log", "rsqrt"]
"""Between them, these have every kind of piece that a table has."""


def quick_or_slow(names):
    """Parameters of which `make test` runs the typical ones, and `make test-slow` the rest."""
    return [
        name if name in TYPICAL else pytest.param(name, marks=pytest.mark.slow) for name in names
    ]


def vectors(name):
    """A file's columns as float64 arrays, by function and dtype."""
    groups = defaultdict(lambda: defaultdict(list))
    with (DATA / name).open() as file:
        for row in csv.DictReader(file):
            columns = groups[row.pop("function"), row.pop("dtype")]
            for key, text in row.items():
                columns[key].append(float.fromhex(text) if "0x" in text else float(text or "nan"))
    return {key: {k: np.array(v) for k, v in columns.items()} for key, columns in groups.items()}


def spelt(values):
    """Hex floats, which compare by their bits with all NaNs equal."""
    return [value.hex() for value in widen(np.asarray(values)).ravel().tolist()]


def every_value(fmt):
    return np.arange(2**fmt.bits).astype(f"uint{fmt.bits}").view(fmt.dtype)


def judged(function, fmt, chunks, subject):
    """A tally by bin, made in this process as the runner makes it in its workers."""
    bins, last = tally.empty(len(regions.layout(fmt))), None
    for chunk in chunks:
        builder = TallyBuilder(function, fmt)
        for batch in chunk.split(chunk.BATCH):
            with np.errstate(all="ignore"):
                y = subject(*batch.arrays(fmt))
            builder.add(batch, y)
        part = builder.part()
        tally.absorb(bins, part, function, last)
        last = part.last
    return bins


def audited(subject, function, dtype, out_dtype=None, declared=None, **options):
    """A case's result, with its steps taken in this process. It saves starting a worker.

    `declared` has fields for its Spec.
    """
    spec = (
        registry.of_callable(subject, None, "cpu")
        if callable(subject)
        else registry.parse(subject, "cpu")
    )
    spec, fmt = replace(spec, **declared or {}), formats.lookup(dtype)
    function = custom.lookup(function).writing(formats.optional(out_dtype), fmt)
    run = CaseRun(Case(spec, function, fmt, **options))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pulse").write_bytes(worker.HEARTBEAT.pack(0, 0))
        worker.supervise(Path(folder, "pulse"))

        def take(step, *more):
            if step.peer:
                return take(step.peer, Path(folder, "y")), take(
                    step._replace(peer=None), Path(folder, "y")
                )
            return step.code(*step.arguments, *more)

        for steps in run.sweep():
            value = None
            with suppress(StopIteration):
                while step := steps.send(value):
                    value = take(step)
    return results.result(run.outcome)


def copied(run, store, day, **labels):
    """Store a run again, as if it was made on that day of January 2020."""
    run_id, store = f"202001{day:02}-000000-{run.id[-8:]}", Path(store)
    draft = shutil.copytree(run.folder, store / run_id)
    manifest = json.loads((draft / "manifest.json").read_text())
    manifest |= {"id": run_id, "created": f"2020-01-{day:02}T00:00:00+00:00", "labels": labels}
    (draft / "manifest.json").write_text(json.dumps(manifest))
    (store / "runs").mkdir(exist_ok=True)
    draft.rename(store / "runs" / run_id)
    return run_id


def fault_counts(row):
    counts = zip(tally.FAULTS, row["faults"]["count"].tolist(), strict=True)
    return {name: count for name, count in counts if count}


def cli(*arguments, **options):
    command = [sys.executable, "-m", "ulpwatch", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    done.stderr = re.sub(
        r"(?m)^ *\d+% after .*\n", "", done.stderr
    )  # a slow machine shows progress
    return done


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)
