"""The `rest_guard` step."""

import pytest

from tests.doctor.helpers import create_json_handler, run_doctor

API_REFUSAL = {"error": "invalid_token", "error_description": "Bad token.", "request_id": "1"}


async def test_guarded_routes_pass_and_receive_no_real_token(proxied_gateway):
    token = proxied_gateway.mint_token("approved")
    assert (await run_doctor(proxied_gateway, token)).get_statuses("rest_guard") == ["ok"]
    assert sum(token in request for request in proxied_gateway.received) == 1


@pytest.mark.parametrize("path", ["/api/v1/icp", "/api/v1/signals/1"])
@pytest.mark.parametrize(
    ("handler", "expected_status"),
    [
        (create_json_handler({"error": "Unauthorized"}, 401), "fail"),
        (create_json_handler(API_REFUSAL, 401), "fail"),
        (create_json_handler(API_REFUSAL | {"reason": "not_issued"}, 401), "fail"),
        (create_json_handler({"data": []}), "fail"),
        (create_json_handler(status=404), "warn"),
    ],
)
async def test_unguarded_route_is_named(proxied_gateway, path, handler, expected_status):
    proxied_gateway.routes[path] = handler
    report = await run_doctor(proxied_gateway)
    assert (report.problems, path in report["rest_guard"]) == ([("rest_guard", expected_status)], True)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, ["skip"]),
        ({"rest": {"mode": "report"}}, ["warn"]),
        ({"rest": {"open_paths": ["/api/v1/*"]}}, ["fail"]),
        (
            {"upstream": {"credential": {"type": "static", "value": "Bearer hush", "workspace": "ws_alder"}}},
            [],
        ),
    ],
    ids=["no proxy", "report mode", "an open tool path", "another credential"],
)
async def test_status_without_a_front_proxy_depends_on_the_config(run_gateway, config, expected):
    assert (await run_doctor(await run_gateway(config))).get_statuses("rest_guard") == expected
