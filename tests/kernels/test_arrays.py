import ml_dtypes
import numpy as np
import pytest
import torch

from tests.helpers import spelt
from ulpwatch import kernels
from ulpwatch.reference import rounded
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS

X = np.random.default_rng(0).normal(0, 2, (6, 10, 8)).astype(np.float32)
VIEWS = [X, X.T, X[::2, 1:, ::-3], X[0, 0, 0, ...], X[:0], np.broadcast_to(X[0, 0], (3, 8))]


@pytest.mark.parametrize("x", VIEWS, ids=range(len(VIEWS)))
def test_any_shape_and_stride(x):
    y = kernels.gelu(x)
    assert (type(y), y.shape, y.dtype) == (np.ndarray, x.shape, x.dtype)
    assert spelt(y) == spelt(rounded("gelu", "f32", x))


@pytest.mark.parametrize("dtype", FORMATS)
def test_tensors_get_the_bits_that_arrays_get(dtype):
    x = torch.from_numpy(X).to(getattr(torch, dtype)).permute(2, 0, 1)[1:, ::2]
    y = kernels.erf(x)
    assert (y.dtype, y.shape) == (x.dtype, x.shape)
    assert spelt(y.double()) == spelt(kernels.erf(FORMATS[dtype].narrow(x.double().numpy())))


def test_a_bias_runs_along_the_last_axis():
    x, bias = X.astype(ml_dtypes.bfloat16), X[0, 0, ::-1].astype(ml_dtypes.bfloat16)
    assert spelt(kernels.add_gelu(x, bias)) == spelt(kernels.add_gelu(x, bias + x * 0))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((X, X[:, :, 0]), "bias along the last axis"),
        ((X, X.astype(float)), "must be the same"),
        ((X, torch.from_numpy(X)), "of one kind"),
        ((X.astype(int),) * 2, "dtype int64"),
        ((X.astype(">f4"),) * 2, "dtype >f4"),
        (([1.0], [1.0]), "not list"),
        ((np.ma.masked_less(X, 0), X), "mask"),
    ],
)
def test_bad_arrays(inputs, message):
    with pytest.raises(UsageError, match=message):
        kernels.add_gelu(*inputs)


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_autograd_uses_our_gradient_kernels(name):
    x = torch.tensor([-10.0, -0.75, 0.1, 3.0], requires_grad=True)
    (2 * getattr(kernels, name)(x)).sum().backward()
    assert spelt(x.grad) == spelt(2 * rounded(f"{name}_grad", "f32", x))


@pytest.mark.parametrize("shape", [(8,), (3, 8)])
@pytest.mark.parametrize("kernel", [kernels.add_gelu, kernels.add_gelu_tanh])
def test_gradients_of_the_fused_forms(kernel, shape):
    x = torch.from_numpy(X[0, :3]).double().requires_grad_()
    x2 = torch.linspace(-1, 1, int(np.prod(shape))).double().reshape(shape).requires_grad_()
    assert torch.autograd.gradcheck(kernel, (x, x2))


def test_a_missing_gradient_is_an_error_and_not_a_zero():
    with pytest.raises(UsageError, match="no gradient"):
        kernels.erf(torch.ones(2, requires_grad=True)).sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_torch_compile():
    def layer(x, bias):
        return kernels.gelu_tanh(kernels.add_gelu(x.t(), bias) * 2)

    results = []
    for function in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
        x, bias = (torch.tensor(a, requires_grad=True) for a in (X[0], X[1, :, 0]))
        y = function(x, bias)
        y.sum().backward()
        results.append((y, x.grad, bias.grad))
    assert torch.equal(results[0][0], results[1][0])
    torch.testing.assert_close(*results)
