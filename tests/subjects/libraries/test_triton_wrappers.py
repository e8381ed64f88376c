"""`torch:` callables that launch Triton kernels, emulated on CPU tensors."""

import json
import subprocess
import sys

import pytest
import torch

from tests.helpers import audited, cli
from ulpwatch.engine.execution import worker
from ulpwatch.reference.errors import CompileError, UnconfirmedError, UnsupportedError

HEAD = """
import torch, triton, triton.language as tl
from triton.language.extra import libdevice
"""
ROWS = f"""{HEAD}
@triton.jit
def rows(x, y, stride, scale, cols: tl.constexpr, BLOCK: tl.constexpr):
    at, start = tl.arange(0, BLOCK), tl.program_id(0) * stride
    v = tl.load(x + start + at, at < cols).to(tl.float32)
    tl.store(y + start + at, libdevice.tanh(v * scale), at < cols)

def f(x):
    x2d = x.view(-1, x.shape[-1])
    y, (count, cols) = torch.empty_like(x2d), x2d.shape
    rows[(count,)](x2d, y, x2d.stride(0), 1.0, cols, triton.next_power_of_2(cols))
    return y.view(x.shape)
"""
TUNED = f"""{HEAD}
@triton.autotune([triton.Config(dict(BLOCK=b)) for b in (128, 256, 64)], key=["n"])
@triton.heuristics(dict(WHOLE=lambda args: args["n"] % args["BLOCK"] == 0))
@triton.jit
def tuned(x, y, n, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    tl.static_assert(BLOCK > 64)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if WHOLE else at < n
    v = libdevice.tanh(tl.load(x + at, mask).to(tl.float32))
    tl.store(y + at, v, mask)

def f(x):
    y = torch.empty_like(x)
    tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y
"""
SWEEP = {"probe": False, "diagnose": False, "advise": False}


@pytest.fixture
def audit(tmp_path):
    def run(text, *changes, name="f", function="tanh", dtype="f16", **options):
        for old, new in changes:
            assert text.count(old) == 1
            text = text.replace(old, new)
        (tmp_path / "a.py").write_text(text)
        worker.load.cache_clear()  # it goes by hashes, which only a whole audit sets
        return audited(f"torch:{tmp_path}/a.py:{name}", function, dtype, **SWEEP | options)

    return run


def kinds(result):
    return {finding.kind for finding in result.findings}


@pytest.mark.slow
def test_a_sound_wrapper_is_exact_and_passes_the_probes(audit):
    result = audit(ROWS, probe=True)
    assert (result.fidelity, kinds(result)) == ("exact", set())
    assert result.max_ulp < 0.51
    assert result.inferred == {"signature": "rows,cols"}
    assert {"triton", "ptxas", "torch"} <= {*result.versions}
    assert {p.verdict for p in result.probes if p.name in ("lengths", "bounds")} == {"same"}


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (("y + start + at", "y + at"), "unwritten"),
        (("* scale), at < cols)", "* scale))"), "out_of_bounds"),
        (("triton.next_power_of_2(cols)", "1024"), "unwritten"),
    ],
    ids=["row 0", "no mask", "narrow block"],
)
@pytest.mark.slow
def test_a_fault_in_its_indexing_is_found(audit, change, kind):
    assert kind in kinds(audit(ROWS, change, probe=True, range="1:2"))


@pytest.mark.parametrize(
    ("demand", "note"),
    [
        ("batch, sequence, hidden = x.shape", "1,024 columns, in three dimensions"),
        ("assert x.shape[-1] <= 128", "64 columns"),
        ("assert x.shape[-1] % 64 == 0", "1,024 columns"),
    ],
)
@pytest.mark.slow
def test_a_shape_that_it_refuses_is_not_its_fault(audit, demand, note):
    result = audit(ROWS, ("def f(x):", f"def f(x):\n    {demand}"), probe=True, range="1:2")
    assert (kinds(result), result.max_ulp < 0.51) == (set(), True)
    assert any(note in each for each in result.notes)


CONTIGUOUS = ("x.view(-1,", "x.contiguous().view(-1,")
WITH_STRIDES = [
    "x[..., ::2]",
    "x.chunk(2, -1)[0]",
    "x.mT",
    "x.view(-1, 2, cols).transpose(0, 1)",
]
BATCHED = [WITH_STRIDES[-1], "x.view(2, -1, cols)"]
FIRST = "f(x):\n    if not x.is_contiguous():"


