"""schemathesis against our OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import copied
from tests.service.conftest import serving

# Not `positive_data_acceptance`: a schema cannot say which names and ranges go together.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,"
CHECKS += "response_headers_conformance,response_schema_conformance,negative_data_rejection"


@pytest.mark.slow
def test_no_server_error_and_no_violation(store, good_and_bad, tmp_path):
    run = copied(good_and_bad[0], store, 1)
    (tmp_path / "schemathesis.toml").write_text(
        f'[dictionaries.runs]\nvalues = ["{run}"]\n[dictionaries.tables]\nvalues = ["bins"]\n'
        '[parameters]\n"path.run_id" = { dictionary = "runs", probability = 0.5 }\n'
        '"path.table" = { dictionary = "tables", probability = 0.5 }\n'
    )
    with serving(store, "--write-rate", "100000", stderr=subprocess.DEVNULL) as client:
        command = [Path(sys.executable).with_name("schemathesis"), "run", "--checks", CHECKS]
        command += [f"{client.base_url}/openapi.json", "--seed", "8", "--max-examples", "60"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
