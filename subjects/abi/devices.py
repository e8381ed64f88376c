"""Any PTX entry as a routine: on a GPU where there is one, else emulated."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ulpwatch.kernels import gpu, nvrtc
from ulpwatch.kernels.emulator import Emulated, ptx
from ulpwatch.reference.errors import SubjectError
from ulpwatch.subjects.abi import calling, mangling
from ulpwatch.subjects.abi.launch import CompiledRoutine, Launcher
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import RuntimeInfo, Spec, sha256_of, versions

ARCHITECTURE = 90
"""What source is compiled for without a GPU: the first with all 8- and 16-bit instructions."""
_BLOCKS = (256, 1024, 512, 128, 64, 32)


def native(index: int, used: dict[str, str]) -> RuntimeInfo:
    return RuntimeInfo(f"cuda:{index}", gpu.name_of(index), versions=used)


def emulated(kernel: Emulated, used: dict[str, str]) -> RuntimeInfo:
    assumed = tuple(kernel.approximations)
    runtime = RuntimeInfo(approximations=assumed, versions=used | versions("llvmlite"))
    return replace(runtime, fidelity="modelled" if assumed else "exact")


def routine(
    spec: Spec,
    text: str,
    entry: str,
    parameters: Sequence[Parameter],
    used: dict[str, str],
    cubin: Callable[[str], bytes] | None = None,
) -> tuple[CompiledRoutine, RuntimeInfo]:
    """`cubin` compiles for a GPU, if not by ptxas alone. Parameters past those given are null."""
    module, index = ptx.parse(text), spec.gpu(gpu.count)
    declared, variables = module.routines[entry], module.variables_of(entry)
    _refuse_host_data(variables, spec)
    if any(parameter.size > 8 for parameter in declared.parameters):
        raise ptx.refuse("a parameter of more than 8 bytes; audit a kernel that wraps this one")
    rest = [0] * (len(declared.parameters) - len(parameters))
    launch: Launcher
    blocks: tuple[int, ...] = (declared.threads,) if declared.threads else _BLOCKS
    if index is None:
        kernel = Emulated(text, entry)
        runtime = emulated(kernel, used)
        if entry == calling.LOOP and not declared.threads:  # our own loop is fastest in one thread
            blocks = (1,)

        def launch(arguments: Sequence[object], grid: int, block: int) -> None:
            kernel.launch(calling.addresses(arguments), grid, block)

    else:
        target = gpu.architecture_of(index)
        code = cubin(target) if cubin else nvrtc.assemble(text, target, spec.source)
        launch, runtime = gpu.launcher(code, entry, index), native(index, used)

    def padded(given: Sequence[object], grid: int, block: int) -> None:
        launch([*given, *rest], grid, block)

    # The parsed code has no comments, paths or other kernels, so only what runs can change this.
    digest = sha256_of(
        repr([module.reachable(entry), [*variables]]), *(spec.flags if index is not None else ())
    )
    return CompiledRoutine(parameters, padded, blocks, gpu=index), replace(
        runtime, code_sha256=digest
    )


def _refuse_host_data(
    variables: Mapping[ptx.Variable, Sequence[ptx.Instruction]], spec: Spec
) -> None:
    """A variable that has no initial value, and that the code does not store to, would be zeros."""
    for variable, uses in variables.items():
        if not (variable.values or any(step.opcode.startswith("st.") for step in uses)):
            name = mangling.demangled(variable.name)
            # PTX leaves out an initialiser that is all zeros, so only the source tells of one.
            word = re.escape(name.rpartition("::")[2])
            if not re.search(rf"__(?:device|constant)__[^;(]*\b{word}\b[^;(=]*[={{]", spec.text()):
                raise unfilled(name)


def unfilled(name: str) -> SubjectError:
    return SubjectError(
        f"It reads the device variable `{name}`, which other code fills, and that code is not run "
        "here. Give the variable its values in an initialiser."
    )


def place() -> str:
    return gpu.name_of(0) if gpu.count() else "the CPU, emulated (no GPU was found)"


def describe() -> str:
    return f"NVRTC {nvrtc.version()} on {place()}"
