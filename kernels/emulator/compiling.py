"""LLVM IR to machine code for this processor, cached, and loaded into the process."""

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

from ulpwatch.reference import cache as disk


@cache
def _processor(wide: bool) -> tuple[str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    # In scalar code, AVX-512's masked selects chain each element to the last: up to 4 times slower.
    return binding.get_host_cpu_name(), features if wide else features.replace("+avx512", "-avx512")


def host_machine(wide: bool = False, quick: bool = False) -> Any:
    (cpu, features), target = _processor(wide), binding.Target.from_default_triple()
    return target.create_target_machine(cpu, features, 0 if quick else 3, jit=True)


def _optimised(text: str, machine: Any, quick: bool) -> Any:
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = True  # the lanes of a 16-byte load become one SIMD operation
    passes = binding.create_pass_builder(machine, options)
    manager = binding.create_new_module_pass_manager() if quick else passes.getModulePassManager()
    if quick:
        manager.add_sroa_pass()
    manager.run(module, passes)
    return module


def load(key: str, lower: Callable[[], str], wide: bool, quick: bool = False) -> Any:
    """An engine that holds the code. It must be kept for as long as that is called.

    `quick` code is slower, and takes a tenth of the time to compile.
    """

    def object_code() -> bytes:
        machine = host_machine(wide, quick)
        return bytes(machine.emit_object(_optimised(lower(), machine, quick)))

    name = f"emulated-{disk.digest(key, str(quick), llvmlite.__version__, *_processor(wide))}"
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(disk.cached_bytes(name, object_code)))
    engine.finalize_object()
    return engine
