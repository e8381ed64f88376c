"""The name of a CPU device: the architecture, and the instructions that a library picks there.

Two runners with the same name give the same bits, which is what a baseline needs.
"""

import os
import platform
import re
from functools import cache
from pathlib import Path

import numpy as np
from llvmlite import binding

from ulpwatch.reference.formats import Format

PINS = (
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "NPY_DISABLE_CPU_FEATURES",
    "XLA_FLAGS",
    "GLIBC_TUNABLES",
)
_WIDEST = {"avx512f": "AVX512", "avx2": "AVX2", "avx": "AVX", "sve": "SVE", "neon": "NEON"}


@cache
def _features() -> frozenset[str]:
    return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)


def widest() -> str:
    return next((name for flag, name in _WIDEST.items() if flag in _features()), "")


def named(instructions: str) -> str:
    return f"{platform.machine()} {instructions}".strip()


def libc() -> str:
    return " ".join(platform.libc_ver()).strip() or f"{platform.system()} {platform.release()}"


def scalar() -> str:
    """The name for a C library, which picks only between routines with and without FMA."""
    return named("FMA" if "fma" in _features() else "")


def of_numpy(fmt: Format) -> str:
    """The name for NumPy, which uses its float32 loops for a format that has none of its own."""
    loops = np.lib.introspect.opt_func_info(func_name="^exp$").get("exp", {})
    loop = loops.get(fmt.dtype.char * 2) or loops.get("ff") or {"current": widest()}
    return named(f"NumPy {loop['current']}")


def of_torch(capability: str, has_mkl: bool) -> str:
    """The name for torch. Some operators go to oneDNN or MKL, which have their own settings."""
    limits = (os.environ.get(name) for name in PINS[1:3])
    others = sorted({(limit or widest()).upper() for limit in limits} - {capability, ""})
    name = named(f"{capability}, oneDNN or MKL {' '.join(others)}" if others else capability)
    return f"{name}, MKL on {_vendor()}" if has_mkl else name


def without_vendor(device: str) -> str:
    return re.sub(r", MKL on \w+", "", device)


def _vendor() -> str:
    """MKL runs other code on Intel's processors than on others with the same instructions."""
    found = re.search(
        r"(?m)^vendor_id\s*: (?:Genuine|Authentic)?(\w+)", Path("/proc/cpuinfo").read_text()
    )
    return found[1] if found else "unknown"


def of_xla() -> str:
    limit = re.search(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
    return named(limit[1].upper() if limit else widest())
