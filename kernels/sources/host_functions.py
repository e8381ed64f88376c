"""Runs a CUDA file's host functions. Their launches go to a GPU, or else to the emulator."""

import ctypes
import os
import pickle
import re
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.kernels import gpu, toolkit, watching
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.kernels.emulator.arguments import Argument, Buffer
from ulpwatch.kernels.emulator.contexts import DeviceVariables
from ulpwatch.kernels.ptx import flow, names, parser
from ulpwatch.kernels.sources import nvcc
from ulpwatch.kernels.toolkit import Assembler
from ulpwatch.reference import cache as disk
from ulpwatch.reference.errors import DeviceError, RefusedError, SubjectError

_RUNTIME = nvcc.SUPPORT / "runtime.cpp"
_HOST_FLAGS = "-Xcompiler=-fPIC,-ffunction-sections,-fdata-sections"
_STUB = 'extern "C" void s{0}() asm("{1}"); void s{0}() {{ ulpwatch_missing("{1}"); }}\n'
_LARGEST_ARGUMENT = 4096  # bytes
_CALLBACKS = {
    "_fail": CFUNCTYPE(None, c_char_p, c_char_p),
    "_launch": CFUNCTYPE(c_int, c_char_p, POINTER(c_uint), c_size_t, POINTER(c_void_p)),
    "_variable": CFUNCTYPE(c_void_p, c_char_p, c_size_t),
    "_allocate": CFUNCTYPE(c_void_p, c_size_t),
    "_release": CFUNCTYPE(None, c_void_p),
}


def build(source: nvcc.SourceFile, code: str, index: int | None) -> tuple[bytes, str]:
    """A shared library of the file and this code, for that GPU or the emulator, and its PTX."""
    source.check()
    virtual = source.architecture.replace("sm_", "compute_")
    card = "" if index is None else gpu.architecture_of(index)
    emulated = ["-DEMULATED=" + re.sub(r"\D", "", virtual)] if index is None else []

    def make(folder: Path) -> bytes:
        machine_code = [f"-gencode=arch={virtual},code={card}"] if card else []
        kept = ("--keep", f"--keep-dir={folder}", "-o", f"{folder}/user.o")
        source.run(code, "-c", "-lineinfo", _HOST_FLAGS, *machine_code, *kept)
        (folder / "exports").write_text(toolkit.EXPORTS)
        (folder / "runtime.cpp").write_text(_RUNTIME.read_text())
        linking = [
            *("-shared", "--no-device-link", _HOST_FLAGS, *emulated, "user.o", "runtime.cpp"),
            *("-o", "built.so", "-cudart=static" if card else "-cudart=none", "-cudadevrt=none"),
            "-Xlinker=--gc-sections,--version-script=exports,-z,lazy",
            "-Xlinker=--wrap=exit,--wrap=abort,--wrap=__assert_fail",
            f"-L{Path(source.nvcc).parent.with_name('lib')}",  # where pip puts the runtime
            *(
                flag
                for flag in source.flags
                if flag.startswith(("-l", "-L")) and flag != "-lineinfo"
            ),
        ]
        toolkit.run(source.nvcc, *linking, folder=str(folder))
        if missing := _missing_functions(folder / "built.so"):
            stubs = "".join(_STUB.format(*each) for each in enumerate(missing))
            (folder / "runtime.cpp").write_text(_RUNTIME.read_text() + stubs)
            toolkit.run(source.nvcc, *linking, folder=str(folder))
        text = next(folder.glob("*.ptx")).read_text(errors="replace")
        return pickle.dumps(((folder / "built.so").read_bytes(), text))

    ours = disk.source_digest(_RUNTIME, Path(__file__))
    library, text = pickle.loads(source.cached(f"{ours} {source.contents} {card} {code}", make))
    return library, text


def _missing_functions(library: Path) -> list[str]:
    """Those that other files of the project define. A call of one is an error that names it."""
    data, every = (
        {*re.findall(r"undefined symbol: (\w+)", toolkit.run("ldd", option, str(library)))}
        for option in ("-d", "-r")
    )
    # A type's tables and destructors are named as data is, but hold no value that it could read.
    return sorted(every - {name for name in data if not re.match(r"_ZT|_ZN.*D\dEv$", name)})


