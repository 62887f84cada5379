"""Issuer requests through a proxy, over plain HTTP and with a private CA. Every server is on loopback."""

import asyncio
import json
import os
import ssl
import sys

import pytest
import trustme
from aiohttp import encode_basic_auth
from aiohttp.test_utils import TestServer, unused_port
from structlog.testing import capture_logs
from yarl import URL

from gateway.auth.issuer_client import IssuerError, create_session, fetch_issuer_json, get_proxy_url
from gateway.auth.jwks import JwksCache
from tests.auth.fake_issuer import OPENID_PATH, RESOURCE, FakeIssuer
from tests.helpers import copy_stream

HOST = "issuer.invalid"  # It does not resolve, so only the proxy below can reach it.


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Proxy:
    """A forward proxy that sends every request to the loopback port `port`, or returns 407 if it is None."""

    def __init__(self):
        self.request_heads, self.port, self.address = [], None, ""

    async def serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.request_heads.append(head.decode())
        if self.port is None:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self.port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            upstream_writer.write(head)
        await asyncio.gather(
            copy_stream(reader, upstream_writer), copy_stream(upstream_reader, writer), return_exceptions=True
        )


@pytest.fixture
async def proxy():
    proxy = Proxy()
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield proxy
    server.close()


@pytest.fixture
async def tls_issuer(tmp_path):
    """Its certificate, for HOST and 127.0.0.1, is from the private CA in `ca_file`."""
    ca, issuer = trustme.CA(), FakeIssuer()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert(HOST, "127.0.0.1").configure_cert(context)
    issuer.ca_file = str(tmp_path / "ca.pem")
    ca.cert_pem.write_to_path(issuer.ca_file)
    server = TestServer(issuer.app)
    await server.start_server(ssl=context)
    issuer.port, issuer.url = server.port, f"https://127.0.0.1:{server.port}"
    yield issuer
    await server.close()


async def run_doctor_process(gateway, issuer_url, **variables):
    """Return the findings by step. A subprocess is required, because Python reads SSL_CERT_FILE once."""
    gateway.site.config = gateway.site.config.with_name("doctor.yaml")
    gateway.site.write_config({"auth": {"issuer": issuer_url}})
    arguments = ["-m", "gateway", "doctor", "--json", "--config", gateway.site.config]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE, env=os.environ | variables
    )
    return {finding["step"]: finding for finding in json.loads((await process.communicate())[0])["findings"]}


async def get_error_message(url):
    async with create_session() as session:
        with pytest.raises(IssuerError) as raised:
            await fetch_issuer_json(session, url)
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("https://auth.example", "http://secure.example:3128"),
        ("http://auth.example", "http://plain.example"),
        ("https://auth.corp.example", None),
        ("https://notcorp.example", "http://secure.example:3128"),
        ("https://one.example:8443", None),
        ("https://one.example", "http://secure.example:3128"),
        ("https://localhost", None),
        ("http://127.0.0.2:4445", None),
        ("http://[::1]:4445", None),
    ],
)
def test_environment_selects_the_proxy_except_for_loopback(monkeypatch, url, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "secure.example:3128")
    monkeypatch.setenv("http_proxy", "http://plain.example")
    monkeypatch.setenv("NO_PROXY", ".corp.example, one.example:8443")
    assert get_proxy_url(URL(url)) == (proxy and URL(proxy))


async def test_issuer_is_reachable_through_a_proxy_with_a_private_ca(gateway, tls_issuer, proxy, api):
    api.set_response(status=401)  # `doctor` sends no credential.
    proxy.port, tls_issuer.url = tls_issuer.port, f"https://{HOST}"
    variables = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://ada:p%40ss@{proxy.address}")
    findings = await run_doctor_process(
        gateway, tls_issuer.url, SSL_CERT_FILE=tls_issuer.ca_file, **variables
    )
    assert [findings[step]["status"] for step in ("issuer", "keys", "public_url", "api")] == ["ok"] * 4
    assert {head.splitlines()[0] for head in proxy.request_heads} == {f"CONNECT {HOST}:443 HTTP/1.1"}
    assert f"Proxy-Authorization: {encode_basic_auth('ada', 'p@ss')}" in proxy.request_heads[0]


async def test_serve_fetches_the_keys_through_a_proxy(spawn_gateway, tls_issuer, proxy, monkeypatch):
    proxy.port, tls_issuer.url = tls_issuer.port, f"https://{HOST}"
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
    monkeypatch.setenv("SSL_CERT_FILE", tls_issuer.ca_file)

    await spawn_gateway({"auth": {"issuer": tls_issuer.url}})  # It returns once the keys have arrived.

    assert {head.splitlines()[0] for head in proxy.request_heads} == {f"CONNECT {HOST}:443 HTTP/1.1"}


async def test_unknown_ca_error_suggests_ssl_cert_file_in_the_log_and_in_doctor(gateway, tls_issuer):
    async with create_session() as session:
        with capture_logs() as lines:
            await JwksCache(session, tls_issuer.url, 30).refresh_if_due()
    finding = (await run_doctor_process(gateway, tls_issuer.url))["issuer"]
    assert finding["status"] == "fail"
    for text in (lines[0]["detail"], finding["message"]):
        assert "unable to get local issuer certificate" in text
        assert "SSL_CERT_FILE" in text


async def test_hostname_mismatch_does_not_suggest_ssl_cert_file(gateway, tls_issuer):
    url = f"https://localhost:{tls_issuer.port}"
    message = (await run_doctor_process(gateway, url, SSL_CERT_FILE=tls_issuer.ca_file))["issuer"]["message"]
    assert "not valid for 'localhost'" in message
    assert "SSL_CERT_FILE" not in message


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("http://ada:secret@{proxy}", "returned 407"),
        ("http://ada:secret@127.0.0.1:{closed}", "the proxy at 127.0.0.1"),
        ("socks5://ada:secret@{proxy}", "HTTPS_PROXY is not"),
        ("http://ada:secret@[", "HTTPS_PROXY is not"),
    ],
)
async def test_proxy_error_omits_the_password(monkeypatch, proxy, setting, cause):
    monkeypatch.setenv("HTTPS_PROXY", setting.format(proxy=proxy.address, closed=unused_port()))
    message = await get_error_message(f"https://{HOST}{OPENID_PATH}")
    assert cause in message
    assert "secret" not in message


async def test_host_in_plain_http_hosts_is_reachable_over_http(
    run_gateway, aiohttp_server, proxy, api, monkeypatch
):
    issuer = FakeIssuer()
    proxy.port, issuer.url = (await aiohttp_server(issuer.app)).port, f"http://{HOST}"
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    auth = {
        "issuer": issuer.url,
        "plain_http_hosts": HOST,
        "introspection": {"url": f"{issuer.url}/introspect"},
    }
    gateway = await run_gateway({"public_url": RESOURCE, "auth": auth})
    api.set_response({"data": {}, "_meta": {"mode": "live"}})
    for token in (issuer.issue_jwt(exp=1 << 40), issuer.issue_opaque_token(exp=1 << 40)):
        assert (await gateway.create_client_with_token(token).send_tool_call("get_icp")).result[
            "structuredContent"
        ]["mode"] == "live"
