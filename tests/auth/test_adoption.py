"""Which clients that registered at Hydra itself count as unedited, and the time zone of their timestamps."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from aiohttp import web

from gateway.auth.adoption import find_adoption_obstacle, find_last_zone_conflict, measure_time_zone_error
from gateway.auth.hydra_admin import USER_GRANTS, HydraClient
from gateway.auth.issuer_client import IssuerError

CREATED_AT = datetime(2027, 1, 4, 16, tzinfo=UTC)
NEW_YORK = ZoneInfo("America/New_York")
HOUR = 3600


def make_client(delay_seconds=0, created_at=CREATED_AT, **fields):
    updated_at = created_at + timedelta(seconds=delay_seconds)
    return HydraClient("acme", **{"created_at": created_at, "updated_at": updated_at} | fields)


def is_adoptable(client, time_zone=UTC, last_zone_conflict=None):
    return find_adoption_obstacle(client, time_zone, last_zone_conflict) is None


@pytest.mark.parametrize(
    ("delay_seconds", "expected"), [(-0.501, False), (-0.5, True), (0.75, True), (0.751, False)]
)
def test_only_a_delay_within_the_rounding_of_created_at_is_unedited(delay_seconds, expected):
    assert is_adoptable(make_client(delay_seconds, grant_types=list(USER_GRANTS))) is expected


@pytest.mark.parametrize(
    ("client", "reason", "description"),
    [
        (
            make_client(metadata={"verified_redirect_uris": []}),
            "uris_changed",
            "its redirect URIs differ from metadata.verified_redirect_uris",
        ),
        (
            make_client(grant_types=["implicit", *USER_GRANTS, "client_credentials"]),
            "other_grants",
            "it can get tokens without a redirect (client_credentials, implicit)",
        ),
        (
            make_client(sector_identifier_uri="https://acme.example/uris.json"),
            "sector_identifier",
            "it has a sector_identifier_uri, which Hydra fetches during an update",
        ),
        (make_client(updated_at=None), "no_timestamps", "its record has no timestamps"),
        (make_client(2), "edited", "it may have been edited: updated_at is created_at +2.00 s"),
    ],
)
def test_an_obstacle_has_a_reason_id_and_a_description(client, reason, description):
    assert find_adoption_obstacle(client, UTC, None) == (reason, description)


def test_updated_at_is_local_time_unless_it_has_an_offset():
    with_offset = make_client(updated_at=CREATED_AT.astimezone(timezone(timedelta(hours=9))))
    clients = [make_client(-5 * HOUR), make_client(), with_offset]
    assert [is_adoptable(client, NEW_YORK) for client in clients] == [True, False, True]


@pytest.mark.parametrize("utc_hour", [5, 6])
def test_a_local_time_that_occurs_twice_is_neither_adoptable_nor_a_zone_conflict(utc_hour):
    client = make_client(
        created_at=datetime(2026, 11, 1, utc_hour, 30, tzinfo=UTC),
        updated_at=datetime(2026, 11, 1, 1, 30, tzinfo=UTC),
    )
    assert (is_adoptable(client, NEW_YORK), find_last_zone_conflict([client], NEW_YORK)) == (False, None)


def test_the_last_zone_conflict_is_the_latest_creation_over_a_minute_after_its_update():
    days = [CREATED_AT + timedelta(count) for count in range(4)]
    clients = [make_client(*arguments) for arguments in zip((-HOUR, -61, -60, HOUR), days, strict=True)]
    undated_clients = [make_client(updated_at=None), HydraClient("acme", updated_at=CREATED_AT)]
    assert find_last_zone_conflict([*clients, *undated_clients], UTC) == days[1]


def test_only_a_client_created_after_the_last_zone_conflict_is_adoptable():
    assert find_adoption_obstacle(make_client(), UTC, CREATED_AT)[0] == "other_time_zone"
    assert is_adoptable(make_client(), UTC, CREATED_AT - timedelta(seconds=1))


@pytest.mark.parametrize(
    ("offset_seconds", "is_reported"), [(0, False), (60, False), (61, True), (-5 * HOUR, True)]
)
async def test_a_probe_measures_a_time_zone_error_of_over_a_minute(
    hydra, hydra_admin, offset_seconds, is_reported
):
    offset = timedelta(seconds=offset_seconds)
    hydra.time_zone = timezone(offset)
    assert await measure_time_zone_error(hydra_admin, UTC) == (offset if is_reported else None)
    assert (await measure_time_zone_error(hydra_admin, hydra.time_zone), hydra.clients) == (None, {})


@pytest.mark.parametrize("utc_hour", [5, 6])
async def test_a_probe_in_the_hour_that_occurs_twice_finds_no_error(hydra, hydra_admin, utc_hour):
    hydra.on_request = lambda _request: hydra.add_client(
        "probe", "2026-11-01T01:30:00Z", created_at=f"2026-11-01T0{utc_hour}:30:00Z"
    )
    assert await measure_time_zone_error(hydra_admin, NEW_YORK) is None


@pytest.mark.parametrize("fault", ["created_at", "updated_at", web.HTTPNotFound, web.HTTPInternalServerError])
async def test_the_probe_is_a_named_public_client_that_is_deleted_after_a_failure(hydra, hydra_admin, fault):
    probes = []

    def inject_fault(request):
        if request.method == "GET":
            probes.append(hydra.clients["probe"])
            if not isinstance(fault, str):
                raise fault
            del hydra.clients["probe"][fault]

    hydra.on_request = inject_fault
    with pytest.raises(IssuerError):
        await measure_time_zone_error(hydra_admin, UTC)
    assert [(probe["client_name"], probe["token_endpoint_auth_method"]) for probe in probes] == [
        ("signalraven-gateway time zone probe", "none")
    ]
    assert hydra.clients == {}
