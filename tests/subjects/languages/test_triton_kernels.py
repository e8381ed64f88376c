"""`triton:` kernels with float scalars, configurations, heuristics and packages."""

import pytest

from tests.helpers import audited
from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import UnconfirmedError
from ulpwatch.subjects import registry
from ulpwatch.subjects.files import bundles
from ulpwatch.subjects.languages.triton import usage

TEXT = """
import triton, triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def clamped(x, y, n, low, high, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, tl.where(v < low, low, tl.minimum(v, high)), at < n)

@triton.jit
def fetched(base, first, count):
    at = first + tl.arange(0, 64)
    return tl.load(at + base, at < count, other=0)

@triton.jit
def by_rows(out, given, stride, skip, cols, shift, scale, unused):
    given += tl.program_id(0) * stride + skip
    twice = 2 * scale.to(tl.float32)
    for first in range(0, cols, 64):
        block = tl.make_block_ptr(out, (cols,), (1,), (first,), (64,), (0,))
        tl.store(block, fetched(given, 0, cols) * twice + shift)

@triton.autotune([triton.Config(dict(BLOCK=b), w) for b, w in [(128, 4), (512, 2), (64, 1)]], ["n"])
@triton.heuristics(dict(WHOLE=lambda args: args["x"].numel() % args["BLOCK"] == 0))
@triton.jit
def tuned(x, y, n, BLOCK: tl.constexpr, WHOLE: tl.constexpr, FAULT: tl.constexpr = 0):
    tl.static_assert(BLOCK > 64)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if WHOLE else at < n
    v = libdevice.tanh(tl.load(x + at, mask).to(tl.float32))
    if BLOCK == 512 and FAULT == (1 if WHOLE else 2):
        v *= 1.01
    tl.store(y + at, v, mask)
"""


def test_a_float_scalar_is_no_pointer(load, worst):
    assert worst("triton:a.py:clamped", TEXT, "hardtanh", signature="x,y,n,-1,1") == 0
    assert (
        worst("triton:a.py:clamped", function="hardtanh", flags=["-Dlow=-1.0", "-Dhigh=1.0"]) == 0
    )
    with pytest.raises(UnconfirmedError, match="integer, float32, float32"):
        load("triton:a.py:clamped", function="hardtanh")


def test_the_body_tells_what_each_parameter_is(tmp_path):
    (tmp_path / "a.py").write_text(TEXT)
    uses = usage.uses(userfiles.execute(tmp_path / "a.py").by_rows)
    assert " ".join(uses.values()) == "output input integer integer integer float float integer"


@pytest.mark.parametrize(
    ("fault", "in_sweep", "in_probes"), [(0, False, False), (1, True, True), (2, False, True)]
)
def test_each_configuration_runs_as_its_heuristics_say(tmp_path, fault, in_sweep, in_probes):
    (tmp_path / "a.py").write_text(TEXT)
    options = {"declared": {"flags": (f"-DFAULT={fault}",)}, "diagnose": False, "advise": False}
    result = audited(f"triton:{tmp_path}/a.py:tuned", "tanh", "f16", **options)
    assert (result.max_ulp > 9, bool(result.findings)) == (in_sweep, in_probes)
    (note,) = (each for each in result.notes if "autotuned" in each)
    assert note.endswith(f"FAULT={fault}; BLOCK=512, num_warps=2, FAULT={fault}.")


def test_one_declared_grid_is_not_forced_on_other_block_sizes(load):
    with pytest.raises(UnconfirmedError, match="differ in BLOCK"):
        load("triton:a.py:tuned", TEXT, signature="x,y,n", grid="n/512")


def test_a_file_in_a_package_that_asks_about_the_gpu(tmp_path, worst):
    (folder := tmp_path / "asking_package" / "ops").mkdir(parents=True)
    (folder.parent / "__init__.py").write_text("import torch\nassert torch.cuda.is_available()")
    (folder.parent / "sizes.py").write_text("import torch\nCORES = torch.cuda.device_count()")
    subject = "triton:asking_package/ops/a.py:clamped"
    text = f"from ..sizes import CORES\nassert CORES == 1\n{TEXT}"
    assert worst(subject, text, "relu6", signature="x,y,n,0,6") == 0
    names = {path.name for path in bundles.of_subject(registry.parse(subject))}
    assert names == {"a.py", "sizes.py", "__init__.py"}
