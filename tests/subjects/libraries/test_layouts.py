"""What a signature, a multiple and an alignment mean for a Python callable."""

import pytest

from tests.helpers import audited
from ulpwatch.reference.errors import SubjectError

TEXT = """
import numpy as np

def relu(x):
    return x * (x > 0)

def turned(x2, scale, x):
    assert (type(scale), scale) == (int, 2)
    return relu(x) * x2

def halves(both):
    assert both.ndim == 2 and len(both) > 1
    cols = both.shape[1] // 2
    return relu(both[:, cols:]) * both[:, :cols]

def biased(x, bias):
    assert bias.shape == x.shape[1:] and len(x) > 1
    return relu(x + bias)

def by_eights(x):
    assert len(x) % 8 == 0
    return relu(x)

def aligned(x):
    assert x.ctypes.data % 32 == 0
    return relu(x)

def first_row(x):
    return relu(x) if x.shape[1] == 1024 else np.tile(relu(x[0]), (len(x), 1))

def in_place(x):
    x *= x > 0
"""


@pytest.fixture
def audit(tmp_path):
    (tmp_path / "a.py").write_text(TEXT)

    def run(kind, name, function, **declared):
        options = {"range": "0.5:0.6", "declared": declared, "diagnose": False, "advise": False}
        return audited(f"{kind}:{tmp_path}/a.py:{name}", function, "f16", **options)

    return run


@pytest.mark.parametrize(
    ("kind", "name", "function", "declared"),
    [
        ("python", "turned", "reglu", {"signature": "x2,2,x"}),
        ("python", "halves", "reglu", {"signature": "x2|x"}),
        ("python", "biased", "add_relu", {"signature": "x,bias"}),
        ("python", "by_eights", "relu", {"multiple": 8}),
        ("python", "aligned", "relu", {"aligned": 32}),
        ("python", "in_place", "relu", {"signature": "xy"}),
        ("torch", "turned", "reglu_backward", {"signature": "x2,2,x"}),
        ("torch", "halves", "reglu_backward", {"signature": "x2|x"}),
        ("torch", "biased", "add_relu", {"signature": "x,bias"}),
        ("jax", "halves", "reglu_backward", {"signature": "forward,x2|x"}),
        ("jax", "by_eights", "relu", {"multiple": 8}),
    ],
)
def test_it_is_called_as_declared(audit, kind, name, function, declared):
    result = audit(kind, name, function, **declared)
    assert (result.status, result.misrounded) == ("ok", 0)
    assert {probe.verdict for probe in result.probes} <= {"same", "skipped"}


def test_the_probes_try_other_widths(audit):
    result = audit("python", "first_row", "relu", signature="rows,cols")
    assert result.misrounded == 0
    assert "in a matrix of" in result.findings[0].message


@pytest.mark.parametrize(
    ("signature", "said"), [("x,x", "does not fit relu_mul"), ("x,x2,y", "cannot hold y")]
)
def test_a_signature_that_does_not_fit_is_refused(audit, signature, said):
    with pytest.raises(SubjectError, match=said):
        audit("python", "turned", "reglu", signature=signature)
