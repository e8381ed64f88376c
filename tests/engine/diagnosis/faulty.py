"""Small faulty subjects. Each is sound but for the one fault that its name gives."""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import special

from ulpwatch.reference import rounded

INNER = math.sqrt(2 / math.pi)


def exact(function, x):
    return rounded(function, x.dtype, x)


def worked_in(dtype):
    """The formula is worked in `dtype`, and its result stored in the input's."""
    return lambda formula: lambda x: formula(x.astype(dtype)).astype(x.dtype)


def abramowitz_stegun(x):
    t = 1 / (1 + 0.3275911 * abs(x))
    series = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t
    return np.copysign(1 - (series + 0.254829592) * t * np.exp(-x * x), x)


# The rows of the field cases


@worked_in(np.float32)
def tanh_by_exp(x):
    power = np.exp(2 * INNER * (x + 0.044715 * x**3))
    return 0.5 * x * (1 + (power - 1) / (power + 1))


def gradient_in_half(x):
    tanh = np.tanh(INNER * (x + 0.044715 * x * x * x))
    return 0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * INNER * (1 + 0.134145 * (x * x))


def halved_last(x):
    return x * (1 + special.erf(x * math.sqrt(0.5))) * 0.5


def by_ndtri(x):
    return special.ndtri(x / 2 + 0.5) * math.sqrt(0.5)


def one_plus_erf(x):
    return x / 2 * (1 + special.erf(x * math.sqrt(0.5)))


def ndtr_by_erf(x):
    return (1 + special.erf(x * math.sqrt(0.5))) / 2


erf_by_complement = worked_in(np.float32)(abramowitz_stegun)


def erf_form(x):
    return exact("gelu", x)


@worked_in(np.float64)
def heavy_density(x):
    return special.ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(math.pi)


def through_half(x):
    return exact("gelu", x.astype(np.float16)).astype(x.dtype)


def early_cutoff(x):
    return np.where(x > 3.171875, 1, exact("gelu_grad", x))


def overshoot(x):
    y = exact("erf", x)
    return np.where((x > 3.9) & (x < 3.91), y + np.float32(3 * 2**-24), y)


def unguarded(x):
    return (x * special.ndtr(x.astype(np.float64))).astype(x.dtype)


def scalar_path(x):
    y = exact("erf", x)
    return np.minimum(y, np.float32(0.9999998212)) if x.size == 1 else y


def ignores_strides(x):
    return exact("erf", as_strided(x, strides=x.copy().strides))


# One more of each kind


@worked_in(np.float32)
def softplus_overflows(x):
    return np.log1p(np.exp(x))


def tanh_nan_at_infinity(x):
    return np.where(np.isinf(x), np.nan, exact("tanh", x))


def erfc_by_erf(x):
    return 1 - special.erf(x)


def silu_for_quick_gelu(x):
    return exact("silu", x)


def tanh_through_single(x):
    return exact("tanh", x.astype(np.float32)).astype(x.dtype)


def softplus_cutoff(x):
    return np.where(x > 5, x, exact("softplus", x))


def sigmoid_above_one(x):
    return np.where(x > 20, np.float32(1 + 2**-23), exact("sigmoid", x))


def tanh_flushes(x):
    return exact("tanh", np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x))


def tanh_with_a_scalar_tail(x):
    y = exact("tanh", x).ravel()
    y[len(y) // 8 * 8 :] = np.nextafter(y[len(y) // 8 * 8 :], 0)
    return y.reshape(x.shape)


CALLS = itertools.count()


def tanh_that_varies(x):
    y = exact("tanh", x)
    return np.where((abs(x - 0.5) < 0.1) & (next(CALLS) % 2 == 1), np.nextafter(y, 0), y)


def tanh_to_a_grid_limit(x):
    y = np.empty(x.size, x.dtype)
    y[:65535] = exact("tanh", x).ravel()[:65535]
    return y.reshape(x.shape)


# Rows of the field cases that came with forms and output dtypes


def store_drops_bits(x):
    wide = rounded("silu", x.dtype, x, out_dtype="float32")
    return (wide.view(np.uint32) >> 16).astype(np.uint16).view(x.dtype)


def rounds_the_gate(x, x2):
    return exact("silu", x) * x2


def through_autograd(forward):
    def gradient(x):
        import torch

        given = torch.from_numpy(x.copy()).requires_grad_()
        return torch.autograd.grad(forward(given).sum(), given)[0].numpy()

    return gradient


naive_sigmoid_grad = through_autograd(lambda x: 1 / (1 + (-x).exp()))
stable_softplus_grad = through_autograd(lambda x: x.relu() + (-x.abs()).exp().log1p())


def saturates_early(x):
    wide = x.astype(np.float32)
    return rounded(
        "identity",
        "f32",
        np.where(abs(wide) >= 256, np.copysign(np.float32(448), wide), wide),
        out_dtype="e4m3",
    )


def ndtri_by_erfinv(x):
    return exact("erfinv", 2 * x - 1) * x.dtype.type(math.sqrt(2))
