"""Requests that are refused at the HTTP level."""

import json

RATE_LIMIT_MESSAGE = "Over the rate limit. Retry after {} seconds."

_encode_json = json.JSONEncoder(separators=(",", ":")).encode


class RefusalError(Exception):
    """`reason` is a fixed id for logs and metrics. `error` is the code that the client sees."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        headers: dict[str, str] | None = None,
        error: str = "",
        approval_url: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.headers = headers or {}
        self.error = error or reason
        self.approval_url = approval_url

    def format_body(self, request_id: str) -> str:
        """Return the JSON body as one line of ASCII, so that it is also a valid header value."""
        body = {"error": self.error, "error_description": str(self), "request_id": request_id}
        if self.reason != self.error:
            body["reason"] = self.reason
        if self.approval_url:
            body["approval_url"] = self.approval_url
        return _encode_json(body)


def create_rate_limit_error(reason: str, retry_after: int) -> RefusalError:
    message = RATE_LIMIT_MESSAGE.format(retry_after)
    return RefusalError(429, reason, message, {"Retry-After": str(retry_after)}, "rate_limited")
