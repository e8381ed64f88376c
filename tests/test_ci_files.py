"""The commands in the GitHub Action and the GitLab job, and actionlint on the first."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.engine.gate.test_gate import WORSE, Repository
from tests.helpers import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.mark.slow
def test_both_run_the_gate_and_leave_reports(tmp_path):
    repository = Repository(tmp_path).write()
    repository.update()
    repository.write(WORSE).baseline.rename(tmp_path / "a $(b).json")
    step = next(step for step in ACTION["runs"]["steps"] if step["name"] == "Gate")
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["accuracy"]
    given = {"SUITE": "ulpwatch.toml", "BASELINE": "a $(b).json", "DEVICE": "cpu"}
    given["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | dict.fromkeys(step["env"], "") | given
    for script, status in ((step["run"], 1), (job["script"][0], 2)):
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=variables)
        assert (done.returncode, (tmp_path / "ulpwatch-report/report.html").exists()) == (status, 1)
        (tmp_path / job["artifacts"]["reports"]["junit"]).unlink()


@pytest.mark.skipif(
    not (shutil.which("actionlint") or os.environ.get("CI")), reason="needs actionlint on PATH"
)
def test_actionlint(tmp_path):
    """It reads an action's steps only as a workflow's, so they are also given to it as one."""
    workflows = tmp_path / ".github/workflows"
    for folder in (workflows, tmp_path / ".git", tmp_path / ".ulpwatch-action"):
        folder.mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path / ".ulpwatch-action")
    shutil.copy(ROOT / "examples/ci/github.yml", workflows)
    inputs = {name: each | {"type": "string"} for name, each in ACTION["inputs"].items()}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"gate": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(workflow))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
