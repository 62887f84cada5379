"""Seeded random sequences of calls and changes, checked against what every change promises."""

import asyncio
import random
import shlex
import time
from dataclasses import replace
from itertools import product

import pytest
import structlog
from msgspec import structs

from gateway.approvals.changes import Actor, Change, Reference
from gateway.approvals.errors import EditError, OtherConnectorsError, ReadOnlyError
from gateway.approvals.service import ApprovalService
from gateway.auth.caller import Identity, Registration
from gateway.common.files import FileReader
from gateway.config.load import read_config_and_tools
from gateway.policy.effective import EffectivePolicy
from gateway.state import confirm
from gateway.state.connectors.records import Activity, Batch
from gateway.state.store import Store
from tests.commands import run_clients

SEED_COUNT, STEP_COUNT = 9, 20
WORKSPACES = ("ws_alder", "ws_birch")
ACME, ACME_SECOND, EVIL = "https://acme.example/cb", "https://acme.example/second", "https://evil.example/cb"
CLAUDE, LOOPBACK = "https://claude.ai/api/mcp/auth_callback", "http://localhost:8787/callback"
URIS_BY_CLIENT = {
    "acme-1": (ACME,),
    "acme-2": (ACME,),
    "acme-3": (ACME, ACME_SECOND),
    "acme-4": (ACME_SECOND,),
    "stranger": (ACME, EVIL),
    "claude-1": (CLAUDE,),
    "claude-2": (CLAUDE.replace(".ai", ".com"),),
    "terminal": (LOOPBACK,),
    "editor": ("cursor://anysphere.cursor-mcp/oauth/callback", LOOPBACK),
    "https://apps.example/a/client": (),
    "https://apps.example/b/client": (),
    "agent": (),
    "partner": (),
    "key": (),
}
CALLERS = {
    client_id: Identity(
        client_id,
        "machine" if client_id == "key" else "user",
        WORKSPACES[0],
        {"ext.partner": ["p1"]} if client_id == "partner" else {},
        "user_cedar",
        Registration(uris) if uris else None,
    )
    for client_id, uris in URIS_BY_CLIENT.items()
}
RESTRICTED = {"state": "approved", "scopes": ["read:icp"]}
BIRCH_DENIAL = {"state": "denied", "only_for": {"workspaces": ["ws_birch"]}}
INITIAL_POLICIES = [
    [],
    [  # As release 0.2.0 wrote it: no `connector` key, and a denial that keeps the approval's restrictions.
        {"redirect_uris": [ACME, ACME_SECOND], **RESTRICTED},
        {"redirect_uris": [ACME, ACME_SECOND], **BIRCH_DENIAL},
        {"redirect_uris": [CLAUDE], **RESTRICTED, "state": "denied"},
        {"id_pattern": "https://apps.example/*/client", **RESTRICTED},
        {"claims": {"ext.partner": "p1"}, **RESTRICTED},
        {"id": "agent", "state": "pending"},
    ],
    [
        {"connector": "acme", "redirect_uris": [ACME], **RESTRICTED},
        {"connector": "acme", "id": "agent", **RESTRICTED},
        {"connector": "acme", "id_pattern": "https://apps.example/*/client", **RESTRICTED},
        {"connector": "acme", "claims": {"ext.partner": "p1"}, **RESTRICTED},
    ],
]


