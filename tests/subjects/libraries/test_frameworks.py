"""JAX, SciPy, CuPy, torch.compile and ONNX Runtime, each on its real runtime."""

import sys

import onnx
import pytest

import ulpwatch
from tests.helpers import audited
from ulpwatch.kernels import gpu
from ulpwatch.reference import forms, functions
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.subjects import registry

BASES = set(functions.BASES)
C = {
    "erf",
    "erfc",
    "tanh",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log1p",
    "sqrt",
    "sinh",
    "cosh",
    "atanh",
}
NORMAL = {"erf", "erfc", "erfcx", "erfinv", "erfcinv", "ndtr", "log_ndtr", "ndtri"}
HAS = {
    "torch": BASES - {"erfcinv"},
    "jax": BASES - {"erfcinv"},
    "scipy": NORMAL | {"sigmoid", "logsigmoid", "softplus", "exp2", "expm1", "log1p", "logit"},
    "numpy": C - NORMAL
    | {"reciprocal", "identity", "relu", "relu6", "hardtanh", "softplus", "logsigmoid"},
    "onnxruntime": BASES
    - NORMAL
    - {"logsigmoid", "relu2", "tanhshrink", "exp2", "expm1", "log2", "log1p", "logit", "rsqrt"}
    | {"erf"},
    "libm": C,
    "cuda": C | NORMAL - {"log_ndtr"} | {"rsqrt", "reciprocal", "identity"},
}


def assert_offers(worst, subject, listed):
    for function in listed:
        name = function.name
        if function.form.is_sum and function.definition.domain[1] < 2.5:
            continue  # the inputs tried may add up to more
        if function.base in HAS[subject] and (
            subject in ("torch", "jax") or not function.form.is_gradient
        ):
            assert worst(subject, function=name, floor=0.25) < 24, (
                name
            )  # the two GELUs are 1,000 apart
        else:
            with pytest.raises(UnsupportedError, match=f"no (.*{name}|gradients)"):
                worst(subject, function=name)


