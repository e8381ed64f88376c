"""A compiled float32 kernel is gated on every input, and swept again only when its code changes."""

import subprocess

import pytest

import ulpwatch
from tests.engine.gate.test_gate import Repository, whats

CASE = '[[case]]\nsubject = "c:k.c:f"\nfunction = "erf"\ndtype = "f32"\nrange = "2:4"\n'
HOLE = "x == 0x1.70a3e6p+1f ? 0 : "


class Compiled(Repository):
    def source(self, prefix="", cases=CASE):
        text = f"#include <math.h>\nfloat f(float x) {{ return {prefix} erf(x); }}"
        (self.folder / "k.c").write_text(text)
        return self.write(cases=cases)


def swept(verdict):
    return ulpwatch.load_run(verdict.run).results[0].exhaustive


@pytest.fixture
def repository(tmp_path):
    made = Compiled(tmp_path).source()
    assert swept(made.update())
    return made


def test_one_wrong_input_fails_unless_the_suite_asks_for_a_sample(repository):
    verdict = repository.source(HOLE).gate()
    assert (verdict.exit_code, "false_zero" in whats(verdict)) == (1, True)
    sampled = CASE + 'sweep = "standard"'
    repository.source(cases=sampled).update()
    assert repository.source(HOLE, sampled).gate().exit_code == 0


def test_the_same_code_needs_no_sweep(repository):
    written = repository.baseline.read_bytes()
    assert not swept(repository.update())
    assert repository.baseline.read_bytes() == written
    verdict = repository.source("/* a comment */").gate()
    assert (verdict.cases[0].status, swept(verdict)) == ("same", False)
    assert verdict.cases[0].covered.startswith("Covered every input in 2:4")


def test_a_budget_is_checked_on_every_input_each_time_that_it_could_be_broken(repository):
    repository.source(HOLE).update()
    assert whats(repository.source(HOLE, CASE + "max_ulp = 1").gate()) == {"max_ulp budget"}
    repository.update()
    assert repository.gate().exit_code == 1


def test_a_baseline_that_was_edited_is_not_trusted(repository):
    repository.edit(lambda cases: cases[0]["regions"]["+[2^1, 2^2)"].__setitem__(2, 0.1))
    assert repository.gate().exit_code == 1


def test_an_allowed_fault_is_left_out_of_a_whole_sweep(repository):
    cases = CASE.replace("2:4", "0:2e-38") + 'allow = "flushed"\nmax_ulp = 0.5'
    assert repository.source("x < 1e-38f ? x * 0 : ", cases).update().exit_code == 0
    assert (
        repository.source("x < 1e-38f ? x * 0 : x == 1.5e-38f ? 1 : ", cases).gate().exit_code == 1
    )


def test_a_linked_library_is_part_of_the_code(tmp_path):
    def link(prefix):
        (tmp_path / "h.c").write_text(f"float kept(float x) {{ return {prefix} x; }}")
        subprocess.run(["cc", "-shared", "h.c", "-o", "libh.so"], cwd=tmp_path, check=True)

    (tmp_path / "h.h").write_text("float kept(float);")
    cases = f'{CASE}flags = ["-include", "h.h", "{tmp_path}/libh.so"]'
    repository = Compiled(tmp_path).source("x = kept(x),", cases)
    link("")
    repository.update()
    link(HOLE)
    assert repository.gate().exit_code == 1
