"""The full official conformance suite. Every scenario is either expected or excluded by name below."""

import json
import re
from fnmatch import fnmatch

import pytest

from tests.interop.programs import INTEROP_DIRECTORY, NODE_MODULES, require_program, run_program

# The suite calls these tools by name.
TOOLS = [
    {"name": name, "description": name, "scope": "read:icp", "path": path, "sample": {"file": "icp.json"}}
    for name, path in (("test_simple_text", "/api/v1/icp"), ("test_error_handling", "/api/v1/signals/none"))
]

# The number of passing checks in each scenario, so that a skipped check fails the test.
CALL_PASS_COUNTS = {"tools-call-simple-text": 1, "tools-call-error": 1}
EXPECTED_PASS_COUNTS = {
    "2025-06-18": CALL_PASS_COUNTS | {"server-initialize": 1, "ping": 1, "tools-list": 1},
    "2025-11-25": CALL_PASS_COUNTS
    | {"server-initialize": 1, "ping": 1, "tools-list": 2, "dns-rebinding-protection": 2},
    "2026-07-28": CALL_PASS_COUNTS
    | {
        "server-stateless": 21,
        "caching": 3,
        "http-header-validation": 13,
        "server-sse-multiple-streams": 1,
        "input-required-result-unsupported-methods": 1,
        "tools-list": 3,
        "dns-rebinding-protection": 2,
    },
}

# Checks in those scenarios that fail, each with the feature that it needs and the gateway lacks.
EXPECTED_FAILURES = {
    "caching": {
        "sep-2549-prompts-list-caching-hints": "prompts",
        "sep-2549-resources-list-caching-hints": "resources",
        "sep-2549-resources-templates-list-caching-hints": "resources",
    },
    "server-stateless": {
        "sep-2575-server-rejects-undeclared-capability": "a tool that needs a client capability",
        "sep-2575-missing-capability-http-400": "a tool that needs a client capability",
        "sep-2575-http-server-no-independent-requests-on-stream": "a tool that asks the user",
        "sep-2575-server-no-log-without-loglevel": "a tool that logs to the client",
    },
}

# Scenarios for optional features that the gateway does not offer.
NOT_OFFERED = {
    "prompts and resources": ["prompts-*", "completion-*", "resources-*", "sep-2164-resource-not-found"],
    "sessions": ["server-session-lifecycle", "server-sse-polling", "server-sse-multiple-streams"],
    "logging and progress": ["logging-*", "tools-call-with-logging", "tools-call-with-progress"],
    "requests to the client": ["*elicitation*", "tools-call-sampling", "input-required-result-*"],
    "content other than text": [
        "tools-call-image",
        "tools-call-audio",
        "tools-call-embedded-resource",
        "tools-call-mixed-content",
    ],
    "$schema and $defs, which some clients reject": ["json-schema-2020-12"],
    "arguments mirrored in headers": ["http-custom-header-server-validation"],
}

# It validates whatever messages were exchanged, so its success does not show that a scenario ran.
WIRE_CHECK = "wire-schema-valid"


def is_offered(scenario):
    return not any(fnmatch(scenario, pattern) for patterns in NOT_OFFERED.values() for pattern in patterns)


def get_check_ids(checks, *statuses):
    return [check["id"] for check in checks if check["status"] in statuses]


@pytest.mark.parametrize("revision", EXPECTED_PASS_COUNTS)
async def test_every_applicable_scenario_passes(revision, spawn_gateway, api, tmp_path):
    gateway = await spawn_gateway(tools=TOOLS)

    result = await run_program(
        *(
            require_program("node"),
            "--import",
            INTEROP_DIRECTORY / "bearer.mjs",
            require_program(NODE_MODULES / ".bin/conformance"),
            "server",
        ),
        *("--url", gateway.url, "--spec-version", revision, "--suite", "all", "-o", tmp_path / "results"),
        env={"GATEWAY_URL": gateway.url, "GATEWAY_TOKEN": gateway.mint_token("approved")},
    )

    checks_by_scenario = {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", path.parent.name)[1]: json.loads(path.read_text())
        for path in tmp_path.glob("results/*/checks.json")
    }
    applicable = {
        name: checks
        for name, checks in checks_by_scenario.items()
        if name in EXPECTED_PASS_COUNTS[revision] or is_offered(name)
    }
    pass_counts = {
        name: sum(check != WIRE_CHECK for check in get_check_ids(checks, "SUCCESS"))
        for name, checks in applicable.items()
    }
    failures = {name: set(get_check_ids(checks, "FAILURE", "WARNING")) for name, checks in applicable.items()}
    assert failures == {
        name: set(EXPECTED_FAILURES.get(name, ())) for name in EXPECTED_PASS_COUNTS[revision]
    }, result
    assert pass_counts == EXPECTED_PASS_COUNTS[revision], result
    # Even a scenario that does not apply must be refused in well-formed messages.
    assert [
        name for name, checks in checks_by_scenario.items() if WIRE_CHECK in get_check_ids(checks, "FAILURE")
    ] == []
    assert {request.path for request in api.requests} == {tool["path"] for tool in TOOLS}
