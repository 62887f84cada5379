"""The issuer's HTTP client. It keeps no cookies or connections, follows no redirects and bounds reads."""

import asyncio
import math
import re
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode
from urllib.request import getproxies, proxy_bypass

import aiohttp
from authlib.oauth2.auth import ClientAuth
from yarl import URL

from gateway import __version__
from gateway.auth.config import IssuerEndpoint
from gateway.common import jsontext
from gateway.common.urls import is_loopback

T = TypeVar("T")

DEFAULT_HEADERS = {
    "User-Agent": f"signalraven-gateway/{__version__}",
    "Accept": "application/json",
    "Accept-Encoding": "identity",
}
ISSUER_TIMEOUT = aiohttp.ClientTimeout(total=5, ceil_threshold=math.inf)
MAX_RESPONSE_BYTES = 1 << 20
# Only the error code, such as invalid_grant, is reported, because the rest of the body may contain a token.
_OAUTH_ERROR = re.compile(rb'"error"\s*:\s*"((?:invalid|unauthorized|unsupported|access)_[a-z_]{1,20})"')

# OpenSSL's codes for a chain that leads to no trusted certificate.
_UNKNOWN_CA_CODES = {2, 18, 19, 20, 21}
_PRIVATE_CA_FIX = "For a private CA, set SSL_CERT_FILE to a PEM file that holds its certificate, and restart"
_CERTIFICATE_FIX = "Give the server a current certificate for this name"
_CAUSES_BY_ERROR_TYPE = (
    (TimeoutError, "the request timed out"),
    (aiohttp.ClientSSLError, "the TLS handshake failed. Check that this port serves TLS"),
    (aiohttp.ClientConnectorError, "the connection failed"),
)
_DEFAULT_CAUSE = "the server closed the connection or sent invalid HTTP"


class ProxyVariableError(aiohttp.ClientError):
    pass


class ResponseTooLargeError(Exception):
    pass


class IssuerError(Exception):
    """The issuer returned no usable response. This is an outage, and does not imply an invalid token."""

    def __init__(self, message: str, status: int | None = None, oauth_error: str = "") -> None:
        super().__init__(message)
        self.status, self.oauth_error = status, oauth_error


def create_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Callers bound their own requests in flight; a queue here would only hide an overload.
        # On a reused connection, a repeated response would give one token the claims of another.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        # A cookie jar would replay one caller's cookies on another's request.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=DEFAULT_HEADERS,
        # aiohttp's `trust_env` would send loopback requests to the proxy too, and add passwords from .netrc.
        middlewares=[_send_through_proxy] if getproxies().keys() & {"http", "https"} else [],
    )


def get_proxy_url(url: URL) -> URL | None:
    """Return the proxy for `url` from HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Loopback is never proxied.

    NO_PROXY takes host names, domains and single addresses, but no CIDR ranges.
    """
    proxy = getproxies().get(url.scheme)
    if not proxy or is_loopback(url.host or "") or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    with suppress(ValueError):
        parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    raise ProxyVariableError(f"{url.scheme.upper()}_PROXY is not an http:// or https:// URL")


async def _send_through_proxy(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    request.update_proxy(get_proxy_url(request.url), None, None)
    return await send(request)


def describe_request_error(error: BaseException) -> str:
    """Return the cause of a failed request. Omit the proxy URL, which may contain a password."""
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as tls):
            fix = _PRIVATE_CA_FIX if tls.verify_code in _UNKNOWN_CA_CODES else _CERTIFICATE_FIX
            return f"its TLS certificate was refused: {tls.verify_message.rstrip('.')}. {fix}"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy in HTTPS_PROXY returned {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return f"the proxy at {error.host}:{error.port} is unreachable"
        case aiohttp.ClientConnectorDNSError():
            return f"the name {error.host} does not resolve"
        case ProxyVariableError():
            return str(error)
    return next(
        (cause for error_type, cause in _CAUSES_BY_ERROR_TYPE if isinstance(error, error_type)),
        _DEFAULT_CAUSE,
    )


async def read_body(content: aiohttp.StreamReader, limit: int) -> bytes:
    """Read at most `limit` decompressed bytes. `response.read()` has no such limit."""
    chunks, size = [], 0
    while chunk := await content.readany():
        size += len(chunk)
        if size > limit:
            raise ResponseTooLargeError
        chunks.append(chunk)
        if content.at_eof():
            break
    return b"".join(chunks)


async def send_issuer_request(
    session: aiohttp.ClientSession,
    method: str,
    url: str | URL,
    expected_status: int = 200,
    max_bytes: int = MAX_RESPONSE_BYTES,
    **options: Any,
) -> tuple[Any, aiohttp.ClientResponse]:
    """Return the decoded body, or None if it is not JSON within `max_bytes`, and the closed response.

    `options` are passed to aiohttp. Raise IssuerError unless the response has `expected_status`.
    """
    try:
        async with session.request(
            method, url, allow_redirects=False, timeout=ISSUER_TIMEOUT, **options
        ) as response:
            body = b""
            with suppress(ResponseTooLargeError):
                body = await read_body(response.content, max_bytes)
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, ValueError) as error:
        raise IssuerError(f"{url} could not be reached: {describe_request_error(error)}") from None
    if response.status != expected_status:
        code = match[1].decode() if (match := _OAUTH_ERROR.search(body)) else ""
        raise IssuerError(f"{url} returned {response.status} {code}".strip(), response.status, code)
    try:
        return jsontext.decode(jsontext.VALUE_DECODER, body), response
    except ValueError:
        return None, response


async def fetch_issuer_json(
    session: aiohttp.ClientSession,
    url: str | URL,
    form: str | None = None,
    headers: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Return the JSON object from a GET of `url`, or from a POST if `form` is given. Raise IssuerError."""
    method = "GET" if form is None else "POST"
    document, response = await send_issuer_request(session, method, url, data=form, headers=headers)
    if not isinstance(document, dict):
        raise IssuerError(f"{url} did not return a JSON object of at most 1 MiB", response.status)
    return document


async def post_to_issuer(
    session: aiohttp.ClientSession, endpoint: IssuerEndpoint, fields: dict[str, str]
) -> dict[str, Any]:
    """POST `fields` as a form, with client authentication if `endpoint` has credentials."""
    headers, form = {"Content-Type": "application/x-www-form-urlencoded"}, urlencode(fields)
    if endpoint.client_id and endpoint.client_secret:
        secret = endpoint.client_secret.get_secret_value()
        client = ClientAuth(endpoint.client_id, secret, endpoint.auth_method, encode_client_credentials=True)
        *_, form = client.prepare("POST", endpoint.url, headers, form)
    return await fetch_issuer_json(session, endpoint.url, form, headers)


class SingleFlight(Generic[T]):
    """Callers with the same key share one request, which continues even if some of them are cancelled."""

    def __init__(self) -> None:
        self.tasks: dict[bytes, asyncio.Task[T]] = {}

    async def join(self, key: bytes, create_request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self.tasks:
            task = self.tasks[key] = asyncio.create_task(self._run_request(key, create_request))
            # If every caller is cancelled, asyncio would log the exception as never retrieved.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await asyncio.shield(self.tasks[key])

    async def _run_request(self, key: bytes, create_request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            return await create_request()
        finally:
            del self.tasks[key]  # A done callback would run later, so a caller could join a finished task.
