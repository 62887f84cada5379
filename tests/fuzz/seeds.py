"""Seed inputs for mutation. Add any input that has failed a check: `make test` replays them all."""

import json
from urllib.parse import urlencode

from tests.harness import MODERN_REVISION

TOOL = {
    "name": "search",
    "description": "Takes an argument of each shape, in each location.",
    "scope": "read",
    "path": "/items/{id}/search",
    "arguments": {
        "id": {},
        "limit": {"schema": {"type": "integer", "minimum": 1}},
        "offset": {"schema": {"type": "integer", "minimum": 0}},
        "size": {"schema": {"type": "number"}},
        "text": {"schema": {"type": ["string", "null"]}},
        "order": {"schema": {"enum": ["up", "down"]}},
        "exact": {"schema": {"anyOf": [{"type": "boolean"}, {"type": "integer"}]}},
        "tags": {"schema": {"type": "array", "items": {"type": "string"}, "uniqueItems": True}},
        "where": {"schema": {"type": "object"}, "style": "deepObject"},
        "more": {"schema": {"type": "object"}},
        "language": {"in": "header", "name": "Accept-Language"},
    },
    "paging": {"limit": "limit", "offset": "offset"},
    "sample": {
        "file": "items.json",
        "filters": {
            "size": {"field": "size", "match": "at_least"},
            "text": {"field": "id", "match": "contains"},
        },
    },
}
QUERY_TOOL = {
    "name": "rows",
    "description": "Lists rows that have values of each type.",
    "scope": "read",
    "path": "/rows",
    "arguments": {
        "limit": {"schema": {"type": "integer", "minimum": 1, "maximum": 3}},
        "offset": {"schema": {"type": "integer", "minimum": 0}},
    },
    "paging": {"limit": "limit", "offset": "offset"},
    "sample": {"file": "rows.json"},
}
HIDDEN_VALUE = "classified"
QUERY_ROWS = [
    {"id": index, "value": value, "at": date, "owner": {"name": "Zoë", "mail": HIDDEN_VALUE}}
    for index, (value, date) in enumerate(
        [
            (1, "2026-12-31T23:30:00-02:00"),
            (1.5, "0001-01-01T00:00:00+23:59"),
            (True, "0001-01-01"),
            (None, "9999-12-31T23:59:59Z"),
            ("1e400", "2026-02-30"),
            ([1, ["é", None], {"a": 2**70}], None),
            ({"a": {}}, 5),
        ]
    )
]
QUERIES = [
    {"where": [{"field": "value", "op": "gte", "value": "1"}], "sort": ["-value", "at"], "limit": 2},
    {"where": [{"field": "at", "op": "ne", "value": "2026-12"}], "search": "zoe", "fields": ["owner"]},
    {"where": [{"field": "owner", "op": "contains", "value": 1.5}], "offset": 1},
    {"where": [{"field": "owner.mail", "op": "eq", "value": "x"}]},
    {"group_by": ["at:week", "value", "owner"], "sort": "-count"},
]
DEFAULT_HEADERS = [
    b"Authorization: Bearer $TOKEN",
    b"Content-Type: application/json",
    b"MCP-Protocol-Version: " + MODERN_REVISION.encode(),
    b"Mcp-Method: tools/call",
    b"Mcp-Name: search",
]
_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN_REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "seed"},
}
_CALL = {"name": "search", "arguments": {"id": "a"}}


def _make_request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


