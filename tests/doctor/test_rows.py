"""The `rows` step."""

import pytest

from tests.doctor.helpers import run_doctor

HIDE_ENTRY = {"id": "hiding", "state": "approved", "hide": ["person.linkedinUrl"]}


@pytest.mark.parametrize(
    ("new_name", "entries", "client_id", "expected_status"),
    [
        ("person", [HIDE_ENTRY], "hiding", "ok"),
        ("contact", [HIDE_ENTRY], "hiding", "warn"),
        ("contact", [HIDE_ENTRY], "plain", "warn"),
        ("contact", [], "plain", "warn"),
        (None, [HIDE_ENTRY], "hiding", "warn"),
    ],
)
async def test_a_renamed_field_is_a_warning(run_gateway, api, new_name, entries, client_id, expected_status):
    gateway = await run_gateway(policy={"clients": [{"id": "plain", "state": "approved"}, *entries]})
    row = dict(api.workspaces["ws_alder"].signals[0])
    person = row.pop("person")
    api.set_response({"data": [row | ({new_name: person} if new_name else {})], "_meta": {"mode": "live"}})
    report = await run_doctor(gateway, gateway.mint_token(client_id))
    assert report.get_statuses("rows") == [expected_status]
    assert ("'person'" in report["rows"]) == (expected_status == "warn")
    assert "contact" not in report["rows"]
