"""A case is known by the content of its files, so no worker answers for an old one."""

import pytest

from tests.helpers import cli, strict_json
from ulpwatch.engine import audit
from ulpwatch.engine.execution import executors, runner
from ulpwatch.engine.model.job import LocalJob
from ulpwatch.engine.storage import results

FILES = {
    "k.cu": '#include "k.h"\n__device__ float f(float x) { return x * (1 * GAIN); }',
    "k.h": "#define GAIN 1",
    "k.py": "def f(x): return x * 1",
    "f.py": "def same(x): return x * 1",
    "x.csv": "1",
}


def cases(folder, subject):
    fields = {"functions": ["f.py:same"], "dtypes": ["f32"], "inputs": "x.csv", "device": "cpu"}
    return audit.cases_of(LocalJob.of(subjects=[subject], directory=str(folder), **fields))


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("subject", "edits"),
    [
        (
            "cuda:k.cu:f",
            {"k.cu": (1, 2, 1), "k.h": (1, 4, 1), "f.py": (1, 4, 2), "x.csv": (2, 8, 4)},
        ),
        ("python:k:f", {"k.py": (1, 2, 1)}),
    ],
)
def test_a_reused_worker_runs_the_edited_file(folder, subject, edits):
    def seen():
        (outcome,) = runner.run([case.bare() for case in cases(folder, subject)], executor)
        worst = results.result(outcome).worst
        return tuple(map(float.fromhex, (worst.x, worst.y, worst.expected)))

    with executors.local(1) as executor:
        assert seen() == (1, 1, 1)
        for name, expected in edits.items():
            (folder / name).write_text(FILES[name].replace("1", "2"))
            assert seen() == expected, name


@pytest.mark.parametrize("name", ["k.cu", "k.h", "f.py"])
def test_a_file_that_changes_before_it_is_loaded_gives_no_figures(folder, name):
    planned = cases(folder, "cuda:k.cu:f")
    (folder / name).write_text(FILES[name].replace("1", "2"))
    with executors.local(1) as executor:
        (outcome,) = runner.run(planned, executor)
    assert (outcome.subject.status, "changed during the audit" in outcome.subject.reason) == (
        "error",
        True,
    )


def test_a_name_lets_one_kernel_appear_twice(tmp_path):
    (tmp_path / "k.c").write_text(
        "float tanhf(float); float f(float x) { return tanhf(x) * GAIN; }"
    )
    case = '[[case]]\nsubject = "c:k.c:f"\nfunction = "tanh"\ndtype = "f32"\nrange = "1:1.001"\n'

    def run(*command, second='name = "scaled up"', gain="1.01f"):
        suite = f'{case}flags = "-DGAIN=1"\n{case}flags = "-DGAIN={gain}"\n{second}'
        (tmp_path / "ulpwatch.toml").write_text(suite)
        return cli(*command, "--suite=ulpwatch.toml", "--json", cwd=tmp_path)

    assert "give each case a `name`" in run("audit", second="").stderr
    assert "one line" in run("audit", second='name = "a\\nb"').stderr
    plain, named = strict_json(run("audit").stdout)["results"]
    assert (plain["subject"], "named_subject" in plain) == ("c:k.c:f", False)
    assert (named["subject"], named["named_subject"]) == ("scaled up", "c:k.c:f")
    assert plain["max_ulp"] < 3 < named["max_ulp"]
    assert "--subject c:k.c:f --flag=-DGAIN=1.01f" in named["findings"][0]["command"]

    assert run("gate", "--update").returncode == 0
    verdicts = strict_json(run("gate", gain="1.02f").stdout)["cases"]
    assert {each["subject"]: each["status"] for each in verdicts} == {
        "scaled up": "worse",
        "c:k.c:f": "same",
    }
