"""Any PTX entry as a routine: on a GPU where there is one, else emulated."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from ulpwatch.kernels import gpu, nvrtc
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.kernels.emulator.contexts import DeviceVariables
from ulpwatch.kernels.ptx import flow, launches, names, parser
from ulpwatch.kernels.ptx.syntax import Module, unscoped
from ulpwatch.kernels.toolkit import Assembler
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.subjects.abi.launch import CompiledRoutine, Launcher
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import RuntimeInfo, Spec, sha256_of, versions

_BLOCKS = (256, 1024, 512, 128, 64, 32)
_stateless = lru_cache(maxsize=2)(Emulated)  # discovery loads one entry many times
_BY_HAND = "A `python:` subject can set up any launch with ulpwatch.cuda.load."


def native(index: int, used: dict[str, str]) -> RuntimeInfo:
    return RuntimeInfo(f"cuda:{index}", gpu.name_of(index), versions=used)


def emulated(kernel: Emulated, used: dict[str, str]) -> RuntimeInfo:
    return RuntimeInfo(versions=used | versions("llvmlite")).emulating(kernel.approximations)


def routine(
    spec: Spec,
    text: str,
    entry: str,
    parameters: Sequence[Parameter],
    used: dict[str, str],
    assembler: Assembler,
    cubin: Callable[[str], bytes] | None = None,
    shared_bytes: int | None = None,
    variables: DeviceVariables | None = None,
) -> tuple[CompiledRoutine, RuntimeInfo]:
    """`cubin` compiles for a GPU, if not by ptxas alone. Parameters past those given are null."""
    module, index = parser.parse(text), spec.gpu(gpu.count)
    declared, reached = module.routines[entry](), module.variables_of(entry)
    if spec.kind not in ("cuda:", "hip:"):  # their source tells more
        refuse_unfilled(module, entry)
    if shared_bytes is None:  # no flag declares it, so it gets all that a plain launch may have
        sizes = [each.size for each in reached if each.space == "shared"]
        shared_bytes = (
            0 if all(sizes) else max(launches.USUAL_SHARED - sum(sizes), 0) // 1024 * 1024
        )
    rest = [0] * (len(declared.parameters) - len(parameters))
    launch: Launcher
    threads, used = launches.threads_of(declared), used | {"ptxas": assembler.version}
    if index is None:
        has_state = any(each.space != "shared" for each in reached)
        kernel = (Emulated if has_state else _stateless)(text, entry, assembler, variables)
        runtime = emulated(kernel, used)
        launch = partial(kernel.launch, shared_bytes=shared_bytes)
    else:
        target = gpu.architecture_of(index)
        code = (
            cubin(target)
            if cubin
            else assembler._replace(architecture=target).cubin(text, spec.source)
        )
        launch = partial(gpu.launcher(code, entry, index), shared_bytes=shared_bytes)
        runtime = native(index, used)

    def padded(given: Sequence[object], grid: launches.Sizes, block: launches.Sizes) -> None:
        pairs = zip([*given, *rest], declared.parameters, strict=True)
        launch(
            [value if p.size <= 8 else _struct(value, p.size) for value, p in pairs], grid, block
        )

    # The parsed code has no comments, paths or other kernels, so only what runs can change this.
    how = spec.flags if index is not None else (module.target, *assembler.options)
    digest = sha256_of(repr([module.reachable(entry), reached, shared_bytes]), *how)
    blocks = (threads,) if threads else _BLOCKS
    made = CompiledRoutine(parameters, padded, blocks, gpu=index, checks_accesses=index is None)
    return made, replace(runtime, code_sha256=digest)


def _struct(value: object, size: int) -> bytes:
    if value != 0:
        raise UnsupportedError(
            f"It takes a struct, which a signature can only leave as `_`. {_BY_HAND}"
        )
    return bytes(size)


def refuse_unfilled(
    module: Module,
    entry: str,
    initialised: Collection[str] = (),
    replaced: Collection[str] = (),
    filled: Collection[str] = (),
) -> None:
    """A variable that has no initial value, and that no code has stored to, would be zeros.

    The source has `initialised` some, and has host code by which some are `replaced`.
    """
    routines = module.reachable(entry).values()
    stored_to = {name for each in routines for name in flow.stored_through(each.instructions)}
    for variable in module.variables_of(entry):
        name = names.demangled(unscoped(variable.name))
        word = name.rpartition("::")[2]
        is_set = (variable.values or word in initialised) and word not in replaced
        if not (is_set or variable.space == "shared" or variable.name in (*stored_to, *filled)):
            raise SubjectError(
                f"It reads the device variable `{name}`, which other code fills, and that code has "
                "not run. Audit the host function that fills it and launches the kernel, or name "
                "one that fills it with --setup."
            )


def place() -> str:
    return gpu.name_of(0) if gpu.count() else "the CPU, emulated (no GPU was found)"


def describe() -> str:
    return f"NVRTC {nvrtc.version()} on {place()}"
