"""TLS on the serving event loop, which the in-process tests do not use."""

import asyncio
import random
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest
import trustme

from gateway.runtime.event_loop import create_event_loop
from gateway.tools.rest import RestRequest
from gateway.upstream.http_client import SMALL_RESPONSE_BYTES, Connections, HttpClient
from tests.harness import wait_until

CHUNK = b"x" * 8000


class LargeResponseHandler(BaseHTTPRequestHandler):
    """Serves /FRAMING/ENDING/CHUNK_COUNT, and closes the connection."""

    def do_GET(self):
        _, framing, ending, chunk_count = self.path.split("/")
        header, body = b"", CHUNK * int(chunk_count)
        if framing == "length":
            header = b"Content-Length: %d\r\n" % len(body)
        elif framing == "chunked":
            header = b"Transfer-Encoding: chunked\r\n"
            body = b"%x\r\n%s\r\n" % (len(CHUNK), CHUNK) * int(chunk_count) + b"0\r\n\r\n"
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n%s\r\n%s" % (header, body))
            if ending == "close_notify":
                self.connection.unwrap()
            else:
                self.connection.shutdown(socket.SHUT_WR)


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def tls_port(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Server(("127.0.0.1", 0), LargeResponseHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


async def run_on_serving_loop(coroutine):
    def run_event_loop():
        with asyncio.Runner(loop_factory=create_event_loop) as runner:
            return runner.run(asyncio.wait_for(coroutine, 30))

    return await asyncio.to_thread(run_event_loop)


@pytest.mark.parametrize("ending", ["close_notify", "fin"])
@pytest.mark.parametrize("framing", ["length", "chunked", "eof"])
async def test_responses_that_pause_reading_arrive_whole(tls_port, framing, ending):
    smallest_count = SMALL_RESPONSE_BYTES // len(CHUNK)
    chunk_counts = random.Random(0).choices(range(smallest_count, 6 * smallest_count), k=40)

    async def fetch_bodies():
        connections = Connections(1)
        client = HttpClient(connections, f"https://127.0.0.1:{tls_port}", {}, 1 << 20)
        requests = [RestRequest("GET", f"/{framing}/{ending}/{count}", {}, b"") for count in chunk_counts]
        try:
            # They have one holder, so most wait for quota while their connection closes.
            return await asyncio.gather(
                *(client.send(each, {}, ("ws", ("acme", None)), 1) for each in requests)
            )
        finally:
            await connections.close()

    responses = await run_on_serving_loop(fetch_bodies())

    assert [len(each.body) for each in responses] == [count * len(CHUNK) for count in chunk_counts]


@pytest.mark.parametrize("ending", ["close_notify", "fin"])
async def test_closing_a_paused_connection_closes_its_socket(tls_port, ending):
    async def close_paused_connection():
        _, writer = await asyncio.open_connection("127.0.0.1", tls_port, ssl=True)
        writer.transport.pause_reading()
        writer.write(f"GET /length/{ending}/2 HTTP/1.1\r\n\r\n".encode())
        await asyncio.sleep(0.1)
        raw_socket = writer.get_extra_info("socket")
        writer.close()
        await wait_until(lambda: raw_socket.fileno() == -1)
        return raw_socket.fileno()

    assert await run_on_serving_loop(close_paused_connection()) == -1


async def test_the_end_of_a_connection_waits_while_reading_is_paused_again(tls_port):
    async def read_after_pauses():
        reader, writer = await asyncio.open_connection("127.0.0.1", tls_port, ssl=True)
        writer.transport.pause_reading()
        writer.write(b"GET /eof/fin/2 HTTP/1.1\r\n\r\n")
        for _ in range(2):
            await asyncio.sleep(0.1)
            writer.transport.resume_reading()
            writer.transport.pause_reading()
        writer.transport.resume_reading()
        response = await reader.read()
        writer.close()
        return response

    assert (await run_on_serving_loop(read_after_pauses())).endswith(b"\r\n\r\n" + 2 * CHUNK)


async def test_tls_without_a_host_name_is_refused(tls_port):
    with socket.create_connection(("127.0.0.1", tls_port)) as connected_socket:
        connection = asyncio.open_connection(sock=connected_socket, ssl=True)
        with pytest.raises(ValueError, match="server_hostname"):
            await run_on_serving_loop(connection)


async def test_a_connection_by_host_name_verifies_that_name(tls_port):
    async def connect(host):
        _, writer = await asyncio.open_connection(host, tls_port, ssl=True)
        writer.transport.abort()
        return writer.get_extra_info("peercert")["subjectAltName"]

    assert await run_on_serving_loop(connect("127.0.0.1")) == (("IP Address", "127.0.0.1"),)
    with pytest.raises(ssl.SSLCertVerificationError):
        await run_on_serving_loop(connect("localhost"))


async def test_a_refused_connection_raises_its_own_error(unused_tcp_port):
    with pytest.raises(ConnectionRefusedError):
        await run_on_serving_loop(asyncio.open_connection("127.0.0.1", unused_tcp_port, ssl=True))


async def test_chunks_that_arrive_with_the_end_of_the_connection_are_all_read():
    """TLS can deliver a pausing amount of data and its close_notify at once. TCP cannot."""
    connections, chunk = Connections(1), b"x" * SMALL_RESPONSE_BYTES
    protocol = connections.connector._factory()
    protocol.connection_made(Mock(asyncio.Transport, get_extra_info=lambda _: None))
    protocol.set_response_params(auto_decompress=False, read_bufsize=SMALL_RESPONSE_BYTES // 2)
    body = b"%x\r\n%s\r\n" % (len(chunk), chunk) * 3 + b"0\r\n\r\n"

    protocol.data_received(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body)
    protocol.connection_lost(None)

    _, content = await protocol.read()
    assert await content.read() == chunk * 3
    await connections.close()
