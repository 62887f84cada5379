"""Decides whether a client that registered at Hydra itself was never edited, from its timestamps.

Hydra rounds `created_at` to a second, and sets `updated_at` when it stores the record. An edit within that
rounding is undetectable, so a positive result assumes that the client had received no code by then.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

from gateway.auth.hydra_admin import USER_GRANTS, HydraAdmin, HydraClient
from gateway.auth.issuer_client import IssuerError

MIN_UPDATE_DELAY = timedelta(seconds=-0.5)
MAX_UPDATE_DELAY = timedelta(seconds=0.75)
"""The rounding of `created_at`, plus 0.25 s for hashing the client's secret."""
MAX_CLOCK_ERROR = timedelta(minutes=1)


def find_last_zone_conflict(clients: Iterable[HydraClient], time_zone: tzinfo) -> datetime | None:
    """Return the latest `created_at` that is after the same client's `updated_at`, read in `time_zone`.

    Hydra's process had another offset then: it was moved, or its zone has other daylight saving rules.
    """
    conflicts = (
        client.created_at
        for client in clients
        if client.created_at
        and client.updated_at
        and max(_list_update_delays(client.created_at, client.updated_at, time_zone)) < -MAX_CLOCK_ERROR
    )
    return max(conflicts, default=None)


def find_adoption_obstacle(
    client: HydraClient, time_zone: tzinfo, last_zone_conflict: datetime | None
) -> tuple[str, str] | None:
    """Return a reason id and a description if the unverified `client` must stay unverified."""
    if client.verified_uris is not None:
        return "uris_changed", "its redirect URIs differ from metadata.verified_redirect_uris"
    if other_grants := set(client.grant_types or ()).difference(USER_GRANTS):
        return "other_grants", f"it can get tokens without a redirect ({', '.join(sorted(other_grants))})"
    if client.sector_identifier_uri:
        # Hydra's PATCH reads the record, fetches this URL, and writes the record back. The registrant could
        # delay its response, and get tokens under an edit that the write then erases.
        return "sector_identifier", "it has a sector_identifier_uri, which Hydra fetches during an update"
    if not (client.created_at and client.updated_at):
        return "no_timestamps", "its record has no timestamps"
    if last_zone_conflict and client.created_at <= last_zone_conflict:
        return "other_time_zone", f"Hydra was not in {time_zone} on {last_zone_conflict:%Y-%m-%d}"
    for delay in _list_update_delays(client.created_at, client.updated_at, time_zone):
        if not MIN_UPDATE_DELAY <= delay <= MAX_UPDATE_DELAY:
            return (
                "edited",
                f"it may have been edited: updated_at is created_at {delay.total_seconds():+,.2f} s",
            )
    return None


async def measure_time_zone_error(admin: HydraAdmin, time_zone: tzinfo) -> timedelta | None:
    """Return how far Hydra's clock is from `time_zone`, or None if they agree. Creates and deletes a client.

    Under a wrong zone, a client that was edited exactly that long after its creation would seem unedited.
    """
    probe_fields = {
        "client_name": "signalraven-gateway time zone probe",
        "token_endpoint_auth_method": "none",
    }
    client_id = (await admin.create_client(probe_fields)).client_id
    try:
        probe = await admin.fetch_client(client_id)  # Only a stored record has lost its UTC offset.
    finally:
        await admin.delete_client(client_id)
    if not (probe and probe.created_at and probe.updated_at):
        raise IssuerError("the admin API returned no timestamps for a new client")
    error = min(_list_update_delays(probe.created_at, probe.updated_at, time_zone), key=abs)
    return error if abs(error) > MAX_CLOCK_ERROR else None


def _list_update_delays(created_at: datetime, updated_at: datetime, time_zone: tzinfo) -> list[timedelta]:
    """Return each possible `updated_at - created_at`. A local time is ambiguous when clocks are set back."""
    if updated_at.utcoffset():
        return [updated_at - created_at]
    # On PostgreSQL, `updated_at` is the local time of Hydra's process, labelled as UTC.
    local_times = (updated_at.replace(tzinfo=time_zone, fold=fold) for fold in (0, 1))
    return [local_time.astimezone(UTC) - created_at for local_time in local_times]
