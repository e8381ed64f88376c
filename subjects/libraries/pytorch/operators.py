"""Watches the operators that torch runs around a subject's Triton kernels."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ulpwatch.kernels import watching
from ulpwatch.kernels.fidelity import Approximation

_UNSET = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
_EXACT = (
    "clone copy _to_copy _unsafe_view lift_fresh_copy cat stack repeat flip roll constant_pad_nd "
    "index index_select gather where masked_fill fill zero zeros zeros_like new_zeros ones "
    "ones_like new_ones full full_like new_full scalar_tensor slice_backward select_backward "
    "slice_scatter select_scatter as_strided resize set squeeze unsqueeze transpose t detach "
    "unsafe_split neg abs"
)
"""These move or convert values, and give the same bits on any device."""
_UNSET_NAMES, _EXACT_NAMES = frozenset(_UNSET.split()), frozenset(_EXACT.split())
_BOUND = "torch's CPU operator ran, and its CUDA one may give other bits"
_OF_TORCH = ("aten", "prim", "prims", "profiler", "higher_order")
_KEYS = torch._C.DispatchKey


class Watched(TorchDispatchMode):
    """Fills each new tensor with `blank`, so that an output which no kernel writes shows.

    Beside emulated kernels, arithmetic that torch does on the CPU makes the result an estimate.
    """

    supports_higher_order_operators = True  # such as the one by which `wrap_triton` launches

    def __init__(self, blank: float, emulated: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._blank, self._emulated = torch.tensor(blank, dtype=torch.float64), emulated

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would take seconds to import

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.partition(".")[0].rstrip("_"), kwargs or {}
        if self._emulated and func.namespace not in _OF_TORCH:
            return self._custom(func, args, kwargs)
        result = func(*args, **kwargs)
        floats = [x for x in tree_leaves(result) if torch.is_tensor(x) and x.is_floating_point()]
        if floats and name in _UNSET_NAMES:
            result.fill_(self._blank.to(result.dtype))
        elif (
            floats
            and self._emulated
            and not (getattr(func, "is_view", False) or name in _EXACT_NAMES)
        ):
            watching.note_emulated([Approximation(f"{func.namespace}.{name}", _BOUND, 0.0)])
        return result

    def _custom(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A package's own operator runs what it would for CUDA tensors, and is watched inside."""
        key = _KEYS.CUDA if func.has_kernel_for_dispatch_key(_KEYS.CUDA) else _KEYS.CPU
        with self:
            return func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
