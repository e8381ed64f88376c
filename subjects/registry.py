"""The kinds of subject, and how their names are spelt."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, cast

import cloudpickle

from ulpwatch.reference.errors import UsageError, unknown
from ulpwatch.subjects.base import Spec, Subject


class Kind(NamedTuple):
    adapter: str
    summary: str
    install: str = ""


_TORCH = "pip install torch"
_NVRTC = "pip install cuda-bindings nvidia-cuda-nvrtc (Linux only)"
KINDS = {
    "ulpwatch": Kind("own", "our CUDA kernels", _NVRTC),
    "cuda": Kind("nvidia", "NVIDIA's math library: erf, erfc, erfinv, tanh and ndtr", _NVRTC),
    "torch": Kind("pytorch", "PyTorch's own operators", _TORCH),
    "libm": Kind("libm", "the C library's erf, erfc and tanh"),
    "python:": Kind("python", "your callable on NumPy arrays"),
    "torch:": Kind("pytorch", "your callable on torch tensors", _TORCH),
}


def spelling(kind: str) -> str:
    return f"{kind}FILE_OR_MODULE:NAME" if kind.endswith(":") else kind


def adapter(kind: str) -> Subject:
    return cast(Subject, import_module(f"ulpwatch.subjects.{KINDS[kind].adapter}"))


def parse_device(text: str) -> str:
    found = re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", text.strip().lower())
    if found is None:
        raise unknown("device", text, ("cpu", "cuda", "cuda:N"))
    return "cpu" if found[0] == "cpu" else f"cuda:{int(found[1] or 0)}"


def parse(typed: str, device: str | None = None) -> Spec:
    """`device` applies unless the subject ends in its own `@cpu` or `@cuda[:N]`."""
    text = typed.strip()
    if suffix := re.search(r"@(\w*(?::\d+)?)$", text):
        text, device = text[: suffix.start()], suffix[1]
    device = None if device is None else parse_device(device)
    head, colon, rest = text.partition(":")
    kind = head.lower() + colon
    if kind not in KINDS:
        raise unknown("subject", kind, KINDS)
    source, _, name = rest.rpartition(":")
    if colon and not (source and name):
        raise UsageError(f"{typed[:200]!r} is incomplete. Write {spelling(kind)}.")
    if source.endswith(".py") or Path(source).name != source:
        source = str(Path(source).expanduser().absolute())
    return Spec(typed, kind, source, name, device)


def of_callable(function: Callable[..., Any], framework: str | None, device: str | None) -> Spec:
    """A callable in hand, lambdas and notebook functions included."""
    if framework is None:
        torch, module = sys.modules.get("torch"), getattr(function, "__module__", None) or ""
        is_module = torch is not None and isinstance(function, torch.nn.Module)
        framework = "torch" if is_module or module.split(".")[0] == "torch" else "numpy"
    kinds = {"numpy": "python:", "torch": "torch:"}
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
    return Spec(kinds[framework] + name, kinds[framework], "", name, device, pickled)
