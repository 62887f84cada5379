"""POST /mcp/register: RFC 7591 registration through Hydra's admin API.

The response never has Hydra's registration access token, so a registrant cannot edit its client.
"""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any
from weakref import WeakValueDictionary

from aiohttp import web

from gateway.auth.hydra_admin import VERIFIED_URIS_KEY, HydraAdmin
from gateway.auth.issuer_client import IssuerError
from gateway.common import jsontext
from gateway.common.source_address import get_source_address
from gateway.portal.client_metadata import list_client_scopes, parse_client_metadata
from gateway.server import transport
from gateway.server.connection import Response
from gateway.server.errors import RefusalError, create_rate_limit_error
from gateway.server.services import Services
from gateway.state.limiter import RateLimiter
from gateway.telemetry.log import warn_throttled, write_audit_line

MAX_BODY_BYTES = 16 << 10
MAX_REQUESTS_PER_MINUTE = 300
"""For each source address and process. All users of a hosted connector share a few addresses."""
MAX_IN_FLIGHT = 16
MAX_IN_FLIGHT_PER_SOURCE = 2
"""A burst from one source address waits in its own queue, so that it does not delay the others."""
QUEUE_TIMEOUT_SECONDS = 15


class RegistrationEndpoint:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._limiter = RateLimiter(None, services.report_state_error)
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._slots_by_source = WeakValueDictionary[str, asyncio.Semaphore]()

    async def handle(self, http_request: web.BaseRequest, request_id: str) -> Response:
        if http_request.method == "OPTIONS":
            response = transport.build_preflight_response(http_request)
        else:
            try:
                client = await self._register_client(http_request, request_id)
            except RefusalError as refusal:
                self._services.audit.record_unverified_request(request_id, refusal.reason)
                response = transport.build_response(refusal, request_id)
            else:
                response = transport.build_response((jsontext.encode(client),), request_id, status=201)
        response.headers.update(transport.build_cors_headers("*"))  # No credential or cookie is read.
        return response

    async def _register_client(self, http_request: web.BaseRequest, request_id: str) -> dict[str, Any]:
        snapshot = self._services.generation.snapshot
        config, now = snapshot.config, time.time()
        if not (registrations := config.auth.registrations):  # A reload removed the route.
            raise RefusalError(404, "not_found", "Registration is closed.")
        source = get_source_address(http_request, config.trusted_proxies)
        if retry_after := self._limiter.count_local_calls(
            (source, "", ""), MAX_REQUESTS_PER_MINUTE, 60, now, 1
        ):
            raise create_rate_limit_error("too_many_registrations", retry_after)
        limits = config.limits.model_copy(update={"request_bytes": MAX_BODY_BYTES})
        body = await transport.read_body(http_request, limits)
        metadata = parse_client_metadata(body, list_client_scopes(snapshot))
        admin_fields = {
            # At each refresh, Hydra requires the audience that the consent app granted to be listed here.
            "audience": config.audiences,
            "metadata": {VERIFIED_URIS_KEY: metadata["redirect_uris"]},
        }
        client_id, secret = await self._create_client(registrations.url, source, metadata | admin_fields)
        line = {"timestamp": datetime.now(UTC), "level": "info", "event": "client_registered"}
        write_audit_line(line | {"request_id": request_id, "client_id": client_id, "source": source}, False)
        credentials = {"client_secret": secret, "client_secret_expires_at": 0} if secret else {}
        return {"client_id": client_id, "client_id_issued_at": int(now), **credentials, **metadata}

    async def _create_client(self, admin_url: str, source: str, fields: dict[str, Any]) -> tuple[str, str]:
        """Return the new client's id and its secret, which is empty for a public client."""
        source_slots = self._slots_by_source.setdefault(source, asyncio.Semaphore(MAX_IN_FLIGHT_PER_SOURCE))
        try:
            async with asyncio.timeout(QUEUE_TIMEOUT_SECONDS), source_slots, self._slots:
                client = await HydraAdmin(self._services.session, admin_url).create_client(fields)
        except TimeoutError:
            detail = f"{admin_url} did not create the client within {QUEUE_TIMEOUT_SECONDS} s"
        except IssuerError as error:
            # Any other 400, such as a TLS port's response to plain HTTP, is not the registrant's fault.
            if error.oauth_error in ("invalid_redirect_uri", "invalid_client_metadata"):
                raise RefusalError(400, error.oauth_error, "The issuer rejected the metadata.") from None
            detail = str(error)
        else:
            return client.client_id, client.client_secret
        warn_throttled("issuer_unavailable", "registration", detail=detail)
        raise RefusalError(
            503, "issuer_unavailable", "The issuer is unavailable. Try again.", {"Retry-After": "5"}
        )
