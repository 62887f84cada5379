"""Runs the checks in the order in which a connector uses the deployment.

A real token is sent only to the configured introspection endpoint, and to the origin of the public URL after
that URL has passed its check. It is redacted from every finding.
"""

import time
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from gateway.auth.caller import Caller
from gateway.auth.hydra_admin import HydraAdmin
from gateway.auth.issuer_client import IssuerError, create_session
from gateway.auth.jwks import fetch_issuer_metadata
from gateway.common.errors import ConfigError
from gateway.config.command_config import build_policy_context
from gateway.config.load import load_snapshot
from gateway.config.snapshot import Snapshot
from gateway.doctor.call import check_call, check_policy
from gateway.doctor.findings import Finding, redact_token
from gateway.doctor.guard import check_guard
from gateway.doctor.hydra import check_admin_api, check_connector, check_hydra, is_hydra
from gateway.doctor.issuer import IssuerMetadata, check_introspection, check_issuer
from gateway.doctor.keycloak import check_keycloak, is_keycloak
from gateway.doctor.probe import Probe
from gateway.doctor.registrations import check_registration_url, check_registrations
from gateway.doctor.routes import check_api, check_challenge, check_metadata
from gateway.doctor.state import check_blocks, check_state, check_workspace_denials
from gateway.doctor.token import TokenCheck
from gateway.doctor.token_locations import check_token_locations
from gateway.policy.effective import EffectivePolicy
from gateway.upstream.config import SameResource


async def run_checks(config_path: Path, token: str | None) -> AsyncIterator[Finding]:
    try:
        snapshot = load_snapshot(config_path)
    except ConfigError as error:
        for problem in error.problems:
            yield Finding("config", "fail", str(problem))
    else:
        yield Finding("config", "ok", f"{config_path} loads, and its policy's tests pass.")
        async with create_session() as session:
            async for finding in _CheckRunner(session, snapshot).run(token):
                yield redact_token(finding, token) if token else finding


class _CheckRunner:
    """Stores the results that later checks depend on."""

    def __init__(self, session: aiohttp.ClientSession, snapshot: Snapshot) -> None:
        self._session = session
        self._snapshot = snapshot
        self._config = snapshot.config
        self._probe = Probe(session, snapshot.config)
        self._metadata: IssuerMetadata = {}
        self._is_gateway_reachable = False
        self._is_api_on_public_origin = False
        self._caller: Caller | None = None

    async def run(self, token: str | None) -> AsyncIterator[Finding]:
        if message := self._config.audience_warning:
            yield Finding(
                "audiences", "warn", message, "Add it, unless your issuer never names that audience."
            )
        state_finding, blocks, denials = await check_state(self._config.state_location)
        yield state_finding
        policy = EffectivePolicy(self._snapshot.policy, blocks, denials=denials)
        context = build_policy_context(self._config, None)
        for finding in (
            *check_blocks(policy, context),
            *(check_workspace_denials(denials, context) if denials else ()),
        ):
            yield finding
        for steps in (
            self._run_issuer_checks(),
            self._run_route_checks(),
            self._run_registration_checks(policy.without_workspace_denials),
            self._run_token_checks(token, policy),
        ):
            async for finding in steps:
                yield finding
        if is_hydra(self._metadata):
            for finding in check_hydra(self._config.auth, self._metadata, token_accepted=bool(self._caller)):
                yield finding

    async def _run_issuer_checks(self) -> AsyncIterator[Finding]:
        auth = self._config.auth
        try:
            self._metadata = await fetch_issuer_metadata(self._session, auth.issuer)
        except IssuerError as error:
            fix = "Set auth.issuer to the `issuer` of its discovery document, and let this host reach it."
            yield Finding("issuer", "fail", f"{error}.", fix)
        else:
            async for finding in check_issuer(self._session, self._snapshot, self._metadata):
                yield finding
        if is_keycloak(self._metadata):
            yield await check_keycloak(self._probe, auth.issuer)
        if auth.introspection:
            yield await check_introspection(self._session, auth.introspection)

    async def _run_registration_checks(self, policy: EffectivePolicy) -> AsyncIterator[Finding]:
        if not (registrations := self._config.auth.registrations):
            return
        admin = HydraAdmin(self._session, registrations.url)
        yield (admin_api := await check_admin_api(self._probe, admin, registrations))
        if admin_api.status == "ok":
            for finding in await check_registrations(admin, self._snapshot, policy):
                yield finding
        if self._metadata:
            async for finding in check_registration_url(
                self._probe, self._snapshot, registrations, self._metadata
            ):
                yield finding

    async def _run_route_checks(self) -> AsyncIterator[Finding]:
        yield (challenge := await check_challenge(self._probe, self._snapshot))
        self._is_gateway_reachable = challenge.status == "ok"
        async for finding in check_metadata(
            self._probe, self._config, is_gateway_reachable=self._is_gateway_reachable
        ):
            yield finding
        yield await check_api(self._probe, self._snapshot)
        if self._is_gateway_reachable and isinstance(self._config.upstream.credential, SameResource):
            yield (guard := await check_guard(self._probe, self._snapshot))
            # After a failure, the REST paths may lead to a server that must not receive a real token.
            self._is_api_on_public_origin = guard.status in ("ok", "warn")

    async def _run_token_checks(self, token: str | None, policy: EffectivePolicy) -> AsyncIterator[Finding]:
        if token is None:
            yield Finding(
                "token", "skip", "No token was given. Pipe one to `doctor --token -` for a real call."
            )
            return
        snapshot, check = self._snapshot, TokenCheck(self._session, self._snapshot, token)
        async for finding in check.run():
            yield finding
        caller = self._caller = check.caller
        if caller is None:
            return
        if self._is_api_on_public_origin:
            for finding in await check_token_locations(self._probe, snapshot, caller, token):
                yield finding
        if self._config.auth.registrations:
            yield check_connector(snapshot.policy, caller)
        if caller.lookup_failed and policy.needs_registration(caller, time.time()):
            return
        decision = policy.decide(caller, time.time())
        yield check_policy(snapshot, caller, decision)
        if self._is_gateway_reachable:
            for finding in await check_call(self._probe, snapshot, caller, decision, token):
                yield finding
        else:
            yield Finding("call", "skip", "The token was not sent to the public URL, which failed its check.")