@pytest.mark.parametrize(
    ("changes", "lost", "outcome"),
    [
        ([CONTIGUOUS], [], ""),
        (
            [("x.view(-1, x.shape[-1])", "x.reshape(-1, x.shape[-1])")],
            WITH_STRIDES[:3],
            "wrong values",
        ),
        ([CONTIGUOUS, ("rows[(count,)]", "rows[(len(x),)]")], BATCHED, "wrong values"),
        ([CONTIGUOUS, ("y.view(x.shape)", "y")], BATCHED, "wrong shape"),
        ([("f(x):", f"{FIRST} raise ValueError")], WITH_STRIDES, "refused"),
        ([("f(x):", f"{FIRST} return x.tanh()")], WITH_STRIDES, "left to torch"),
    ],
    ids=["all", "contiguous only", "two dimensions only", "flattened", "refused", "left to torch"],
)
@pytest.mark.slow
def test_a_view_that_it_does_not_take_is_named_and_is_not_its_fault(audit, changes, lost, outcome):
    result = audit(ROWS, *changes, probe=True, range="1:2")
    assert result.views == dict.fromkeys(WITH_STRIDES + BATCHED, "right") | dict.fromkeys(
        lost, outcome
    )
    assert (kinds(result), result.fidelity) == (set(), "exact")
    (strided,) = (probe for probe in result.probes if probe.name == "strided")
    assert strided.verdict == ("skipped" if "x.mT" in lost else "same")


def test_a_stride_that_is_taken_from_another_input_shows(audit):
    changes = [("rows(x, y,", "rows(x, b, y,"), ("f(x):", "f(x, b):"), ("(x2d, y,", "(x2d, b, y,")]
    product = ("tanh(v * scale)", "tanh(v) * tl.load(b + start + at, at < cols)")
    stored = ("y + start", "y + tl.program_id(0) * cols")
    views = audit(ROWS, *changes, product, stored, function="tanh_mul", range="1:1.01").views
    chunks = {label: outcome for label, outcome in views.items() if "chunk" in label}
    assert chunks == {
        "x.chunk(2, -1)[0]": "right",
        "x.chunk(2, -1)[0] alone": "wrong values",
        "x2.chunk(2, -1)[0] alone": "wrong values",
    }


@pytest.mark.slow
def test_the_gate_fails_a_backward_pass_that_forgets_strides(tmp_path):
    text = f"""{ROWS.replace(*CONTIGUOUS)}
@triton.jit
def slope(y, dy, dx, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    v = tl.load(y + at, at < n).to(tl.float32)
    tl.store(dx + at, tl.load(dy + at, at < n) * (1 - v * v), at < n)

class Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := f(x))
        return y

    @staticmethod
    def backward(ctx, dy):
        dx = torch.empty_like(y := ctx.saved_tensors[0])
        slope[(triton.cdiv(y.numel(), 256),)](y, dy.contiguous(), dx, y.numel())
        return dx
"""
    case = 'subject = "torch:a.py:Tanh"\nfunction = "tanh_backward"\ndtype = "f16"\nrange = "1:2"'
    (tmp_path / "ulpwatch.toml").write_text(f'device = "cpu"\n[[case]]\n{case}')
    refusing = "dy if dy.is_contiguous() else 1 / 0"
    for before, outcome in (("dy.contiguous()", "right"), (refusing, "refused")):
        (tmp_path / "a.py").write_text(text.replace("dy.contiguous()", before))
        assert cli("gate", "--update", cwd=tmp_path).returncode == 0
        (tmp_path / "a.py").write_text(text.replace("dy.contiguous()", "dy"))
        done = cli("gate", "--json", cwd=tmp_path)
        (verdict,) = json.loads(done.stdout)["cases"]
        changes = {c["where"]: (c["what"], c["before"], c["after"]) for c in verdict["changes"]}
        lost = [*WITH_STRIDES, "x2.chunk(2, -1)[0] alone"]
        assert changes == dict.fromkeys(lost, ("view", outcome, "wrong values"))
        assert done.returncode == 1
    assert cli("gate", "--update", cwd=tmp_path).returncode == 0
    (verdict,) = json.loads(cli("gate", "--json", cwd=tmp_path).stdout)["cases"]
    assert "views not probed: x[..., ::2] (wrong values)" in verdict["covered"]


