"""The command line. Each command imports what it needs, so that `--help` is instant."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ulpwatch.reference.errors import UlpwatchError, UsageError

COULD_NOT_JUDGE = 2
_EXPLAIN_OPTIONS = (
    "--subject",
    "--flag",
    "--include",
    "--define",
    "--signature",
    "--device",
    "--probes",
    "--probe-large",
    "--timeout",
)

app = typer.Typer(
    help="How wrong is a kernel, and where? ULP error against mpmath.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Store = Annotated[
    Path | None, Option(metavar="DIR", help="The store. [default: $ULPWATCH_STORE or .ulpwatch]")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, not a table.")]
Device = Annotated[
    str | None, Option(help="cpu or cuda[:N]. [default: the GPU where there is one]")
]
Workers = Annotated[int | None, Option(help="Worker processes. [default: one for each core]")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Limit on one call of a subject. [default: 60]")
]
Range = Annotated[str | None, Option("--range", metavar="LO:HI", help="Only inputs from LO to HI.")]
Flags = Annotated[
    list[str] | None, Option("--flag", help="For the compiler: --flag=--use_fast_math. Repeatable.")
]
Includes = Annotated[
    list[str] | None, Option("--include", "-I", metavar="DIR", help="Headers' folder. Repeatable.")
]
Defines = Annotated[
    list[str] | None, Option("--define", "-D", metavar="NAME=VALUE", help="Repeatable.")
]
Signature = Annotated[
    str | None,
    Option(help="What each parameter is, such as n,y,x: x, x2, y, xy, n, null or a number."),
]
ProbeLarge = Annotated[
    bool, Option("--probe-large", help="Also probe past 65,535 workgroups and 2^31 elements.")
]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ulpwatch {version('ulpwatch')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def audit(
    subjects: Annotated[
        list[str] | None,
        Argument(metavar="SUBJECT...", help="torch, cuda:FILE:NAME, ... See `ulpwatch subjects`."),
    ] = None,
    function: Annotated[
        list[str] | None,
        Option(
            "--function",
            "-f",
            help="A name or FILE.py:NAME. Repeatable. [default: gelu, erf, erfinv]",
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        Option("--dtype", "-d", help="Repeatable. [default: float16, bfloat16, float32, float64]"),
    ] = None,
    sweep: Annotated[
        str | None, Option(help="standard, exhaustive or search. [default: standard]")
    ] = None,
    range_: Range = None,
    budget: Annotated[
        str | None, Option(metavar="INPUTS", help="For a search, such as 1e9. [default: 33554432]")
    ] = None,
    seed: Annotated[int | None, Option(help="For a search. [default: 0]")] = None,
    against: Annotated[
        str | None, Option(metavar="SUBJECT", help="Compare each subject with it, bit for bit.")
    ] = None,
    probe_large: ProbeLarge = False,
    inputs: Annotated[
        str | None, Option(metavar="FILE", help="Your own inputs: NPY, NPZ, CSV or Parquet.")
    ] = None,
    flag: Flags = None,
    include: Includes = None,
    define: Defines = None,
    signature: Signature = None,
    suite: Annotated[
        Path | None, Option(metavar="FILE", help="Take the cases from this TOML file.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="K=V", help="Stored with the run. Repeatable.")
    ] = None,
    device: Device = None,
    json: Json = False,
    store: Store = None,
    workers: Workers = None,
    timeout: Timeout = None,
) -> None:
    """Measure subjects over a sweep of inputs, and store the run."""
    from ulpwatch import terminal
    from ulpwatch.engine import audit as engine
    from ulpwatch.engine.models import LocalJob
    from ulpwatch.engine.settings import Settings
    from ulpwatch.engine.suite import load

    cases = {
        "subjects": subjects or None,
        "functions": _split(function),
        "dtypes": _split(dtype),
        "sweep": sweep,
        "range": range_,
        "budget": budget,
        "seed": seed,
        "against": against,
        "probe_large": probe_large or None,
        "inputs": inputs,
        "flags": _flags(flag, include, define) or None,
        "signature": signature,
    }
    if any(value is not None for value in cases.values()) if suite else not subjects:
        raise UsageError("Name subjects, as in `ulpwatch audit torch`, or else a --suite alone.")
    labels = dict(map(_label, label or []))
    settings = Settings.of(store=store, workers=workers, timeout=timeout)
    with terminal.progress_bar() as progress:
        if suite:
            run = engine.perform_suite(load(suite, device, labels), settings, progress)
        else:
            job = LocalJob.of(**cases, device=device, labels=labels)
            run = engine.perform(job, settings, progress)
    if json:
        print(run.document.model_dump_json(indent=2))
    else:
        terminal.show_run(run)
    if not run.document.complete:
        raise typer.Exit(COULD_NOT_JUDGE)


# Unknown options pass as arguments, so that a negative number needs no `--` before it.
@app.command(context_settings={"ignore_unknown_options": True})
def explain(
    function: str,
    dtype: str,
    inputs: Annotated[
        list[str], Argument(metavar="X...", help="Decimal or hex floats; X,X2 for two inputs.")
    ],
    subject: Annotated[
        list[str] | None, Option(help="Also show this subject's output. Repeatable.")
    ] = None,
    probes: Annotated[
        bool, Option("--probes", help="Also pass it alone, at other lengths, strided, ...")
    ] = False,
    probe_large: ProbeLarge = False,
    flag: Flags = None,
    include: Includes = None,
    define: Defines = None,
    signature: Signature = None,
    device: Device = None,
    timeout: Timeout = None,
) -> None:
    """Show single inputs: the true value, and each subject's output and error."""
    from ulpwatch import terminal
    from ulpwatch.engine import explain as engine
    from ulpwatch.engine.probes import LARGE, USUAL
    from ulpwatch.engine.settings import Settings
    from ulpwatch.reference import custom, formats
    from ulpwatch.reference.errors import unknown
    from ulpwatch.subjects import registry

    if stray := next((text for text in inputs if text.startswith("--")), None):
        raise unknown("option", stray, _EXPLAIN_OPTIONS)
    definition, fmt = custom.lookup(function), formats.lookup(dtype)
    points = [engine.parse_point(definition, fmt, text) for text in inputs]
    specs = [registry.parse(typed, device) for typed in subject or []]
    specs = registry.configured(specs, _flags(flag, include, define), signature)
    probed, limit = USUAL * probes + LARGE * probe_large, Settings.of(timeout=timeout).timeout
    found = engine.explain(definition, fmt, points, specs, limit, probed)
    terminal.show_explanations(definition.name, fmt, found)
    if any(answer.status == "error" for point in found for answer in point.answers):
        raise typer.Exit(COULD_NOT_JUDGE)


