"""Schemathesis generates requests from the OpenAPI document of the admin API, and checks the responses."""

import sys

import pytest

from tests.admin.api.helpers import API_CONFIG, TOKENS
from tests.applications import store_application
from tests.commands import call_and_wait_until_recorded
from tests.interop.programs import run_program

# Schemathesis sends no telemetry, and writes a report only if asked to.
CONFIG = """
seed = 1
max-redirects = 0
color = false

[generation]
max-examples = 10
database = "none"
no-shrink = true

[checks]
# A value can fit its schema and still be refused: a cursor, a scope that no tool has, or a day in the future.
positive_data_acceptance.expected-statuses = ["2xx", 400, 404, 409, 412, 422]
negative_data_rejection.expected-statuses = [400, 401, 404, 415]
"""
EXISTING_IDS = """
[parameters]
"path.connector" = "approved"
"path.workspace" = "ws_alder"
"header.If-Match" = "*"
"""


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        pytest.param(["--phases=coverage,fuzzing"], EXISTING_IDS, id="existing ids"),
        # Nearly every string is a valid id, so a search for an invalid one takes minutes.
        pytest.param(["--phases=fuzzing", "--mode=positive"], "", id="any ids"),
    ],
)
async def test_the_api_conforms_to_its_document(run_gateway, tmp_path, monkeypatch, options, parameters):
    gateway = await run_gateway(API_CONFIG)
    await call_and_wait_until_recorded(gateway, "approved")
    await store_application(gateway, "approved")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "schemathesis.toml").write_text(CONFIG + parameters)
    result = await run_program(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.admin_url}/api/v1/openapi.json"),
        *(*options, "--header", f"Authorization: Bearer {TOKENS['approver']}"),
    )
    assert result.status == 0, result.stdout + result.stderr
    assert "Tested: 12" in result.stdout
