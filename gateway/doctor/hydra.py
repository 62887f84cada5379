"""Checks for Ory Hydra: its default token format, its admin API, and the registration of a client."""

import secrets
from collections.abc import Iterator

from gateway.auth.caller import Caller
from gateway.auth.claims import convert_claim_to_strings
from gateway.auth.config import Auth, Registrations
from gateway.auth.hydra_admin import HydraAdmin
from gateway.doctor.findings import Finding, quote_value
from gateway.doctor.issuer import IssuerMetadata
from gateway.doctor.probe import Probe, UnreachableError
from gateway.policy.engine import Policy
from gateway.policy.redirects import find_ineligibility_reason, is_public_https_uri

_NOT_FOUND_ERROR = "Unable to locate the resource"  # The `error` code of a 404 from Hydra's admin API.
_ADMIN_FIX = "Set auth.registrations.url to Hydra's admin listener (port 4445 by convention), with no path."


def is_hydra(metadata: IssuerMetadata) -> bool:
    """Detect Hydra by its token path and its `offline` scope, because its metadata has no product name."""
    has_offline_scope = "offline" in convert_claim_to_strings(metadata.get("scopes_supported"))
    return has_offline_scope and str(metadata.get("token_endpoint")).endswith("/oauth2/token")


def check_hydra(auth: Auth, metadata: IssuerMetadata, *, token_accepted: bool) -> Iterator[Finding]:
    """Assume Hydra's default token format unless `token_accepted`, because discovery does not show it."""
    fixes = {}
    if not auth.accept_empty_audience:
        fixes["have no audience"] = "Set auth.accept_empty_audience to true, if Hydra serves only this API."
    if not auth.introspection:
        fixes["are opaque"] = "Set auth.introspection.url to /admin/oauth2/introspect on its admin listener."
    if not fixes:
        yield Finding("hydra", "ok", "The issuer looks like Ory Hydra, and its default tokens are accepted.")
    elif not token_accepted:
        message = f"Hydra's default tokens {' and '.join(fixes)}, so this config would refuse all of them."
        fix = f"{' '.join(fixes.values())} If your Hydra's tokens differ, pass one to `doctor --token -`."
        yield Finding("hydra", "fail", message, fix)
    if metadata.get("registration_endpoint") and not auth.registrations:
        message = "Claude and ChatGPT register a new id for each user here, and each would need an approval."
        yield Finding("hydra", "warn", message, "Set auth.registrations, and approve their redirect URIs.")


async def check_admin_api(probe: Probe, admin: HydraAdmin, registrations: Registrations) -> Finding:
    """Look up a nonexistent client. The gateway treats any 404 as no such client, hiding a wrong URL."""
    try:
        response = await probe.get(admin.build_client_url(f"doctor-{secrets.token_hex()}"))
    except UnreachableError as error:
        return Finding("admin_api", "fail", f"{registrations.url} did not respond: {error}.", _ADMIN_FIX)
    if (response.status, response.json.get("error")) != (404, _NOT_FOUND_ERROR):
        message = f"{registrations.url} {response} for a nonexistent client, not Hydra's admin API's 404."
        return Finding("admin_api", "fail", message, _ADMIN_FIX)
    return Finding("admin_api", "ok", f"{registrations.url} responds to client lookups.")


def check_connector(policy: Policy, caller: Caller) -> Finding:
    """Report the caller's registration, and why any approval by redirect URI does not match it."""
    registration = caller.registration
    if caller.lookup_failed:
        message = "The client's registration could not be read. Where the policy needs it, calls get 503."
        return Finding("connector", "fail", message, "Start with the admin_api step.")
    if registration is None:
        message = "The admin API has no such client, so no redirect_uris entry can match it."
        fix = "Unless the client was deleted, check that auth.registrations is this issuer's admin API."
        return Finding("connector", "warn", message, fix)
    uris = quote_value(" ".join(registration.redirect_uris)) if registration.redirect_uris else "none"
    message = f"Redirect URIs: {uris}. Grants: {quote_value(' '.join(registration.grant_types))}."
    if registration.name:
        message += f" Name (unverified): {quote_value(registration.name)}."
    if near_misses := policy.find_redirect_mismatch_reasons(caller):
        causes = (
            f"clients[{index}] does not match it: {quote_value(reason)}."
            for index, reason in near_misses.items()
        )
        fix = "Have the connector register again, or approve this client by its id."
        return Finding("connector", "warn", f"{message} {' '.join(causes)}", fix)
    if cause := find_ineligibility_reason(registration):
        message += f" It can be approved only by its id: {quote_value(cause)}."
    return Finding("connector", "ok", message)


def get_approvable_uris(caller: Caller) -> tuple[str, ...]:
    """Return the redirect URIs whose approval would match `caller`, or an empty tuple."""
    registration = caller.registration
    if (
        registration
        and all(map(is_public_https_uri, registration.redirect_uris))
        and not find_ineligibility_reason(registration)
    ):
        return registration.redirect_uris
    return ()