MESSAGES = [
    _make_request("tools/call", _CALL | {"_meta": _META}),
    _make_request("tools/call", _CALL),
    _make_request("tools/list", {"cursor": "200"}),
    _make_request(
        "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a"}}
    ),
    [
        _make_request("ping", {}),
        _make_request("tools/call", _CALL),
        {"jsonrpc": "2.0", "method": "notifications/x"},
    ],
    {"jsonrpc": "2.0", "id": "\ud800", "result": {}},
]
ARGUMENTS = [
    {"id": "a", "limit": 5, "offset": 10**30, "size": 1e300, "text": "é", "order": "UP", "exact": "true"},
    {"id": 7, "tags": '["a"]', "where": {"a": {"b": [1, None]}}, "more": {"k": "v"}, "language": "en"},
    {"id": "%2e%2e", "limit": "5.0", "text": None},
]
CALL = json.dumps(MESSAGES[0]).encode()
POLICY = b"""\
version: 1
default: pending
api_keys: ask_api
approval_url: https://a.example/apply
rate_limits: {live: 600/minute, sample: 2 per second}
clients:
  - &pilot {id: a, state: approved, workspaces: [ws], expires: 2099-06-30, hide: [owner.name]}
  - {<<: *pilot, id: b, scopes: read, machine: true, rate_limits: {live: 5/day}}
  - id_pattern: https://a.example/*/client.json
    state: pending
  - claims: {ext.connector: acme}
    state: approved
  - {redirect_uris: ["https://a.example/oauth/*"], state: approved, decided_at: "2027-01-04T16:00:00Z"}
  - {id: a, state: denied, only_for: {workspaces: other, subjects: [ann]}}
  - {connector: app, redirect_uris: ["http://localhost:1/cb", "app:/cb"], native: true, state: approved}
  - {connector: app, state: denied, only_for: {subjects: [ann]}, message: Off.}
  - id: "c"
    state: denied
tests:
  - {client: a, workspace: ws, tool: search, expect: live, claims: {ext.connector: acme}, machine: false}
"""
REGISTRATIONS = [
    {
        "redirect_uris": [
            "https://a.example:8443/oauth/%41?x=1",
            "http://[::1]:1/",
            "cursor://a.b/c",
            "a.b:/c",
        ],
        "token_endpoint_auth_method": "none",
        "grant_types": ["authorization_code", "client_credentials"],
        "client_name": "Seed",
        "client_uri": "https://a.example/",
        "contacts": ["dev@a.example"],
        "scope": "read admin",
        "metadata": {"workspace_id": "ws"},
        "skip_consent": True,
    },
    {"redirect_uris": ["http://localhost/callback"], "logo_uri": "", "contacts": None},
]
APPLICATION = {
    "name": 'Acmé "><script>',
    "contact": "dev@acme.example",
    "homepage": "acme.example",
    "privacy_policy": "https://[::1]:8/a?b=</textarea><script>",
    "purpose": "a\r\n</textarea><script>\u202e",
    "scopes": "read",
}
SEEDS = {
    "message": [json.dumps(message).encode() for message in MESSAGES],
    "headers": [
        b"\n".join(DEFAULT_HEADERS),
        b"\n".join(
            [
                b"Authorization: bearer $TOKEN",
                b'Content-Type: application/json; charset="utf-8"',
                *DEFAULT_HEADERS[2:4],
                b"Mcp-Name: =?base64?c2VhcmNo?=",
                b"Accept: application/json;q=0, text/*",
                b"traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
                b"tracestate: a=1",
            ]
        ),
        b"Authorization: Bearer eyJhbGciOiJSUzI1NiJ9.e30.AAAA",
        b"Origin: https://a.example",
        b"Authorization: Bearer $TOKEN\nContent-Type: application/json; charset*",  # Crashes email's parser.
    ],
    "guard": [b"/items/a/search?size=1&access_token=t", b"/a/../caf\xe9?_method=PUT\nX-Original-URL: /b"],
    "arguments": [json.dumps(arguments).encode() for arguments in ARGUMENTS],
    "query": [json.dumps(query).encode() for query in QUERIES],
    "policy": [POLICY],
    "registration": [json.dumps(metadata).encode() for metadata in REGISTRATIONS],
    "application": [urlencode(APPLICATION).encode(), b"action=request", b"name=%ff\xff&scopes=&key=%00"],
}