@app.command()
def export(
    function: Annotated[str, Option("--function", "-f")],
    dtype: Annotated[str, Option("--dtype", "-d")],
    output: Annotated[Path, Option("--output", "-o", help="A new NPY, NPZ, CSV or Parquet file.")],
    sweep: Annotated[str, Option(help="standard or exhaustive.")] = "standard",
    range_: Range = None,
) -> None:
    """Write a sweep's inputs, to run them on another device and audit the record."""
    from ulpwatch.engine import replay, sweeps
    from ulpwatch.reference import custom, formats

    definition, fmt = custom.lookup(function), formats.lookup(dtype)
    count = replay.export(output, definition, fmt, sweeps.lookup(sweep), sweeps.parse_range(range_))
    print(f"Wrote {count:,} inputs to {output}. Save them with their outputs, as y, and run:")
    print(f"ulpwatch audit file:FILE -f {shlex.quote(definition.name)} -d {fmt.name}")


@app.command()
def runs(
    run: Annotated[str | None, Argument(help="Show this run's results again.")] = None,
    limit: Annotated[int, Option(min=1, help="How many of the newest runs to list.")] = 50,
    json: Json = False,
    store: Store = None,
) -> None:
    """List the stored runs, or show one."""
    from ulpwatch import terminal
    from ulpwatch.engine import store as engine
    from ulpwatch.engine.settings import Settings

    opened = engine.Store(Settings.of(store=store).store)
    if run is None:
        terminal.show_runs(opened, limit, json)
    elif json:
        print(opened.load(run).document.model_dump_json(indent=2))
    else:
        terminal.show_run(opened.load(run))


@app.command()
def subjects() -> None:
    """List what can run here, and how to install the rest."""
    from ulpwatch import terminal

    terminal.show_subjects()


@app.command()
def headers() -> None:
    """Print the folder of our CUDA headers, for a compiler's -I option."""
    from ulpwatch.kernels.program import INCLUDE

    print(INCLUDE.resolve())


@app.command()
def serve(
    host: Annotated[str | None, Option(help="A loopback address. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="0 takes a free one. [default: 8000]")] = None,
    first_audit: Annotated[
        bool, Option("--first-audit", help="If the store is empty, audit ulpwatch and torch.")
    ] = False,
    store: Store = None,
    workers: Workers = None,
    timeout: Timeout = None,
) -> None:
    """Serve the REST API and the pages."""
    from ulpwatch.engine.settings import Settings
    from ulpwatch.service import server

    settings = Settings.of(host=host, port=port, store=store, workers=workers, timeout=timeout)
    server.serve(settings, first_audit)


def _split(names: list[str] | None) -> list[str] | None:
    return [name for given in names for name in given.split(",")] if names else None


def _flags(
    flags: list[str] | None, folders: list[str] | None, macros: list[str] | None
) -> list[str]:
    return [
        *(flags or []),
        *(f"-I{each}" for each in folders or []),
        *(f"-D{each}" for each in macros or []),
    ]


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError(f"A label is KEY=VALUE, such as commit=1a2b3c, not {text[:80]!r}.")
    return key, value


def main() -> None:
    try:
        app(prog_name="ulpwatch")
    except UlpwatchError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(COULD_NOT_JUDGE)
