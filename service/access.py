"""Who may use the service, and what they may ask it to run.

It has no accounts, so it listens on loopback only, and a web page from elsewhere cannot drive it.
"""

import ipaddress
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from ulpwatch.engine.models import Job
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import registry

MOST_BODY_BYTES = 2**18


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_subjects(job: Job) -> None:
    """Naming a file or a module would let any client run code on the server."""
    for subject in (*job.subjects, *filter(None, [job.against])):
        if ":" in subject.partition("@")[0] or not registry.parse(subject).built_in:
            names = ", ".join(kind for kind in registry.KINDS if not kind.endswith(":"))
            raise UsageError(
                f"The service runs built-in subjects only ({names}), not {subject[:80]!r}. "
                "Audit your own code with `ulpwatch audit`; its runs appear here too."
            )


async def same_machine_only(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Host stops DNS rebinding, and Origin stops another site's scripts and forms."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if not is_loopback(name):
        return JSONResponse({"detail": "The Host must be localhost or a loopback address."}, 403)
    if origin is not None and origin.partition("://")[2] != host:
        return JSONResponse({"detail": "Requests from another origin are refused."}, 403)
    return await call_next(request)
