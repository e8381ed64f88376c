"""Runs a PTX kernel on the CPU, so that its arithmetic can be audited with no GPU.

`ptx` reads the text, and `lowering` turns the real entry into LLVM IR, one instruction at a time by
the rules in `floats` and `integers`. LLVM compiles that for this processor, and the code is cached.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

from ulpwatch.kernels.emulator import lowering, modelling, ptx
from ulpwatch.reference import cache as disk
from ulpwatch.reference.errors import MisalignedError, SubjectError


@cache
def _processor() -> tuple[str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # With AVX-512, LLVM's masked selects chain each element to the last: up to 4 times slower.
    features = binding.get_host_cpu_features().flatten().replace("+avx512", "-avx512")
    return binding.get_host_cpu_name(), features


def host_machine() -> Any:
    cpu, features = _processor()
    return binding.Target.from_default_triple().create_target_machine(cpu, features, 3, jit=True)


def _object_code(source: ptx.Module, entry: str) -> bytes:
    machine = host_machine()
    module = binding.parse_assembly(lowering.lower(source, entry))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = True  # the lanes of a 16-byte load become one SIMD operation
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


class Emulated:
    def __init__(self, text: str, entry: str) -> None:
        module = ptx.parse(text)
        self.approximations = modelling.approximations(list(module.reachable(entry).values()))
        sources = disk.module_digest(__name__)
        key = disk.digest(text, entry, sources, llvmlite.__version__, *_processor())
        code = disk.cached_bytes(f"emulated-{key}", lambda: _object_code(module, entry))
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        address = self._engine.get_function_address(lowering.LAUNCHER)
        self._launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)

    def launch(
        self, arguments: Sequence[int], grid: int = 1, block: int = 1, first_block: int = 0
    ) -> None:
        """Arguments are host addresses or integers. One thread suits a grid-stride loop best.

        `first_block` skips the blocks before it, to reach far indices without the memory for them.
        """
        values = [ctypes.c_uint64(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        state = (ctypes.c_uint32 * len(lowering.STATE))(0, block, first_block, grid, 0)
        self._launch(state, pointers)
        if fault := state[lowering.STATE.index("fault")]:
            kind = MisalignedError if fault == lowering.MISALIGNED else SubjectError
            raise kind(lowering.FAULTS[fault])
