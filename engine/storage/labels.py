"""Labels that say which commit a run is of, from git or else from the CI service."""

import os
import subprocess
from pathlib import Path

_VARIABLES = {
    "commit": ("GITHUB_SHA", "CI_COMMIT_SHA"),
    "branch": ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"),
    "repository": ("GITHUB_REPOSITORY", "CI_PROJECT_PATH"),
    "pipeline": ("GITHUB_RUN_ID", "CI_PIPELINE_ID"),
}


def describe(folder: Path) -> dict[str, str]:
    labels = {
        "commit": _git(folder, "rev-parse", "--verify", "HEAD"),
        "branch": _git(folder, "branch", "--show-current"),
        "dirty": "yes" if _git(folder, "status", "--porcelain", "--untracked-files=no") else "",
    }
    told = {
        k: next(filter(None, map(os.environ.get, names)), "") for k, names in _VARIABLES.items()
    }
    # A job may check out something else than what started it, and the checkout is what we judge.
    if labels["commit"] and told["commit"] != labels["commit"]:
        told["commit"], told["branch"] = labels["commit"], labels["branch"] or told["branch"]
    labels |= {name: value for name, value in told.items() if value}
    return {name: value[:1000] for name, value in labels.items() if value}


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()
