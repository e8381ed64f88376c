"""Builds a user's CUDA file with nvcc, whole and unedited. None of this needs a GPU."""

import os
import re
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ulpwatch.kernels import toolkit, watching
from ulpwatch.kernels.program import INCLUDE
from ulpwatch.reference import cache as disk
from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import CompileError, NotInstalledError, SubjectError

SUPPORT = Path(__file__).with_name("support")
# These let nvcc accept more code, and change none that it accepts without them.
_LENIENT = ("-w", "--expt-relaxed-constexpr", "--extended-lambda")
_PRELUDE = ("-include", str(SUPPORT / "prelude.h"))
_MISSING = re.compile(r"fatal error: (\S+): No such file")
_PACKAGES = {
    r"cublas.*": "pip install nvidia-cublas",
    r"cu(sparse|solver|rand|fft|file)\w*\.h": r"pip install nvidia-cu\1",
    r"cudnn_frontend.*": "pip install nvidia-cudnn-frontend",
    r"cudnn.*": "pip install nvidia-cudnn-cu13",
    r"nccl\.h": "pip install nvidia-nccl-cu13",
    r"nvshmem.*": "pip install nvidia-nvshmem-cu13",
    r"nvml\.h": "pip install nvidia-nvml-dev",
    r"nvtx3/.*": "pip install nvidia-nvtx",
    r"cuda_profiler_api\.h": "pip install nvidia-cuda-profiler-api",
    r"cut(lass|e)/.*": "pip install nvidia-cutlass",
    r"(torch|ATen|c10|pybind11)/.*": "pip install torch",
    r"flashinfer/.*": "pip install flashinfer-python",
    r"(tvm|dlpack)/.*": "pip install apache-tvm-ffi",
    r"xla/.*": "pip install jaxlib",
    r"Eigen/.*": "apt install libeigen3-dev",
    r"boost/.*": "apt install libboost-dev",
    r"mpi\.h": "apt install libopenmpi-dev",
    r"Python\.h": "apt install python3-dev",
}
_STAND_IN = re.compile(r'error.*"(?i:(cublas|cusparse|cusolver))')


def program() -> str:
    """The user's own nvcc if there is one, else the one that pip installed with us."""
    homes = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH"))
    named = (os.environ.get("CUDACXX"), *(f"{home}/bin/nvcc" for home in homes if home), "nvcc")
    return next(filter(None, map(shutil.which, filter(None, named))), "") or toolkit.program("nvcc")


def assembler(flags: Sequence[str]) -> toolkit.Assembler:
    """The ptxas that this nvcc would call."""
    beside = shutil.which("ptxas", path=Path(program()).resolve().parent)
    return toolkit.Assembler.for_flags(flags)._replace(path=beside)


@cache
def _last_resorts() -> list[str]:
    """Folders searched after the user's: a torch extension's, NVIDIA's from pip, and our own."""
    torch = find_spec("torch")
    root = Path(torch.origin or "").with_name("include") if torch else INCLUDE
    from_pip = Path(sysconfig.get_path("platlib"), "nvidia/cu13/include")
    folders = (
        root,
        root / "torch/csrc/api/include",
        sysconfig.get_path("include"),
        from_pip,
        INCLUDE,
    )
    return [
        "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",  # a header that torch's CPU build lacks
        *(f"-Xcompiler=-idirafter,{each}" for each in (*folders, SUPPORT / "libraries")),
    ]


