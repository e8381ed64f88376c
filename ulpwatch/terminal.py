"""What the CLI prints. Users' text is never read as markup or as a control sequence."""

import json
import math
import re
import shlex
import textwrap
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ulpwatch.engine import explain
from ulpwatch.engine.execution import processes, runner, worker
from ulpwatch.engine.execution.steps import Step
from ulpwatch.engine.explain import Explanation
from ulpwatch.engine.gate.verdict import Verdict
from ulpwatch.engine.model.case import Mismatch, SubjectStatus
from ulpwatch.engine.model.parts import Probe, show_call
from ulpwatch.engine.model.result import Result, RunDocument
from ulpwatch.reference.errors import NotInstalledError, UlpwatchError
from ulpwatch.reference.exact import Exact, chosen
from ulpwatch.reference.formats import Format, short_hex
from ulpwatch.reference.forms import Function
from ulpwatch.reports import figures, verdicts
from ulpwatch.subjects import registry

if TYPE_CHECKING:
    from ulpwatch.engine.storage.store import Run, Store

_MARGIN = 13
_PROGRESS_SECONDS = 5
_STYLES = dict.fromkeys(("error", "worse", "unjudged"), "red")
_STYLES |= {"warning": "yellow", "note": "", "better": "green"}


def _plain(text: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text), style)


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    Console(stderr=stderr).print(_plain(text, style), soft_wrap=True)


def _show(
    headers: list[str],
    rows: list[list[str]],
    numeric: range = range(0),
    spare: tuple[str, ...] = (),
) -> None:
    """A table that never cuts a figure short. A narrow terminal loses the `spare` columns first."""
    screen, unbounded = Console(), Console(width=10_000)
    for dropped in range(len(spare) + 1):
        kept = [k for k, header in enumerate(headers) if header not in spare[:dropped]]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for k in kept:
            table.add_column(headers[k], justify="right" if k in numeric else "left")
        for row in rows:
            table.add_row(*(_plain(row[k]) for k in kept if k < len(row)))
        if not screen.is_terminal or unbounded.measure(table).maximum <= screen.width:
            break
    unbounded.print(table)


