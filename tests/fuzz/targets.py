"""Invariants for arbitrary bytes. Hypothesis and atheris both run these checks against a live gateway."""

import asyncio
import itertools
import json
import re
import time
from contextlib import AsyncExitStack, contextmanager
from ipaddress import IPv4Address
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from gateway.auth.caller import Identity
from gateway.common.errors import ConfigError
from gateway.common.urls import Address
from gateway.config.command_config import build_policy_context
from gateway.config.load import load_snapshot
from gateway.demo.issuer import Issuer
from gateway.policy.load import read_policy
from gateway.policy.model import Entry
from gateway.portal.application_form import FIELDS
from gateway.portal.private_keys import derive_application_id
from gateway.runtime.lifecycle import run_listeners
from gateway.runtime.sockets import ListenSockets, bind_socket, get_socket_address
from gateway.server.app import Gateway
from gateway.telemetry import log
from gateway.telemetry.writer import LineWriter
from tests.fuzz.seeds import CALL, DEFAULT_HEADERS, HIDDEN_VALUE, QUERY_ROWS, QUERY_TOOL, TOOL
from tests.harness import POLICY, Site
from tests.tools.paged_api import PagedApi

ANY_PORT = Address("127.0.0.1", 0)
# These headers change the request's framing, which is aiohttp's responsibility.
_FRAMING_HEADER = re.compile(
    rb"content-length|transfer-encoding|(proxy-)?connection|upgrade|expect|host", re.IGNORECASE
)
_CALL_TEMPLATE = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}'
_APPLICATION_KEY = b"0" * 32
_CLIENT_FIELDS = {
    "redirect_uris", "grant_types", "response_types", "token_endpoint_auth_method", "scope", "audience",
    "metadata", "client_name", "contacts", "client_uri", "logo_uri", "policy_uri", "tos_uri",
}  # fmt: skip


