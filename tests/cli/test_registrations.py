"""`registrations adopt` and `sync-scopes`, against a fake of Hydra's admin API."""

import asyncio
import json
from copy import deepcopy
from zoneinfo import ZoneInfo

import pytest
from aiohttp import web

from tests.auth.fake_admin_api import VERIFIED, FakeAdminApi
from tests.commands import run_cli
from tests.harness import READ_SCOPES

ALL_SCOPES = ["offline", "offline_access", "openid", *READ_SCOPES]


@pytest.fixture
async def hydra(aiohttp_server, site):
    hydra = FakeAdminApi()
    url = str((await aiohttp_server(hydra.app)).make_url("/prefix"))
    site.write_config({"auth": {"registrations": {"type": "hydra", "url": url}}})
    return hydra


async def run_command(site, *arguments):
    """Return the exit status, the updated ids, and the reason id for each skipped id."""
    result = await asyncio.to_thread(run_cli, site, "registrations", *arguments, "--json")
    report = json.loads(result.stdout)
    skipped = {client["client_id"]: client["reason"] for client in report["skipped"]}
    return result.exit_code, report["updated"], skipped


async def test_adopt_verifies_only_unedited_clients_with_user_grants(hydra, site):
    hydra.add_client("rounded-up", "2027-01-04T15:59:59.5Z", metadata={"team": "a"})
    hydra.add_client("too-early", "2027-01-04T15:59:59.499Z")
    hydra.add_client("slow-hash", "2027-01-04T16:00:00.75Z")
    hydra.add_client("edited", "2027-01-04T16:00:00.751Z")
    hydra.add_client("with-offset", "2027-01-04T11:00:00.1-05:00")
    hydra.add_client("machine", grant_types=["authorization_code", "client_credentials"])
    hydra.add_client("moved", metadata={"verified_redirect_uris": ["https://other.example/"]})
    hydra.add_client("undated", None)
    hydra.add_client("pairwise", sector_identifier_uri="https://other.example/uris.json")
    hydra.add_client("oversized", client_name="a" * (1 << 20))
    hydra.add_client("api-key", redirect_uris=[])
    hydra.add_client("verified", metadata=VERIFIED)
    adopted = ["rounded-up", "slow-hash", "with-offset"]
    skipped = {
        "too-early": "edited",
        "edited": "edited",
        "machine": "other_grants",
        "moved": "uris_changed",
        "undated": "no_timestamps",
        "pairwise": "sector_identifier",
        "oversized": "rejected",
    }

    records = deepcopy(hydra.clients)
    assert (await run_command(site, "adopt", "--dry-run"), hydra.clients) == ((0, adopted, skipped), records)
    assert await run_command(site, "adopt") == (0, adopted, skipped)
    assert (hydra.list_verified_ids(), "probe" in hydra.clients) == ([*adopted, "verified"], False)
    assert hydra.clients["rounded-up"]["metadata"] == VERIFIED | {"team": "a"}
    assert await run_command(site, "adopt") == (0, [], skipped)


async def test_adopt_reads_updated_at_in_hydras_time_zone_and_refuses_another_zone(hydra, site):
    hydra.time_zone = ZoneInfo("America/New_York")
    hydra.add_client("winter", "2027-01-04T11:00:00.2Z")
    hydra.add_client("summer", "2026-07-04T12:00:00.2Z", created_at="2026-07-04T16:00:00Z")
    hydra.add_client("edited-after-5-hours", "2027-01-04T16:00:00Z")
    hydra.add_client("repeated-hour", "2026-11-01T01:30:00Z", created_at="2026-11-01T05:30:00Z")

    assert await run_command(site, "adopt", "--dry-run") == (1, [], {})
    assert (await run_command(site, "adopt"), hydra.list_verified_ids()) == ((1, [], {}), [])
    assert await run_command(site, "adopt", "--time-zone", "America/New_York") == (
        0,
        ["winter", "summer"],
        {"edited-after-5-hours": "edited", "repeated-hour": "edited"},
    )


async def test_adopt_skips_clients_from_when_hydra_had_another_offset(hydra, site):
    """Hydra ran 5 hours behind UTC until January 5, and has run in UTC since."""
    hydra.add_client("edited-after-5-hours", "2027-01-04T16:00:00Z")
    hydra.add_client("api-key", "2027-01-05T11:00:00Z", created_at="2027-01-05T16:00:00Z", redirect_uris=[])
    hydra.add_client("later", "2027-01-06T16:00:00Z", created_at="2027-01-06T16:00:00Z")
    assert await run_command(site, "adopt") == (0, ["later"], {"edited-after-5-hours": "other_time_zone"})


async def test_adopt_skips_a_client_that_changes_or_is_rejected_and_stops_at_an_outage(hydra, site):
    for name in ("edited-meanwhile", "rejected", "adopted", "outage", "later"):
        hydra.add_client(name)

    def inject_faults(request):
        match request.method, request.match_info["id"]:
            case "GET", "/edited-meanwhile":
                hydra.add_client("edited-meanwhile", "2027-01-05T00:00:00Z")
            case "PATCH", "/rejected":
                raise web.HTTPBadRequest
            case "PATCH", "/outage":
                raise web.HTTPInternalServerError

    hydra.on_request = inject_faults
    skipped = {"edited-meanwhile": "changed", "rejected": "rejected"}
    assert (await run_command(site, "adopt"), hydra.list_verified_ids()) == (
        (1, ["adopted"], skipped),
        ["adopted"],
    )


async def test_adopt_writes_nothing_if_every_client_is_verified(hydra, site):
    hydra.add_client("verified", metadata=VERIFIED)
    assert (await run_command(site, "adopt"), hydra.methods) == ((0, [], {}), {"GET"})


async def test_adopt_prints_its_assumption_and_escapes_a_registrants_text(hydra, site):
    hydra.add_client("adopted")
    hydra.add_client("machine", grant_types=["\x1b[2J"])
    output = (await asyncio.to_thread(run_cli, site, "registrations", "adopt")).stdout
    assert all(text in output for text in ("Adopted 1 registration.", "Skipped machine", "consent app"))
    assert "\x1b" not in output


async def test_sync_scopes_adds_scopes_only_to_verified_clients_that_ask_for_consent(hydra, site):
    hydra.add_client("outdated", scope="email read:icp", metadata=VERIFIED)
    hydra.add_client("current", scope=" ".join(ALL_SCOPES), metadata=VERIFIED)
    hydra.add_client("unverified", scope="read:icp")
    hydra.add_client("first-party", scope="read:icp", metadata=VERIFIED, skip_consent=True)
    expected = (0, ["outdated"], {"first-party": "skip_consent"})

    assert (await run_command(site, "sync-scopes", "--dry-run"), hydra.methods) == (expected, {"GET"})
    assert await run_command(site, "sync-scopes") == expected
    scopes = [sorted(client["scope"].split()) for client in hydra.clients.values()]
    assert scopes == [["email", *ALL_SCOPES], ALL_SCOPES, ["read:icp"], ["read:icp"]]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["sync-scopes"], "auth.registrations"),
        (["adopt", "--time-zone", "Mars/Olympus"], "--time-zone"),
        (["adopt", "--time-zone", "../x"], "--time-zone"),
    ],
)
def test_invalid_setting_is_named(site, arguments, expected_text):
    result = run_cli(site, "registrations", *arguments)
    assert (result.exit_code, expected_text in result.stderr) == (1, True)
