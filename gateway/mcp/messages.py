"""Parses a request body and its headers into validated messages, each of a supported revision."""

import base64
from typing import Any

from msgspec import Struct
from multidict import MultiMapping, istr

from gateway.common import jsontext
from gateway.common.json_size import estimate_value_count
from gateway.mcp.errors import ErrorCode, ProtocolError, RequestId
from gateway.mcp.revisions import DEFAULT_REVISION, HANDSHAKE_REVISIONS, LATEST_REVISION, REVISIONS, Revision

MAX_DEPTH = 64
MAX_VALUES = 50_000
MAX_BATCH_SIZE = 50

VERSION_HEADER, METHOD_HEADER, NAME_HEADER = map(istr, ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"))
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
_CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"


class Request(Struct, frozen=True):
    id: RequestId
    method: str
    params: dict[str, Any]
    meta: dict[str, Any]
    revision: Revision
    max_converted_values: int
    """The most values that its string arguments may decode to: its share of the unused `max_values`."""

    def get_client_name(self) -> str | None:
        """Return the client's self-reported name. It is for display only, and never affects a decision."""
        info = self.meta.get(_CLIENT_INFO_KEY) or self.params.get("clientInfo")
        name = info.get("name") if isinstance(info, dict) else None
        return name if isinstance(name, str) else None

    def get_tool_name(self) -> str | None:
        name = self.params.get("name")
        return name if self.method == "tools/call" and isinstance(name, str) else None

    def create_params_error(self, message: str) -> ProtocolError:
        return ProtocolError(ErrorCode.INVALID_PARAMS, message, self.id, status=200)


Batch = list[Request | ProtocolError]


def parse_body(
    body: bytes, headers: MultiMapping[str], max_values: int = MAX_VALUES
) -> Request | Batch | None:
    """Return the request or batch, or None for only notifications and responses. Raises ProtocolError."""
    # Counting bytes is much cheaper than traversing the value, and suffices for a typical request.
    may_exceed_limits = len(body) > max_values or body.count(b"{") + body.count(b"[") > MAX_DEPTH
    unused_values = max_values - estimate_value_count(body, max_values) if may_exceed_limits else max_values
    if unused_values < 0:
        raise _create_complexity_error(max_values)
    try:
        value = jsontext.decode(jsontext.VALUE_DECODER, body)
    except ValueError as error:
        raise ProtocolError(ErrorCode.PARSE_ERROR, f"The body is not JSON in UTF-8: {error}") from None
    if may_exceed_limits and jsontext.exceeds_limits(value, MAX_DEPTH, max_values):
        raise _create_complexity_error(max_values)
    return (_parse_batch if isinstance(value, list) else _parse_message)(value, headers, unused_values)


def _create_complexity_error(max_values: int) -> ProtocolError:
    message = f"JSON may nest at most {MAX_DEPTH} levels deep, and contain at most {max_values} values."
    return ProtocolError(ErrorCode.INVALID_REQUEST, message)


def _parse_batch(values: list[Any], headers: MultiMapping[str], max_converted_values: int) -> Batch | None:
    if not REVISIONS.get(headers.get(VERSION_HEADER, DEFAULT_REVISION.name), LATEST_REVISION).allows_batches:
        raise ProtocolError(ErrorCode.INVALID_REQUEST, f"Only revision {DEFAULT_REVISION.name} has batches.")
    if not 1 <= len(values) <= MAX_BATCH_SIZE:
        raise ProtocolError(
            ErrorCode.INVALID_REQUEST, f"A batch must contain 1 to {MAX_BATCH_SIZE} messages."
        )
    members: Batch = []
    for value in values:
        try:
            request = _parse_message(value, headers, max_converted_values // len(values))
            if request and request.method == "initialize":
                raise ProtocolError(ErrorCode.INVALID_REQUEST, "initialize cannot be in a batch.", request.id)
        except ProtocolError as error:
            # The traceback would put `members` in a reference cycle.
            members.append(error.with_traceback(None))
        else:
            members += [request] if request else []
    return members or None


def _parse_message(value: Any, headers: MultiMapping[str], max_converted_values: int) -> Request | None:
    if not isinstance(value, dict):
        raise ProtocolError(ErrorCode.INVALID_REQUEST, "A JSON-RPC message must be an object.")
    request_id, method, params = value.get("id"), value.get("method"), value.get("params")
    if "id" in value and type(request_id) not in (str, int):
        raise ProtocolError(ErrorCode.INVALID_REQUEST, "id must be a string or an integer.")
    if value.get("jsonrpc") != "2.0":
        raise ProtocolError(ErrorCode.INVALID_REQUEST, 'A message needs "jsonrpc": "2.0".', request_id)
    header_version = _get_single_header(headers, VERSION_HEADER, request_id)
    revision = HANDSHAKE_REVISIONS.get(header_version or DEFAULT_REVISION.name)
    if not isinstance(method, str):
        if revision and method is None and ("result" in value or "error" in value):
            return None  # It is a response, which is ignored because the gateway sends no requests.
        raise ProtocolError(ErrorCode.INVALID_REQUEST, "A request needs a method.", request_id)
    if request_id is None:
        _check_notification(method, header_version)
        return None
    if not isinstance(params, dict):
        if params is not None:
            raise ProtocolError(ErrorCode.INVALID_REQUEST, "params must be an object.", request_id)
        params = {}
    meta = params.get("_meta")
    meta = meta if isinstance(meta, dict) else {}
    if revision is None and method == "initialize" and _VERSION_KEY not in meta:
        revision = DEFAULT_REVISION  # No version is negotiated yet, so the header is ignored.
    elif revision is None or _VERSION_KEY in meta:
        revision = _resolve_modern_revision(request_id, method, params, meta, header_version, headers)
    if method not in revision.methods:
        message = f"Unknown method {method[:100]!r}. This server offers tools only."
        raise ProtocolError(
            ErrorCode.METHOD_NOT_FOUND, message, request_id, 404 if revision.is_modern else 200
        )
    return Request(request_id, method, params, meta, revision, max_converted_values)


def _check_notification(method: str, version: str | None) -> None:
    if version and version not in REVISIONS:
        raise _create_version_error(version, None)
    if method == "tools/call":  # A 202 would imply that the call was executed.
        raise ProtocolError(ErrorCode.INVALID_REQUEST, "tools/call needs an id.")


def _resolve_modern_revision(
    request_id: RequestId,
    method: str,
    params: dict[str, Any],
    meta: dict[str, Any],
    header_version: str | None,
    headers: MultiMapping[str],
) -> Revision:
    version = meta.get(_VERSION_KEY)
    if version is None and header_version and header_version not in REVISIONS:
        raise _create_version_error(header_version, request_id)
    if not isinstance(version, str) or not isinstance(meta.get(_CAPABILITIES_KEY), dict):
        raise ProtocolError(
            ErrorCode.INVALID_PARAMS, f"_meta needs {_VERSION_KEY} and {_CAPABILITIES_KEY}.", request_id
        )
    # A proxy may route or authorize by these headers, so they must match the body.
    if header_version != version:
        raise _create_mismatch_error(VERSION_HEADER, request_id)
    if _get_single_header(headers, METHOD_HEADER, request_id) != method:
        raise _create_mismatch_error(METHOD_HEADER, request_id)
    name = params.get("name") if method == "tools/call" else None
    if (
        isinstance(name, str)
        and _decode_header_value(_get_single_header(headers, NAME_HEADER, request_id)) != name
    ):
        raise _create_mismatch_error(NAME_HEADER, request_id)
    revision = REVISIONS.get(version)
    if revision is None or not revision.is_modern:
        raise _create_version_error(version, request_id)
    return revision


def _get_single_header(headers: MultiMapping[str], name: istr, request_id: RequestId | None) -> str | None:
    values = headers.getall(name, ())
    if len(values) > 1:
        raise ProtocolError(ErrorCode.HEADER_MISMATCH, f"The {name} header appears twice.", request_id)
    return values[0] if values else None


def _decode_header_value(value: str | None) -> str | None:
    if value is None or not (value.startswith("=?base64?") and value.endswith("?=")):
        return value if value and value.isascii() else None
    try:
        return base64.b64decode(value[9:-2], validate=True).decode()
    except ValueError:
        return None


def _create_mismatch_error(header: str, request_id: RequestId) -> ProtocolError:
    message = f"The {header} header is missing or differs from the body."
    return ProtocolError(ErrorCode.HEADER_MISMATCH, message, request_id)


def _create_version_error(version: str, request_id: RequestId | None) -> ProtocolError:
    data = {"supported": list(REVISIONS), "requested": version[:100].encode(errors="replace").decode()}
    return ProtocolError(
        ErrorCode.UNSUPPORTED_VERSION, "Unsupported protocol version.", request_id, data=data
    )
