"""Checks whether a self-registered Keycloak client could impersonate another. Nothing is registered."""

from gateway.doctor.findings import Finding
from gateway.doctor.issuer import IssuerMetadata
from gateway.doctor.probe import Probe, UnreachableError

_FIX = "Turn that endpoint off, or block it at Keycloak's proxy: see docs/keycloak.md."


def is_keycloak(metadata: IssuerMetadata) -> bool:
    return str(metadata.get("registration_endpoint")).endswith("/clients-registrations/openid-connect")


async def check_keycloak(probe: Probe, issuer: str) -> Finding:
    """Warn but never fail, because only a registration would show whether anonymous use is allowed."""
    endpoint = f"{issuer.removesuffix('/')}/clients-registrations/default"
    try:
        response = await probe.get(f"{endpoint}/doctor-probe")  # `endpoint` itself always returns 404.
    except UnreachableError as error:
        return Finding("keycloak", "warn", f"{endpoint} did not respond: {error}.", _FIX)
    if response.status in (403, 404):
        return Finding("keycloak", "ok", f"{endpoint} is closed, so clients cannot choose their own claims.")
    message = (
        f"{endpoint} is reachable. If anonymous registration is allowed, a client can choose its id and its "
        "claim mappers there, and so impersonate an approved connector or an API key."
    )
    return Finding("keycloak", "warn", message, _FIX)
