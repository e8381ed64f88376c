"""`numpy`: NumPy's own ufuncs. In bfloat16 and fp8 their loops are those of `ml_dtypes`."""

from typing import Any

import numpy as np

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import ArrayFunction, Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.libraries import offers
from ulpwatch.subjects.libraries.offers import Offer


def offers_of(module: Any) -> dict[str, ArrayFunction | Offer]:
    """What NumPy has, or a library with the same functions."""

    def clip(x: Any, min_val: float = -1, max_val: float = 1) -> Any:
        return module.minimum(module.maximum(x, x.dtype.type(min_val)), x.dtype.type(max_val))

    def negated_softplus(x: Any) -> Any:
        return -module.logaddexp(x.dtype.type(0), -x)

    names = "tanh exp exp2 expm1 log log2 log1p sqrt reciprocal sinh cosh"
    return {
        **{name: getattr(module, name) for name in names.split()},
        "atanh": module.arctanh,
        "identity": module.copy,
        "relu": Offer(lambda x: module.maximum(x, x.dtype.type(0)), formula="maximum(x, 0)"),
        "relu6": Offer(lambda x: clip(x, 0, 6), formula="minimum(maximum(x, 0), 6)"),
        "hardtanh": Offer(clip, ("min_val", "max_val"), "minimum(maximum(x, min_val), max_val)"),
        "softplus": Offer(
            lambda x: module.logaddexp(x.dtype.type(0), x), formula="logaddexp(0, x)"
        ),
        "logsigmoid": Offer(negated_softplus, formula="-logaddexp(0, -x)"),
    }


NUMPY = offers.Library("NumPy", offers_of(np), offers.on_host)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    operator, notes = NUMPY.express(function, fmt)
    out = function.output(fmt)
    tried = operator(*(fmt.narrow(np.ones(1)) for _ in function.arguments))
    if tried.dtype != out.dtype:
        raise UnsupportedError(f"NumPy promotes {fmt.name} to {tried.dtype} in {function.name}.")
    is_native = hasattr(np, fmt.name) and hasattr(np, out.name)
    used = versions("numpy") if is_native else versions("numpy", "ml_dtypes")
    runtime = RuntimeInfo(device_name=cpus.of_numpy(fmt), notes=notes, versions=used)
    return Kernel(operator, runtime, offsets=True, views=True)


def describe() -> str:
    return f"NumPy {np.__version__}"
