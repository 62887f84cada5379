"""`registrations`: updates existing clients through Hydra's admin API."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.options import ConfigOption, JsonOption
from gateway.common.printable import escape_unprintable, format_count
from gateway.runtime.startup import DEFAULT_CONFIG, exit_on_config_error, exit_with_error

if TYPE_CHECKING:
    from gateway.auth.hydra_admin import HydraAdmin, HydraClient
    from gateway.config.snapshot import Snapshot

DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Report the result, and change no existing client.")
]

# An oversized, invalid or deleted record. It must not prevent the update of the clients after it.
_RECORD_ERROR_STATUSES = (200, 400, 404)
_ADOPTION_ASSUMPTION = (
    "Timestamps cannot show an edit in a client's first 1.25 seconds. Adoption assumes that the consent app "
    "accepted no client that new."
)

registrations_app = typer.Typer(no_args_is_help=True, help="Update existing registrations at Hydra.")


@dataclass
class _Report:
    dry_run: bool
    updated: list[str] = field(default_factory=list)
    skipped: list[dict[str, object]] = field(default_factory=list)
    error: str | None = None
    """The failure that stopped the command. The clients in `updated` stay updated."""

    def skip_client(self, client: "HydraClient", reason: str, detail: str) -> None:
        self.skipped.append(
            {
                "client_id": client.client_id,
                "redirect_uris": client.redirect_uris,
                "reason": reason,
                "detail": detail,
            }
        )


@registrations_app.command("adopt")
def adopt_registrations(
    time_zone_name: Annotated[
        str,
        typer.Option(
            "--time-zone", metavar="ZONE", help="The zone of Hydra's process, such as Europe/Berlin."
        ),
    ] = "UTC",
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Verify the unedited clients that registered at Hydra itself, so that approvals cover them."""
    from datetime import UTC
    from zoneinfo import ZoneInfo

    from gateway.auth.adoption import find_adoption_obstacle, find_last_zone_conflict, measure_time_zone_error
    from gateway.auth.hydra_admin import VERIFIED_URIS_KEY

    try:
        # UTC needs no zone database.
        time_zone = UTC if time_zone_name == "UTC" else ZoneInfo(time_zone_name)
    except (KeyError, ValueError, OSError):
        exit_with_error(f"--time-zone {time_zone_name!r} is not an IANA name, such as Europe/Berlin.")

    async def adopt_clients(admin: "HydraAdmin", _snapshot: "Snapshot", report: _Report) -> None:
        all_clients = [client async for client in admin.iterate_clients()]
        clients = [client for client in all_clients if client.redirect_uris and not client.is_verified]
        if clients and (error := await measure_time_zone_error(admin, time_zone)):
            report.error = (
                f"Hydra's local time differs from {time_zone_name} by {error.total_seconds() / 3600:+.2f} "
                "hours. Give the zone of its process with --time-zone"
            )
            return
        last_zone_conflict = find_last_zone_conflict(all_clients, time_zone)
        for client in clients:
            if obstacle := find_adoption_obstacle(client, time_zone, last_zone_conflict):
                report.skip_client(client, *obstacle)
            else:
                await _update_client(
                    admin, report, client, f"/metadata/{VERIFIED_URIS_KEY}", client.redirect_uris
                )

    report = _run_update(config, adopt_clients, dry_run)
    notes = [_ADOPTION_ASSUMPTION] if report.updated else []
    if report.skipped:
        notes.append("A skipped client's user must connect again, unless its id is approved.")
    if any(client["reason"] == "edited" for client in report.skipped):
        notes.append("If the timestamps differ by whole hours, check --time-zone's daylight saving rules.")
    _print_report(report, "Would adopt" if dry_run else "Adopted", notes, as_json)


@registrations_app.command("sync-scopes")
def sync_scopes(
    dry_run: DryRunOption = False, as_json: JsonOption = False, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Add the catalog's scopes to the verified clients that lack them. No scope is removed."""
    from gateway.portal.client_metadata import list_client_scopes

    async def add_scopes(admin: "HydraAdmin", snapshot: "Snapshot", report: _Report) -> None:
        scopes = list_client_scopes(snapshot)
        async for client in admin.iterate_clients():
            if not client.is_verified or not (missing_scopes := client.find_missing_scopes(scopes)):
                continue
            if client.skip_consent:
                report.skip_client(client, "skip_consent", "it would get the scopes without a user's consent")
            else:
                await _update_client(
                    admin, report, client, "/scope", " ".join(client.scope.split() + missing_scopes)
                )

    report = _run_update(config, add_scopes, dry_run)
    _print_report(report, "Would add scopes to" if dry_run else "Added scopes to", [], as_json)


async def _update_client(
    admin: "HydraAdmin", report: _Report, client: "HydraClient", pointer: str, value: object
) -> None:
    from gateway.auth.issuer_client import IssuerError

    try:
        # Hydra has no conditional update, so check for an edit since `client` was listed.
        if await admin.fetch_client(client.client_id) != client:
            report.skip_client(client, "changed", "its record changed during this run")
            return
        if not report.dry_run:
            await admin.set_client_field(client.client_id, pointer, value)
    except IssuerError as error:
        if error.status not in _RECORD_ERROR_STATUSES:
            raise
        report.skip_client(client, "rejected", str(error))
        return
    report.updated.append(client.client_id)


def _run_update(
    config_path: Path, update: Callable[["HydraAdmin", "Snapshot", _Report], Awaitable[None]], dry_run: bool
) -> _Report:
    import asyncio

    from gateway.auth.hydra_admin import HydraAdmin
    from gateway.auth.issuer_client import IssuerError, create_session
    from gateway.config.load import load_snapshot

    with exit_on_config_error():
        snapshot = load_snapshot(config_path)
    if not (registrations := snapshot.config.auth.registrations):
        exit_with_error(f"{config_path} has no auth.registrations. Set it to Hydra's admin API.")
    report = _Report(dry_run)

    async def run_with_session() -> None:
        async with create_session() as session:
            await update(HydraAdmin(session, registrations.url), snapshot, report)

    try:
        asyncio.run(run_with_session())
    except IssuerError as error:
        report.error = f"{error}. Run the command again to continue"
    return report


def _print_report(report: _Report, verb: str, notes: list[str], as_json: bool) -> None:
    import json

    if as_json:
        typer.echo(json.dumps(asdict(report), indent=2))
    else:
        lines = [f"Skipped {client['client_id']}: {client['detail']}." for client in report.skipped]
        lines += [f"{verb} {format_count(len(report.updated), 'registration')}.", *notes]
        typer.echo("\n".join(map(escape_unprintable, lines)))
    if report.error:
        exit_with_error(f"Stopped: {report.error}.")
