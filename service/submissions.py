"""What a client may ask the service to run."""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.model.job import Declarations, Job, LocalJob, Name
from ulpwatch.engine.model.ranges import checked_axis, parse_range
from ulpwatch.reference import formats
from ulpwatch.reference.errors import ForbiddenError, UsageError, unknown
from ulpwatch.service.settings import ServiceSettings
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Spec

MOST_CASES, MOST_INPUTS = 1024, 2**38
_SMALL_CASES, _SMALL_INPUTS = 64, 2**28  # about a minute
_STANDARD = 2**20  # inputs, roughly
_PART = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,99}"
BUILT_IN = [kind for kind in registry.KINDS if not kind.endswith(":")]
FileName = Annotated[str, StringConstraints(pattern=rf"^({_PART}/){{0,8}}{_PART}$")]


class Submission(Declarations, Job):
    """An audit to run: every subject, on every function, in every dtype.

    The fields that say how a subject is called need `--allow-source`.
    """

    sources: dict[FileName, str] = Field(
        {}, max_length=256, description="Files that the subjects name. Needs `--allow-source`."
    )
    flags: list[Name] = Field([], max_length=256, description="Needs `--allow-source`")

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        folders = {str(folder) for name in self.sources for folder in PurePosixPath(name).parents}
        if clash := folders & set(self.sources):
            raise UsageError(f"{clash.pop()} cannot be both a file and a folder.")
        if self.cases > MOST_CASES or self.size > MOST_INPUTS:
            raise UsageError(
                f"This job has {self.cases:,} cases and about {self.size:.2g} inputs. "
                f"The limits are {MOST_CASES:,} and {MOST_INPUTS:.2g}. Split it."
            )
        return self

    @property
    def cases(self) -> int:
        return len(self.subjects) * len(self.functions) * len(self.dtypes)

    @property
    def size(self) -> int:
        total, bounds = 0, parse_range(self.range_text)
        searched = (self.budget or sweeps.BUDGET) if self.sweep == "search" else 0
        for function, fmt in product(
            map(self.function, self.functions), map(formats.lookup, self.dtypes)
        ):
            every = checked_axis(function, fmt, self.sweep, bounds).size ** len(function.arguments)
            whole = self.sweep == "exhaustive" or every <= sweeps.WHOLE
            total += every if whole else _STANDARD + searched
        return total * len(self.subjects)

    @property
    def small(self) -> bool:
        return self.cases <= _SMALL_CASES and self.size <= _SMALL_INPUTS

    def resolved(self, settings: ServiceSettings, folder: Path) -> tuple[LocalJob, list[Spec]]:
        """The job to run, with its sources to be in `folder`. This checks, and touches no file."""
        if (self.sources or self.flags or self.declared) and not settings.allow_source:
            raise ForbiddenError(
                "Source and compiler options run code on the server. It takes them only when "
                "started with a token and --allow-source."
            )
        named = filter(None, [*self.subjects, self.against])
        specs = [self._spec(name, settings, folder) for name in named]
        registry.configured(specs, self.flags, **self.declared)
        return LocalJob(**self.model_dump(exclude={"sources"})), specs

    def _spec(self, name: str, settings: ServiceSettings, folder: Path) -> Spec:
        if name in settings.subjects:
            spec = registry.parse(settings.subjects[name], self.device)
            return replace(spec, typed=name, nameless=True)
        kind, colon, rest = name.strip().partition("@")[0].partition(":")
        if not colon:
            if kind.lower() not in BUILT_IN:
                raise unknown("subject", name, [*BUILT_IN, *settings.subjects])
            spec = registry.parse(name, self.device)
            if spec.built_in:
                return spec
        elif (file := rest.partition(":")[0]) in self.sources:
            spec = registry.parse(name, self.device, str(folder))
            if spec.source == os.fspath(folder / file):
                return replace(spec, uploaded=True)
        raise UsageError(
            f"A job may name built-in subjects only ({', '.join(BUILT_IN)}), "
            "those that the operator "
            f"registered, and files in its own `sources`, not {name[:80]!r}."
        )

    def unpack(self, folder: Path) -> None:
        for name, text in self.sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8", "replace", newline="")
