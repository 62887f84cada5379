"""Costly schema patterns are matched within a CPU budget."""

from itertools import count
from types import SimpleNamespace

import pytest

from tests.tools.catalogs import get_audit_outcomes, make_tool


@pytest.mark.parametrize(
    ("pattern", "valid_value", "too_long"),
    [
        ("^.+/.{1,255}$", "a/b", "a/" * 50_000),
        ("^(.{1,60}/){1,20}$", "a/", "a/" * 5000),
        ("(?=.*a.{200}b)a", f"a{'x' * 200}b", f"a{'x' * 200}b" * 10),
    ],
    ids=["repeats", "nested repeats", "lookaround"],
)
async def test_value_too_long_for_a_costly_pattern_is_rejected(
    create_tool_client, api, pattern, valid_value, too_long
):
    arguments = {"text": {"schema": {"type": "string", "pattern": pattern}}}
    client = await create_tool_client(make_tool(arguments, method="POST"))
    await client.call_tool_expecting_error("t", text=too_long)
    assert api.requests == []
    api.set_response({"data": 1})
    await client.call_tool("t", text=valid_value)


COSTLY_PATTERN = "^.+/.{1,255}$"
KEY_SCHEMAS = {
    "patternProperties": {"patternProperties": {COSTLY_PATTERN: {"type": "integer"}}},
    "closed": {"patternProperties": {COSTLY_PATTERN: {}}, "additionalProperties": False},
    "propertyNames": {"propertyNames": {"pattern": COSTLY_PATTERN}},
}


@pytest.mark.parametrize("schema_name", KEY_SCHEMAS)
@pytest.mark.parametrize(
    "labels",
    [
        {"a/" * 100_000: 1},
        '{"%s": 1}' % ("a/" * 100_000),
        {f"{index}{'a/' * 200}": 1 for index in range(2000)},
    ],
    ids=["long key", "long key in a string", "many keys"],
)
async def test_keys_are_bounded_like_values_for_a_costly_pattern(
    run_gateway, api, monkeypatch, schema_name, labels
):
    schema = {"type": "array", "items": {"type": "object"} | KEY_SCHEMAS[schema_name]}
    tools = [make_tool({"labels": {"schema": schema}}, method="POST")]
    gateway = await run_gateway(tools=tools)
    api.set_response({"data": 1})
    # Each match takes 0.1 ms on this clock, so the result does not depend on the machine's speed.
    monkeypatch.setattr("gateway.tools.patterns.time", SimpleNamespace(thread_time=count(0, 1e-4).__next__))
    await gateway.create_client("approved").call_tool_expecting_error("t", labels=[labels])
    assert (get_audit_outcomes(gateway), api.requests) == (["invalid_arguments"], [])
    await gateway.create_client("approved").call_tool("t", labels=[{"a/b": 1}])


async def test_lookaround_in_one_argument_does_not_limit_the_length_of_another(run_gateway):
    patterns = {"name": "^(?!-)[a-z-]+$", "file": "^[A-Za-z0-9+/=]*$"}
    arguments = {
        name: {"schema": {"type": "string", "pattern": pattern}} for name, pattern in patterns.items()
    }
    gateway = await run_gateway(tools=[make_tool(arguments, method="POST")])
    result = await gateway.create_client("pending").call_tool("t", name="a", file="A" * 5000)
    assert result["mode"] == "sample"


SLUG = {"type": "string", "pattern": "^(?!-)([a-z0-9]+-?)+(?<!-)$"}


@pytest.mark.parametrize(
    ("items", "values"),
    [
        (SLUG, ["a" * 30 + "!"] * 20_000),
        (SLUG, ["-a"]),
        ({"not": SLUG}, ["a" * 30 + "!"]),
        ({"pattern": "^(?:(?=.*a).)*$"}, ["b" * 900_000 + "a"]),
        ({"pattern": "^(a+)+$"}, ["a" * 40 + "!"] * 20_000),
    ],
    ids=range(5),
)
async def test_costly_pattern_does_not_block_the_event_loop(create_tool_client, api, items, values):
    """Without a bound, the long inputs would exceed the test's timeout."""
    client = await create_tool_client(
        make_tool({"a": {"schema": {"type": "array", "items": items}}}, method="POST")
    )
    await client.call_tool_expecting_error("t", a=values)
    assert api.requests == []


async def test_pattern_with_lookaround_is_enforced_but_not_listed(create_tool_client):
    client = await create_tool_client(
        make_tool({"a": {"schema": {"type": "array", "items": SLUG}}}, method="POST")
    )
    await client.call_tool_expecting_error("t", a=["a" * 30 + "!"] * 800)
    await client.call_tool("t", a=["a-good-slug"] * 800)
    (definition,) = (await client.send_rpc("tools/list")).result["tools"]
    assert "pattern" not in definition["inputSchema"]["properties"]["a"]["items"]
