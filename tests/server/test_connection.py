"""Response framing and keep-alive on one connection."""

import asyncio
import json
import time
from email.utils import parsedate_to_datetime

import pytest
from aiohttp.helpers import DEFAULT_CHUNK_SIZE
from aiohttp.web_protocol import MAX_MSG_QUEUE_SIZE

from gateway.server import connection
from tests.helpers import build_call_body, build_raw_request, build_request_head, open_raw_connection


def build_request(line, *headers):
    return "\r\n".join([line, "Host: gateway", *headers, "", ""]).encode()


async def read_head(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    return status, dict(line.split(": ", 1) for line in lines)


@pytest.mark.parametrize(
    ("line", "status", "length", "body"),
    [
        ("GET /healthz", "200 OK", "15", b'{"status":"ok"}'),
        ("HEAD /healthz", "200 OK", "15", b""),
        ("OPTIONS /.well-known/oauth-protected-resource", "204 No Content", None, b""),
    ],
)
async def test_pipelined_responses_are_framed_correctly(gateway, line, status, length, body):
    async with open_raw_connection(
        gateway, build_request(f"{line} HTTP/1.1") + build_request("GET /nowhere HTTP/1.1")
    ) as (reader, _):
        status_line, headers = await read_head(reader)

        assert (status_line, headers.get("Content-Length")) == (f"HTTP/1.1 {status}", length)
        assert parsedate_to_datetime(headers["Date"]).timestamp() == pytest.approx(time.time(), abs=60)
        assert await reader.readexactly(len(body)) == body
        assert (await read_head(reader))[0] == "HTTP/1.1 404 Not Found"


@pytest.mark.parametrize(
    ("version", "request_headers", "draining", "connection_header"),
    [
        ("1.1", [], False, None),
        ("1.1", ["Connection: close"], False, "close"),
        ("1.1", [], True, "close"),
        ("1.0", [], False, "close"),
        ("1.0", ["Connection: keep-alive"], False, "keep-alive"),
    ],
)
async def test_keep_alive_depends_on_the_version_the_header_and_draining(
    gateway, version, request_headers, draining, connection_header
):
    gateway.gateway.draining = draining
    async with open_raw_connection(
        gateway, build_request(f"GET /healthz HTTP/{version}", *request_headers)
    ) as (
        reader,
        writer,
    ):
        _, headers = await read_head(reader)
        body = await reader.readexactly(int(headers["Content-Length"]))

        assert (json.loads(body), headers.get("Connection")) == ({"status": "ok"}, connection_header)
        if connection_header != "close":
            writer.write(build_request("GET /healthz HTTP/1.1"))
        assert await reader.readline() == (b"" if connection_header == "close" else b"HTTP/1.1 200 OK\r\n")


async def read_status_line(reader):
    """Read one whole response, and return its status line."""
    async with asyncio.timeout(10):
        status_line, headers = await read_head(reader)
        await reader.readexactly(int(headers["Content-Length"]))
    return status_line


@pytest.mark.parametrize("unread_body_count", [0, MAX_MSG_QUEUE_SIZE - 2, MAX_MSG_QUEUE_SIZE])
async def test_a_full_queue_of_pipelined_calls_is_answered_after_a_streamed_body(gateway, unread_body_count):
    token, body, call_count = gateway.mint_token("approved"), build_call_body(), MAX_MSG_QUEUE_SIZE + 8
    head = build_request_head(token, f"Content-Length: {len(body)}", "Expect: 100-continue")
    async with open_raw_connection(gateway, head) as (reader, writer):
        await reader.readuntil(b"100 Continue\r\n\r\n")
        writer.write(body)
        await read_status_line(reader)
        writer.write(
            build_raw_request("invalid", body) * unread_body_count
            + build_raw_request(token, body) * call_count
        )

        expected = ["HTTP/1.1 401 Unauthorized"] * unread_body_count + ["HTTP/1.1 200 OK"] * call_count
        assert [await read_status_line(reader) for _ in expected] == expected


async def test_a_connection_stays_usable_after_a_body_whose_last_chunk_pauses_the_parser(gateway):
    token, body = gateway.mint_token("approved"), build_call_body()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body.ljust(DEFAULT_CHUNK_SIZE // 16 + 1))
    request = build_request_head(token, "Transfer-Encoding: chunked") + chunks + b"0\r\n\r\n"
    async with open_raw_connection(gateway, request) as (reader, writer):
        await read_status_line(reader)
        writer.write(build_raw_request(token, body))

        assert await read_status_line(reader) == "HTTP/1.1 200 OK"


async def test_a_connection_stays_usable_after_a_refused_upload_has_ended(gateway, api, monkeypatch):
    monkeypatch.setattr(connection, "MAX_REFUSAL_DELAY_SECONDS", 60)
    upload = build_raw_request("invalid", bytes(1 << 20))
    async with open_raw_connection(gateway, upload + build_request("GET /healthz HTTP/1.1")) as (reader, _):
        assert await read_status_line(reader) == "HTTP/1.1 401 Unauthorized"
        assert await read_status_line(reader) == "HTTP/1.1 200 OK"
    assert api.requests == []


@pytest.mark.parametrize(("delay_seconds", "header_lines"), [(0.01, []), (600, ["Expect: 100-continue"])])
async def test_a_refusal_before_the_end_of_the_upload_closes_the_connection_without_a_reset(
    gateway, monkeypatch, delay_seconds, header_lines
):
    monkeypatch.setattr(connection, "MAX_REFUSAL_DELAY_SECONDS", delay_seconds)
    upload = build_raw_request("invalid", bytes(1 << 20), *header_lines)
    async with open_raw_connection(gateway, upload[:-1]) as (reader, writer):
        status_line, headers = await read_head(reader)
        writer.write(upload[-1:])

        assert (status_line, headers["Connection"]) == ("HTTP/1.1 401 Unauthorized", "close")
        assert len(await reader.read()) == int(headers["Content-Length"])


async def test_a_refused_upload_is_discarded_at_a_limited_rate_until_the_timeout(gateway, monkeypatch):
    monkeypatch.setattr(connection, "DISCARD_BYTES_PER_SECOND", 1)
    monkeypatch.setattr(connection, "LINGER_SECONDS", 0.5)
    async with open_raw_connection(gateway, build_raw_request("invalid", bytes(4 << 20))) as (reader, _):
        assert await read_status_line(reader) == "HTTP/1.1 401 Unauthorized"

        with pytest.raises(ConnectionError):
            await reader.read()
