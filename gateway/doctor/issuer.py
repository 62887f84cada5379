"""Checks that the gateway can verify the issuer's tokens, and that a connector can sign in there."""

import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp

from gateway.auth.claims import convert_claim_to_strings
from gateway.auth.config import Auth, Introspection
from gateway.auth.issuer_client import IssuerError, post_to_issuer
from gateway.auth.jwks import fetch_jwks, import_usable_keys
from gateway.auth.readiness import probe_readiness
from gateway.config.snapshot import Snapshot
from gateway.doctor.findings import Finding, quote_value

IssuerMetadata = dict[str, Any]


async def check_issuer(
    session: aiohttp.ClientSession, snapshot: Snapshot, metadata: IssuerMetadata
) -> AsyncIterator[Finding]:
    auth = snapshot.config.auth
    yield _check_issuer_identifier(auth, metadata)
    yield await _check_signing_keys(session, auth, metadata)
    for finding in _check_sign_in_support(metadata):
        yield finding
    yield _check_scopes(snapshot, metadata)


def _check_scopes(snapshot: Snapshot, metadata: IssuerMetadata) -> Finding:
    """Warn but never fail, because RFC 8414 lets an issuer grant scopes that it does not advertise."""
    scopes, tools = snapshot.config.auth.scopes, snapshot.tools
    supported = set(convert_claim_to_strings(metadata.get("scopes_supported")))
    if not supported:
        return Finding("scopes", "skip", "The issuer does not advertise its scopes.")
    required = {scope for tool in tools.values() for scope in tool.scopes} - scopes.expand_granted(supported)
    missing = {
        *scopes.to_advertised_names(required),
        *scopes.get_first_sign_in_scopes(tools.read_scopes),
    } - supported
    if not missing:
        return Finding("scopes", "ok", "The issuer advertises every scope that the tools need.")
    message = (
        f"The issuer does not advertise {quote_value(' '.join(sorted(missing)))}. It may refuse a sign-in "
        "that requests them, and some clients request only what it advertises."
    )
    fix = (
        "Add them at the issuer (in Hydra, to webfinger.oidc_discovery.supported_scope), or give its names "
        "for them in auth.scopes."
    )
    return Finding("scopes", "warn", message, fix)


def _check_issuer_identifier(auth: Auth, metadata: IssuerMetadata) -> Finding:
    if metadata["issuer"] == auth.issuer:
        return Finding("issuer", "ok", f"{auth.issuer} publishes its discovery document.")
    message = "auth.issuer and the published issuer differ by a trailing slash, which strict clients reject."
    return Finding("issuer", "warn", message, f"Set auth.issuer to {quote_value(metadata['issuer'])}.")


async def _check_signing_keys(
    session: aiohttp.ClientSession, auth: Auth, metadata: IssuerMetadata
) -> Finding:
    try:
        key_count = len(import_usable_keys(await fetch_jwks(session, metadata, auth.plain_http_hosts)).keys)
    except IssuerError as error:
        fix = "Have the issuer publish its keys at an https:// jwks_uri that this host can reach."
        return Finding("keys", "fail", f"{error}.", fix)
    if key_count:
        return Finding("keys", "ok", f"Usable signing keys: {key_count}.")
    if auth.introspection:
        return Finding("keys", "ok", "There are no signing keys, so only opaque tokens will work.")
    fix = "Have the issuer publish an RSA, EC or Ed25519 key, or set auth.introspection for opaque tokens."
    return Finding("keys", "fail", "The issuer publishes no usable signing key.", fix)


def _check_sign_in_support(metadata: IssuerMetadata) -> Iterator[Finding]:
    if "S256" in convert_claim_to_strings(metadata.get("code_challenge_methods_supported")):
        yield Finding("pkce", "ok", "The issuer supports PKCE with S256.")
    else:
        message = "The issuer does not advertise PKCE with S256, so MCP clients must refuse to sign in."
        yield Finding("pkce", "fail", message, "Have it list S256 in code_challenge_methods_supported.")

    if metadata.get("client_id_metadata_document_supported") is True:
        yield Finding("registration", "ok", "Connectors can use Client ID Metadata Documents.")
    elif metadata.get("registration_endpoint"):
        yield Finding("registration", "ok", "Connectors can register themselves.")
    else:
        fix = (
            "Register a client for each connector and hand out its id, or turn on dynamic registration or "
            "Client ID Metadata Documents."
        )
        yield Finding("registration", "warn", "Connectors cannot register themselves.", fix)


async def check_introspection(session: aiohttp.ClientSession, endpoint: Introspection) -> Finding:
    fix = (
        "Check auth.introspection: its url and, after a 400 or a 401, its client_id, secret and auth_method."
    )
    try:
        document = await post_to_issuer(session, endpoint, {"token": f"doctor-{secrets.token_hex()}"})
    except IssuerError as error:
        return Finding("introspection", "fail", f"{error}.", fix)
    if document.get("active") is not False:
        return Finding(
            "introspection", "fail", f"{endpoint.url} did not report a random token as inactive.", fix
        )
    if endpoint.readiness_url:
        try:
            await probe_readiness(session, endpoint.readiness_url)
        except IssuerError as error:
            fix = (
                "Check Hydra's database, and allow GET /health/ready on its admin listener. The gateway uses "
                "it to distinguish a database outage from a revoked token."
            )
            return Finding("introspection", "fail", f"{error}.", fix)
    return Finding("introspection", "ok", f"{endpoint.url} reports a random token as inactive.")
