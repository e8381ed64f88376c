import subprocess

from ulpwatch.engine.storage import labels


def test_the_commit_is_the_one_checked_out(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "1a2b3c")
    assert labels.describe(tmp_path)["commit"] == "1a2b3c"
    script = (
        "git init -q && git -c user.name=t -c user.email=t@example.com commit -qm a --allow-empty"
    )
    head = subprocess.check_output(
        f"{script} && git rev-parse HEAD", shell=True, cwd=tmp_path, text=True
    )
    assert labels.describe(tmp_path)["commit"] == head.strip()
