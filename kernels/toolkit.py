"""The CUDA toolkit's programs: nvcc, ptxas and nvdisasm. None needs a GPU or a driver."""

import hashlib
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ulpwatch.reference import cache as disk
from ulpwatch.reference.errors import CompileError, NotInstalledError

ARCHITECTURE = "sm_90"
"""What source is compiled for without a GPU: the first with all 8- and 16-bit instructions."""
EXPORTS = "{ global: *ulpwatch_*; local: *; };"
"""A linker script. Code that none of these reaches is dropped, with whatever it needs."""
OLDEST = 75  # that CUDA 13 assembles for
_PACKAGES = {"nvdisasm": "nvidia-cuda-nvdisasm"}
_TARGET = re.compile(
    r"(?:^| )--?(?:(?:arch|gpu-architecture)[= ]|(?:gencode|generate-code)[= ]arch=)"
    r"(?:sm|compute)_(\d+[a-z]?)\S*"
)
_FOR_PTXAS = re.compile(r"(?:^| )--?(?:Xptxas|ptxas-options)[= ](\S+)")


@cache
def program(name: str) -> str:
    """The one that pip installed with us, or else the system's."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility

        found = find_nvidia_binary_utility(name) or shutil.which(name)
    except ImportError:
        found = None
    if not found:
        package = _PACKAGES.get(name, "nvidia-cuda-nvcc")
        raise NotInstalledError(f"{name} is not installed. On Linux, run: pip install {package}")
    return str(found)


def run(path: str, *arguments: str, folder: str | None = None) -> str:
    done = subprocess.run(
        [path, *arguments], capture_output=True, text=True, errors="replace", cwd=folder
    )
    if done.returncode:
        raise CompileError(Path(path).name, done.stderr or f"exit status {done.returncode}")
    return done.stdout


@cache
def version(path: str) -> str:
    found = re.search(r"V(\d[\d.]+)", run(path, "--version"))
    return found[1] if found else "unknown"


def words(flags: Sequence[str]) -> list[str]:
    """A compiler's arguments, from flags that may hold their value after a space."""
    return [
        word
        for f in flags
        for word in ([f] if re.match(r"-[ID]|[^-]|\S*=", f) else f.split(" ", 1))
    ]


def split_architecture(flags: Sequence[str]) -> tuple[str | None, list[str]]:
    """The last architecture that compiler flags name, as `sm_NN`, and the other flags."""
    found, others, pending = None, [], list(flags)
    while pending:
        flag = pending.pop(0)
        if pending and _TARGET.fullmatch(f"{flag} {pending[0]}"):
            flag = f"{flag} {pending.pop(0)}"
        if target := _TARGET.fullmatch(flag):
            found = f"sm_{target[1]}"
        elif not re.match("--?(gpu-)?code=", flag):  # only PTX is asked for
            others.append(flag)
    return found, others


class Assembler(NamedTuple):
    """The ptxas that builds a kernel's machine code, with the options that it is given."""

    options: tuple[str, ...] = ()
    architecture: str | None = None  # if not the PTX's own target
    path: str | None = None  # if a compiler brings its own

    @classmethod
    def for_flags(cls, flags: Sequence[str]) -> "Assembler":
        """As nvcc and NVRTC call it when they have these flags."""
        line = " ".join(flags)
        options = [each for found in _FOR_PTXAS.findall(line) for each in found.split(",")]
        options += [f"--fmad={each}" for each in re.findall(r"(?:^| )--?fmad[= ](\w+)", line)[-1:]]
        options += ["-O0"] if {"-G", "--device-debug"} & set(flags) else []
        return cls(tuple(options), split_architecture(flags)[0])

    @property
    def version(self) -> str:
        return version(self.path or program("ptxas"))

    def for_target(self, target: str) -> "Assembler":
        """With an architecture: its own, or else the PTX's, unless that is too old for ptxas."""
        number = re.search(r"\d+", target)
        usable = target if number and int(number[0]) >= OLDEST else ARCHITECTURE
        return self._replace(architecture=self.architecture or usable)

    def cubin(self, text: str, file: str, *more: str) -> bytes:
        """Its messages name `file`."""
        path, architecture = self.path or program("ptxas"), self.architecture or ARCHITECTURE
        with TemporaryDirectory() as folder:
            # With -lineinfo, ptxas 13.0 overruns a buffer unless the text ends with a newline.
            Path(folder, "input.ptx").write_text(text + "\n", encoding="utf-8")
            arguments = (f"-arch={architecture}", *self.options, *more, "-o", "output", "input.ptx")
            try:
                run(path, *arguments, folder=folder)
            except CompileError as error:
                log = error.log.replace("ptxas input.ptx", file).replace("input.ptx", file)
                raise CompileError("ptxas", log) from None
            return Path(folder, "output").read_bytes()

    def fingerprint(self, text: str, entry: str) -> bytes:
        """A digest of an entry's machine code."""
        key = disk.digest(text, entry, repr(self), self.version)
        return disk.cached_bytes(
            f"cubin-digest-{key}",
            lambda: hashlib.sha256(
                self.cubin(text, "PTX", "-lineinfo", "-suppress-debug-info", "-e", entry)
            ).digest(),
        )

    def disassembly(self, text: str, entry: str) -> str:
        """An entry's machine code, with the line of the text that each instruction comes from."""

        def make() -> bytes:
            with TemporaryDirectory() as folder:
                Path(folder, "cubin").write_bytes(self.cubin(text, "PTX", "-lineinfo", "-e", entry))
                return run(
                    program("nvdisasm"), "-c", "-gp", "-ndf", "cubin", folder=folder
                ).encode()

        key = disk.digest(text, entry, repr(self), self.version)
        return disk.cached_bytes(f"disassembly-{key}", make).decode()
