"""CUDA C++ to PTX or a cubin with NVRTC, which needs neither a GPU nor a driver."""

from functools import cache
from typing import Any

from ulpwatch.reference.errors import SubjectError, UnsupportedError


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            "Compiling CUDA needs NVRTC, which runs on Linux: "
            "pip install cuda-bindings nvidia-cuda-nvrtc"
        ) from error
    return nvrtc


def version() -> str:
    return "{}.{}".format(*_checked(_library().nvrtcVersion()))


def compile_(source: str, architecture: str, options: tuple[str, ...] = ()) -> bytes:
    """PTX for an architecture such as `compute_80`, or a cubin for one such as `sm_90`."""
    nvrtc = _library()
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        buffer = bytearray(*_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
        return bytes(buffer)

    try:
        flags = [flag.encode() for flag in (f"-arch={architecture}", "-std=c++17", *options)]
        if nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise SubjectError(f"NVRTC could not compile it:\n{log}")
        return fetch("CUBIN") if architecture.startswith("sm_") else fetch("PTX").rstrip(b"\0")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise SubjectError(f"NVRTC failed with {answer[0].name}.")
    return answer[1:]
