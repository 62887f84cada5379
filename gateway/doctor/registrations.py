"""Checks that clients register at the gateway, and that existing ones are verified and have its scopes."""

import time
from collections.abc import AsyncIterator, Iterator

from msgspec.structs import replace

from gateway.auth.caller import Identity
from gateway.auth.claims import convert_claim_to_strings
from gateway.auth.config import Registrations
from gateway.auth.hydra_admin import HydraAdmin, HydraClient
from gateway.auth.issuer_client import IssuerError
from gateway.auth.registrations import convert_to_registration
from gateway.common.printable import format_count
from gateway.config.snapshot import Snapshot
from gateway.doctor.findings import Finding, quote_value
from gateway.doctor.issuer import IssuerMetadata
from gateway.doctor.probe import Probe, UnreachableError
from gateway.policy.effective import EffectivePolicy
from gateway.portal.client_metadata import list_client_scopes
from gateway.server.generation import REGISTRATION_SUBPATH

MAX_LISTED_IDS = 3


async def check_registration_url(
    probe: Probe, snapshot: Snapshot, registrations: Registrations, metadata: IssuerMetadata
) -> AsyncIterator[Finding]:
    url, advertised_url = (
        snapshot.config.resource + REGISTRATION_SUBPATH,
        metadata.get("registration_endpoint"),
    )
    hydra_fix = f"In Hydra, set webfinger.oidc_discovery.client_registration_url to {url}."
    open_fix = "Set auth.registrations.open to true."
    if advertised_url == url and registrations.open:
        yield await _check_endpoint(probe, url)
        if await _is_hydra_registration_enabled(probe, snapshot.config.auth.issuer):
            message = (
                "Hydra's own /oauth2/register is still on, so anyone can create a client with any grant."
            )
            fix = "In Hydra, set oidc.dynamic_client_registration.enabled to false."
            yield Finding("register_url", "warn", message, fix)
        for finding in _check_advertised_scopes(snapshot, metadata):
            yield finding
    elif advertised_url == url:
        yield Finding("register_url", "fail", f"The issuer advertises {url}, which is closed.", open_fix)
    elif advertised_url:
        message = (
            f"Clients register at {quote_value(advertised_url)}, which bypasses the gateway. No approval "
            "of a redirect URI covers them, unless that endpoint sets metadata.verified_redirect_uris."
        )
        fix = hydra_fix if registrations.open else f"{open_fix} {hydra_fix}"
        yield Finding("register_url", "fail" if registrations.open else "warn", message, fix)
    elif registrations.open:
        yield Finding("register_url", "warn", f"The issuer does not advertise {url}.", hydra_fix)


async def _check_endpoint(probe: Probe, url: str) -> Finding:
    """Send a registration with no redirect URI, which the gateway refuses without creating a client."""
    fix = f"Route {url} to the gateway in the front proxy, and check that the gateway runs this config."
    try:
        response = await probe.post_json(url, {})
    except UnreachableError as error:
        return Finding("register_url", "fail", f"{url} did not respond: {error}.", fix)
    if response.refusal_reason != "invalid_redirect_uri":
        return Finding("register_url", "fail", f"{url} {response}, not the gateway's 400.", fix)
    return Finding("register_url", "ok", f"Clients register at {url}.")


async def _is_hydra_registration_enabled(probe: Probe, issuer: str) -> bool:
    """Read a nonexistent registration. Hydra returns 401 if its endpoint is on, and otherwise 404."""
    try:
        return (await probe.get(f"{issuer.rstrip('/')}/oauth2/register/doctor")).status == 401
    except UnreachableError:
        return False  # The `issuer` step reports an outage, and a proxy may drop this path.


def _check_advertised_scopes(snapshot: Snapshot, metadata: IssuerMetadata) -> Iterator[Finding]:
    advertised_scopes = set(convert_claim_to_strings(metadata.get("scopes_supported")))
    if extra_scopes := advertised_scopes.difference(list_client_scopes(snapshot)):
        message = (
            f"The issuer advertises {quote_value(' '.join(sorted(extra_scopes)))}, which registered clients "
            "lack. A client that requests every advertised scope gets invalid_scope."
        )
        fix = "Remove them from Hydra's supported_scope, or list them in auth.scopes.first_sign_in."
        yield Finding("client_scopes", "warn", message, fix)


async def check_registrations(
    admin: HydraAdmin, snapshot: Snapshot, policy: EffectivePolicy
) -> list[Finding]:
    scopes, unverified_ids, outdated_ids = list_client_scopes(snapshot), [], []
    try:
        async for client in admin.iterate_clients():
            if not client.is_verified:
                unverified_ids += [client.client_id] if _is_approved_if_verified(client, policy) else []
            elif client.find_missing_scopes(scopes) and not client.skip_consent:
                outdated_ids.append(client.client_id)
    except IssuerError as error:
        fix = "Allow GET /admin/clients on Hydra's admin listener."
        return [Finding("registrations", "warn", f"The clients could not be listed: {error}.", fix)]
    findings = []
    if unverified_ids:
        message = f"Unverified, so not covered by an approval of their URIs: {_format_ids(unverified_ids)}."
        fix = "Run `registrations adopt`. The users of those that it skips must connect again."
        findings.append(Finding("registrations", "warn", message, fix))
    if outdated_ids:
        message = f"Missing a scope, so a sign-in can fail with invalid_scope: {_format_ids(outdated_ids)}."
        findings.append(Finding("client_scopes", "warn", message, "Run `registrations sync-scopes`."))
    return findings or [Finding("registrations", "ok", "No registration needs adoption or more scopes.")]


def _is_approved_if_verified(client: HydraClient, policy: EffectivePolicy) -> bool:
    """Compare mismatch reasons, not decisions, because an approval may apply only in some workspaces."""
    registration = convert_to_registration(client)
    identity = Identity(client.client_id, "user", None, {}, None, registration)
    verified_identity = replace(identity, registration=replace(registration, verified=True))
    find_mismatches = policy.base.find_redirect_mismatch_reasons
    is_unmatched = find_mismatches(identity).keys() > find_mismatches(verified_identity).keys()
    return is_unmatched and policy.decide(identity, time.time()).mode == "sample"


def _format_ids(client_ids: list[str]) -> str:
    examples = ", ".join(map(quote_value, client_ids[:MAX_LISTED_IDS]))
    return f"{format_count(len(client_ids), 'registration')}, such as {examples}"
