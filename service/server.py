"""`ulpwatch serve`."""

import logging
import signal
import socket

import uvicorn

from ulpwatch.engine.storage.store import Store
from ulpwatch.reference.errors import UsageError
from ulpwatch.service import app
from ulpwatch.service.jobs import Queue
from ulpwatch.service.settings import ServiceSettings
from ulpwatch.service.submissions import Submission

_GRACE = 10  # seconds for requests under way at a shutdown


def serve(settings: ServiceSettings, first_audit: bool) -> None:
    host = settings.host
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {shown}:{settings.port}: {error.strerror}. "
            "Choose another port with --port, or with make run PORT=8001."
        ) from error
    # Accepted sockets inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for name in ("ulpwatch", "uvicorn"):
        logging.getLogger(name).setLevel(logging.INFO)
    with listener:
        store = Store(settings.store)
        store.prepare()
        queue = Queue(store.root, settings.max_queue)
        if first_audit and not (store.ids() or queue.needing_attention(1)):
            queue.submit(Submission.of(subjects=["ulpwatch", "torch"]))
        config = uvicorn.Config(
            app.create(settings), log_config=None, timeout_graceful_shutdown=_GRACE
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has stopped, and a clean stop should exit 0.
        signal.signal(signal.SIGTERM, server.handle_exit)
        print(f"ulpwatch is at http://{shown}:{listener.getsockname()[1]}", flush=True)
        server.run([listener])
