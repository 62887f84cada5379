"""Encodes JSON-RPC results."""

from typing import Any

from gateway import __version__
from gateway.common import jsontext
from gateway.mcp.messages import Request

Chunks = tuple[bytes, ...]
"""The parts of one encoded message. They are not joined, because that would copy the rows."""

SERVER_INFO = {"name": "signalraven-gateway", "version": __version__}


def encode_members(value: dict[str, Any]) -> bytes:
    """Encode `value` as a JSON object without its braces."""
    return jsontext.encode(value)[1:-1]


_MODERN_META = {"io.modelcontextprotocol/serverInfo": SERVER_INFO}
_MODERN_FIELDS = {"resultType": "complete", "_meta": _MODERN_META}
_RESULT_PREFIX = {False: b',"result":{', True: b',"result":{%s,' % encode_members(_MODERN_FIELDS)}


def encode_result(request: Request, *parts: bytes) -> Chunks:
    prefix = _RESULT_PREFIX[request.revision.is_modern]
    return b'{"jsonrpc":"2.0","id":%b%b' % (jsontext.encode(request.id), prefix), *parts, b"}}"


def encode_tool_result(
    request: Request, structured_json: bytes, quoted_json: bytes, image_block: bytes = b""
) -> Chunks:
    """Encode the result as both structured content and text, because some clients read only one."""
    return encode_result(
        request,
        b'"content":[{"type":"text","text":',
        quoted_json,
        b'},%b],"structuredContent":' % image_block if image_block else b'}],"structuredContent":',
        structured_json,
    )


def encode_tool_error(request: Request, text: str) -> Chunks:
    """Encode `text` with no structured content, which some clients validate against the output schema."""
    return encode_result(
        request, encode_members({"content": [{"type": "text", "text": text}], "isError": True})
    )


def encode_challenge_error(request: Request, text: str, challenge: str) -> Chunks:
    """Encode a tool error whose `_meta` has the WWW-Authenticate value `challenge`."""
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    meta: dict[str, Any] = {"mcp/www_authenticate": [challenge]}
    if request.revision.is_modern:
        result, meta = result | _MODERN_FIELDS, meta | _MODERN_META
    return (jsontext.encode({"jsonrpc": "2.0", "id": request.id, "result": result | {"_meta": meta}}),)