class Targets:
    """Each `check_NAME` method is the fuzz target NAME."""

    def __init__(self, loop):
        self._loop = loop
        self._api_targets = []
        self._created_clients = []
        self._source_indexes = itertools.count()
        self._connection = None

    def get_check(self, name):
        return getattr(self, f"check_{name}")

    def check_message(self, data):
        for version in (b"", b"MCP-Protocol-Version: 2025-06-18", *DEFAULT_HEADERS[2:3]):
            self._send_as_pending([*DEFAULT_HEADERS[:2], version, *DEFAULT_HEADERS[3:]], data)

    def check_headers(self, data):
        lines = [line for line in data.splitlines() if not _FRAMING_HEADER.match(line)]
        self._send_as_pending(lines, CALL)
        self._send_request("approved", lines, CALL)

    def check_guard(self, data):
        """No URI or header gets a pending client past the REST guard."""
        uri, *extra_lines = data.splitlines() or [b""]
        lines = [b"Authorization: Bearer $TOKEN", b"X-Forwarded-Method: GET", b"X-Forwarded-Uri: " + uri]
        lines += [line for line in extra_lines if not _FRAMING_HEADER.match(line)]
        assert self._send_request("pending", lines, b"", b"GET /forward-auth")  # Only a refusal has a body.
        self._send_request("approved", lines, b"", b"GET /forward-auth")

    def check_arguments(self, data):
        """Live and sample calls accept the same arguments, and no value escapes its part of the URL."""
        body = _CALL_TEMPLATE % (b"search", data)
        sample = self._send_as_pending(DEFAULT_HEADERS[:2], body)
        self._send_request("approved", DEFAULT_HEADERS[:2], body)
        assert bool(self._api_targets) == (b'"structuredContent":' in sample)
        for target in self._api_targets:
            assert re.fullmatch(r"/items/[^/?#]+/search(\?[^#]*)?", target), target
            item = unquote(target.split("/")[2])
            assert item.strip(".") and not {"/", "\\"} & set(item), target  # noqa: PT018

    def check_query(self, data):
        """A query gives the same complete answer on live and sample rows, and never a hidden value."""
        contents = []
        for client in ("hidden", "hidden_pilot"):
            response_body = self._send_request(client, DEFAULT_HEADERS[:2], _CALL_TEMPLATE % (b"rows", data))
            assert HIDDEN_VALUE.encode() not in response_body or HIDDEN_VALUE.encode() in data.lower()
            content = json.loads(response_body, parse_int=str).get("result", {}).get("structuredContent", {})
            contents.append([content.get(key) for key in ("data", "total", "scan", "hint", "next_call")])
            assert content.get("scan") in (None, {"rows": str(len(QUERY_ROWS)), "complete": True})
        # Without a query, the API's default page size is not the fixture's.
        assert contents[0] == contents[1] or not (contents[0][2] or contents[1][2])

    def check_policy(self, data):
        """A policy is rejected with a message, or enforces its denials and approves no unknown client."""
        snapshot = self._gateway.snapshot
        try:
            policy = read_policy(
                snapshot.policy.path, data, build_policy_context(snapshot.config, snapshot.tools)
            )
        except ConfigError as error:
            problems = error.problems
        else:
            for entry in policy.file.clients:
                mode = policy.decide(
                    Identity(entry.selector.format_values(), "user", "ws", {}), time.time()
                ).mode
                assert mode == "denied" or not (entry.id and entry.state == "denied" and not entry.only_for)
            unknown_identity = Identity("longer than any id" * 30, "user", "ws", {})
            assert policy.decide(unknown_identity, time.time()).mode != "live"
            return
        assert problems
        assert all(problem.message for problem in problems)

    def check_registration(self, data):
        """Hydra receives only allowlisted fields and safe redirect URIs, and nothing after a refusal."""
        self._created_clients.clear()
        lines = [DEFAULT_HEADERS[1], self._create_source_header()]
        response = json.loads(self._send_request("pending", lines, data, b"POST /mcp/register"))
        assert len(self._created_clients) == ("error" not in response)
        for client in self._created_clients:
            assert all(value not in (None, "", []) for value in response.values())
            assert client.keys() <= _CLIENT_FIELDS
            assert client["grant_types"] == ["authorization_code", "refresh_token"]
            assert client["scope"] == "offline offline_access openid read"
            assert client["metadata"] == {"verified_redirect_uris": client["redirect_uris"]}
            Entry.model_validate(
                {"redirect_uris": client["redirect_uris"], "state": "approved", "native": True}
            )
            for uri in client["redirect_uris"]:
                assert not re.search(r"(?i)[^!-~]|[*#\\]|^(javascript|data|file):", uri), uri
                url = URL(uri, encoded=True)
                assert url.scheme and not url.user and ".." not in url.parts, uri  # noqa: PT018
                assert url.scheme != "http" or re.fullmatch(
                    r"(?i)localhost|127\.[\d.]+|[\df:.]+", url.host
                ), uri

    def check_application(self, data):
        """A form is shown as text, and is stored only within its limits and with web URLs."""
        result = json.loads(self._send_as_pending(DEFAULT_HEADERS, CALL))["result"]
        link = URL(result["structuredContent"]["cta"]["url"])
        lines = [b"Content-Type: application/x-www-form-urlencoded", self._create_source_header()]
        target = f"POST {link.raw_path_qs}".encode()
        pages = [self._send_request("pending", lines, b"key=%s&%s" % (_APPLICATION_KEY, data), target)]
        applications = self._gateway.services.store.applications
        application_id = derive_application_id(_APPLICATION_KEY.decode())
        if application := self._loop.run_until_complete(applications.get_application(application_id)):
            assert pages == [b""]  # Only a redirect has no body.
            form = application.form
            assert all(0 < len(getattr(form, name)) <= field.max_length for name, field in FIELDS.items())
            assert {URL(form.homepage).scheme, URL(form.privacy_policy).scheme} <= {"http", "https"}
            assert form.scopes == ("read",)
            target = b"/mcp/application?key=" + _APPLICATION_KEY
            pages.append(self._send_request("pending", lines, b"", b"GET " + target))
            self._send_request("pending", lines, b"action=withdraw", b"POST " + target)
        assert b"<script" not in pages[-1]
        assert pages[-1].count(b"</textarea>") == 1

    def _create_source_header(self):
        """Give each input its own rate limit."""
        return f"X-Forwarded-For: {IPv4Address('10.0.0.0') + next(self._source_indexes)}".encode()

    def _send_as_pending(self, lines, body):
        response_body = self._send_request("pending", lines, body)
        assert self._api_targets == []
        return response_body

    def _send_request(self, client, lines, body, target=b"POST /mcp"):
        self._api_targets.clear()
        head = [
            target + b" HTTP/1.1",
            b"Host: gateway",
            b"Content-Length: %d" % len(body),
            *filter(None, lines),
        ]
        request = b"\r\n".join([*head, b"", b""]).replace(b"$TOKEN", self._tokens[client]) + body
        response_head, response_body = self._loop.run_until_complete(
            asyncio.wait_for(self._exchange_bytes(request), 20)
        )
        assert int(response_head.split()[1]) < 500, self._read_last_log_line()
        assert b'"code":-32603' not in response_body, self._read_last_log_line()
        if b"application/json" in response_head:
            json.loads(response_body, parse_int=str)
        return response_body

    def _read_last_log_line(self):
        self._writer.flush()
        return self._log_path.read_bytes().splitlines()[-1]

    async def _exchange_bytes(self, request):
        self._connection = self._connection or await asyncio.open_connection(*self._address)
        reader, writer = self._connection
        writer.write(request)
        response_head = await reader.readuntil(b"\r\n\r\n")
        response_body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", response_head)[1]))
        if response_head.startswith(b"HTTP/1.0") or b"Connection: close" in response_head:
            self._close_connection()
        return response_head, response_body

    def _close_connection(self):
        if self._connection:
            self._connection[1].close()
        self._connection = None

    async def _start_servers(self, stack, directory):
        async def serve_app(app):
            runner, port = web.AppRunner(app, access_log=None), bind_socket(ANY_PORT)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, port).start()
            return f"http://{get_socket_address(port)}"

        async def handle_api_request(request):
            self._api_targets.append(request.raw_path)
            return web.json_response({"data": []})

        @web.middleware
        async def record_created_client(request, handler):
            if (request.method, request.path) == ("POST", "/admin/clients"):
                self._created_clients.append(await request.json())
            return await handler(request)

        issuer, api, port = Issuer(), web.Application(), bind_socket(ANY_PORT)
        issuer.app.middlewares.append(record_created_client)
        api.router.add_get("/rows", PagedApi(QUERY_ROWS).__call__)
        api.router.add_get("/{path:(?s:.*)}", handle_api_request)
        issuer.url, self._address = await serve_app(issuer.app), get_socket_address(port)
        site = Site(directory, issuer.url, await serve_app(api), self._address.port)
        items = {"data": [{"id": "a", "size": 1, "owner": {"name": "b"}}]}
        site.write_tools([TOOL, QUERY_TOOL], {"items.json": items, "rows.json": {"data": QUERY_ROWS}})
        site.write_config({"auth": {"registrations": {"type": "hydra", "url": issuer.url, "open": True}}})
        hidden = {"id": "hidden", "state": "approved", "hide": ["owner.mail"]}
        clients = [*POLICY["clients"], hidden, hidden | {"id": "hidden_pilot", "workspaces": ["other"]}]
        site.write_policy(
            {
                "approval_url": None,
                "clients": clients,
                "rate_limits": {"live": "1000000/second", "sample": "1000000/second"},
            }
        )
        self._tokens = {
            client: issuer.mint_token(client, "user", "ws", ["read"], 86400, aud=[site.url]).encode()
            for client in ("approved", "pending", "hidden", "hidden_pilot")
        }
        self._log_path = directory / "log"
        self._writer = LineWriter(stack.enter_context(self._log_path.open("wb")).fileno())
        stack.callback(self._writer.close)
        log.configure_logging(self._writer)
        self._gateway = await stack.enter_async_context(
            run_listeners(Gateway(load_snapshot(site.config)), ListenSockets(port))
        )
        stack.callback(self._close_connection)


@contextmanager
def start_targets(directory):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    targets = Targets(loop)
    try:
        loop.run_until_complete(targets._start_servers(stack, directory))
        yield targets
    finally:
        loop.run_until_complete(stack.aclose())
        loop.close()
