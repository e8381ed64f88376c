"""`ulpwatch serve`."""

import socket

import uvicorn

from ulpwatch.engine.models import Job
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Store
from ulpwatch.reference.errors import UsageError
from ulpwatch.service import access, app
from ulpwatch.service.jobs import Queue


def serve(settings: Settings, first_audit: bool) -> None:
    host = settings.host
    if not access.is_loopback(host):
        raise UsageError(
            f"{host} is not a loopback address. The service has no access control, so it serves "
            f"this machine only. From another, forward port {settings.port} with ssh -L."
        )
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, settings.port), family=family)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {shown}:{settings.port}: {error.strerror}. "
            "Choose another port with --port, or with make run PORT=8001."
        ) from error
    with listener:
        store = Store(settings.store)
        queue = Queue(store.root)
        if first_audit and not (store.ids() or queue.noteworthy(1)):
            queue.submit(Job.of(subjects=["ulpwatch", "torch"]))
        config = uvicorn.Config(app.create(settings), access_log=False)
        print(f"ulpwatch is at http://{shown}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])