@pytest.mark.slow
@pytest.mark.parametrize(("index", "signature"), [("at", "x,bias"), ("start + at", "rows,cols")])
def test_a_bias_is_told_from_a_second_matrix(audit, index, signature):
    changes = [("rows(x, y,", "rows(x, b, y,"), ("f(x):", "f(x, b):"), ("(x2d, y,", "(x2d, b, y,")]
    added = (".to(tl.float32)", f".to(tl.float32) + tl.load(b + {index}, at < cols)")
    result = audit(ROWS, *changes, added, function="add_tanh", range="1:1.1", probe=True)
    assert (result.inferred, result.max_ulp < 0.51) == ({"signature": signature}, True)
    assert kinds(result) == set()


def test_one_that_goes_by_the_first_dimension_gets_flat_arrays(audit):
    result = audit(TUNED.replace("x.numel()", "len(x)"))
    assert (result.inferred, result.max_ulp < 0.51) == ({"signature": "x"}, True)


def test_a_declared_multiple_excuses_a_missing_mask(audit):
    change, declared = ("* scale), at < cols)", "* scale))"), {"multiple": 8192, "aligned": 16}
    assert not kinds(audit(ROWS, change, probe=True, range="1:2", declared=declared))


def test_every_configuration_that_can_ship_is_covered(audit):
    result = audit(TUNED)
    (note,) = (each for each in result.notes if "autotuned" in each)
    assert [f"BLOCK={size}," in note for size in (128, 256, 64)] == [True, True, False]
    assert result.max_ulp < 0.51


@pytest.mark.parametrize(
    ("fault", "shown"),
    [
        ("v * 1.01", lambda result: result.max_ulp > 9),
        ("tl.where(v == 0, 0.0, v)", lambda result: result.faults == {"zero_sign": 1}),
    ],
    ids=["error", "zero's sign"],
)
def test_a_fault_in_one_configuration_is_in_the_figures(audit, fault, shown):
    assert shown(audit(TUNED, ("at, v, mask", f"at, {fault} if BLOCK == 256 else v, mask")))


def test_a_configuration_cannot_hide_behind_the_output_of_the_one_before(audit):
    result = audit(TUNED, ("    tl.store(", "    if BLOCK != 256: tl.store("), range="1:2")
    assert result.faults["nan"] == result.inputs


def test_each_configuration_of_one_that_works_in_place_gets_the_inputs(audit):
    result = audit(TUNED, ("torch.empty_like(x)", "x"), declared={"signature": "xy"})
    assert result.max_ulp < 0.51


def test_arithmetic_by_torch_makes_it_an_estimate(audit):
    result = audit(ROWS, ("return y.view(x.shape)", "return y.view(x.shape) * 1.0"))
    assert result.fidelity == "modelled"
    assert [each.instruction for each in result.approximations] == ["aten.mul"]
    assert (
        audit(ROWS, ("return y.view", "return y.float().clone().half().view")).fidelity == "exact"
    )


ASKING = """
assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
assert torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count == 132
DEVICE = triton.runtime.driver.active.get_active_torch_device()
assert triton.runtime.driver.active.get_current_target().arch == 90
ONE = torch.ones(1).cuda().to("cuda:0")

@torch.library.custom_op("ulpwatch_tests::tanh", mutates_args=(), device_types="cuda")
def operator(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    return f(x)

class Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.is_cuda and x.device == DEVICE == ONE.device and x.device.type == "cuda"
        with torch.cuda.device(x.device), torch.cuda.nvtx.range("tanh"):
            ctx.save_for_backward(x)
            return operator(torch.zeros(x.shape, dtype=x.dtype, device="cuda").copy_(x))

    @staticmethod
    def backward(ctx, dy):
        assert dy.is_cuda
        (x,) = ctx.saved_tensors
        torch.library.wrap_triton(slope)[(x.numel(),)](x, dy)
        return dy

@triton.jit
def slope(x, dy):
    at = tl.program_id(0)
    c = libdevice.cosh(tl.load(x + at).to(tl.float32))
    tl.store(dy + at, tl.load(dy + at) / (c * c))
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing Dynamo
def test_questions_about_the_gpu_are_answered_forward_and_backward(audit):
    for function in ("tanh", "tanh_backward"):
        result = audit(ROWS + ASKING, name="Tanh", function=function, range="0.5:2", probe=True)
        assert (result.fidelity, kinds(result), result.max_ulp < 0.51) == ("exact", set(), True)
    assert result.inferred == {"signature": "forward,rows,cols"}
    assert torch.cuda.is_available.__module__ == "torch.cuda"
    assert not torch.ones(1).is_cuda


def test_one_that_launches_nothing_is_told_the_truth(audit, tmp_path):
    (tmp_path / "plain_setting.py").write_text("import torch\nGPU = torch.cuda.is_available()")
    text = f"""{HEAD}import plain_setting
