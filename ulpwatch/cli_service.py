"""The commands of those who run the service: `serve`, `token` and `prune`."""

import secrets
from typing import Annotated

from typer import Context, Option

from ulpwatch.options import CaseTimeout, MemoryLimit, Scheduler, StoreDir, Timeout, Workers
from ulpwatch.reference.errors import UsageError


def serve(
    context: Context,
    host: Annotated[
        str | None, Option(help="Any but loopback needs a token. [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, Option(help="0 takes a free one. [default: 8000]")] = None,
    token: Annotated[
        str | None, Option(help="To read and write. $ULPWATCH_TOKEN keeps it out of `ps`.")
    ] = None,
    read_token: Annotated[str | None, Option(help="To read only.")] = None,
    allow_source: Annotated[
        bool, Option("--allow-source", help="Run the source that holders of the token upload.")
    ] = False,
    register: Annotated[
        list[str] | None, Option(metavar="NAME=SUBJECT", help="Offer this subject. Repeatable.")
    ] = None,
    max_queue: Annotated[int | None, Option(help="Waiting jobs. [default: 1000]")] = None,
    read_rate: Annotated[
        int | None, Option(help="A minute, for an address. [default: 120000]")
    ] = None,
    write_rate: Annotated[int | None, Option(help="The same for writes. [default: 1200]")] = None,
    first_audit: Annotated[
        bool, Option("--first-audit", help="If the store is empty, audit ulpwatch and torch.")
    ] = False,
    store: StoreDir = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    timeout: Timeout = None,
    case_timeout: CaseTimeout = None,
    memory_limit: MemoryLimit = None,
) -> None:
    """Serve the REST API and the pages."""
    from ulpwatch.service import server
    from ulpwatch.service.settings import ServiceSettings

    pairs = [each.partition("=") for each in register or []]
    if not all(subject for _, _, subject in pairs):
        raise UsageError("Register a subject as NAME=SUBJECT, such as ours=cuda:act.cu:gelu.")
    given = {k: v for k, v in context.params.items() if k in ServiceSettings.model_fields}
    given["allow_source"] = allow_source or None
    given["subjects"] = {name: subject for name, _, subject in pairs} or None
    server.serve(ServiceSettings.of(**given), first_audit)


def token() -> None:
    """Print a new token for the service."""
    print(secrets.token_hex(24))


def prune(
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, max=36500, help="Only runs older than this.")
    ] = None,
    keep: Annotated[int | None, Option(min=0, help="Spare this many of the newest.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List them, and delete nothing.")] = False,
    store: StoreDir = None,
) -> None:
    """Delete old runs."""
    from ulpwatch.engine.execution.settings import Settings
    from ulpwatch.engine.storage import pruning
    from ulpwatch.engine.storage import store as engine

    if (older_than is None and keep is None) or older_than != older_than:
        raise UsageError("Say which runs: --older-than DAYS, --keep N, or both.")
    opened = engine.Store(Settings.of(store=store).store)
    old = pruning.older(opened, older_than or 0, keep or 0)
    if not dry_run:
        pruning.delete(opened, old)
    done = "Would delete" if dry_run else "Deleted"
    print(*old, f"{done} {len(old):,} of the runs in {opened.root}.", sep="\n")
