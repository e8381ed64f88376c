"""The kinds of subject, and how their names are spelt."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, cast

import cloudpickle

from ulpwatch.reference.errors import NotInstalledError, UsageError, unknown
from ulpwatch.subjects.abi import extents, signatures
from ulpwatch.subjects.base import MOST_MULTIPLE, Spec, Subject
from ulpwatch.subjects.files import bundles
from ulpwatch.subjects.languages.cxx import compile_commands


class _Kind(NamedTuple):
    adapter: str  # its module, below this package
    summary: str
    install: str = ""
    form: str = ""  # what follows the colon
    takes: tuple[str, ...] = ()  # of the options of `configured`


_CALLABLE, _SYMBOL = "FILE_OR_MODULE:NAME", "FILE:NAME"
_SIGNATURE = ("signature", "multiple", "aligned")
_LAUNCH = (*_SIGNATURE, "grid", "block")
_ALL = ("flags", *_LAUNCH)
_BUILT = ("setup", "compile_commands")
_TORCH, _JAX, _ONNX = "pip install torch", "pip install jax", "pip install onnxruntime onnx"
_NVRTC = "pip install cuda-bindings nvidia-cuda-nvrtc (Linux only)"
_NVPTX = "pip install nvidia-cuda-nvcc (Linux only)"
_WGPU = "pip install wgpu (and with no GPU: apt install mesa-vulkan-drivers)"
_CUPY, _TRITON = "pip install cupy-cuda13x (it needs a GPU)", "pip install triton"
_FRAMEWORKS = {"torch": "torch", "jax": "jax", "jaxlib": "jax"}
KINDS = {
    "ulpwatch": _Kind("libraries.our_kernels", "our CUDA kernels", _NVRTC),
    "cuda": _Kind("libraries.nvidia", "NVIDIA's math library", _NVRTC, takes=("flags",)),
    "torch": _Kind("libraries.pytorch", "PyTorch's own operators", _TORCH),
    "torch.compile": _Kind("libraries.pytorch", "the same, compiled by Inductor", _TORCH),
    "torch.compile.cuda": _Kind("libraries.pytorch", "Inductor's Triton code for a GPU", _TORCH),
    "cupy": _Kind("libraries.cupy", "CuPy's functions", _CUPY),
    "jax": _Kind("libraries.jax", "JAX's own functions", _JAX),
    "numpy": _Kind("libraries.numpy", "NumPy's own functions"),
    "scipy": _Kind("libraries.scipy", "scipy.special", "pip install scipy"),
    "onnxruntime": _Kind("libraries.onnx", "ONNX Runtime's operators, fused ones included", _ONNX),
    "libm": _Kind("libraries.libm", "this machine's C library"),
    "python:": _Kind(
        "libraries.python", "your callable on NumPy arrays", "", _CALLABLE, _SIGNATURE
    ),
    "torch:": _Kind(
        "libraries.pytorch", "your callable on torch tensors", _TORCH, _CALLABLE, _SIGNATURE
    ),
    "jax:": _Kind("libraries.jax", "your callable on JAX arrays", _JAX, _CALLABLE, _SIGNATURE),
    "cuda:": _Kind(
        "languages.cuda",
        "a CUDA device function, kernel or host function",
        _NVPTX,
        _SYMBOL,
        (*_ALL, *_BUILT),
    ),
    "hip:": _Kind(
        "languages.cuda",
        "a HIP one, built as for NVIDIA hardware",
        _NVPTX,
        _SYMBOL,
        (*_ALL, "setup"),
    ),
    "ptx:": _Kind("languages.ptx", "a PTX function or entry", _NVPTX, _SYMBOL, _LAUNCH),
    "triton:": _Kind("languages.triton", "a Triton function or kernel", _TRITON, _SYMBOL, _ALL),
    "llvm:": _Kind(
        "languages.llvm", "an LLVM IR function, on the CPU or as PTX", _NVPTX, _SYMBOL, _ALL
    ),
    "wgsl:": _Kind("languages.wgsl", "a WGSL function or compute shader", _WGPU, _SYMBOL, _ALL),
    "c:": _Kind(
        "languages.c",
        "a C or C++ function",
        "apt install g++",
        "FILE_OR_LIBRARY:NAME",
        ("flags", *_SIGNATURE, *_BUILT),
    ),
    "onnx:": _Kind("libraries.onnx", "an elementwise ONNX model", _ONNX, "FILE"),
    "file:": _Kind("files.recorded", "x and y recorded on any device", "", "FILE"),
}

CPU_ONLY = ("numpy", "scipy", "libm", "python:", "c:", "file:")


DEVICE_SUFFIX = re.compile(r"(?<!:)@(\w*(?::\d+)?)$")  # in `f.ll:@half` the @ starts a name
COMPILED = tuple(name for name, kind in KINDS.items() if kind.adapter.startswith("languages."))


def spelling(kind: str) -> str:
    return kind + KINDS[kind].form


def adapter(kind: str) -> Subject:
    try:
        return cast(Subject, import_module(f"ulpwatch.subjects.{KINDS[kind].adapter}"))
    except ModuleNotFoundError as error:
        raise NotInstalledError(
            f"{error.name} is not installed. Run: {KINDS[kind].install}"
        ) from error


def parse_device(text: str) -> str:
    found = re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", text.strip().lower())
    if found is None:
        raise unknown("device", text, ("cpu", "cuda", "cuda:N"))
    return "cpu" if found[0] == "cpu" else f"cuda:{int(found[1] or 0)}"


def parse(typed: str, device: str | None = None, directory: str = "") -> Spec:
    """Read a subject's name. `device` applies unless the name ends in `@cpu` or `@cuda[:N]`."""
    text = typed.strip()
    if suffix := DEVICE_SUFFIX.search(text):
        text, device = text[: suffix.start()], suffix[1]
    device = None if device is None else parse_device(device)
    head, colon, source = text.partition(":")
    kind, name = head.lower() + colon, ""
    if kind not in KINDS and colon and "." in head:
        raise UsageError(
            f"{typed[:200]!r} needs its kind before it, as in cuda:FILE:NAME. "
            f"`ulpwatch subjects {head[:200]}` lists what that file offers."
        )
    if kind not in KINDS:
        raise unknown("subject", kind, KINDS)
    form = KINDS[kind].form
    if form.endswith(":NAME"):
        parts = re.fullmatch(r"(.*[^:]):((?:[^:]|::)+)", source)  # a C++ name may hold `::`
        source, name = parts.groups() if parts else ("", "")
    if colon and not source:
        raise UsageError(f"{typed[:200]!r} is incomplete. Write {spelling(kind)}.")
    path = Path(directory, os.path.expanduser(source)).absolute()  # noqa: PTH111 (never raises)
    is_module = form == _CALLABLE and not source.endswith(".py")
    is_library = "LIBRARY" in form and not os.path.exists(path) and not path.suffix.startswith(".c")  # noqa: PTH110
    if colon and not ((is_module or is_library) and Path(source).name == source):
        source = str(path)
    return Spec(typed, kind, source, name, device, directory=directory)


