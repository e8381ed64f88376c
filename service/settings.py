"""The service's own settings. Each is also `ULPWATCH_<NAME>`."""

from typing import Annotated, Self

from pydantic import Field, SecretStr, StringConstraints, model_validator

from ulpwatch.engine.execution.settings import Settings
from ulpwatch.reference.errors import UsageError
from ulpwatch.service.access import is_loopback
from ulpwatch.subjects import registry

_SHORTEST_TOKEN = 16
_HOW = "Make one with: export ULPWATCH_TOKEN=$(ulpwatch token)"


class ServiceSettings(Settings):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    read_token: SecretStr | None = None
    allow_source: bool = False
    subjects: dict[Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")], str] = Field({})
    max_queue: int = Field(1000, ge=1)
    read_rate: int = Field(120_000, ge=1)  # requests a minute from one address
    write_rate: int = Field(1200, ge=1)
    case_timeout: float | None = Field(3600, gt=0)
    memory_limit: float | None = Field(8, gt=0)

    @model_validator(mode="after")
    def _safe(self) -> Self:
        tokens = [each.get_secret_value() for each in (self.token, self.read_token) if each]
        if not (tokens or is_loopback(self.host)):
            raise UsageError(f"{self.host} is not a loopback address, so it needs a token. {_HOW}")
        if self.allow_source and not self.token:
            raise UsageError(f"--allow-source lets clients run code, so it needs a token. {_HOW}")
        if any(len(token) < _SHORTEST_TOKEN for token in tokens):
            raise UsageError(f"A token needs at least {_SHORTEST_TOKEN} characters. {_HOW}")
        if len({*tokens}) < len(tokens):
            raise UsageError("The read token must differ from the write token.")
        for name, subject in self.subjects.items():
            if name.lower() in registry.KINDS:
                raise UsageError(f"{name} is a built-in subject. Register yours by another name.")
            registry.parse(subject)
        return self
