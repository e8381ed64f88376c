"""What a C++ type is to us, from the name that the compiler's symbols give it."""

import re

from ulpwatch.kernels.ptx import names
from ulpwatch.subjects.abi.signatures import Parameter

_ELEMENTS = {
    "float32": r"float[1-4]?|_Float32",
    "float64": r"double[1-4]?(_\d+a)?|_Float64",
    "float16": r"(__)?half2?(_raw)?|Half|half_t|_Float16",
    "bfloat16": r"(__)?nv_bfloat162?(_raw)?|BFloat16|bfloat16_t|__bf16",
    "float8_e4m3fn": r"__nv_fp8(x[24])?_e4m3|Float8_e4m3fn|float_e4m3_t",
    "float8_e5m2": r"__nv_fp8(x[24])?_e5m2|Float8_e5m2|float_e5m2_t",
}
_VECTOR = re.compile(r"(float|double)\d.*|.*(half|bfloat16)2.*|.*fp8x.*|.*>")
_INTEGER = re.compile(r"((un)?signed|char|short|int|long|bool|size_t|u?int\d+_t| )+")
_QUALIFIERS = re.compile(r"\b(const|volatile|_*restrict_*|struct)\b|&")


def element(name: str) -> str | None:
    """The dtype of a number, or of the numbers in a pair or a small array."""
    head, _, arguments = name.strip().partition("<")
    if arguments:
        is_array = arguments.endswith(">") and "complex" not in head.lower()
        return (
            next(filter(None, map(element, names.split(arguments[:-1]))), None)
            if is_array
            else None
        )
    last = head.rpartition("::")[2]
    return next((dtype for dtype, known in _ELEMENTS.items() if re.fullmatch(known, last)), None)


def parameter(name: str) -> Parameter:
    bare = _QUALIFIERS.sub("", name).strip()
    if re.fullmatch(r"CUstream_st ?\*|cudaStream_t", bare):
        return Parameter("unused")
    if bare.endswith("*"):
        vector = re.fullmatch(r"\w*(?:float|double|half|bfloat16|fp8x)([24])(_\w+)? ?\*", bare)
        return Parameter("pointer", element(bare[:-1]), int(vector[1]) if vector else 1)
    if (dtype := element(bare)) and not _VECTOR.fullmatch(bare):
        return Parameter("float", dtype)
    return Parameter("integer" if _INTEGER.fullmatch(bare) else "other")


def is_read_only(name: str) -> bool:
    return bool(re.search(r"\bconst\b.*\*", name))
