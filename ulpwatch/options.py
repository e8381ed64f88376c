"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from ulpwatch.reference.errors import UsageError

COULD_NOT_JUDGE = 2

StoreDir = Annotated[
    Path | None, Option(metavar="DIR", help="The store. [default: $ULPWATCH_STORE or .ulpwatch]")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, not a table.")]
Device = Annotated[
    str | None, Option(help="cpu or cuda[:N]. [default: the GPU where there is one]")
]
Workers = Annotated[int | None, Option(help="Worker processes. [default: one for each core]")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Limit on one call of a subject. [default: 60]")
]
CaseTimeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Limit on one case. [default: none; serving, 3600]"),
]
MemoryLimit = Annotated[
    float | None, Option(metavar="GB", help="Limit on one worker. [default: none; serving, 8]")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster, not in local processes.")
]
OutDtype = Annotated[
    str | None, Option(metavar="DTYPE", help="The output's dtype. [default: the input's]")
]
Range = Annotated[str | None, Option("--range", metavar="LO:HI", help="Only inputs from LO to HI.")]
Flags = Annotated[
    list[str] | None, Option("--flag", help="For the compiler: --flag=--use_fast_math. Repeatable.")
]
Includes = Annotated[
    list[str] | None, Option("--include", "-I", metavar="DIR", help="Headers' folder. Repeatable.")
]
Defines = Annotated[
    list[str] | None, Option("--define", "-D", metavar="NAME=VALUE", help="Repeatable.")
]
CompileCommands = Annotated[
    str | None, Option(metavar="FILE", help="Take the flags from this compile_commands.json.")
]
Signature = Annotated[
    str | None,
    Option(
        help="What each parameter is, such as y,x|x2,cols: x, x2, x3, y, xy, x2y, x3y, x|x2, bias, "
        "n, rows, cols, null, _ or a number."
    ),
]
Grid = Annotated[
    str | None, Option(help="A kernel's blocks, such as 8, n/256, rows or rows,cols/128.")
]
Threads = Annotated[str | None, Option(help="The threads of each block, such as 256 or cols/8.")]
Multiple = Annotated[
    int | None, Option(metavar="K", help="It only gets a multiple of K elements, or of columns.")
]
Aligned = Annotated[int | None, Option(metavar="BYTES", help="Its arrays are always so aligned.")]
Setup = Annotated[
    str | None, Option(metavar="NAME", help="A function of its file to call first, to fill tables.")
]
ProbeLarge = Annotated[
    bool, Option("--probe-large", help="Also probe past 65,535 workgroups and 2^31 elements.")
]
LabelPairs = Annotated[
    list[str] | None, Option(metavar="K=V", help="Stored with the run. Repeatable.")
]


def split(names: list[str] | None) -> list[str] | None:
    """Names that commas separate. A comma between brackets belongs to a function's parameters."""
    return (
        [name for given in names for name in re.split(r",(?![^()]*\))", given)] if names else None
    )


def compiler_flags(
    flags: list[str] | None, folders: list[str] | None, macros: list[str] | None
) -> list[str]:
    marked = (("", flags), ("-I", folders), ("-D", macros))
    return [mark + each for mark, given in marked for each in given or []]


def labels_of(texts: list[str] | None) -> dict[str, str]:
    return dict(map(_label, texts or []))


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError(f"A label is KEY=VALUE, such as commit=1a2b3c, not {text[:80]!r}.")
    return key, value
