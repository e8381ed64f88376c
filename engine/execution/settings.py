"""Settings that the Python API, the CLI and the service share. Each is also `ULPWATCH_<NAME>`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from ulpwatch.engine.execution import cluster, executors, processes
from ulpwatch.engine.model.job import plain_validation
from ulpwatch.reference.errors import UsageError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ULPWATCH_", env_ignore_empty=True)

    store: Path = Path(".ulpwatch")
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None  # a Dask cluster's address
    timeout: float = Field(processes.Limits().timeout, gt=0)
    case_timeout: float | None = Field(None, gt=0)
    memory_limit: float | None = Field(None, gt=0)  # GB
    niceness: int = Field(0, ge=0, le=19)  # of the workers
    diagnose: bool = True  # probes and findings
    token: SecretStr | None = None

    @property
    def limits(self) -> processes.Limits:
        return processes.Limits(self.timeout, self.memory_limit, self.niceness)

    def executor(self) -> AbstractContextManager[executors.Executor]:
        if self.scheduler:
            return cluster.connected(self.scheduler, self.limits)
        return executors.local(self.workers, self.limits)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Take what is given and not None, then the environment, then the defaults."""
        try:
            with plain_validation():
                return cls(**{name: value for name, value in given.items() if value is not None})
        except SettingsError as error:
            raise UsageError(
                f"A ULPWATCH_ variable is not the JSON that it must be: {error}"
            ) from None
