"""The command line's side of the REST API."""

import os
import secrets
import time
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from pydantic import SecretStr, ValidationError

from ulpwatch.engine.execution.runner import Progress
from ulpwatch.engine.model.job import Job, LocalJob
from ulpwatch.engine.model.result import RunDocument
from ulpwatch.engine.storage.store import TABLES, Run
from ulpwatch.reference.errors import ServerError, UsageError
from ulpwatch.service.access import is_loopback
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import DECLARED
from ulpwatch.subjects.files import bundles

_POLL = 0.25
_FIRST_PATIENCE, _PATIENCE = 3.0, 120.0  # seconds. A job outlives a restart of the server.


class Client:
    def __init__(self, address: str, token: SecretStr | None) -> None:
        try:
            url = httpx.URL(address if "://" in address else f"http://{address}")
        except httpx.InvalidURL as error:
            raise UsageError(f"{address[:200]!r} is not a server's address: {error}") from None
        self._url, self._address = url, str(url.copy_with(userinfo=b"")).rstrip("/")
        secret = token and token.get_secret_value().strip()
        self._headers = {b"Authorization": f"Bearer {secret}".encode()} if token else {}

    def page(self, run: str) -> str:
        return f"{self._address}/runs/{run}"

    def publish(self, run: Run) -> str:
        tables = {name: b64encode(run.parquet(name)).decode() for name in TABLES[1:]}
        body = {"run": run.document.model_dump(mode="json"), "tables": tables}
        self._call("POST", "runs", body=body)
        return self.page(run.id)

    def audit(self, job: dict[str, Any], progress: Progress) -> RunDocument:
        state = self._call("POST", "jobs", body=job, key=secrets.token_hex(16))
        try:
            path = f"jobs/{state['id']}"
            while state["status"] in ("queued", "running"):
                progress(state["progress"], f"{state['status']} on {self._address}")
                time.sleep(_POLL)
                state = self._call("GET", path, _PATIENCE)
            if state["status"] != "done":
                raise ServerError(
                    f"The job ended as {state['status']}. {state['error'] or ''}".strip()
                )
            return RunDocument.model_validate(self._call("GET", f"runs/{state['run']}", _PATIENCE))
        except KeyboardInterrupt:
            with suppress(ServerError):
                self._call("DELETE", path)
            raise
        except (KeyError, TypeError, ValidationError):
            raise ServerError(f"{self._address} does not answer as ulpwatch does.") from None

    def _call(
        self, method: str, path: str, wait: float = _FIRST_PATIENCE, body: Any = None, key: str = ""
    ) -> Any:
        """Make a request, trying for `wait` seconds. Every request here is safe to repeat."""
        deadline = time.monotonic() + wait
        while True:
            try:
                answer = httpx.request(
                    method,
                    f"{str(self._url).rstrip('/')}/api/v1/{path}",
                    json=body,
                    headers={**self._headers, b"Idempotency-Key": key.encode()},
                    timeout=120,
                    trust_env=not is_loopback(self._url.host),
                )
                if answer.status_code not in (429, 502, 503, 504) or time.monotonic() > deadline:
                    break
            except httpx.HTTPError as error:
                if time.monotonic() > deadline:
                    bad_token = isinstance(error, httpx.LocalProtocolError)
                    cause = "the token holds a control character" if bad_token else error
                    raise ServerError(f"Cannot reach {self._address}: {cause}") from None
            time.sleep(1)
        with suppress(ValueError, KeyError, TypeError):
            if answer.is_success:
                return answer.json()
            hint = " Set ULPWATCH_TOKEN." if answer.status_code == 401 else ""
            detail = answer.json()["detail"]
            raise ServerError(f"{self._address} refused it ({answer.status_code}). {detail}{hint}")
        raise ServerError(
            f"{self._address} does not answer as ulpwatch does ({answer.status_code})."
        )


def submission(job: LocalJob) -> dict[str, Any]:
    """The job as the service takes it, with the files that its subjects name."""
    if job.inputs or job.probe_large or any(job.function(name).file for name in job.functions):
        raise UsageError(
            "--inputs, --probe-large and your own functions work in a local audit only."
        )
    body = job.model_dump(include={*Job.model_fields, "flags", *DECLARED})
    named = [n for n in filter(None, [*job.subjects, job.against]) if ":" in n.partition("@")[0]]
    specs = [registry.parse(name) for name in named]
    specs = job.configured(specs) if specs else []
    files = {path: data for spec in specs for path, data in bundles.of_subject(spec).items()}
    if missing := next((s for s in specs if bundles.absolute(s.source) not in files), None):
        raise UsageError(f"There is no file {missing.source} to send.")
    if not files:
        return body

    # Names stay as typed, unless a file lies outside the working directory.
    outside = not all(path.is_relative_to(Path.cwd()) for path in files)
    root = Path(os.path.commonpath([path.parent for path in files])) if outside else Path.cwd()

    def sent(path: str | Path) -> str:
        return os.path.relpath(path, root)

    spelt = {
        spec.typed: spec.kind
        + sent(spec.source)
        + (f":{spec.name}" if spec.name else "")
        + (f"@{spec.device}" if spec.device else "")
        for spec in specs
    }
    flags = next((spec.flags for spec in specs if spec.flags), job.flags)
    try:
        sources = {sent(path): data.decode() for path, data in files.items()}
    except UnicodeDecodeError:
        raise UsageError("Only source files in UTF-8 can be sent to a server.") from None
    return body | {
        "subjects": [spelt.get(name, name) for name in job.subjects],
        "against": spelt.get(job.against or "", job.against),
        "flags": [f"-I{sent(flag[2:])}" if flag.startswith("-I") else flag for flag in flags],
        "sources": sources,
    }
