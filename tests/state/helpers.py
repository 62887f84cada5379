import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

from redis import Redis

from gateway.auth.caller import Identity
from gateway.doctor.state import check_state
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.model import PolicyFile
from gateway.policy.workspace_denials import DenialIndex
from gateway.state.backends.redis import PREFIX
from gateway.state.block_sync import BlockSynchronizer
from gateway.state.connectors.recorder import ActivityRecorder
from gateway.state.limiter import RateLimiter
from gateway.state.location import StateLocation
from tests.policy.helpers import KNOWN_CONNECTORS

NOW = 4_102_444_800.0  # The start of 2100, so that no bucket has expired.
KEY = ("live", "acme", "ann")


class Worker:
    """The recorder and the rate limiter of one gateway process. It collects errors."""

    def __init__(self, store):
        self.store = store
        if store:
            store.outbox.is_enabled = True
        self.errors = []
        self.recorder = ActivityRecorder(store, self.errors.append)
        self.limiter = RateLimiter(store, self.errors.append)
        self.flush = self.recorder.flush

    async def list_announced(self):
        return [
            (each.data.connector, each.data.name) for each in await self.store.outbox.list_events("pending")
        ]

    def record_request(
        self,
        client_id="acme",
        outcome="sample",
        tool="get_icp",
        name=None,
        now=NOW,
        pending=None,
        connector=None,
        row_count=None,
        **identity_fields,
    ):
        defaults = {"subject": "ann", "workspace": "ws_1", "kind": "user", "claims": {}}
        pending = outcome == "sample" if pending is None else pending
        caller = Identity(client_id, **defaults | identity_fields)
        connector = connector or KNOWN_CONNECTORS.identify_unlisted(caller)
        self.recorder.record_request(caller, connector, outcome, pending, tool, name, now, row_count)

    async def flush_and_get_summary(self, connector_id="client:acme"):
        await self.flush()
        return {each.id: each for each in await self.store.connectors.list_summaries()}[connector_id]

    async def get_detail(self, connector_id="client:acme"):
        return (await self.store.connectors.get_details([connector_id]))[connector_id]

    async def get_calls_by_connector(self):
        return {summary.id: summary.calls for summary in await self.store.connectors.list_summaries()}

    async def count_admitted(self, call_count, limit, key=KEY, period=60, now=NOW):
        return [
            await self.limiter.consume_call_quota(key, limit, period, now) for _ in range(call_count)
        ].count(0)


class Replica:
    """The block synchronizer of one gateway process. It polls only after `start_polling`."""

    def __init__(self, store):
        self.store = store
        self.errors = []
        self.is_rejecting = False
        self.task = None
        self.denials = DenialIndex()
        self.synchronizer = BlockSynchronizer(
            store, self.denials, self._get_serving_state, self._apply_blocks, self.errors.append
        )
        self.sync_once = self.synchronizer.sync_once
        self.load_policy()

    def _get_serving_state(self):
        return self.policy, self.is_rejecting

    def _apply_blocks(self, blocks):
        self.policy = EffectivePolicy(self.policy.base, blocks, denials=self.denials)

    def load_policy(self, *denied_ids):
        """Serve a policy that approves acme, ajax and atlas, except those in `denied_ids`."""
        states = dict.fromkeys(["acme", "ajax", "atlas"], "approved") | dict.fromkeys(denied_ids, "denied")
        clients = [{"id": client_id, "state": state} for client_id, state in states.items()]
        file = PolicyFile.model_validate({"version": 1, "clients": clients})
        self.policy = EffectivePolicy(
            Policy(file, {}, content=repr(denied_ids).encode()),
            self.synchronizer.blocks,
            denials=self.denials,
        )

    def get_decision_code(self, client_id="acme"):
        return self.policy.decide(Identity(client_id, "user", "ws_1", {}), NOW).code

    def start_polling(self):
        self.task = asyncio.gather(self.synchronizer.run(), self.synchronizer.run_denials())
        return self

    async def stop_polling(self):
        if self.task:
            self.task.cancel()
            await asyncio.gather(self.task, return_exceptions=True)

    async def stop(self):
        await self.stop_polling()
        await self.synchronizer.close()


async def diagnose_store(path_or_url):
    return (await check_state(StateLocation.parse(str(path_or_url)))).finding


def erase_store(location):
    if isinstance(location, Path):
        for suffix in ("", "-wal", "-shm"):
            Path(f"{location}{suffix}").unlink(missing_ok=True)
    else:
        with Redis.from_url(location) as server:
            server.flushall()


def run_sql(path, script):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def read_sql_fixture(name):
    return (Path(__file__).parent / "backends" / f"{name}.sql").read_text()


def corrupt_record(location, table_name, key, content):
    """Overwrite the existing row of `key` with `content`."""
    if isinstance(location, Path):
        query = "UPDATE entries SET value = ? WHERE kind = ? AND key = ?"
        with closing(sqlite3.connect(location)) as db, db:
            assert db.execute(query, (content, table_name, key.encode())).rowcount == 1
    else:
        with Redis.from_url(location) as server:
            assert server.hset(PREFIX + table_name, key, content) == 0
