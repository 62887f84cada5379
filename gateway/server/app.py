"""The main listener: its routes, and the application of reloads and blocks."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from random import getrandbits

from aiohttp import web
from multidict import CIMultiDict

from gateway.config.reload import Reloader, ReloadResult
from gateway.config.snapshot import Snapshot
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.server import transport
from gateway.server.access import AccessControl, create_state_unavailable_error
from gateway.server.connection import Response
from gateway.server.endpoint import McpEndpoint
from gateway.server.errors import RefusalError
from gateway.server.forward_auth import RestGuard
from gateway.server.generation import Route
from gateway.server.reloads import report_reload
from gateway.server.services import Services
from gateway.state.block_sync import BlockSynchronizer
from gateway.state.processes import PROCESS_ID_HEADER
from gateway.telemetry.log import report_bug

Handler = Callable[[web.BaseRequest, str], Awaitable[Response]]


class Gateway:
    """Requires a running event loop. Call `start` before the first request, and `close` after the last."""

    def __init__(self, snapshot: Snapshot, on_apply: Callable[[Snapshot], None] | None = None) -> None:
        self.draining = False
        self.services = Services(snapshot)
        self.reloader = Reloader(snapshot, self._handle_reload)
        self._startup_config = snapshot.config
        self._on_apply = on_apply
        self.blocks = BlockSynchronizer(
            self.services.store,
            self.services.denials,
            self._get_policy_status,
            self._apply_blocks,
            self.services.report_state_error,
        )
        access = AccessControl(self.services, self.blocks)
        self.handlers: dict[Route | None, Handler] = {
            "mcp": McpEndpoint(access, self.services).handle,
            "metadata": self._handle_metadata,
            "issuer_metadata": self._handle_issuer_metadata,
            "forward_auth": RestGuard(access, self.services).handle,
            "health": self._handle_health,
            "readiness": self._handle_readiness,
            None: _handle_not_found,
        }
        """`portal` adds the handlers of its routes before the listener starts."""

    async def start(self) -> None:
        await asyncio.gather(
            self.blocks.start(), self.reloader.apply_pending_changes(), self.services.prompts.refresh()
        )
        self.services.supervise_job("config", self.reloader.watch_config)
        self.services.supervise_job("policy", self.reloader.watch_policy)
        self.services.supervise_job("applications", self.services.prompts.poll_store)
        self.services.supervise_job("blocks", self.blocks.run)
        self.services.supervise_job("denials", self.blocks.run_denials)

    async def close(self) -> None:
        await self.services.stop_background_jobs()
        await self.blocks.close()
        await self.services.close()

    @property
    def snapshot(self) -> Snapshot:
        return self.services.generation.snapshot

    @property
    def policy(self) -> EffectivePolicy:
        """The snapshot's policy combined with the active blocks."""
        return self.services.generation.policy

    async def handle(self, http_request: web.BaseRequest) -> Response:
        # The id only correlates log lines, so it may be predictable.
        request_id = getrandbits(128).to_bytes(16).hex()
        # Decoding the path is slow, so the raw path is tried first.
        routes = self.services.generation.routes
        handler = self.handlers[routes.get(http_request.raw_path) or routes.get(http_request.path)]
        try:
            response = await handler(http_request, request_id)
        except Exception as error:  # noqa: BLE001  Fail closed, and report the cause only in the log.
            report_bug(error, request_id=request_id)
            response = transport.build_response(
                RefusalError(500, "internal_error", "The gateway had an internal error."), request_id
            )
        if self.draining:
            response.keep_alive = False
        return response

    def _get_policy_status(self) -> tuple[EffectivePolicy, bool]:
        """Return the effective policy, and whether the last reload rejected a file."""
        return self.policy, bool(self.reloader.last_result.problems)

    def _apply_blocks(self, blocks: Sequence[Block]) -> None:
        self.services.install_generation(self.snapshot, blocks)

    def _handle_reload(self, previous: Snapshot, result: ReloadResult) -> None:
        if result.snapshot is not previous:
            self.services.install_generation(result.snapshot, self.blocks.blocks)
            if self._on_apply:
                self._on_apply(result.snapshot)
        report_reload(self._startup_config, previous, result)

    async def _handle_metadata(self, http_request: web.BaseRequest, request_id: str) -> Response:
        if http_request.method == "OPTIONS":
            response = transport.build_preflight_response(http_request)
        elif http_request.method in ("GET", "HEAD"):
            response = transport.build_response((self.services.generation.challenges.metadata,), request_id)
        else:
            refusal = RefusalError(405, "method_not_allowed", "Use GET.", {"Allow": "GET, HEAD, OPTIONS"})
            response = transport.build_response(refusal, request_id)
        response.headers["Access-Control-Allow-Origin"] = "*"  # The metadata is public.
        return response

    async def _handle_issuer_metadata(self, http_request: web.BaseRequest, _request_id: str) -> Response:
        """Redirect to the issuer's metadata, which 2025-03-26 clients request from the gateway's origin."""
        redirect = Response(307, CIMultiDict(Location=self.services.keys.metadata_url))
        response = (
            transport.build_preflight_response(http_request) if http_request.method == "OPTIONS" else redirect
        )
        response.headers["Access-Control-Allow-Origin"] = "*"
        return response

    async def _handle_health(self, _http_request: web.BaseRequest, request_id: str) -> Response:
        response = transport.build_response((b'{"status":"ok"}',), request_id)
        response.headers[PROCESS_ID_HEADER] = self.blocks.process_id
        return response

    async def _handle_readiness(self, _http_request: web.BaseRequest, request_id: str) -> Response:
        """Report readiness. It ignores an API or state store outage, during which most requests work."""
        body_or_error: transport.BodyOrError = (b'{"status":"ready"}',)
        if self.draining:
            body_or_error = RefusalError(503, "draining", "The gateway is shutting down.")
        elif not self.blocks.is_ready:
            body_or_error = create_state_unavailable_error()
        elif self.services.keys.key_set is None and not self.snapshot.config.auth.introspection:
            body_or_error = RefusalError(503, "no_keys", "The issuer's keys have not been fetched yet.")
        return transport.build_response(body_or_error, request_id)


async def _handle_not_found(_http_request: web.BaseRequest, request_id: str) -> Response:
    return transport.build_response(RefusalError(404, "not_found", "MCP is served at /mcp."), request_id)
