import os
import pty
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers import cli, strict_json


def test_audit_prints_a_table_and_runs_finds_it_again():
    options = ("--function", "GELU", "--dtype", "half,f32", "--range", "-6:-1", "--label", "a=b=c")
    done = cli("audit", "ulpwatch@cpu", "libm", *options)
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("gelu ")]
    assert rows[0][:3] == ["gelu", "float16", "2,561"]
    assert rows[1][3].startswith("\N{GREATER-THAN OR EQUAL TO}0.")  # a sample's maximum
    assert rows[2] == ["gelu", "float16", "unsupported"]
    assert "emulated" in done.stdout

    (head,) = strict_json(cli("runs", "--json").stdout)
    assert head["labels"] == {"a": "b=c"}
    assert head["id"] in cli("runs").stdout
    assert cli("runs", head["id"]).stdout == done.stdout


def test_json_is_strict_and_an_error_is_exit_2(tmp_path):
    (tmp_path / "mine.py").write_text(
        "print('hello')\n"
        "def huge(x): return x * 0 - 1.7e308\n"
        "def fails(x): raise ValueError('[red]\\x1b[2J')\n"
    )
    subjects = ("python:mine.py:huge", "python:mine:fails")
    done = cli("audit", *subjects, "-f", "gelu", "-d", "f64", "--json", cwd=tmp_path)
    document = strict_json(done.stdout)
    huge, fails = document["results"]
    assert done.returncode == 2
    assert {"id", "labels", "environment", "results"} <= set(document)
    assert (huge["subject"], huge["max_ulp"], huge["max_abs"]) == (
        subjects[0],
        1e300,
        sys.float_info.max,
    )
    assert 1e290 < huge["mean_ulp"] < 1e300
    assert fails["status"] == "error"
    assert "ValueError: [red]?[2J" in cli("runs", document["id"]).stdout


def test_a_narrow_terminal_gets_fewer_columns_and_whole_figures():
    screen = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80"}
    done = cli("audit", "libm", "-ferf", "-df64", "--range=1e-300:2e-300", env=screen)
    (row,) = (line for line in done.stdout.splitlines() if line.startswith("erf "))
    assert len(row) <= 80
    assert 1e-300 <= float(row.split()[-1]) <= 2e-300


def test_explain():
    done = cli("explain", "gelu", "f32", "-5.5", "0x1.4p3", "-inf", "--subject", "ulpwatch@cpu")
    assert done.returncode == 0
    for text in (
        "-1.04442593562382456611182e-7",
        "-0x1.c093d8p-24",
        "10 - 7.61985e-23",
        "gelu(-inf)",
    ):
        assert text in done.stdout
    assert done.stdout.count("correctly rounded") == 3
    assert "2050" in cli("explain", "add_gelu", "f16", "2048,3").stdout


def test_subjects(vulkan):
    lines = cli("subjects").stdout.splitlines()
    assert {"ulpwatch", "torch", "libm", "python"} <= {line.split(":")[0] for line in lines}
    unready = [line for line in lines if line.startswith(" ") and "ready" not in line]
    assert all("CuPy runs on a GPU only" in line for line in unready)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit torhc", "Did you mean torch"),
        ("audit torch --function erfniv", "Did you mean erfinv"),
        ("audit torch --dtype bflaot16", "Did you mean bfloat16"),
        ("audit torch --sweep exhaustve", "Did you mean exhaustive"),
        ("audit torch --sweep exhaustive", "limit is 2^32"),
        ("audit torch --label oops", "KEY=VALUE"),
        ("audit torch --device tpu", "Unknown device"),
        ("explain erf f32 1 --subjcet torch", "Did you mean --subject"),
        ("explain add_gelu f32 1", "X,X2"),
        ("runs nothing", "no run"),
        ("serve --host 0.0.0.0", "not a loopback address"),
    ],
)
def test_bad_usage(arguments, message):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy():
    report = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "numba", "torch", "mpmath", "pydantic"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_audit_leaves_no_worker_and_no_run(stop, store):
    screen, terminal = pty.openpty()
    command = ["-m", "ulpwatch", "audit", "libm", "-ferfc", "-df32", "--sweep=exhaustive"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, *command], stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        while not (b"libm erfc float32" in shown and re.search(rb"[1-9]%", shown)):
            shown += os.read(screen, 4096)  # the progress bar
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop)
    assert workers
    deadline = time.monotonic() + 30
    while any(w.is_running() and w.status() != "zombie" for w in workers):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    os.close(screen)
    assert list((store / "runs").iterdir()) == []
