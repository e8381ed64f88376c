"""The commands that judge and report: `gate`, `compare` and `report`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ulpwatch import options
from ulpwatch.options import COULD_NOT_JUDGE
from ulpwatch.reference.errors import UlpwatchError, file_errors

if TYPE_CHECKING:
    from ulpwatch.engine.gate.verdict import Verdict

Suite = Annotated[Path, Option(metavar="FILE", help="The cases.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Also write a pull-request comment.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained report.")]
_SUITE = Path("ulpwatch.toml")


def gate(
    suite: Suite = _SUITE,
    baseline: Annotated[
        Path | None,
        Option(metavar="FILE", help="[default: ulpwatch.baseline.json, beside the suite]"),
    ] = None,
    update: Annotated[bool, Option("--update", help="Write the baseline for this device.")] = False,
    device: options.Device = None,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    json: options.Json = False,
    server: Annotated[
        str | None, Option(metavar="URL", help="Publish the run there, with $ULPWATCH_TOKEN.")
    ] = None,
    label: options.LabelPairs = None,
    store: options.StoreDir = None,
    workers: options.Workers = None,
    timeout: options.Timeout = None,
) -> None:
    """Exit 1 if a case is worse than its baseline or a budget, and 2 if it cannot be judged."""
    from ulpwatch import terminal
    from ulpwatch.engine.execution.settings import Settings
    from ulpwatch.engine.gate import gating
    from ulpwatch.engine.gate.suite import load
    from ulpwatch.engine.gate.verdict import Verdict
    from ulpwatch.engine.model.job import checked_labels
    from ulpwatch.engine.storage import labels as origin
    from ulpwatch.reports import verdicts

    settings = Settings.of(store=store, workers=workers, timeout=timeout)
    labels = checked_labels(origin.describe(suite.parent) | options.labels_of(label))
    try:
        checks, baseline = load(suite, device), baseline or gating.beside(suite)
        with terminal.progress_bar() as progress:
            judge = gating.Gate(settings, labels, progress)
            done = (judge.update if update else judge.check)(checks, baseline)
    except UlpwatchError as error:  # the reports must say so too, or an old pass would stand
        done = gating.GateResult(Verdict(baseline=str(baseline or ""), problem=str(error)))

    verdict = done.verdict
    _emit(verdict, verdicts.headline(verdict, update), json, junit, markdown)
    if html:
        from ulpwatch.reports import offline

        _write(html, offline.gated(verdict, done.run, done.known))
    code = 0 if update and verdict.status == "fail" else verdict.exit_code
    if server and done.run:
        from ulpwatch.client import Client

        try:
            terminal.say(
                f"Published: {Client(server, settings.token).publish(done.run)}", stderr=True
            )
        except UlpwatchError as error:
            terminal.say(f"The run was not published. {error}", "red", stderr=True)
            code = code or COULD_NOT_JUDGE
    raise typer.Exit(code)


def compare(
    baseline: Annotated[str, Argument(help="The earlier run.")],
    run: Annotated[str, Argument(help="The run to judge.")],
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    json: options.Json = False,
    store: options.StoreDir = None,
) -> None:
    """Judge one stored run against another, with the gate's rules and exit statuses."""
    from ulpwatch.api import load_run
    from ulpwatch.engine.gate import compare
    from ulpwatch.reports import verdicts

    before, after = load_run(baseline, store), load_run(run, store)
    verdict = compare.runs(before, after)
    _emit(verdict, verdicts.headline(verdict), json, junit, markdown)
    if html:
        from ulpwatch.reports import offline

        _write(html, offline.report(after, before))
    raise typer.Exit(verdict.exit_code)


def report(
    run: Annotated[str, Argument(help="A stored run's id, or `latest`.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The HTML file.")],
    baseline: Annotated[
        str | None, Option(metavar="RUN", help="Also compare it with this run.")
    ] = None,
    store: options.StoreDir = None,
) -> None:
    """Write a run's pages as one file that works offline."""
    from ulpwatch.api import load_run
    from ulpwatch.reports import offline

    before = load_run(baseline, store) if baseline else None
    _write(output, offline.report(load_run(run, store), before))
    print(f"Wrote {output}.")


def _emit(
    verdict: "Verdict", headline: str, json: bool, junit: Path | None, markdown: Path | None
) -> None:
    from ulpwatch import terminal
    from ulpwatch.reports import ci

    if json:
        print(verdict.model_dump_json(indent=2))
    elif verdict.cases:
        terminal.show_verdict(verdict, headline)
    if not verdict.cases:
        terminal.say(f"Error: {verdict.problem}", stderr=True)
    if junit:
        _write(junit, ci.junit(verdict))
    if markdown:
        _write(markdown, ci.markdown(verdict, headline))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with file_errors(f"Cannot write {summary}"), Path(summary).open("ab") as file:
            file.write(ci.markdown(verdict, headline).encode(errors="replace"))


def _write(path: Path, text: str) -> None:
    from ulpwatch.reference import userfiles

    with userfiles.written_whole(path) as file:
        file.write(text.encode(errors="replace"))
