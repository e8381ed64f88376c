"""Settings that the Python API, the CLI and the service share. Each is also `ULPWATCH_<NAME>`."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ulpwatch.engine.models import complaints
from ulpwatch.engine.runner import DEFAULT_TIMEOUT
from ulpwatch.reference.errors import UsageError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ULPWATCH_", env_ignore_empty=True)

    store: Path = Path(".ulpwatch")
    workers: int | None = Field(None, ge=1, le=1024)
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    diagnose: bool = True  # probes and findings
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """What is given and not None, then the environment, then the defaults."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise UsageError(complaints(error.errors())) from None
