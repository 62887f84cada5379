"""State that persists across reloads: connection pools, signing keys, the store and background jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from gateway.auth.issuer_client import create_session
from gateway.auth.jwks import JwksCache
from gateway.config.model import Config
from gateway.config.snapshot import Snapshot
from gateway.policy.blocks import Block
from gateway.policy.workspace_denials import DenialIndex
from gateway.server.audit import Audit
from gateway.server.generation import Generation, build_generation
from gateway.server.prompts import PromptProvider
from gateway.state.connectors.recorder import ActivityRecorder
from gateway.state.events.outbox import TABLES
from gateway.state.events.payloads import Destination
from gateway.state.events.reconciler import DecisionReconciler
from gateway.state.events.sender import QueueSender
from gateway.state.limiter import RateLimiter
from gateway.state.store import StateError, Store
from gateway.telemetry import metrics
from gateway.telemetry.log import report_bug, warn_throttled
from gateway.upstream.http_client import Connections

T = TypeVar("T")

MIGRATION_INTERVAL_SECONDS = 60


class Services:
    def __init__(self, snapshot: Snapshot) -> None:
        config = snapshot.config
        location = config.state_location
        self._job_tasks: dict[str, asyncio.Task[None]] = {}
        self._write_tasks: set[asyncio.Task[Any]] = set()
        self.store = Store(location)
        self.connections = Connections(config.workers)
        self.session = create_session()
        self.recorder = ActivityRecorder(self.store, self.report_state_error)
        self.audit = Audit(self.recorder)
        self.prompts = PromptProvider(
            self.store, lambda: self.generation.policy.base, self.report_state_error
        )
        is_shared = config.workers > 1 or location.is_remote
        self.limiter = RateLimiter(self.store if is_shared else None, self.report_state_error)
        self.keys = self._start_key_refresh(config)
        self.denials = DenialIndex()
        self.generation = self._build_generation(snapshot, (), None)
        """The only attribute of the request path that a reload or a block replaces."""
        self._configure_webhook(config)
        self.supervise_job("recorder", self.recorder.run)
        self.supervise_job("migration", self._migrate_old_records)

    @staticmethod
    def report_state_error(error: StateError) -> None:
        metrics.STATE_ERRORS.inc()
        warn_throttled("state_unavailable", "store", detail=str(error))

    def install_generation(self, snapshot: Snapshot, blocks: Sequence[Block]) -> None:
        if snapshot.config is not self.generation.snapshot.config:
            self._apply_config(snapshot.config)
        self.generation = self._build_generation(snapshot, blocks, self.generation)

    def _build_generation(
        self, snapshot: Snapshot, blocks: Sequence[Block], previous: Generation | None
    ) -> Generation:
        return build_generation(
            snapshot,
            blocks,
            previous,
            denials=self.denials,
            keys=self.keys,
            session=self.session,
            connections=self.connections,
        )

    def _apply_config(self, config: Config) -> None:
        self.store.switch_location(config.state_location)
        self._configure_webhook(config)
        self.keys.refresh_seconds = config.auth.key_refresh_seconds
        self.keys.plain_http_hosts = config.auth.plain_http_hosts
        if config.auth.issuer != self.keys.issuer:
            self.keys = self._start_key_refresh(config)

    def supervise_job(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        """Run `job` in the background, and restart it if it ends. Cancel any earlier job with this `name`."""

        async def run_forever() -> None:
            while True:
                try:
                    await job()
                except Exception as error:  # noqa: BLE001
                    report_bug(error, chore=name)
                await asyncio.sleep(1)

        if name in self._job_tasks:
            self._job_tasks[name].cancel()
        self._job_tasks[name] = asyncio.create_task(run_forever())

    def run_shielded(self, write: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Run `write` to completion, even if its client disconnects or the gateway shuts down."""
        task = asyncio.create_task(write)
        self._write_tasks.add(task)
        task.add_done_callback(self._write_tasks.discard)
        return asyncio.shield(task)

    async def stop_background_jobs(self) -> None:
        """Wait for the writes in flight, then cancel the background jobs and flush the recorder."""
        await asyncio.gather(*self._write_tasks, return_exceptions=True)
        # Cancel repeatedly: on Python 3.11 asyncio.wait_for, which redis-py uses, can swallow a cancellation.
        while running := [task for task in self._job_tasks.values() if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=0.1)
        await self.recorder.close()

    async def close(self) -> None:
        await self.store.close()
        await self.connections.close()
        await self.session.close()

    async def _migrate_old_records(self) -> None:
        """Run at startup, and again later for the records of replicas that were not upgraded yet."""
        try:
            await self.store.connectors.migrate_old_records(self.generation.policy.base.identify_connector)
        except StateError as error:
            self.report_state_error(error)
        await asyncio.sleep(MIGRATION_INTERVAL_SECONDS)

    def _configure_webhook(self, config: Config) -> None:
        """Start the jobs when a config first has a webhook."""
        self.store.outbox.is_enabled = config.webhook is not None
        if config.webhook and "reconciler" not in self._job_tasks:
            on_error = self.report_state_error
            reconciler = DecisionReconciler(self.store, lambda: self.generation.policy, on_error)
            self.supervise_job("reconciler", reconciler.run)
            for queue in TABLES:
                sender = QueueSender(self.store, queue, self.session, self._get_webhook_destination, on_error)
                self.supervise_job(f"webhook_{queue}", sender.run)

    def _get_webhook_destination(self) -> Destination | None:
        config = self.generation.snapshot.config
        console_url = config.admin.url if config.admin and config.admin.has_console else None
        return (
            Destination(config.webhook, console_url and console_url.rstrip("/")) if config.webhook else None
        )

    def _start_key_refresh(self, config: Config) -> JwksCache:
        keys = JwksCache(
            self.session, config.auth.issuer, config.auth.key_refresh_seconds, config.auth.plain_http_hosts
        )
        self.supervise_job("keys", keys.refresh_periodically)
        return keys
