"""ulpwatch as users install it, away from this checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.helpers import ROOT
from tests.service.conftest import finished, serving

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_serves_an_audit(way, tmp_path, store):
    source, pip = tmp_path / "source", (sys.executable, "-m", "pip", "--quiet")
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in ("init", "add .", "-c user.name=test -c user.email= commit -m test"):
            run("git", *words.split(), cwd=source)
        package = f"git+{source.as_uri()}"

    # It borrows our dependencies. A folder named in a .pth file does not bring our editable hook.
    venv.create(tmp_path / "venv")
    (site,), python = tmp_path.glob("venv/lib/*/site-packages"), tmp_path / "venv/bin/python"
    run(*pip, "--python", python, "install", "--no-deps", package)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (site / "nvidia").symlink_to(f"{sysconfig.get_path('purelib')}/nvidia")  # sought by its path
    shutil.rmtree(source)
    where = run(python, "-c", "import ulpwatch.kernels as k; print(k.__file__)", cwd=tmp_path)
    assert where.startswith(str(site))

    run(python.with_name("ulpwatch"), "init", cwd=tmp_path)
    variables = os.environ | {"ULPWATCH_CACHE": str(tmp_path / "cache")}
    (tmp_path / "a.hip").write_text("""#include <cublas_v2.h>
        __global__ void k(float* x, int n) { for (int i = 0; i < n; ++i) x[i] = tanhf(x[i]); }
        void launch(float* x, int n) { hipLaunchKernelGGL(k, 1, 1, 0, 0, x, n); }""")
    explain = ("explain", "tanh", "f32", "1", "--subject", "hip:a.hip:launch")
    assert "exact" in run(python.with_name("ulpwatch"), *explain, cwd=tmp_path)  # its headers came
    with serving(store, python=python, cwd=tmp_path, env=variables) as client:
        job = {"subjects": ["ulpwatch"], "functions": ["erf"], "dtypes": ["bf16"]}
        (result,) = finished(client, job | {"against": "torch"})
        assert (result["misrounded"], result["parity"]["against_nearer"]) == (0, 0)
        for path in ("/", "/runs/latest/cases/0", "/static/chart.js", "/static/plotly.min.js"):
            assert client.get(path).status_code == 200