class HostProgram:
    def __init__(self, library: bytes, text: str, assembler: Assembler, index: int | None) -> None:
        with NamedTemporaryFile(suffix=".so") as file:
            file.write(library)
            file.flush()
            try:
                self._library = ctypes.CDLL(file.name, os.RTLD_LOCAL)
            except OSError as error:
                cause = str(error).removeprefix(f"{file.name}: ")
                raise SubjectError(
                    f"Its host code needs more than this file ({cause}). Link that with "
                    "--flag=-lNAME, or name the kernel that it launches."
                ) from None
        self._module, self._index = parser.parse(text), index
        self.variables = DeviceVariables(self._module)
        self.filled: set[str] = set()  # the variables that its host code or a kernel has filled
        self.launched: set[str] = set()
        self.before_first_launch: Callable[[str], None] = lambda _: None
        self._kernel = cache(lambda entry: Emulated(text, entry, assembler, self.variables))
        self._allocated: dict[int, NDArray[np.uint8]] = {}
        self._given: list[Buffer] = []
        self._error: BaseException | None = None
        self._callbacks = [kind(self._guarded(name)) for name, kind in _CALLBACKS.items()]

    def call(self, name: str, arguments: Sequence[Any] = ()) -> None:
        """Call a function that takes its arguments by address: arrays, or scalars as bits."""
        given = [Buffer.of(each) if isinstance(each, np.ndarray) else each for each in arguments]
        self._given = [each for each in given if isinstance(each, Buffer)]
        values = np.zeros((len(given), _LARGEST_ARGUMENT // 8), np.uint64)
        values[:, 0] = list(map(_word, given))
        places = (c_void_p * len(given))(*(row.ctypes.data for row in values))
        table = (c_void_p * len(_CALLBACKS))(*(ctypes.cast(c, c_void_p) for c in self._callbacks))
        self._library.ulpwatch_enter(table, self._index or 0, self._library[name], places)
        error, self._error = self._error, None
        if error:
            raise error

    def _guarded(self, name: str) -> Callable[..., Any]:
        """An exception cannot pass through C++, so it waits until the call is over."""

        def callback(*arguments: Any) -> Any:
            try:
                return getattr(self, name)(*arguments)
            except BaseException as error:
                self._error = error
                return 1 if name == "_launch" else None

        return callback

    def _fail(self, cause: bytes, detail: bytes) -> None:
        said = detail.decode(errors="replace")
        if cause == b"device":
            raise DeviceError(f"Its launch failed: {said}.")
        if cause == b"refused":
            raise RefusedError(f"Its host code {said[:1000]}.")
        raise SubjectError(
            f"Its host code calls {names.demangled(said)}, which neither this file nor the "
            "emulator has. Link its library with --flag=-lNAME, or name the kernel that it "
            "launches."
        )

    def _launch(self, name: bytes, sizes: Any, shared_bytes: int, places: Any) -> int:
        entry = name.decode()
        if entry not in self.launched:
            self.before_first_launch(entry)
            self.launched.add(entry)
            routines = self._module.reachable(entry).values()
            self.filled |= {name for r in routines for name in flow.stored_through(r.instructions)}
        kernel, formals = self._kernel(entry), self._module.routines[entry]().parameters
        watching.note_emulated(kernel.approximations)
        arguments = [
            self._argument(ctypes.string_at(places[k], each.size)) for k, each in enumerate(formals)
        ]
        kernel.launch(arguments, sizes[:3], sizes[3:6], shared_bytes, follows_host_addresses=True)
        return 0

    def _argument(self, content: bytes) -> Argument:
        """A pointer into an array that we know has its accesses checked against that array."""
        address = int.from_bytes(content, "little") if len(content) == 8 else 0
        allocated = (Buffer.of(each, "its allocation") for each in self._allocated.values())
        for buffer in (*self._given, *allocated):
            if 0 <= address - buffer.start <= buffer.size:
                return buffer._replace(offset=address - buffer.start)
        return content

    def _variable(self, name: bytes, end: int) -> int:
        content = self.variables.content(self._module.variables[name.decode()])
        if end > len(content):
            raise SubjectError(
                f"Its host code copies past the end of {names.demangled(name.decode())}."
            )
        self.filled.add(name.decode())
        return content.ctypes.data

    def _allocate(self, size: int) -> int:
        room = np.full(size + 512, 0xFF, np.uint8)  # a NaN in any format
        array = room[-room.ctypes.data % 256 :][:size]
        self._allocated[array.ctypes.data] = array
        return array.ctypes.data

    def _release(self, address: int | None) -> None:
        self._allocated.pop(address or 0, None)


def _word(argument: Any) -> int:
    if isinstance(argument, Buffer):
        return argument.start + argument.offset
    return int(argument if isinstance(argument, int) else argument.data.ptr)
