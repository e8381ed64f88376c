"""The index says the same, in whatever order runs come and go."""

import csv
import io
import shutil
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import ulpwatch
from tests.helpers import cli, copied
from ulpwatch.engine.history.background import Background
from ulpwatch.engine.history.queries import History
from ulpwatch.engine.storage import pruning
from ulpwatch.engine.storage.store import Store
from ulpwatch.reports import spreadsheet


def seen(history):
    assert history.catch_up(60) == 0
    series = history.series({}, 9)
    verdicts = [run.verdict for run in history.runs("", "", "", 99, 0)][::-1]
    return verdicts, [each.first_bad and int(each.first_bad.run[6:8]) for each in series]


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from([0, 1, None])), max_size=10))
def test_verdicts_and_the_first_bad_run(good_and_bad, events):
    with tempfile.TemporaryDirectory() as folder:
        history, days = History(Store(Path(folder))), {}
        for day, bad in events:
            if day in days:
                pruning.delete(history.store, [days.pop(day)[1]])
            elif bad is not None:
                days[day] = bad, copied(good_and_bad[bad], folder, day)
            history.catch_up(60)
        order = sorted(days)
        bad = [days[day][0] for day in order]
        moves = [("same", "worse", "better")[b - a] for a, b in pairwise(bad)]
        turns = [day for day, move in zip(order[1:], moves, strict=True) if move == "worse"]
        first_bad = turns[-1] if turns and bad[-1] else None
        assert seen(history) == ((["first", *moves], [first_bad]) if days else ([], []))


def test_branches_are_apart_and_runs_are_found(store, good_and_bad):
    history = History(Store(store))
    copied(good_and_bad[0], store, 1, branch="main", note="100%_Sure")
    wanted = copied(good_and_bad[1], store, 2, branch="next", gate="fail")
    assert seen(history) == (["first", "failed"], [None, None])
    for filters in (("GELU next", "", ""), ("", "next", ""), ("", "", "failed")):
        assert [run.id for run in history.runs(*filters, 9, 0)] == [wanted]
    assert len(history.runs("%_sure", "", "", 9, 0)) == 1
    assert history.choices("branch") == ["main", "next"]
    pruning.delete(history.store, [wanted])
    history.catch_up(60)
    assert (history.choices("branch"), history.choices("dtype")) == (["main"], ["float32"])


def test_a_long_backlog_is_indexed_in_the_background(store, good_and_bad):
    first = store / "runs" / copied(good_and_bad[0], store, 1)
    for number in range(199):
        shutil.copytree(first, first.with_name(f"20190101-000000-{number:08}"))
    with closing(Background(Store(store))) as indexer:
        history = History(Store(store), indexer)
        assert history.catch_up(60) == 150
        assert history.runs("", "", "", 1, 0)[0].id == first.name
        while history.catch_up(60):
            time.sleep(0.1)
    assert seen(history) == (["same"] * 99, [None])
    assert history.series({}, 1)[0].runs == 200


def test_a_damaged_run_or_index_harms_nothing_else(store, good_and_bad):
    history = History(Store(store))
    ids = [copied(good_and_bad[day > 1], store, day) for day in (1, 2, 3)]
    (table := store / "runs" / ids[1] / "regions.parquet").write_text("cut off")
    assert seen(history) == (["first", "damaged", "worse"], [3])
    shutil.copy(good_and_bad[1].folder / table.name, table)
    assert seen(history) == (["first", "worse", "same"], [2])
    next(store.glob("index-*.sqlite")).write_text("not a database" * 99)
    assert seen(history) == (["first", "worse", "same"], [2])


def test_prune(store, good_and_bad):
    ids = [copied(good_and_bad[0], store, day) for day in (3, 2, 1)]
    recent = shutil.copytree(good_and_bad[0].folder, store / "runs" / good_and_bad[0].id).name
    assert cli("prune").returncode == 2
    assert cli("prune", "--keep", 0, "--dry-run").stdout.split()[:4] == [recent, *ids]
    cli("prune", "--older-than", 30, "--keep", 2)
    assert Store(store).ids() == [recent, ids[0]]
    cli("prune", "--older-than", 30)
    assert Store(store).ids() == [recent]


def test_csv_holds_no_formula():
    def kernel(x):
        return x

    run = ulpwatch.audit(kernel, "tanh", "f16", range="-2:-1")
    run.results[0].subject = '=1+1,"x"\n@A1'
    (row,) = csv.DictReader(io.StringIO(spreadsheet.csv(run, "summary")))
    assert (row["subject"], row["range"]) == ("'" + run.results[0].subject, "'-2:-1")
    worst = csv.DictReader(io.StringIO(spreadsheet.csv(run, "worst")))
    assert [float(row["x"]) for row in worst] == list(run.worst["x"])
