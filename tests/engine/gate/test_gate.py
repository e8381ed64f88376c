"""The `gate` command, as a repository uses it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.helpers import DATA, ROOT, cli, strict_json
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.gate import baseline, gating, suite
from ulpwatch.reference.errors import UsageError

KERNEL = """
import numpy as np
def tanh(x):
    y = np.tanh(x.astype(np.float64)).astype(x.dtype)
    return {}
"""
WORSE = "np.where((x >= 1) & (x < 2), y * x.dtype.type(1.004), y)"
HOLED = "np.where(x > 100, x.dtype.type('nan'), y)"
CASE = '[[case]]\nsubject = "python:k.py:tanh"\nfunction = "tanh"\ndtype = "f16"\n'


class Repository:
    def __init__(self, folder):
        self.folder, self.baseline = folder, folder / "ulpwatch.baseline.json"

    def write(self, output="y", cases=CASE):
        (self.folder / "k.py").write_text(KERNEL.format(output))
        (self.folder / "ulpwatch.toml").write_text(cases)
        return self

    def run(self, *options, **more):
        return cli("gate", *options, cwd=self.folder, **more)

    def gate(self, act=gating.Gate.check):
        checks = suite.load(self.folder / "ulpwatch.toml")
        return act(gating.Gate(Settings.of()), checks, self.baseline).verdict

    def update(self):
        return self.gate(gating.Gate.update)

    def edit(self, change):
        document = json.loads(self.baseline.read_text())
        change(document["cases"])
        self.baseline.write_text(json.dumps(document))


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path).write()


def whats(verdict, direction="worse"):
    return {c.what for case in verdict.cases for c in case.changes if c.direction == direction}


@pytest.mark.slow
def test_the_manual_gives_a_pass_and_then_a_failure(tmp_path):
    page = (ROOT / "docs/gate.md").read_text().partition("\n## The suite")[0]
    _, *scripts = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)  # the first one installs
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    done = [
        subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, capture_output=True
        )
        for script in scripts
    ]
    assert [each.returncode for each in done] == [0] * (len(done) - 1) + [1]
    assert b"Passed" in done[-2].stdout
    assert b"Reproduce: ulpwatch explain" in done[-1].stdout


def test_a_failure_in_every_form(repository, tmp_path):
    repository.update()
    repository.write(WORSE)
    files = ("--junit", "out/a.xml", "--markdown", "a.md", "--html", "a.html")
    variables = {"GITHUB_STEP_SUMMARY": "step.md", "PYTHONIOENCODING": "ascii"}
    done = repository.run(*files, env=os.environ | variables)
    assert (done.returncode, done.stderr) == (1, "")
    markdown, junit = (tmp_path / "a.md").read_text(), ElementTree.parse(tmp_path / "out/a.xml")
    assert (tmp_path / "step.md").read_text() == markdown
    assert junit.find("testsuite").get("failures") == "1"
    failure, page = junit.findtext(".//failure"), (tmp_path / "a.html").read_text()
    for text in (done.stdout, markdown, failure, page):
        assert "+[2^0, 2^1)" in text
        assert re.search(r"source: \w{12} . \w{12}", text)
    command = re.search(r"Reproduce: ulpwatch (.*)", done.stdout)[1]
    assert "ULP, wrong" in cli(*command.split(), cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_baseline_is_the_same_at_any_worker_count(repository):
    repository.write(WORSE, CASE.replace('"f16"', '["f32", "bf16"]'))
    assert repository.run("--update", "--workers", 3).returncode == 0
    written = repository.baseline.read_bytes()
    assert [case.status for case in repository.gate().cases] == ["same", "same"]
    repository.update()
    assert repository.baseline.read_bytes() == written


def test_a_failure_tells_of_a_changed_import(repository, tmp_path):
    (tmp_path / "gain.py").write_text("GAIN = 1")
    repository.write("y * GAIN\nfrom gain import GAIN").update()
    (tmp_path / "gain.py").write_text("GAIN = 1.01")
    (case,) = repository.gate().cases
    assert (case.status, [line[:15] for line in case.environment]) == ("worse", ["included source"])


def test_mended_faults_pass_though_the_maximum_rises(repository):
    repository.write(HOLED).update()
    verdict = repository.write("np.where(x > 100, x.dtype.type(0.9995), y)").gate()
    assert (verdict.status, "nan" in whats(verdict, "better")) == ("pass", True)
    assert "max_ulp" in whats(verdict, "noted")


def test_budgets_hold_whatever_the_baseline_says(repository):
    within = '[[case.within]]\nrange = "{}"\nmax_ulp = 0.5\n'
    cases = CASE + "max_ulp = 9\nmax_abs = 1e-3\n" + within.format("-3:0.99") + within.format("0:1")
    verdict = repository.write(WORSE, cases).update()
    broken = [(change.what, change.where) for change in verdict.cases[0].changes]
    assert broken == [("max_abs budget", ""), ("max_ulp budget", "0:1")]
    assert repository.gate().exit_code == 1


@pytest.mark.slow
def test_a_budget_counts_nans_unless_they_are_allowed(repository):
    repository.update()
    assert whats(repository.write(HOLED, CASE + "max_ulp = 1").gate()) >= {"nan", "nan budget"}
    assert repository.write(HOLED, CASE + 'max_ulp = 1\nallow = "NaN"').gate().status == "pass"
    assert repository.write(WORSE, CASE + 'allow = "nan"').gate().status == "fail"
    assert repository.write(WORSE, CASE + "slack = 10").gate().status == "pass"


def test_a_search_is_replayed_and_not_repeated(repository):
    search = 'sweep = "search"\nbudget = 20000\nrange = "1:4"\n'
    repository.write("np.tanh(x)", CASE.replace("f16", "f64") + search).update()
    (entry,) = baseline.read(repository.baseline)
    assert repository.gate().status == "pass"
    at = f"np.where(x == float.fromhex({entry.replay[0]!r}), 1.0, np.tanh(x))"
    (case,) = repository.write(at, CASE.replace("f16", "f64") + search).gate().cases
    assert case.status == "worse"
    assert float(case.changes[0].witness) == float.fromhex(entry.replay[0])


def test_each_device_has_its_own_entry(repository):
    repository.update()
    repository.edit(lambda cases: cases[0].update(device="cuda (Some Card)"))
    (case,) = (verdict := repository.gate()).cases
    assert (verdict.exit_code, "on cuda (Some Card), and not on cpu" in case.reason) == (2, True)
    (theirs,) = baseline.read(repository.baseline)
    repository.update()
    assert theirs in baseline.read(repository.baseline)
    assert repository.gate().exit_code == 0


@pytest.mark.slow
def test_torchs_instruction_set_is_part_of_the_device(repository):
    repository.write(cases='[[case]]\nsubject = "torch@cpu"\nfunction = "erf"\ndtype = "bf16"')
    repository.update()
    done = repository.run(env=os.environ | {"ATEN_CPU_CAPABILITY": "default"})
    assert (done.returncode, "DEFAULT" in done.stdout) == (2, True)


@pytest.mark.slow
def test_it_never_passes_by_measuring_nothing(repository, tmp_path):
    (tmp_path / "old.xml").write_text("<testsuites/>")
    done = repository.run("--junit", "old.xml")
    assert (done.returncode, "gate --update" in done.stderr) == (2, True)
    assert ElementTree.parse(tmp_path / "old.xml").find(".//error") is not None

    libm = '[[case]]\nsubject = "libm"\nfunction = "erf"\ndtype = "f16"\n'
    assert repository.write(cases=libm).update().exit_code == 2
    assert not repository.baseline.exists()
    repository.write(cases=CASE + libm).update()
    written = repository.baseline.read_bytes()
    assert [case.status for case in repository.gate().cases] == ["same", "skipped"]
    for output, cases, cause in (
        ("1 / 0", CASE + libm, "ZeroDivisionError"),
        ("y", libm, "it was not run"),
        ("y", CASE + 'range = "0:1"\n', "The inputs differ"),
    ):
        verdict = repository.write(output, cases).gate()
        assert (verdict.exit_code, cause in verdict.cases[0].reason) == (2, True)
    assert repository.write("1 / 0").update().exit_code == 2
    assert repository.baseline.read_bytes() == written

    repository.edit(lambda cases: cases[0].update(fidelity="native"))
    verdict = repository.write(cases=CASE + libm).gate()
    assert (verdict.exit_code, "unsupported here" in verdict.cases[0].reason) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no case"),
        (CASE + "max_upl = 1", "case 1: Unknown key 'max_upl'. Did you mean max_ulp"),
        (CASE + "[[case.within]]\nrnage = '0:1'", "case 1: Unknown key 'rnage'"),
        (CASE + "[[case.within]]\nrange = '0:1'", "needs one of max_ulp"),
        (CASE + "allow = ['flush']", "Did you mean flushed"),
        (CASE + "slack = nan", "slack"),
        (CASE + "max_ulp = -1", "max_ulp"),
        (CASE.replace("[[case]]", "[[cases]]"), "Did you mean case"),
        (CASE + CASE, "twice"),
        ("[[case]\n", "line 1"),
    ],
    ids=range(10),
)
def test_a_bad_suite(repository, text, message):
    with pytest.raises(UsageError, match=message):
        repository.write(cases=text).gate()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
        ('{"format_version": 99}', "newer ulpwatch"),
        ('{"format_version": "2"}', "not a baseline. format_version"),
        ("[" * 100_000, "Cannot read"),
    ],
    ids=range(4),
)
def test_a_bad_baseline_is_left_as_it_is(repository, text, message):
    repository.baseline.write_text(text)
    for act in (repository.gate, repository.update):
        with pytest.raises(UsageError, match=message):
            act()
    assert repository.baseline.read_text() == text


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_baseline_opens_whole_and_still_passes(tmp_path, version):
    old = Repository(shutil.copytree(DATA / f"baseline-{version}", tmp_path / "old"))
    kept = json.loads(old.baseline.read_text())["cases"]
    read = [each.model_dump_json(exclude_defaults=True) for each in baseline.read(old.baseline)]
    assert list(map(json.loads, read)) == kept
    assert [case.status for case in old.gate().cases] == ["same"] * 3 + ["skipped"]


def test_init_writes_a_suite_and_overwrites_none(tmp_path):
    assert cli("init", cwd=tmp_path).returncode == 0
    assert {check.case.spec.device for check in suite.load(tmp_path / "ulpwatch.toml")} == {"cpu"}
    (tmp_path / "ulpwatch.toml").write_text("mine")
    assert cli("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "ulpwatch.toml").read_text() == "mine"


def test_compare_gives_the_gates_verdict(repository):
    before, verdict = repository.update().run, repository.write(WORSE).gate()
    done = cli("compare", before, "latest", "--json")
    assert done.returncode == 1
    assert strict_json(done.stdout)["cases"] == verdict.model_dump()["cases"]
    assert cli("compare", "latest", before).returncode == 0
