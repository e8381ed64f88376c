"""The commands that look into source files: `subjects` and `init`."""

import json as jsonlib
import os
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ulpwatch import options
from ulpwatch.reference.errors import UsageError

if TYPE_CHECKING:
    from ulpwatch.engine.discovery.survey import BuildOptions, Found, Survey

Files = Annotated[list[str] | None, Argument(metavar="FILE...", help="Source files with kernels.")]
_HEADING = """\
# Each function was identified from the kernel's outputs: check that it is the one meant.
#
#   ulpwatch gate --update    writes the baseline; commit it beside this file
#   ulpwatch gate             exits 1 if a kernel got worse, and 2 if it cannot judge

device = "cpu"
"""


def subjects(
    sources: Files = None,
    flag: options.Flags = None,
    include: options.Includes = None,
    define: options.Defines = None,
    compile_commands: options.CompileCommands = None,
    setup: options.Setup = None,
    json: options.Json = False,
) -> None:
    """List what a file offers, each as a command. With no file, list what can run here."""
    from ulpwatch import terminal

    if not sources:
        terminal.show_subjects()
        return
    flags, listed = options.compiler_flags(flag, include, define), []
    for source, given, survey in _surveys(sources, flags, compile_commands, setup):
        words = [each if re.match("-[ID]", each) else f"--flag={each}" for each in given.flags]
        words += ["--compile-commands", given.compile_commands] if given.compile_commands else []
        found = [each._asdict() | {"command": each.command(words)} for each in survey.found]
        listed.append({"file": source, "found": found, "others": survey.others})
        if not json:
            for each in found:
                terminal.say(each["command"])
            for line in _passed_over(source, survey):
                terminal.say(line, "dim")
    if json:
        print(jsonlib.dumps(listed, indent=2))


def init(
    sources: Files = None,
    flag: options.Flags = None,
    include: options.Includes = None,
    define: options.Defines = None,
    compile_commands: options.CompileCommands = None,
    setup: options.Setup = None,
    suite: Annotated[Path, Option(metavar="FILE", help="Where to write it.")] = Path(
        "ulpwatch.toml"
    ),
) -> None:
    """Write a suite for the gate: of the kernels in these files, or else a starter."""
    from ulpwatch.reference import userfiles

    if os.path.lexists(suite):
        raise UsageError(f"{suite} exists already, and is left as it is.")
    text, advice = (files("ulpwatch") / "starter.toml").read_text(), "Name your kernels in it"
    if sources:
        flags = options.compiler_flags(flag, include, define)
        tables, remarks = list[str](), list[str]()
        for source, given, survey in _surveys(sources, flags, compile_commands, setup, True):
            tables += (_table(each, given, suite.parent) for each in survey.found)
            remarks += _passed_over(source, survey)
        if not tables:
            raise UsageError("\n".join(["No kernel was found, so no suite was written.", *remarks]))
        text = "\n".join([_HEADING, *tables, *remarks, ""])
        advice = f"Check its {len(tables)} case{'' if len(tables) == 1 else 's'}"
    with userfiles.written_whole(suite, overwrite=False) as file:
        file.write(text.encode(errors="replace"))
    print(f"Wrote {suite}. {advice}, then run: ulpwatch gate --update")


def _surveys(
    sources: list[str],
    flags: list[str],
    database: str | None,
    setup: str | None,
    kernels_first: bool = False,
) -> "Iterator[tuple[str, BuildOptions, Survey]]":
    from ulpwatch import terminal
    from ulpwatch.engine.discovery.survey import BuildOptions, shared_out, survey

    for source, given in shared_out(sources, BuildOptions(flags, database, setup)).items():
        with terminal.progress_bar() as progress:
            done = survey(source, given, progress, kernels_first)
        yield source, given, done


def _passed_over(source: str, survey: "Survey") -> list[str]:
    """Comments, for a shell or a suite, that give the first sentence of each reason."""
    first = {name: re.split(r"(?<=\.) |\n(?<!:\n)", why)[0] for name, why in survey.others.items()}
    heading = f"Not identified in {source}:" if first else f"{source} offers nothing."
    lines = [heading] if first or not survey.found else []
    lines += [f"  {name}: {why[:300]}" for name, why in first.items()]
    return ["# " + re.sub(r"[\x00-\x1f\x7f]+", " ", line) for line in lines]


def _table(found: "Found", given: "BuildOptions", folder: Path) -> str:
    """A suite's paths start from its own folder."""

    def moved(path: str) -> str:
        return path if Path(path).is_absolute() else os.path.relpath(path, folder)

    kind, rest = found.subject.split(":", 1)
    file, name = re.split(r"(?<!:):(?!:)", rest, maxsplit=1)
    keys = {
        "subject": f"{kind}:{moved(file)}:{name}",
        "function": found.functions,
        "dtype": found.dtypes,
        "out_dtype": found.out_dtype,
        "flags": [
            f"-I{moved(each[2:])}" if each.startswith("-I") else each for each in given.flags
        ],
        "compile_commands": given.compile_commands and moved(given.compile_commands),
        **found.declared,
    }
    rows = (
        f"{key} = {jsonlib.dumps(value, ensure_ascii=False)}\n"
        for key, value in keys.items()
        if value
    )
    return "[[case]]\n" + "".join(rows)
