"""The HTTP transport of MCP: CORS, content negotiation, request bodies and responses."""

import asyncio
from functools import lru_cache

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict, MultiMapping, istr
from yarl import URL

from gateway.common.streams import take_buffered_body
from gateway.config.model import Config, Limits
from gateway.mcp.errors import ProtocolError
from gateway.mcp.responses import Chunks
from gateway.server.connection import Response
from gateway.server.errors import RefusalError

JSON, EVENT_STREAM = "application/json", "text/event-stream"
REQUEST_ID_HEADER = istr("X-Request-Id")
# Hosted connectors may send these origins. Allowing them is safe, because every request still needs a token.
CONNECTOR_ORIGINS = ("https://claude.ai", "https://chatgpt.com")
_DEFAULT_HEADERS = CIMultiDict({hdrs.CONTENT_TYPE: JSON, hdrs.CACHE_CONTROL: "no-store"})

BodyOrError = Chunks | RefusalError | ProtocolError


def get_allowed_origins(config: Config) -> frozenset[str]:
    return frozenset({str(URL(config.resource).origin()), *CONNECTOR_ORIGINS, *config.allowed_origins})


def build_cors_headers(origin: str) -> dict[str, str]:
    return {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Expose-Headers": "WWW-Authenticate, Retry-After, X-Request-Id",
        "Vary": "Origin",
    }


def build_preflight_response(request: web.BaseRequest) -> Response:
    """Allow any request header, because only the token affects a decision and no cookie is used."""
    headers = {
        "Access-Control-Allow-Methods": "POST, GET, DELETE",
        "Access-Control-Allow-Headers": "*, Authorization",
        "Access-Control-Max-Age": "7200",
    }
    requested_headers = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "")
    if requested_headers and requested_headers.isascii() and requested_headers.isprintable():
        headers["Access-Control-Allow-Headers"] = requested_headers
    return Response(204, CIMultiDict(headers))


@lru_cache(maxsize=64)
def _select_media_type(accept: str) -> str | None:
    is_acceptable: dict[str, bool] = {}
    for media_range in accept.lower().replace(" ", "").split(","):
        name, *parameters = media_range.split(";")
        is_acceptable[name or "*/*"] = not any(parameter.rstrip("0.") == "q=" for parameter in parameters)
    for media_type in (JSON, EVENT_STREAM):
        ranges = (media_type, f"{media_type.partition('/')[0]}/*", "*/*")
        if next((is_acceptable[name] for name in ranges if name in is_acceptable), False):
            return media_type
    return None


def negotiate_media_type(headers: MultiMapping[str]) -> str:
    """Return JSON, or EVENT_STREAM if the client accepts only that. Otherwise raise RefusalError."""
    if media_type := _select_media_type(",".join(headers.getall(hdrs.ACCEPT, ()))[:1000]):
        return media_type
    raise RefusalError(406, "not_acceptable", f"Accept {JSON} or {EVENT_STREAM}.")


def build_response(
    body_or_error: BodyOrError | None, request_id: str, media_type: str = JSON, status: int = 200
) -> Response:
    """Build the HTTP response. An error has its own status, and None produces a notification's empty 202."""
    headers = _DEFAULT_HEADERS.copy()
    headers[REQUEST_ID_HEADER] = request_id
    if isinstance(body_or_error, tuple):
        chunks = body_or_error
    elif isinstance(body_or_error, ProtocolError):
        status, chunks = body_or_error.status, (body_or_error.body,)
    elif isinstance(body_or_error, RefusalError):
        status, chunks = body_or_error.status, (body_or_error.format_body(request_id).encode(),)
        headers.update(body_or_error.headers)
    else:
        return Response(202, CIMultiDict({REQUEST_ID_HEADER: request_id}))
    if status == 200 and media_type is EVENT_STREAM:
        chunks = (_encode_sse_event(b"".join(chunks)),)
        headers.update({hdrs.CONTENT_TYPE: media_type, "X-Accel-Buffering": "no"})
    return Response(status, headers, *chunks)


def _encode_sse_event(message: bytes) -> bytes:
    """Encode one event. Line breaks would end it early, so they are removed: JSON ignores them."""
    return b"event: message\ndata: %s\n\n" % message.translate(None, b"\r\n")


def get_request_media_type(request: web.BaseRequest) -> str:
    """Parse Content-Type. aiohttp's `content_type` raises IndexError on some malformed parameters."""
    content_type = request.headers.get(hdrs.CONTENT_TYPE, "")
    return content_type if content_type == JSON else content_type.partition(";")[0].strip().lower()


async def read_body(request: web.BaseRequest, limits: Limits, media_type: str = JSON) -> bytes:
    if request.method != "POST":
        raise RefusalError(
            405, "method_not_allowed", "This server is stateless: use POST.", {"Allow": "POST"}
        )
    if get_request_media_type(request) != media_type:
        raise RefusalError(415, "unsupported_media_type", f"Send Content-Type: {media_type}.")
    if request.headers.get(hdrs.CONTENT_ENCODING, "identity") != "identity":
        raise RefusalError(415, "unsupported_media_type", "Send the body without a Content-Encoding.")
    try:
        if request.content.is_eof():  # A fully buffered body, the common case, needs no timeout.
            body = take_buffered_body(request.content)
        else:
            check_body_size(request.content_length or 0, limits)
            body = await _wait_for_body(request, limits)
    except TimeoutError:
        raise RefusalError(
            408, "body_timeout", f"Send the body within {limits.body_seconds:g} seconds."
        ) from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise RefusalError(400, "bad_body", "The body is truncated or has invalid framing.") from None
    check_body_size(len(body), limits)
    return body


async def _wait_for_body(request: web.BaseRequest, limits: Limits) -> bytes:
    body = bytearray()
    async with asyncio.timeout(limits.body_seconds):
        if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while len(body) <= limits.request_bytes and (chunk := await request.content.readany()):
            body += chunk
    return bytes(body)


def check_body_size(byte_count: int, limits: Limits) -> None:
    if byte_count > limits.request_bytes:
        raise RefusalError(413, "body_too_large", f"The body may be at most {limits.request_bytes} bytes.")
