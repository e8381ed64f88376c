"""The command line. Each command imports what it needs, so that `--help` is instant."""

import io
import re
import shlex
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ulpwatch import cli_files, cli_gate, cli_service, options
from ulpwatch.options import COULD_NOT_JUDGE
from ulpwatch.reference.errors import UlpwatchError, UsageError

_CONTROL = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]"


app = typer.Typer(
    help="How wrong is a kernel, and where? ULP error against mpmath.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
            help=(
                "A name from `ulpwatch functions`, or FILE.py:NAME. Repeatable. [default: gelu, "
                "erf, erfinv]"
            ),
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        Option("--dtype", "-d", help="Repeatable. [default: float16, bfloat16, float32, float64]"),
    ] = None,
    out_dtype: options.OutDtype = None,
    sweep: Annotated[
        str | None, Option(help="standard, exhaustive or search. [default: standard]")
    ] = None,
    range_: options.Range = None,
    budget: Annotated[
        str | None, Option(metavar="INPUTS", help="For a search, such as 1e9. [default: 33554432]")
    ] = None,
    seed: Annotated[int | None, Option(help="For a search. [default: 0]")] = None,
    against: Annotated[
        str | None, Option(metavar="SUBJECT", help="Compare each subject with it, bit for bit.")
    ] = None,
    probe_large: options.ProbeLarge = False,
    inputs: Annotated[
        str | None, Option(metavar="FILE", help="Your own inputs: NPY, NPZ, CSV or Parquet.")
    ] = None,
    flag: options.Flags = None,
    include: options.Includes = None,
    define: options.Defines = None,
    signature: options.Signature = None,
    grid: options.Grid = None,
    block: options.Threads = None,
    multiple: options.Multiple = None,
    aligned: options.Aligned = None,
    setup: options.Setup = None,
    compile_commands: options.CompileCommands = None,
    suite: Annotated[
        Path | None, Option(metavar="FILE", help="Take the cases from this TOML file.")
    ] = None,
    label: options.LabelPairs = None,
    device: options.Device = None,
    json: options.Json = False,
    store: options.StoreDir = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="Run it there, with $ULPWATCH_TOKEN.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    case_timeout: options.CaseTimeout = None,
    memory_limit: options.MemoryLimit = None,
) -> None:
    """Measure subjects over a sweep of inputs, and store the run."""
    from ulpwatch import terminal
    from ulpwatch.engine import audit as engine
    from ulpwatch.engine.execution.settings import Settings
    from ulpwatch.engine.gate.suite import load
    from ulpwatch.engine.model.job import LocalJob, checked_labels

    cases = {
        "subjects": subjects or None,
        "functions": options.split(function),
        "dtypes": options.split(dtype),
        "out_dtype": out_dtype,
        "sweep": sweep,
        "range": range_,
        "budget": budget,
        "seed": seed,
        "against": against,
        "probe_large": probe_large or None,
        "inputs": inputs,
        "flags": options.compiler_flags(flag, include, define) or None,
        "signature": signature,
        "grid": grid,
        "block": block,
        "multiple": multiple,
        "aligned": aligned,
        "setup": setup,
        "compile_commands": compile_commands,
    }
    if any(value is not None for value in cases.values()) if suite else not subjects:
        raise UsageError("Name subjects, as in `ulpwatch audit torch`, or else a --suite alone.")
    labels = checked_labels(options.labels_of(label))
    local = {"store": store, "workers": workers, "scheduler": scheduler, "timeout": timeout}
    local |= {"case_timeout": case_timeout, "memory_limit": memory_limit}
    if server and (suite or any(value is not None for value in local.values())):
        raise UsageError("--server takes no --suite, and has its own store, workers and limits.")
    settings = Settings.of(**local)
    job = None if suite else LocalJob.of(**cases, device=device, labels=labels)
    with terminal.progress_bar() as progress:
        if server and job:
            from ulpwatch.client import Client, submission

            client = Client(server, settings.token)
            document = client.audit(submission(job), progress)
            footer = f"Run {document.id} is at {client.page(document.id)}"
        else:
            if job:
                run = engine.perform(job, settings, progress)
            elif suite:
                listed = [check.case for check in load(suite, device)]
                run = engine.perform_cases(listed, labels, settings, progress)
            document, footer = run.document, terminal.whereabouts(run)
    if json:
        print(document.model_dump_json(indent=2))
    else:
        terminal.show_run(document, footer)
    if not document.complete:
        raise typer.Exit(COULD_NOT_JUDGE)