def f(x):
    assert plain_setting.GPU == x.is_cuda
    return x.tanh() if x.is_cuda else torch.zeros_like(x)
"""
    result = audit(text, range="1:2")
    assert (result.fidelity, result.inferred, result.notes) == ("native", {}, [])
    assert result.misrounded == result.inputs


def test_a_callable_without_triton_does_not_import_it(tmp_path):
    (tmp_path / "a.py").write_text("import torch\nf = torch.tanh  # no triton")
    code = """import sys
from ulpwatch.reference import formats, functions
from ulpwatch.subjects import registry
for name in ("torch", "torch:a.py:f"):
    spec = registry.parse(name, "cpu")
    registry.adapter(spec.kind).load(spec, functions.lookup("tanh"), formats.lookup("f32"))
assert "triton" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_what_is_wrong_is_said(audit):
    with pytest.raises(CompileError, match=r"a.py:9: AttributeError"):
        audit(ROWS, ("libdevice.tanh", "tl.nothing"))
    with pytest.raises(UnconfirmedError, match=r"'x\|x2'"):
        audit(ROWS, function="swiglu")
    with pytest.raises(UnsupportedError, match="not for float16"):
        audit(ROWS, (".to(tl.float32)", ""), ("v * scale", "v"))


def test_a_wrapper_that_fails_as_on_a_gpu_is_not_passed_off_as_audited(audit):
    text = f"{HEAD}def f(x):\n    return x.missing if x.is_cuda else x.tanh()"
    assert "No Triton kernel of it was audited" in audit(text, range="1:2").notes[0]


@pytest.mark.slow
def test_compiling_is_not_taken_for_hanging(tmp_path):
    """A hook that Triton calls while it compiles makes one of the probes' widths slow."""
    slow = """
import time
def pause(src, **_):
    time.sleep(4 * (96 in src.constants.values()))
triton.knobs.compilation.listener = pause
"""
    (tmp_path / "a.py").write_text(ROWS + slow)
    options = ("-f", "tanh", "-d", "f16", "--timeout", 2, "--json")
    (result,) = json.loads(cli("audit", "torch:a.py:f@cpu", *options, cwd=tmp_path).stdout)[
        "results"
    ]
    assert {probe["verdict"] for probe in result["probes"]} == {"same", "skipped"}


@pytest.mark.slow
def test_the_gate_sees_each_edit_of_a_package(tmp_path):
    """Triton's own cache would miss the edit of a constant that is read from another module."""
    (folder := tmp_path / "src" / "mine" / "ops").mkdir(parents=True)
    (folder.parent / "__init__.py").write_text("import torch\nassert torch.cuda.is_available()")
    constants = folder.parent / "constants.py"
    constants.write_text("import triton.language as tl\nSCALE = tl.constexpr(1.00)")
    text = TUNED.replace("at, v, mask", "at, v * constants.SCALE if BLOCK == 256 else v, mask")
    (folder / "triton.py").write_text(f"from .. import constants\n{text}")
    case = 'subject = "torch:src/mine/ops/triton.py:f"\nfunction = "tanh"\ndtype = "f16"'
    (tmp_path / "ulpwatch.toml").write_text(f'device = "cpu"\n[[case]]\n{case}')
    assert cli("gate", "--update", cwd=tmp_path).returncode == 0
    constants.write_text(constants.read_text().replace("1.00", "1.01"))
    done = cli("gate", "--json", cwd=tmp_path)
    assert (done.returncode, len(json.loads(done.stdout)["cases"])) == (1, 1)
