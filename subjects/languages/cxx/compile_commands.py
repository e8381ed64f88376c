"""`--compile-commands`: the flags with which a project's own build compiles a file."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ulpwatch.kernels import toolkit
from ulpwatch.reference.errors import UsageError, file_errors
from ulpwatch.subjects.files import bundles

_MOST_BYTES = 2**28
_PATHS = r"-I|-isystem|-iquote|-include|--include-path|--system-include|--pre-include"
_WITH_VALUE = re.compile(
    rf"{_PATHS}|-[DUoxt]|-M[FTQ]|-X\w+|-Werror|--?(gencode|generate-code|arch|gpu-architecture|code"
    r"|std|ccbin|compiler-bindir|compiler-options|ptxas-options|threads|default-stream|options-file"
    r"|optf|diag-suppress|dependency-output|maxrregcount|fmad|ftz|prec-div|prec-sqrt)"
)
# What these ask for is a product of the build, or a check. None changes a kernel's arithmetic.
_DROPPED = re.compile(
    r"-(c|g\d?|dc|M+[DP]?|w|pedantic|lineinfo|Werror.*|W(?![lp],).*)|-([oxt]|M[FTQ])[ =].*"
    r"|--?(rdc|relocatable-device-code|threads|default-stream|dependency-output|Xfatbin|compress-mode"
    r"|generate-dependencies-with-compile|compile|Werror|keep|fvisibility|flto)\b.*"
    r"|-Xcompiler[ =].*-Werror.*|--?(arch|gpu-architecture)[ =](native|all|all-major)"
)


def flags_for(database: Path, source: Path, start: Path) -> list[str]:
    """A header has those of a file that includes it. Paths under `start` are relative to it."""
    database = database / "compile_commands.json" if database.is_dir() else database
    with file_errors(f"Cannot read {database}", UsageError, ValueError, RecursionError):
        if database.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{database} is larger than {_MOST_BYTES >> 20} MiB.")
        listed = json.loads(database.read_bytes())
    try:
        folders = [database.parent / each.get("directory", "") for each in listed]
        files = [(folder / e["file"]).resolve() for folder, e in zip(folders, listed, strict=True)]

        def flags(k: int) -> list[str]:
            words = listed[k].get("arguments") or shlex.split(listed[k]["command"])
            return _for_one_card(list(_flags(words, folders[k], start)))

        if source.resolve() in files:
            return flags(files.index(source.resolve()))
        is_cuda = source.suffix.startswith(".cu")
        for k in sorted(
            range(len(files)), key=lambda k: -len(os.path.commonpath([files[k], source]))
        ):
            if (files[k].suffix == ".cu" or not is_cuda) and source.suffix.endswith(("h", "hpp")):
                included = [start / flag[2:] for flag in flags(k) if flag.startswith("-I")]
                if source.resolve() in map(Path.resolve, bundles.gather([files[k]], included)):
                    return flags(k)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(
            f"{database} is no compilation database: a list of objects, each with a `file` and its "
            "`command` or `arguments`."
        ) from None
    raise UsageError(f"{database} has no command for {source}, nor for a file that includes it.")


def _flags(words: list[str], folder: Path, start: Path, depth: int = 0) -> Iterator[str]:
    """Each flag with its value. The other words are the compiler and its files."""
    left = iter(words)
    for word in left:
        if _WITH_VALUE.fullmatch(word) and not (word == "-Werror" and "nvcc" not in words[0]):
            word += f"{'' if word in ('-I', '-D', '-U') else '='}{next(left, '')}"
        if (found := re.fullmatch("(?:@|-optf=|--options-file=)(.*)", word)) and depth < 8:
            with file_errors(f"Cannot read {folder / found[1]}"):
                inner = shlex.split((folder / found[1]).read_text(errors="replace"))
            yield from _flags([words[0], *inner], folder, start, depth + 1)
        elif found := re.fullmatch(rf"({_PATHS})=?(.+)", word):
            path = bundles.absolute(folder / found[2])
            shown = path.relative_to(start) if path.is_relative_to(start) else path
            yield f"{found[1]}{'' if found[1] == '-I' else ' '}{shown}"
        elif word.startswith("-") and not _DROPPED.fullmatch(word):
            yield word


def _for_one_card(flags: list[str]) -> list[str]:
    """Of a build's architectures, keep the one that an H100 would run, or else the oldest."""
    named = {toolkit.split_architecture([flag])[0] for flag in flags}
    numbers = {int(re.sub(r"\D", "", name)): name for name in sorted(filter(None, named))}
    usable = [number for number in numbers if number >= toolkit.OLDEST]
    best = max((n for n in usable if n <= 90), default=min(usable, default=0))
    return [*toolkit.split_architecture(flags)[1], *([f"-arch={numbers[best]}"] if best else [])]