# Unknown options pass as arguments, so that a negative number needs no `--` before it.
@app.command(context_settings={"ignore_unknown_options": True})
def explain(
    context: typer.Context,
    function: str,
    dtype: str,
    inputs: Annotated[
        list[str],
        Argument(metavar="X...", help="Decimal or hex floats; X,X2 or X,X2,X3 for more inputs."),
    ],
    subject: Annotated[
        list[str] | None, Option(help="Also show this subject's output. Repeatable.")
    ] = None,
    out_dtype: options.OutDtype = None,
    probes: Annotated[
        bool, Option("--probes", help="Also pass it alone, at other lengths, strided, ...")
    ] = False,
    probe_large: options.ProbeLarge = False,
    flag: options.Flags = None,
    include: options.Includes = None,
    define: options.Defines = None,
    signature: options.Signature = None,
    grid: options.Grid = None,
    block: options.Threads = None,
    multiple: options.Multiple = None,
    aligned: options.Aligned = None,
    setup: options.Setup = None,
    compile_commands: options.CompileCommands = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
) -> None:
    """Show single inputs: the true value, and each subject's output and error."""
    from ulpwatch import terminal
    from ulpwatch.engine import explain as engine
    from ulpwatch.engine.execution.settings import Settings
    from ulpwatch.engine.probing.probe_calls import LARGE, USUAL
    from ulpwatch.reference import formats
    from ulpwatch.reference.errors import unknown
    from ulpwatch.reference.functions import custom
    from ulpwatch.subjects import registry

    if stray := next((text for text in inputs if text.startswith("--")), None):
        known = (name for each in context.command.params for name in each.opts)
        raise unknown("option", stray, (name for name in known if name.startswith("--")))
    fmt = formats.lookup(dtype)
    definition = custom.lookup(function).writing(formats.optional(out_dtype), fmt)
    points = [definition.parse(fmt, text) for text in inputs]
    specs = [registry.parse(typed, device) for typed in subject or []]
    flags = options.compiler_flags(flag, include, define)
    declared = {"grid": grid, "block": block, "multiple": multiple, "aligned": aligned}
    specs = registry.configured(specs, flags, signature, compile_commands, setup=setup, **declared)
    probed = (USUAL if probes else ()) + (LARGE if probe_large else ())
    limit = Settings.of(timeout=timeout).timeout
    found = engine.explain(definition, fmt, points, specs, limit, probed)
    terminal.show_explanations(definition, fmt, found)
    if any(answer.outcome.subject.status == "error" for point in found for answer in point.answers):
        raise typer.Exit(COULD_NOT_JUDGE)


@app.command()
def export(
    function: Annotated[str, Option("--function", "-f")],
    dtype: Annotated[str, Option("--dtype", "-d")],
    output: Annotated[Path, Option("--output", "-o", help="A new NPY, NPZ, CSV or Parquet file.")],
    out_dtype: options.OutDtype = None,
    sweep: Annotated[str, Option(help="standard or exhaustive.")] = "standard",
    range_: options.Range = None,
) -> None:
    """Write a sweep's inputs, to run them on another device and audit the record."""
    from ulpwatch.engine.inputs import from_files
    from ulpwatch.engine.model.ranges import parse_range, sweep_named
    from ulpwatch.reference import formats
    from ulpwatch.reference.functions import custom

    fmt = formats.lookup(dtype)
    definition = custom.lookup(function).writing(formats.optional(out_dtype), fmt)
    count = from_files.export(output, definition, fmt, sweep_named(sweep), parse_range(range_))
    print(f"Wrote {count:,} inputs to {output}. Save them with their outputs, as y, and run:")
    out = f" --out-dtype {definition.out.name}" if definition.out else ""
    print(f"ulpwatch audit file:FILE -f {shlex.quote(definition.name)} -d {fmt.name}{out}")


@app.command()
def runs(
    run: Annotated[str | None, Argument(help="Show this run's results again.")] = None,
    limit: Annotated[int, Option(min=1, help="How many of the newest runs to list.")] = 50,
    json: options.Json = False,
    store: options.StoreDir = None,
) -> None:
    """List the stored runs, or show one."""
    from ulpwatch import terminal
    from ulpwatch.engine.execution.settings import Settings
    from ulpwatch.engine.storage import store as engine

    opened = engine.Store(Settings.of(store=store).store)
    if run is None:
        terminal.show_runs(opened, limit, json)
    elif json:
        print(opened.load(run).document.model_dump_json(indent=2))
    else:
        stored = opened.load(run)
        terminal.show_run(stored.document, terminal.whereabouts(stored))


@app.command()
def functions(json: options.Json = False) -> None:
    """List the built-in functions, their parameters and their forms."""
    from ulpwatch import listing

    listing.show_functions(json)


@app.command()
def headers() -> None:
    """Print the folder of our CUDA headers, for a compiler's -I option."""
    from ulpwatch.kernels.program import INCLUDE

    print(INCLUDE.resolve())


_ELSEWHERE: list[Callable[..., None]] = [cli_files.subjects, cli_files.init, cli_gate.gate]
_ELSEWHERE += [cli_gate.compare, cli_gate.report]
_ELSEWHERE += [cli_service.serve, cli_service.token, cli_service.prune]
for command in _ELSEWHERE:
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="ulpwatch")
    except UlpwatchError as error:
        print(f"Error: {re.sub(_CONTROL, '?', str(error))}", file=sys.stderr)
        sys.exit(COULD_NOT_JUDGE)
    except Exception:  # our own fault. Python's exit status 1 would say that accuracy got worse.
        traceback.print_exc()
        sys.exit(COULD_NOT_JUDGE)