@pytest.mark.parametrize("subject", HAS)
def test_each_form_is_the_function_named(worst, subject):
    assert_offers(
        worst, subject, (f for f in functions.every() if f.base in ("gelu", "sigmoid", "exp2"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("subject", HAS)
def test_each_operator_is_the_function_named(worst, subject):
    assert_offers(worst, subject, functions.every(*([forms.PLAIN] if subject == "cuda" else [])))


@pytest.mark.parametrize(
    ("subject", "function"),
    [
        ("torch", "softplus_backward(beta=3, threshold=2)"),
        ("torch", "logit(eps=0.3)"),
        ("jax", "gelu_sigmoid_mul(alpha=3)"),
        ("onnxruntime", "hardtanh(0.3, 0.6)"),
        ("onnxruntime", "gelu_sigmoid(3)"),
        ("numpy", "add_hardtanh(0.3, 0.6)"),
    ],
)
def test_parameters_reach_the_library(worst, subject, function):
    assert worst(subject, function=function, floor=0.25) < 4


def test_a_parameter_that_a_library_lacks_is_not_dropped(load):
    with pytest.raises(UnsupportedError, match="takes no beta"):
        load("jax", function="softplus(beta=2)")


@pytest.mark.parametrize("subject", ["torch", "jax", "numpy", "onnxruntime", "cuda", "libm"])
@pytest.mark.parametrize(("dtype", "out"), [("float32", "float16"), ("float16", "float32")])
def test_another_output_dtype(worst, subject, dtype, out):
    assert worst(subject, function="exp_mul", dtype=dtype, out=out) < 4


@pytest.mark.parametrize("kind", ["torch", "jax"])
def test_a_forward_pass_is_differentiated_with_the_upstream_gradient(load, worst, kind):
    text = (
        f"from {'torch.nn.functional' if kind == 'torch' else 'jax.nn'} import silu, sigmoid\n"
        "def gated(x, x2): return silu(x) * x2\n"
        "def backward(x, dy): return dy * sigmoid(x) * (1 + x * sigmoid(-x))"
    )
    for name, function, role in (
        ("silu", "silu_backward", "forward"),
        ("gated", "swiglu_backward", "forward"),
        ("backward", "silu_backward", "gradient"),
    ):
        assert worst(f"{kind}:a.py:{name}", text, function) < 4
        assert load(f"{kind}:a.py:{name}", function=function).runtime.inferred == {
            "signature": role
        }


@pytest.mark.parametrize(
    ("subject", "function", "dtype"),
    [
        ("jax", "ndtr", "bfloat16"),
        ("scipy", "erf", "float16"),
        ("onnxruntime", "erf", "float64"),
        ("onnxruntime", "gelu", "bfloat16"),
        ("cuda", "erf", "float16"),
    ],
)
def test_a_dtype_that_is_lacking_is_not_cast(load, subject, function, dtype):
    with pytest.raises(UnsupportedError, match=dtype):
        load(subject, function=function, dtype=dtype)


def test_jax_keeps_each_dtype(worst):
    for dtype in ("float64", "bfloat16", "float32"):
        assert worst("jax", function="gelu", dtype=dtype) < 4


def test_jax_callables(load, worst):
    text = (
        "import jax, numpy\ndef f(x): return jax.nn.gelu(x, False)\ndef g(x): return numpy.array(x)"
    )
    assert worst("jax:a.py:f", text, "gelu", "float64") < 4
    assert worst("jax:a.py:f", function="gelu_grad") < 4
    assert "forward pass" in load("jax:a.py:f", function="gelu_grad").runtime.notes[0]
    with pytest.raises(SubjectError, match="not a JAX array"):
        worst("jax:a.py:g")


def test_onnx_runtime_says_when_it_casts(load):
    notes = load("onnxruntime", function="add_gelu", dtype="float16").runtime.notes
    assert "BiasGelu" in notes[0]
    assert "casts to float32" in notes[1]
    assert len(load("onnxruntime", function="add_gelu").runtime.notes) == 1


def save(path, shapes, nodes):
    values = [
        onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items()
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(*node) for node in nodes], "g", values[:-1], values[-1:]
    )
    sets = [onnx.helper.make_opsetid("", 20)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=sets, ir_version=9), path)


@pytest.mark.parametrize("shape", [None, ["n"], ["batch", "length", 12], [2, 3, 50]])
def test_onnx_models_of_any_shape(load, worst, tmp_path, shape):
    save(tmp_path / "a.onnx", {"in": shape, "out": shape}, [("Tanh", ["in"], ["out"])])
    assert worst("onnx:a.onnx") < 8
    with pytest.raises(UnsupportedError, match="in is float32, not float16"):
        load("onnx:a.onnx", dtype="float16")
    with pytest.raises(SubjectError, match="2 input"):
        load("onnx:a.onnx", function="add_gelu")


def test_an_onnx_model_with_a_bias(worst, tmp_path):
    nodes = [("Add", ["x", "b"], ["s"]), ("Gelu", ["s"], ["y"])]
    save(tmp_path / "a.onnx", {"x": ["n", 64], "b": [64], "y": ["n", 64]}, nodes)
    assert worst("onnx:a.onnx", function="add_gelu") < 8


@pytest.mark.parametrize(("subject", "module"), [("jax", "jax"), ("wgsl:a.wgsl:f", "wgpu")])
def test_a_missing_extra_gives_its_command(load, monkeypatch, subject, module):
    monkeypatch.setitem(sys.modules, module, None)
    adapter = registry.KINDS[registry.parse(subject).kind].adapter
    monkeypatch.delitem(sys.modules, f"ulpwatch.subjects.{adapter}", raising=False)
    with pytest.raises(
        UnsupportedError, match=f"{module} is not installed. Run: pip install {module}"
    ):
        load(subject)


@pytest.mark.slow
def test_through_workers():
    import jax

    subjects = ["torch.compile@cpu", "jax@cpu", jax.jit(jax.lax.erf), "scipy", "onnxruntime@cpu"]
    run = ulpwatch.audit([*subjects, "cupy"], "erf", "float32", range="0.5:1")
    *others, cupy = ulpwatch.load_run(run.id).results
    assert [(r.status, r.fidelity, 0.49 < r.max_ulp < 8) for r in others] == [
        ("ok", "native", True)
    ] * 5
    assert [next(iter(r.versions)) for r in others] == [
        "torch",
        "jax",
        "jax",
        "scipy",
        "onnxruntime",
    ]
    assert others[1].versions["jax"] == jax.__version__
    assert cupy.status == ("ok" if gpu.count() else "unsupported")
    assert gpu.count() or "GPU only" in cupy.reason


def test_what_xla_cannot_compile_is_unsupported():
    with pytest.raises(UnsupportedError, match="JAX has no float8_e5m2 erfc"):
        audited("jax", "erfc", "e5m2")


def test_fast_math_is_as_coarse_as_on_a_card():
    (result,) = ulpwatch.audit(
        "cuda@cpu", "tanh", "f32", flags="--use_fast_math", range="0.25:4", sweep="exhaustive"
    ).results
    assert (result.flags, result.fidelity, round(result.max_ulp)) == (
        ["--use_fast_math"],
        "exact",
        134,
    )
