"""Who may use the service, and how often."""

import ipaddress
import math
import secrets
import time
from base64 import b64decode
from contextlib import suppress
from urllib.parse import urlsplit

import limits
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

_FAILURES = limits.RateLimitItemPerMinute(120)
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="ulpwatch: any name, and a token as the password"'}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessControl:
    def __init__(
        self, token: SecretStr | None, read_token: SecretStr | None, rates: tuple[int, int]
    ) -> None:
        """`rates` are for reading and for writing, a minute."""
        self._write, self._read = (
            each.get_secret_value().encode() if each else None for each in (token, read_token)
        )
        self._rates = [limits.RateLimitItemPerMinute(rate) for rate in rates]
        self._limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())

    def admit(self, writing: bool, headers: Headers, address: str) -> bool:
        """Raises HTTPException, or says whether the caller may write."""
        locked = bool(self._write or self._read)
        _same_site(headers, locked)
        given = _token(headers.get("authorization", ""))
        writer, reader = (
            bool(t and secrets.compare_digest(t, given)) for t in (self._write, self._read)
        )
        if locked and not (writer or reader):
            self._count(_FAILURES, address, "refused")
            cause = "The token is not valid." if given else "This server needs a token."
            how = "Send it as `Authorization: Bearer TOKEN`, or in a browser as the password."
            raise HTTPException(401, f"{cause} {how}", _CHALLENGE)
        if locked and writing and not writer:
            raise HTTPException(403, "This token may only read.")
        self._count(self._rates[writing], address, "write" if writing else "read")
        return writer or not locked

    def _count(self, rate: limits.RateLimitItem, *keys: str) -> None:
        if not self._limiter.hit(rate, *keys):
            wait = math.ceil(self._limiter.get_window_stats(rate, *keys).reset_time - time.time())
            detail = f"The limit is {rate.amount:,} such requests a minute. Try again in {wait} s."
            raise HTTPException(429, detail, {"Retry-After": str(max(wait, 1))})


def _same_site(headers: Headers, locked: bool) -> None:
    """Refuse other sites' requests by their Origin and, with no token, DNS rebinding by Host."""
    host, origin, name = headers.get("host", ""), headers.get("origin"), ""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
    if not (locked or is_loopback(name)):
        raise HTTPException(403, "The Host must be localhost or a loopback address.")
    if origin is not None and origin.partition("://")[2] != host:
        raise HTTPException(403, "Requests from another origin are refused.")


def _token(authorization: str) -> bytes:
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
