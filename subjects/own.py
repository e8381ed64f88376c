"""`ulpwatch`: our own CUDA kernels."""

from ulpwatch.kernels import catalogue
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import programs
from ulpwatch.subjects.base import Kernel, Spec

describe = programs.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    return programs.load(spec, catalogue.program(function.name, fmt))