def _words(flag: str) -> list[str]:
    """Split flags that come as one string, as in CFLAGS. A folder's name may hold spaces."""
    parts = re.split(r"\s+(?=-[-A-Za-z])", flag.strip())
    return [re.sub(r"^(-[IDU])\s+", r"\1", part) for part in parts if part]


def configured(
    specs: Sequence[Spec],
    flags: Sequence[str],
    signature: str | None = None,
    compile_commands: str | None = None,
    **declared: Any,
) -> list[Spec]:
    """Give each option to the subjects that take it, and refuse one that none takes."""
    given = {"signature": signature, **declared}
    options = {name: _PARSERS[name](value) for name, value in given.items() if value is not None}
    options["flags"] = tuple(word for flag in flags for word in _words(flag))
    done, words = list(specs), {*options.get("signature", "").split(",")}
    for option, value in (options | {"compile_commands": compile_commands}).items():
        takers = [name for name, kind in KINDS.items() if option in kind.takes]
        if option == "signature" and words & {*signatures.OF_CALLABLES}:
            takers = [name for name in takers if KINDS[name].form == _CALLABLE]
        elif option == "signature" and words & {"y", "n", "?", "null"}:
            takers = [name for name in takers if KINDS[name].form != _CALLABLE]
        if value and not any(spec.kind in takers for spec in specs):
            raise UsageError(f"No subject here takes {option}. These do: {' '.join(takers)}")
        change = _with_its_build if option == "compile_commands" else partial(_with, option)
        done = [change(value, spec) if value and spec.kind in takers else spec for spec in done]
    return [replace(spec, dtype_declared=bool(spec.signature)) for spec in done]


def _with(option: str, value: Any, spec: Spec) -> Spec:
    return replace(spec, **{option: value})


def _with_its_build(database: str, spec: Spec) -> Spec:
    """The flags that were typed come last, so that they win."""
    start = bundles.absolute(spec.directory)
    found = compile_commands.flags_for(start / database, Path(spec.source), start)
    return replace(spec, flags=(*found, *spec.flags))


def _multiple(given: int) -> int:
    if not 1 <= given <= MOST_MULTIPLE:
        raise UsageError(f"A multiple is from 1 to {MOST_MULTIPLE:,}, not {given}.")
    return given


def _alignment(given: int) -> int:
    if given not in (1 << k for k in range(9)):
        raise UsageError(f"An alignment is a power of two from 1 to 256 bytes, not {given}.")
    return given


def _function_name(given: str) -> str:
    if not re.fullmatch(r"(::)?[A-Za-z_]\w*(::\w+)*", given, re.ASCII):
        raise UsageError(f"--setup takes a function's name, not {given[:80]!r}.")
    return given


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "signature": signatures.normalised,
    "grid": extents.parse_grid,
    "block": extents.parse_block,
    "multiple": _multiple,
    "aligned": _alignment,
    "setup": _function_name,
}


def of_callable(function: Callable[..., Any], framework: str | None, device: str | None) -> Spec:
    """The subject for a Python callable, which may be a lambda or a notebook's function."""
    if framework is None:
        homes = (function, *type(function).__mro__)  # an nn.Module or a jitted function, say
        packages = {str(getattr(home, "__module__", "")).split(".")[0] for home in homes}
        framework = next((_FRAMEWORKS[name] for name in packages & set(_FRAMEWORKS)), "numpy")
    kinds = {"numpy": "python:", "torch": "torch:", "jax": "jax:"}
    if framework not in kinds:
        raise unknown("framework", framework, kinds)
    name = getattr(function, "__name__", type(function).__name__)
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:
        raise UsageError(
            f"{name} cannot be sent to a worker process ({error}). "
            f"Put it in a file and name it as {spelling(kinds[framework])}."
        ) from error
    device = None if device is None else parse_device(device)
    return Spec(kinds[framework] + name, kinds[framework], "", name, device, pickled, nameless=True)
