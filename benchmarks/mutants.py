"""Gates generated mutants of six CUDA and Triton kernels, and checks each verdict by brute force.

The gate must fail each mutant that is worse, and pass each that is equivalent or better. One that
is better on the whole but worse at some inputs may go either way. Exits 1 if a verdict is wrong.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import brute_force
from brute_force import Specimen

SOURCES = Path(__file__).with_name("mutation")
SPECIMENS = (
    Specimen("kernels.cu", "one_to_a_thread", "gelu", "bfloat16", 256),
    Specimen("kernels.cu", "grid_stride", "sigmoid", "float16", 256, grids=(1, 12)),
    Specimen("kernels.cu", "vectorised", "erf", "float16", 1024),
    Specimen("kernels.cu", "tiled", "tanh", "float32", 512, range=(0.125, 0.25)),
    Specimen("kernels.py", "masked", "gelu_tanh", "bfloat16", 1024),
    Specimen("kernels.py", "branching", "softplus", "float16", 1024),
)
_CHANGES = {  # a pattern, and what may take its place
    r" \+ ": (" - ", " * "),
    r" - ": (" + ", " * "),
    r" \* ": (" + ", " / "),
    r" / ": (" * ", " - "),
    r"(?<=[( ])-(?=\w)": ("",),
    r" < ": (" <= ", " > ", " != "),
    r" <= ": (" < ", " >= "),
    r" > ": (" >= ", " < "),
    r" >= ": (" > ", " == "),
    r" == ": (" != ", " <= "),
    r" && ": (" || ", " & "),
    r"(?<=\]) = ": (" += ", " *= "),
    r"(?<![\w.])\d+\.\d+f?": (
        r"(\g<0> * 1.01f)",
        r"(\g<0> * 1.0001f)",
        r"(\g<0> + 1e-30f)",
        r"(-\g<0>)",
    ),
    r"(?<![\w.])\d+(?![\w.])": (r"(\g<0> + 1)", r"(\g<0> - 1)", r"(\g<0> * 2)"),
    r"\bn\b": ("(n + 1)", "(n - 1)", "((n + 7) & ~7)"),
    r"\[(\w)\]": (r"[\1 + 1]", r"[\1 ^ 1]", "[0]"),
    r"blockIdx": ("threadIdx", "gridDim"),
    r"threadIdx": ("blockIdx",),
    r"blockDim": ("gridDim",),
    r" \* blockDim\.x": ("",),
    r"i < n(?=\))|k < n|i \+ 4 <= n|\(size_t\)\w % 8 == 0": ("true",),
    r"if \(i >= n\) return;|, mask=(?:at < n|inside)": ("",),
}
_PATIENCE = 40  # seconds for the brute force, after which a mutant is taken to hang


class Mutant(NamedTuple):
    specimen: Specimen
    text: str
    line: str


def mutants(specimen: Specimen) -> Iterator[Mutant]:
    text = (SOURCES / specimen.file).read_text()
    body = re.search(rf"{specimen.name}\(.*\n((?: .*\n)+)", text)
    assert body is not None
    for pattern, replacements in _CHANGES.items():
        for found in re.compile(pattern).finditer(text, *body.span(1)):
            for each in replacements:
                new = found.expand(
                    each.replace("f)", ")") if specimen.file.endswith(".py") else each
                )
                changed = text[: found.start()] + new + text[found.end() :]
                line = changed.splitlines()[text.count("\n", 0, found.start())]
                yield Mutant(specimen, changed, line.strip())


def _answer(pipe: Any, specimen: Specimen, path: Path) -> None:
    pipe.send(brute_force.judge(specimen, SOURCES / specimen.file, path))


def truth(specimen: Specimen, path: Path) -> str:
    """The brute force's answer, from a process of its own. A crash or a hang is `worse`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["brute_force"])
    ours, theirs = context.Pipe()
    (process := context.Process(target=_answer, args=(theirs, specimen, path))).start()
    process.join(_PATIENCE)
    process.kill()
    return ours.recv() if ours.poll() else "worse"


def gate(folder: Path, cases: dict[str, tuple[Specimen, Path]], *options: str) -> dict[str, str]:
    tables = ['device = "cpu"']
    for name, (each, path) in cases.items():
        subject = f"{'cuda' if path.suffix == '.cu' else 'triton'}:{path}:{each.name}"
        keys = {"name": name, "subject": subject, "function": each.function, "dtype": each.dtype}
        given = keys | ({"range": each.range} if each.range else {})
        tables += ["[[case]]", *(f"{key} = {json.dumps(value)}" for key, value in given.items())]
    (folder / "ulpwatch.toml").write_text("\n".join(tables))
    command = [sys.executable, "-m", "ulpwatch", "gate", "--json", "--timeout=5", *options]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False)
    return {case["subject"]: case["status"] for case in json.loads(done.stdout)["cases"]}


def run(chosen: list[Mutant], folder: Path) -> Iterator[tuple[Mutant, str, str]]:
    """Each mutant that compiles, with what is true of it and the gate's verdict."""
    paths = [folder / f"m{k}{Path(each.specimen.file).suffix}" for k, each in enumerate(chosen)]
    for path, each in zip(paths, chosen, strict=True):
        path.write_text(each.text)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        truths = list(pool.map(truth, (each.specimen for each in chosen), paths))
    valid = {
        str(k): (chosen[k].specimen, paths[k]) for k, true in enumerate(truths) if true != "invalid"
    }
    gate(folder, {each.name: (each, SOURCES / each.file) for each, _ in valid.values()}, "--update")
    file = folder / "ulpwatch.baseline.json"
    document = json.loads(file.read_text())
    known = {entry["subject"]: entry for entry in document["cases"]}
    document["cases"] = [known[each.name] | {"subject": name} for name, (each, _) in valid.items()]
    file.write_text(json.dumps(document))
    return ((chosen[int(k)], truths[int(k)], status) for k, status in gate(folder, valid).items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="take only this many of each kernel's mutants")
    parser.add_argument("--seed", type=int, default=0)
    given, chosen = parser.parse_args(), list[Mutant]()
    for specimen in SPECIMENS:
        every = list(mutants(specimen))
        chosen += random.Random(given.seed).sample(every, given.sample) if given.sample else every
    counts, wrong = Counter[tuple[str, str]](), 0
    with TemporaryDirectory() as folder:
        for mutant, true, status in run(chosen, Path(folder)):
            counts[true, status] += 1
            if true != "mixed" and (true == "worse") != (status in ("worse", "unjudged")):
                print(f"WRONG: {mutant.specimen.name} is {true}, gated as {status}: {mutant.line}")
                wrong += 1
    for (true, status), count in sorted(counts.items()):
        print(f"{count:5} {true}, and gated as {status}")
    print(f"{counts.total()} mutants, {wrong} wrong verdicts")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
