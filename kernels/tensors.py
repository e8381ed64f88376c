"""Our kernels as torch operators, so that autograd and `torch.compile` know them."""

from typing import Any

import torch
from torch import Tensor

from ulpwatch.kernels import arrays, catalogue, gpu
from ulpwatch.reference.errors import UsageError


@torch.library.custom_op("ulpwatch::elementwise", mutates_args=())
def elementwise(name: str, x: Tensor, x2: Tensor | None) -> Tensor:
    program = arrays.checked(name, x, x if x2 is None else x2)
    x = x.resolve_neg().contiguous()
    x2 = x if x2 is None else x2.resolve_neg().contiguous()
    y = x.new_empty(x.shape)
    arguments = (x.data_ptr(), x2.data_ptr(), y.data_ptr(), *arrays.sizes(x, x2))
    if x.is_cuda:
        stream = torch.cuda.current_stream(x.device).cuda_stream
        gpu.launch(program, arguments, x.device.index, stream)
    elif x.is_cpu:
        arrays.emulated(program).launch(arguments)
    else:
        raise UsageError(f"The kernels take CPU and CUDA tensors, not {x.device.type} ones.")
    return y


@elementwise.register_fake
def _shape(name: str, x: Tensor, x2: Tensor | None) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[str, Tensor, Tensor | None], output: Tensor) -> None:
    ctx.function = inputs[0]
    ctx.save_for_backward(*inputs[1:])


def _backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor | None]:
    gradient = f"{ctx.function.removeprefix('add_')}_grad"
    if gradient not in catalogue.NAMES:
        raise UsageError(f"ulpwatch.kernels.{ctx.function} has no gradient; only the GELUs do.")
    x, x2 = ctx.saved_tensors
    # torch has no fp8 arithmetic. A narrow sum is not rounded before its gradient is taken.
    wide = torch.promote_types(x.dtype, torch.float32) if x.itemsize > 1 else torch.float32
    if x2 is None:
        slope = elementwise(gradient, x, None)
        product = upstream * slope if x.itemsize > 1 else upstream.to(wide) * slope.to(wide)
        return None, product.to(x.dtype), None
    product = upstream.to(wide) * elementwise(gradient, x.to(wide) + x2.to(wide), None)
    return None, product.to(x.dtype), product.sum_to_size(x2.shape).to(x.dtype)


elementwise.register_autograd(_backward, setup_context=_save)
