"""JSON-RPC errors. Every code except INTERNAL_ERROR means that the client violated the protocol."""

from enum import IntEnum
from typing import Any

from gateway.common import jsontext

RequestId = str | int


class ErrorCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    HEADER_MISMATCH = -32020
    UNSUPPORTED_VERSION = -32022


class ProtocolError(Exception):
    """Older clients end their session on a 400, so `status` is 200 wherever the specification allows."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        request_id: RequestId | None = None,
        status: int = 400,
        data: Any = None,
    ) -> None:
        super().__init__(message)
        self.reason = code.name.lower()
        self.status = status
        error = {"code": code, "message": message} | ({"data": data} if data else {})
        # No revision allows a null id, so the member is omitted if the id could not be parsed.
        id_member = {} if request_id is None else {"id": request_id}
        self.body = jsontext.encode({"jsonrpc": "2.0", **id_member, "error": error})
