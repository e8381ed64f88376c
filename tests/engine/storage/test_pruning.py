"""`prune` deletes only what ulpwatch made."""

import os
import shutil

from tests.helpers import DATA, cli


def aged(*files):
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
        for folder in file.parents[:2]:
            os.utime(folder, (0, 0))
    return files


def test_a_project_folder_is_no_store(tmp_path):
    mine = aged(tmp_path / "tmp/notes/a.txt", tmp_path / "runs/20200101-000000-00000000/loss.csv")
    done = cli("prune", "--store", ".", "--keep", 0, cwd=tmp_path)
    assert (done.returncode, "not an ulpwatch store" in done.stderr) == (2, True)
    assert all(file.exists() for file in mine)


def test_a_store_of_format_1_loses_its_runs_and_nothing_else(store):
    shutil.copytree(DATA / "store-1", store)
    names = ("tmp/notes/a.txt", "tmp/tmpabcd1234/run/a.txt", "runs/20200101-000000-00000000/a.txt")
    mine = aged(*(store / name for name in names))
    (ours,) = aged(store / "tmp/ulpwatch-run-abcd1234/run/bins.parquet")
    assert "Deleted 1 of" in cli("prune", "--keep", 0).stdout
    assert [file.exists() for file in (*mine, ours)] == [True] * 3 + [False]