class SourceFile:
    """A file with its flags. Each build is cached by the content of all that the file includes."""

    def __init__(self, path: Path, flags: Sequence[str], architecture: str) -> None:
        self.path, self.architecture, self.nvcc = path, architecture, program()
        self.flags = toolkit.words(toolkit.split_architecture(flags)[1])
        if not (shutil.which("g++") or any("ccbin" in flag for flag in flags)):
            raise NotInstalledError("nvcc needs a host compiler. Run: apt install g++")
        self._mending: Sequence[str] = ()
        self._failure: SubjectError | None = None
        self.preprocessed = self.run("", "-E")
        named = {*re.findall(r'^# \d+ "(.*)"', self.preprocessed, re.MULTILINE)}
        self._files = sorted(each for each in map(Path, named) if each.is_file())
        self._modified = self._times()
        parts = self.preprocessed, architecture, *self.flags, toolkit.version(self.nvcc)
        self._key = disk.digest(*parts, disk.source_digest(Path(__file__), SUPPORT / "prelude.h"))

    def _times(self) -> list[int]:
        return [each.stat().st_mtime_ns for each in self._files]

    def run(self, code: str, *arguments: str) -> str:
        """What nvcc prints for the file, followed by this code."""
        virtual = self.architecture.replace("sm_", "compute_")
        flags = (*_LENIENT, *self.flags, *self._mending, *_last_resorts(), *arguments)
        with TemporaryDirectory() as folder:
            (whole := Path(folder, "whole.cu")).write_text(
                f'#include "{self.path}"\n{code}\n', errors="surrogateescape"
            )
            try:
                said = toolkit.run(
                    self.nvcc, f"-gencode=arch={virtual},code={virtual}", *flags, str(whole)
                )
            except CompileError as error:
                log = re.sub(rf".*{re.escape(folder)}.*\n", "", error.log) or error.log
                raise CompileError("nvcc", _advice(log, self.flags) + log) from None
            return said.replace(folder, "")

    @watching.compiling()
    def cached(self, what: str, make: Callable[[Path], bytes]) -> bytes:
        """A build's product, which `make` works out in a folder. A refusal is cached too."""

        def outcome() -> bytes:
            with TemporaryDirectory() as folder:
                try:
                    made = b"+" + make(Path(folder))
                except CompileError as error:
                    if not re.search(r"\(\d+\): error", error.log):  # it may have been killed
                        raise
                    made = b"-" + error.log.encode(errors="replace")
            if self._times() != self._modified:
                raise SubjectError("Its files changed during the audit. Run it again.")
            return made

        found = disk.cached_bytes(f"nvcc-{disk.digest(self._key, *self._mending, what)}", outcome)
        if found[:1] == b"-":
            raise CompileError("nvcc", found[1:].decode())
        return found[1:]

    def ptx(self, code: str = "") -> str:
        """Raises CompileError if `code` is at fault, and another SubjectError if the file is."""
        before = self._mending
        try:
            return self._ptx(code)
        except CompileError:
            self.check()
            if self._mending == before:
                raise
        return self._ptx(code)

    def _ptx(self, code: str) -> str:
        def make(folder: Path) -> bytes:
            self.run(code, "-ptx", "-lineinfo", "-o", str(folder / "ptx"))
            return (folder / "ptx").read_bytes()

        return self.cached(f"ptx {code}", make).decode(errors="replace")

    def check(self) -> None:
        """Build the file alone. A header may need what its includers bring, or a later standard."""
        if self._failure:
            raise self._failure
        if self._mending:
            return
        is_stated = any(re.match("--?std", flag) for flag in self.flags)
        errors = []
        for self._mending in ((), _PRELUDE, (*_PRELUDE, "-std=c++20"))[: 3 - is_stated]:
            try:
                self._ptx("")
                return
            except CompileError as error:
                errors.append(error)
        self._failure = SubjectError(str(min(errors, key=lambda each: each.log.count("error"))))
        raise self._failure

    @cached_property
    def contents(self) -> str:
        """A digest of every file that the host's code or the device's includes."""
        listed = re.findall(r"^\s+(.*?)(?: \\)?$", self.run("", "-M"), re.MULTILINE)
        return disk.digest(*(str(userfiles.sha256(each.replace("\\ ", " "))) for each in listed))

    @property
    def notes(self) -> list[str]:
        """What we added to the build."""
        return ["It builds only as C++20."] if "-std=c++20" in self._mending else []


def _advice(log: str, flags: Sequence[str]) -> str:
    """Where to get a header that is missing, or one for which ours could not stand in."""
    missing, stood_in = _MISSING.search(log), _STAND_IN.search(log)
    header = missing[1] if missing else f"{stood_in[1].lower()}.h" if stood_in else None
    if header is None:
        return ""
    for pattern, command in _PACKAGES.items():
        if found := re.fullmatch(pattern, header):
            return (
                f"It needs {header}. Run `{found.expand(command)}`, and if it is still not found, "
                "name its folder with --include.\n"
            )
    folders = (flag[2:] for flag in flags if flag.startswith("-I") and flag[2:])
    absent = "".join(f" There is no folder {each}." for each in folders if not Path(each).is_dir())
    return (
        f"It needs {header}.{absent} Name its folder with --include, or give --compile-commands.\n"
    )
