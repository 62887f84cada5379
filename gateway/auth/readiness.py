"""Detects an outage of Hydra's database, during which introspection reports every token as inactive."""

import asyncio
import math
import time

import aiohttp

from gateway.auth.issuer_client import IssuerError, SingleFlight, fetch_issuer_json

PROBE_INTERVAL_SECONDS = 0.1
PROBE_TIMEOUT_SECONDS = 2
RECOVERY_SECONDS = 1
"""The database may recover between an introspection and its probe, so a failed probe applies this long."""


async def probe_readiness(session: aiohttp.ClientSession, url: str) -> None:
    """Raise IssuerError unless `url` responds with 200 within PROBE_TIMEOUT_SECONDS."""
    try:
        await asyncio.wait_for(fetch_issuer_json(session, url), PROBE_TIMEOUT_SECONDS)
    except TimeoutError:
        raise IssuerError(f"{url} did not respond within {PROBE_TIMEOUT_SECONDS} s") from None


class ReadinessCheck:
    """Sends at most one probe per PROBE_INTERVAL_SECONDS, whatever the number of callers."""

    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url
        self._single_flight = SingleFlight[None]()
        self._lock = asyncio.Lock()
        self._probe_count = 0
        self._probed_at = self._failed_at = -math.inf
        self._failure_message = ""

    async def require_ready(self, since: float) -> None:
        """Raise IssuerError if a probe shows that the issuer may have been down since `since` (monotonic).

        A probe that has already started may predate the outage, so callers share the next one.
        """
        await self._single_flight.join(b"%d" % self._probe_count, self._run_probe)
        if since < self._failed_at + RECOVERY_SECONDS:
            raise IssuerError(self._failure_message)

    async def _run_probe(self) -> None:
        async with self._lock:
            await asyncio.sleep(self._probed_at + PROBE_INTERVAL_SECONDS - time.monotonic())
            self._probe_count += 1
            self._probed_at = time.monotonic()
            try:
                await probe_readiness(self._session, self._url)
            except IssuerError as error:
                # A status below 500 is from a proxy that blocks the path. Treating it as an outage would
                # prevent every client from refreshing an expired token.
                if error.status is None or error.status >= 500:
                    self._failed_at, self._failure_message = time.monotonic(), str(error)
