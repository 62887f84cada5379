"""Doctor's HTTP client. It never follows a redirect, so a token reaches only the requested URL."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from gateway.auth.issuer_client import ResponseTooLargeError, describe_request_error, read_body
from gateway.common import jsontext
from gateway.config.model import Config
from gateway.doctor.findings import quote_value

TIMEOUT_MARGIN_SECONDS = 5
"""Added to `upstream.timeout_seconds`, so that the gateway times out first and reports a slow API."""
INVALID_TOKEN = "e30.e30.e30"  # noqa: S105  Three empty JSON objects.


class UnreachableError(Exception):
    """No HTTP response was received. The message gives the cause."""


@dataclass(frozen=True)
class ProbeResponse:
    status: int
    challenge: str
    location: str
    json: dict[str, Any]
    """Empty unless the body is a JSON object."""

    @property
    def refusal_reason(self) -> str | None:
        """The reason id, or None if the body does not have the format of the gateway's refusals."""
        reason = self.json.get("reason", self.json.get("error"))
        return reason if isinstance(reason, str) and "request_id" in self.json else None

    def __str__(self) -> str:
        location = f" with Location {quote_value(self.location)}" if self.location else ""
        return f"returned {self.status}{location}"


class Probe:
    def __init__(self, session: aiohttp.ClientSession, config: Config) -> None:
        self._session = session
        self._timeout = aiohttp.ClientTimeout(config.upstream.timeout_seconds + TIMEOUT_MARGIN_SECONDS)
        self._max_body_bytes = config.limits.reply_bytes
        self._mcp_url = config.resource

    async def get(self, url: str | URL, token: str | None = None) -> ProbeResponse:
        return await self._send_request("GET", url, _build_bearer_headers(token))

    async def get_with_headers(
        self, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> ProbeResponse:
        return await self._send_request("GET", url, headers, body)

    async def post_mcp_request(
        self, token: str | None, method: str = "tools/list", **params: object
    ) -> ProbeResponse:
        """Send one JSON-RPC request to `public_url`."""
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.post_json(self._mcp_url, message, token)

    async def post_json(self, url: str, body: object, token: str | None = None) -> ProbeResponse:
        headers = _build_bearer_headers(token) | {"Content-Type": "application/json"}
        return await self._send_request("POST", url, headers, jsontext.encode(body))

    async def _send_request(
        self, method: str, url: str | URL, headers: Mapping[str, str], content: bytes | None = None
    ) -> ProbeResponse:
        try:
            async with self._session.request(
                method, url, data=content, headers=headers, allow_redirects=False, timeout=self._timeout
            ) as response:
                body = None
                with suppress(ValueError, ResponseTooLargeError):
                    body = jsontext.decode(
                        jsontext.VALUE_DECODER, await read_body(response.content, self._max_body_bytes)
                    )
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
            raise UnreachableError(describe_request_error(error)) from None
        challenge = ", ".join(response.headers.getall("WWW-Authenticate", ()))
        location = response.headers.get("Location", "")
        return ProbeResponse(response.status, challenge, location, body if isinstance(body, dict) else {})


def _build_bearer_headers(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}
