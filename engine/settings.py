"""Settings that the Python API, the CLI and the service share. Each is also `ULPWATCH_<NAME>`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from ulpwatch.engine import cluster, pool
from ulpwatch.engine.models import complaints
from ulpwatch.reference.errors import UsageError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ULPWATCH_", env_ignore_empty=True)

    store: Path = Path(".ulpwatch")
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None  # a Dask cluster's address
    timeout: float = Field(pool.Limits().timeout, gt=0)
    case_timeout: float | None = Field(None, gt=0)
    memory_limit: float | None = Field(None, gt=0)  # GB
    niceness: int = Field(0, ge=0, le=19)  # of the workers
    diagnose: bool = True  # probes and findings
    token: SecretStr | None = None

    @property
    def limits(self) -> pool.Limits:
        return pool.Limits(self.timeout, self.memory_limit, self.niceness)

    def crew(self) -> AbstractContextManager[pool.Crew]:
        if self.scheduler:
            return cluster.connected(self.scheduler, self.limits)
        return pool.local(self.workers, self.limits)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """What is given and not None, then the environment, then the defaults."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise UsageError(complaints(error.errors())) from None
        except SettingsError as error:
            raise UsageError(
                f"A ULPWATCH_ variable is not the JSON that it must be: {error}"
            ) from None