@contextmanager
def progress_bar() -> Iterator[runner.Progress]:
    console = Console(stderr=True)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    case = TextColumn("{task.description}", markup=False)
    if not console.is_terminal:
        yield _progress_lines()
        return
    with Progress(*columns, case, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda share, text: bar.update(task, completed=share, description=_plain(text).plain)


def _progress_lines() -> runner.Progress:
    """A line now and then, for a log."""
    start = last = time.monotonic()

    def report(share: float, text: str) -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= _PROGRESS_SECONDS:
            last = now
            say(f"{share:4.0%} after {now - start:.0f} s: {text}", stderr=True)

    return report


def whereabouts(run: "Run") -> str:
    return f"Run {run.id} is stored in {run.folder.parent.parent}. Browse it: ulpwatch serve"


def show_run(run: RunDocument, footer: str) -> None:
    headers = ["function", "dtype", "inputs", "max ULP", "mean ULP", "scaled", "max abs"]
    headers += ["misrounded", "worst at"]
    spare = ("max abs", "scaled", "mean ULP", "inputs")
    for subject in dict.fromkeys(result.subject for result in run.results):
        results = [result for result in run.results if result.subject == subject]
        places = dict.fromkeys(figures.where(result) for result in results if result.fidelity)
        say(f"{subject} on {'; '.join(places)}" if places else subject, "bold")
        _show(headers, list(map(_row, results)), range(2, 9), spare)
        _show_remarks(results)
        for result in results:
            _show_details(result, whole=len(run.results) == 1)
        say()
    if any(result.max_ulp is not None and not result.exhaustive for result in run.results):
        say("\N{GREATER-THAN OR EQUAL TO} marks the maximum of a sample: a lower bound.", "dim")
    say(footer, "dim")


def _row(result: Result) -> list[str]:
    name = [result.function, result.key.dtypes]
    if result.status != "ok":
        return [*name, "", result.status]
    return [
        *name,
        f"{result.inputs:,}",
        figures.maximum(result) + (" !" if result.faults else "  "),
        figures.number(result.mean_ulp),
        figures.maximum(result, "max_scaled_ulp"),
        figures.maximum(result, "max_abs"),
        f"{result.misrounded:,}",
        figures.point(result.dtype, result.worst) if result.worst else "-",
    ]


def _show_remarks(results: list[Result]) -> None:
    """Print each remark once, however many of the subject's cases it is about."""
    cases: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for remark in _remarks(result):
            cases.setdefault(remark, []).append(f"{result.function} {result.key.dtypes}")
    for (text, style), names in cases.items():
        say(f"{'all' if len(names) == len(results) > 1 else ', '.join(names)}: {text}", style)


def _remarks(result: Result) -> Iterator[tuple[str, str]]:
    remarks = [
        *result.notes,
        *figures.calling(result),
        result.approximations and figures.assumptions(result),
        result.flags and f"Flags: {shlex.join(result.flags)}",
        result.range and f"Only inputs in {result.range} were judged.",
        result.budget and not result.exhaustive and figures.search(result),
        result.probes and f"Probes: {figures.probes(result)}",
    ]
    yield from ((str(text), "dim") for text in remarks if text)
    if result.reason:
        yield f"{result.status}. {result.reason}", "red" if result.status == "error" else "dim"


def _show_details(result: Result, whole: bool) -> None:
    """With `whole`, the tolerance is a snippet that runs as pasted, and else its last line."""
    advised = (
        result.tolerance
        and result.tolerance.margin == 1
        and result.tolerance.rtol + result.tolerance.atol
    )
    if not (result.faults or result.findings or result.misrounded or result.parity or advised):
        return
    say(f"\n{'! ' if result.faults else ''}{result.function} {result.key.dtypes}", "bold")
    for finding in result.findings:
        text = f"{finding.kind}. {figures.prose(finding)}"
        _item(finding.severity, text, _STYLES[finding.severity])
        if finding.command:
            say(f"{'':<{_MARGIN}}{finding.command}", "dim")
    for number, fault in enumerate(result.fault_ranges):
        text = f"{fault.fault}: {result.faults[fault.fault]:,}, {figures.extent(result, fault)}"
        _item("" if number else "faults", text)
    if result.parity:
        _item("parity", figures.parity(result), "red" if result.parity.status == "error" else "")
    if result.tolerance:
        _item("tolerance", figures.basis(result))
        snippet = result.tolerance.snippet if whole else None
        say(f"\n{snippet}" if snippet else f"{'':<{_MARGIN}}{result.tolerance.line}")
    for bounds, ranges in figures.within(result):
        _item(f"\N{LESS-THAN OR EQUAL TO} {bounds} ULP", ranges)


def _item(name: str, text: str, style: str = "") -> None:
    """Print text beside its name: wrapped on a terminal, and on one line in a log."""
    screen = Console()
    width = max(screen.width - _MARGIN, 20) if screen.is_terminal else len(text) + 1
    for number, line in enumerate(textwrap.wrap(text, width, break_on_hyphens=False)):
        say(f"  {'' if number else name:<{_MARGIN - 2}}{line}", style)


def show_verdict(verdict: Verdict, headline: str) -> None:
    for case in verdict.cases:
        style = _STYLES.get(case.status, "")
        say(f"{case.status:<9}{case.name}" + (f" on {case.place}" if case.device else ""), style)
        if case.reason:
            say(textwrap.indent(case.reason, " " * 9))
        if case.covered:
            say(textwrap.indent(case.covered, " " * 9), "dim")
        shown, more = verdicts.digest(case)
        if shown:
            rows = [[change.direction, *verdicts.cells(change)] for change in shown]
            _show(["", *verdicts.COLUMNS], rows, range(3, 5))
            lines = [more, *dict.fromkeys(each.remark for each in shown), *verdicts.advice(case)]
            say("".join(f"{line}\n" for line in lines if line))
    for line in verdict.environment:
        say(f"Changed: {line}")
    say(headline, "bold")


def show_explanations(function: Function, fmt: Format, explanations: list[Explanation]) -> None:
    out = function.output(fmt)

    def both(value: float, fmt: Format = out) -> str:
        return fmt.show(value) + (f"  ({short_hex(value)})" if math.isfinite(value) else "")

    def verdict(subject: SubjectStatus, y: float, truth: Exact) -> str:
        if subject.runtime is None:
            return f"{subject.status}: {subject.reason}"
        right = y.hex() == truth.rounded.hex()
        words = "correctly rounded" if right else "wrong zero" if y == truth.rounded else "wrong"
        error = "" if (ulp := truth.error(y)) is None else f"{figures.number(ulp)} ULP, "
        return f"{both(y)}  {error}{words}  [{subject.runtime.device}, {subject.runtime.fidelity}]"

    def probed(probe: Probe, found: Mismatch) -> str:
        if probe.verdict in ("differs", "unstable"):
            return f"{both(found.y)}  {probe.verdict}, {probe.detail}"
        return f"{probe.verdict}: {probe.detail}" if probe.detail else probe.verdict

    for point, truths, answers in explanations:
        to = f" to {out.name}" if function.out else ""
        say(f"{show_call(function.name, fmt.show_point(point))} in {fmt.name}{to}", "bold")
        lines = [(name, both(x, fmt)) for name, x in zip(function.arguments, point, strict=True)]
        if len(truths) > 1:
            lines.append(("kink", "Either of these values is right, and so is any between them."))
        for truth in truths:
            lines += [("true value", explain.decimal(truth)), ("rounded", both(truth.rounded))]
        if len(truths) == 1 and math.isfinite(truth.rounded):
            lines.append(("1 ULP", f"2^{truth.ulp_exponent}"))
        for outcome, y in answers:
            truth = chosen(truths, out, y)
            lines.append((outcome.case.spec.typed, verdict(outcome.subject, y, truth)))
            lines += [(f"  {p.name}", probed(p, found)) for p, found in outcome.probes.items()]
        width = max(len(name) for name, _ in lines)
        for name, text in lines:
            say(f"  {name:<{width}}  {text}")


def show_runs(store: "Store", limit: int, as_json: bool) -> None:
    heads, damaged = store.heads(limit)
    for complaint in damaged:
        say(complaint, "red", stderr=True)
    if as_json:
        print(json.dumps([head.model_dump() for head in heads], indent=2))
    elif not heads:
        say(f"No runs in {store.root} yet. Make one: ulpwatch audit ulpwatch torch")
    else:
        rows = [
            [
                head.id,
                ", ".join(head.job["subjects"]),
                ", ".join(head.job["functions"]),
                head.job["sweep"],
                ", ".join(f"{count} {status}" for status, count in head.statuses.items()),
                " ".join(f"{key}={value}" for key, value in head.labels.items()),
            ]
            for head in heads
        ]
        _show(["run (UTC)", "subjects", "functions", "sweep", "cases", "labels"], rows)


def show_subjects() -> None:
    with closing(processes.ProcessPair(processes.Limits())) as pair:
        for name, kind in registry.KINDS.items():
            say(f"{registry.spelling(name)}: {kind.summary}", "bold")
            try:
                say(f"    ready: {pair.take(Step(None, worker.describe, (name,)))}")
            except UlpwatchError as error:
                how = "" if isinstance(error, NotInstalledError) else f" It needs: {kind.install}"
                say(f"    missing. {error}{how}", "yellow")
