"""`torch.compile.cuda`: Inductor's Triton code, with no GPU."""

from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.helpers import audited
from ulpwatch.subjects.libraries import pytorch

# Importing Inductor warns of torch's own deprecated parts.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.mark.parametrize("function", ["swiglu", "swiglu_backward"])
def test_it_is_the_fused_gpu_code(function):
    """Eager torch rounds silu(x) or its gradient to float16 too, and is then over 1 ULP off."""
    options = {"range": "0.5:2", "diagnose": False, "advise": False}
    result = audited("torch.compile.cuda", function, "f16", **options)
    assert (result.fidelity, result.max_ulp < 0.51, result.findings) == ("exact", True, [])
    assert any("triton_poi_fused" in note and "XBLOCK" in note for note in result.notes)
    assert audited("torch", function, "f16", **options).max_ulp > 0.9


@pytest.mark.parametrize("name", ["gelu_sigmoid", "tanhshrink", "softsign", "relu2", "ndtr"])
def test_our_backward_pass_runs_the_operators_of_autograds_own(name):
    from ulpwatch.subjects.libraries.pytorch import inductor

    offer = pytorch.OFFERS[name]

    def gradient(x, x2, dy):
        return torch.autograd.grad([getattr(offer, "operator", offer)(x) * x2], [x], [dy])

    def traced():
        return make_fx(gradient)(torch.ones(4, requires_grad=True), torch.ones(4), torch.ones(4))

    real = traced().code
    with mock.patch.object(torch.autograd, "_engine_run_backward") as ours:
        ours.side_effect = inductor.backward_without_streams
        assert (traced().code, ours.called) == (real, True)
