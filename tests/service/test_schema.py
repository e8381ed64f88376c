"""schemathesis against our OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import copied
from tests.service.conftest import serving

# A schema cannot say which names and ranges go together, and a cancelled job can still be read.
NOT_OURS = "positive_data_acceptance,use_after_free"


@pytest.mark.slow
def test_no_server_error_and_no_violation(store, good_and_bad, tmp_path):
    run = copied(good_and_bad[0], store, 1)
    (tmp_path / "schemathesis.toml").write_text(
        f'[dictionaries.runs]\nvalues = ["{run}"]\n[dictionaries.tables]\nvalues = ["bins"]\n'
        '[parameters]\n"path.run_id" = { dictionary = "runs", probability = 0.5 }\n'
        '"path.table" = { dictionary = "tables", probability = 0.5 }\n'
    )
    with serving(store, "--write-rate", "100000", stderr=subprocess.DEVNULL) as client:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            "--exclude-checks",
            NOT_OURS,
        ]
        command += [f"{client.base_url}/openapi.json", "--seed", "8", "--max-examples", "60"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