class Model:
    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        site.write_config({"auth": {"registrations": {"type": "hydra", "url": "http://127.0.0.1:9"}}})
        site.write_policy({"clients": INITIAL_POLICIES[seed % len(INITIAL_POLICIES)]})
        self.config = replace(read_config_and_tools(site.config, FileReader())[1], listen=None)
        self.store = Store(self.config.state)
        self.seen_ids = set()
        self.versions, self.has_diverged = [], False
        self.denials = set()
        """A client id, a workspace and whether the denial was narrowed, until a change lifts it."""

    async def load_policy(self):
        return EffectivePolicy(self.config.load_policy(FileReader()), await self.store.blocks.list_active())

    async def record_call(self, client_id):
        caller, now = CALLERS[client_id], time.time()
        connector_id = (await self.load_policy()).base.identify_connector(caller)
        activity = Activity(connector_id, caller, now, now, calls={"sample": 1}, kinds=(caller.kind,))
        await self.store.connectors.record_batch(Batch([activity], []))
        self.seen_ids.add(client_id)

    def choose_reference(self, policy):
        caller = CALLERS[self.random.choice(sorted(self.seen_ids))]
        whole = Reference(policy.base.identify_connector(caller), "connector")
        uris = caller.registration.redirect_uris if caller.registration else (ACME_SECOND,)
        joined_id = self.random.choice([None, *policy.base.entries_by_connector])
        parts = [Reference(caller.client_id, "id"), Reference(redirect_uris=uris)]
        return self.random.choice(
            [whole, whole, whole, *parts, replace(self.random.choice(parts), policy_id=joined_id)]
        )

    def choose_change(self, policy):
        action = self.random.choice(["approve", "approve", "deny", "deny", "reset"])
        is_narrowed = action != "approve" and self.random.random() < 0.4
        terms = {"native": "true", **self.random.choice([{}, {"note": "Renewed"}])}
        return Change(
            action,
            (self.choose_reference(policy),),
            Actor("dana"),
            terms if action == "approve" else {},
            workspaces=(self.random.choice(WORKSPACES),) if is_narrowed else (),
        )

    async def submit_change(self, change):
        """Return the result, or None if the change was refused."""
        service = ApprovalService(self.config, self.store, structlog.wrap_logger(structlog.ReturnLogger()))
        state = self.site.policy.read_bytes(), await self.store.blocks.list_active()
        try:
            return await service.apply_change(change)
        except EditError as error:
            assert (self.site.policy.read_bytes(), await self.store.blocks.list_active()) == state
            if isinstance(error, OtherConnectorsError) and self.random.random() < 0.5:
                return await self.submit_change(replace(change, included_ids=frozenset(error.effects_by_id)))
            if isinstance(error, ReadOnlyError):
                preview = await service.preview_change(change)
                await self.run_checkout_command(error.command)
                # The repeated change lifts the blocks, unless it now reaches another connector.
                if await self.submit_change(change):
                    return preview
                self.has_diverged = True
            return None

    async def run_checkout_command(self, command):
        self.site.policy.chmod(0o644)
        for line in command.splitlines():
            result = await asyncio.to_thread(run_clients, self.site, *shlex.split(line)[2:])
            assert result.exit_code == 0, f"{line}: {result.output}"

    async def run_step(self):
        await self.record_call(self.random.choice(list(CALLERS)))
        self.versions.append(self.site.policy.read_text())
        if self.random.random() < 0.05:
            self.site.write_policy(self.random.choice(self.versions))
            self.has_diverged = True
        self.site.policy.chmod(0o444 if self.random.random() < 0.1 else 0o644)
        before = await self.load_policy()
        change = self.choose_change(before)
        print(oct(self.site.policy.stat().st_mode), change)  # noqa: T201 - shown on a failure
        if not (result := await self.submit_change(change)):
            return
        if result.save_error:
            await self.run_checkout_command(result.save_error.command)
        after = await self.load_policy()
        for client_id, workspace in product(sorted(self.seen_ids), WORKSPACES):
            caller = CALLERS[client_id]
            if caller.kind == "user" or workspace == caller.workspace:  # An API key has one workspace.
                self.check_caller(structs.replace(caller, workspace=workspace), result, before, after)
        for block in () if self.has_diverged else after.blocks:
            assert after.base.is_selector_denied(block.selector), f"the file lacks {block}"

    def check_caller(self, caller, result, before, after):
        change, [target], [reference] = result.change, result.targets, result.change.references
        old, new = (policy.decide(caller, time.time()) for policy in (before, after))
        connector_id, pair = before.base.identify_connector(caller), (caller.client_id, caller.workspace)
        named_id = connector_id if reference.kind == "connector" else caller.client_id
        is_in_workspace = caller.workspace in (change.workspaces or WORKSPACES)
        is_named = is_in_workspace and reference.text == named_id
        reachable_ids = set(change.included_ids)
        if reference.kind != "id" or target.is_whole:
            reachable_ids |= {target.connector, *target.row_ids}
        is_reachable = is_named or (is_in_workspace and bool({connector_id, new.connector} & reachable_ids))
        # Whether a scoped denial refuses an unapproved copy of its URI depends on who else lists that URI.
        is_copy = "live" not in (old.mode, new.mode) and len(URIS_BY_CLIENT[caller.client_id]) > 1
        if not (is_reachable or (is_copy and any(block.selector.only_for for block in before.blocks))):
            assert get_access(new) == get_access(old), f"{pair} was not named"

        if change.action == "deny":
            assert new.mode == "denied" or (not is_named and get_access(new) == get_access(old)), pair
            self.denials |= {(*pair, change.is_narrowed)} if is_named else set()
        elif is_reachable:
            self.denials.discard((*pair, change.is_narrowed))
        is_denied = not self.denials.isdisjoint({(*pair, True), (*pair, False)})
        assert new.mode != "live" or not is_denied, f"the denial of {pair} was not lifted"

        if change.action == "approve" and new.connector == target.connector:
            assert new.mode == result.rows[0].decision.mode or result.rows[0].exceptions or not is_named, pair
            entries = before.base.entries_by_connector.get(target.connector, {}).values()
            if new.mode == "live" and any(entry.scopes for entry in entries):
                assert new.restrictions.scopes, f"{pair} lost a restriction"


def get_access(decision):
    return None if decision.mode == "denied" else (decision.mode, decision.restrictions)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
async def test_a_change_reaches_exactly_the_callers_that_it_names(site, monkeypatch, seed):
    monkeypatch.setattr(confirm, "EMPTY_STORE_GRACE_SECONDS", 0)
    model = Model(site, seed)
    try:
        for client_id in model.random.sample(list(CALLERS), 6):
            await model.record_call(client_id)
        for _ in range(STEP_COUNT):
            await model.run_step()
    finally:
        await model.store.close()
