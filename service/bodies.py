"""Reads a request's JSON within bounds, and off the event loop.

A small body can cost a great deal: each `{}` in a list of results is three bytes, and would become
a dictionary and five validation errors. So the bounds come first, and validation stops at an error.
"""

import json
from collections.abc import Callable, Coroutine
from itertools import islice, repeat
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from ulpwatch.engine.model.job import plain_validation
from ulpwatch.engine.model.result import Result
from ulpwatch.reference.errors import UsageError

_MOST_VALUES = 2**20  # a run of 1,024 cases has about a third of this
_MOST_ITEMS, _MOST_OBJECTS, _DEEPEST = 1024, 64, 10


class BoundedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def bounded(request: Request) -> Response:
            return await handle(_BoundedRequest(request.scope, request.receive))

        return bounded


class _BoundedRequest(Request):
    async def json(self) -> Any:
        return await run_in_threadpool(_parse, await self.body())


def _parse(body: bytes) -> Any:
    if sum(map(body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise HTTPException(413, f"The body has more than {_MOST_VALUES:,} values.")
    document = json.loads(body)
    _check(document, "body", 0)
    run = document.get("run") if isinstance(document, dict) else None
    if isinstance(run, dict) and isinstance(results := run.get("results"), list):
        try:  # one at a time, as pydantic holds the interpreter's lock throughout a call
            with plain_validation("A result is not valid. "):
                run["results"] = [Result.model_validate(each) for each in results]
        except UsageError as error:
            raise HTTPException(422, str(error)) from None
    return document


def _check(value: Any, name: str, depth: int) -> None:
    if not isinstance(value, dict | list):
        return
    items = value.items() if isinstance(value, dict) else zip(repeat(name), value)
    nested = [
        (key, each) for key, each in islice(items, _MOST_ITEMS) if isinstance(each, dict | list)
    ]
    most = _MOST_ITEMS if name == "results" and depth == 2 else _MOST_OBJECTS
    if len(value) > _MOST_ITEMS or len(nested) > most or depth > _DEEPEST:
        raise HTTPException(422, f"{name[:80]!r} holds too many items, or is nested too deeply.")
    for key, each in nested:
        _check(each, key, depth + 1)
