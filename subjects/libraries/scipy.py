"""`scipy`: the ufuncs of `scipy.special`."""

import scipy.special

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.libraries import offers

_NAMES = "erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri softplus exp2 expm1 log1p logit"
OFFERS = {name: getattr(scipy.special, name) for name in _NAMES.split()}
OFFERS |= {"sigmoid": scipy.special.expit, "logsigmoid": scipy.special.log_expit}
SCIPY = offers.Library("scipy.special", OFFERS, offers.on_host)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    operator, notes = SCIPY.express(function, fmt)
    if (working := offers.working_format(function, fmt)).bits < 32:
        raise UnsupportedError(
            f"SciPy has no {working.name} functions: it would promote the input."
        )
    runtime = RuntimeInfo(device_name=cpus.scalar(), versions=versions("scipy"))
    return Kernel(operator, runtime.with_notes(*notes), offsets=True, views=True)


def describe() -> str:
    return f"SciPy {scipy.__version__}"
