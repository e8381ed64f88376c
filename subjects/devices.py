"""Any PTX entry as a routine: on a GPU where there is one, else emulated."""

from collections.abc import Callable, Sequence

from ulpwatch.kernels import gpu, nvrtc
from ulpwatch.kernels.emulator import Emulated, ptx
from ulpwatch.subjects import calling
from ulpwatch.subjects.base import Setting, Spec, versions
from ulpwatch.subjects.signatures import Parameter
from ulpwatch.subjects.trials import Launch, Routine

ARCHITECTURE = 90
"""What source is compiled for without a GPU: the first with all 8- and 16-bit instructions."""
_BLOCKS = (256, 1024, 512, 128, 64, 32)


def native(index: int, used: dict[str, str]) -> Setting:
    return Setting(f"cuda:{index}", gpu.name_of(index), versions=used)


def emulated(kernel: Emulated, used: dict[str, str]) -> Setting:
    assumed = tuple(each._asdict() for each in kernel.approximations)
    return Setting(
        fidelity="modelled" if assumed else "exact",
        approximations=assumed,
        versions=used | versions("llvmlite"),
    )


def routine(
    spec: Spec,
    text: str,
    entry: str,
    parameters: Sequence[Parameter],
    cubin: Callable[[str], bytes],
    used: dict[str, str],
) -> tuple[Routine, Setting]:
    """`cubin` compiles for a GPU's architecture. Any parameters past those given are null."""
    declared, index = ptx.parse(text).routines[entry], spec.gpu(gpu.count)
    if any(parameter.size > 8 for parameter in declared.parameters):
        raise ptx.refuse("a parameter of more than 8 bytes; audit a kernel that wraps this one")
    rest = [0] * (len(declared.parameters) - len(parameters))
    launch: Launch
    blocks: tuple[int, ...] = (declared.threads,) if declared.threads else _BLOCKS
    if index is None:
        kernel = Emulated(text, entry)
        blocks, setting = (1, *blocks), emulated(kernel, used)  # one thread loops fastest

        def launch(arguments: Sequence[object], grid: int, block: int) -> None:
            kernel.launch(calling.addresses(arguments), grid, block)

    else:
        launch = gpu.launcher(cubin(gpu.architecture_of(index)), entry, index)
        setting = native(index, used)
    return Routine(
        parameters,
        lambda given, *shape: launch([*given, *rest], *shape),
        blocks,
        on_host=index is None,
    ), setting


def place() -> str:
    return gpu.name_of(0) if gpu.count() else "the CPU, emulated (no GPU was found)"


def describe() -> str:
    return f"NVRTC {nvrtc.version()} on {place()}"
