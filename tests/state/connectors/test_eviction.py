import pytest

from gateway.auth.caller import Identity
from gateway.state.connectors import eviction
from gateway.state.connectors.records import ConnectorSummary
from tests.state.helpers import NOW

HOUR, DAY = 3600, 86400
CALLER = Identity("acme", "user", None, {})


@pytest.fixture(autouse=True)
def _small_queue(monkeypatch):
    monkeypatch.setattr(eviction, "MAX_UNLISTED", 200)


def create_connectors(prefix, count, start_offset, interval=1.0, live=0, active_seconds=0, listed=False):
    prefix = prefix if listed else f"client:{prefix}"
    calls = {"sample": 6} | ({"live": live} if live else {})
    arrival_times = (NOW + start_offset + index * interval for index in range(count))
    return [
        ConnectorSummary(
            f"{prefix}-{index}", None, first_seen, first_seen + active_seconds, calls, CALLER, 1, "", ""
        )
        for index, first_seen in enumerate(arrival_times)
    ]


def simulate_retained_ids(*groups):
    queue = {}
    for group in groups:
        for client in group:
            queue[client.id] = client
            for evicted in eviction.select_connectors_to_evict(list(queue.values())):
                del queue[evicted.id]
    assert 190 <= sum(":" in connector_id for connector_id in queue) <= 200
    return {client.id for client in queue.values()}


def get_ids(clients):
    return {client.id for client in clients}


@pytest.mark.parametrize("interval", [0.1, 60, 2000], ids=["fast", "steady", "slow"])
@pytest.mark.parametrize("live", [0, 6])
def test_a_flood_never_evicts_the_oldest_half(interval, live):
    earlier = create_connectors("real", 100, 0, interval=0)
    assert get_ids(earlier) <= simulate_retained_ids(
        earlier, create_connectors("flood", 1000, 1, interval, live=live)
    )


def test_a_fast_flood_evicts_no_earlier_client_from_a_nearly_full_queue():
    earlier = create_connectors("real", 180, 0, interval=HOUR / 2)
    assert get_ids(earlier) <= simulate_retained_ids(earlier, create_connectors("flood", 1000, 5 * DAY))


def test_clients_that_arrived_between_two_floods_are_retained():
    between = create_connectors("real", 20, DAY, interval=HOUR)
    assert get_ids(between) <= simulate_retained_ids(
        create_connectors("first", 500, 0), between, create_connectors("second", 500, 3 * DAY)
    )


@pytest.mark.parametrize("usage", [{"live": 1}, {"active_seconds": 300}])
def test_a_client_in_use_that_arrived_during_a_flood_is_retained(usage):
    legitimate = create_connectors("real", 5, 500, **usage)
    assert get_ids(legitimate) <= simulate_retained_ids(
        create_connectors("flood", 500, 0), legitimate, create_connectors("more", 500, 510)
    )


def test_flood_clients_are_evicted_after_a_month_of_inactivity():
    later = create_connectors("real", 180, 31 * DAY)
    assert get_ids(later) <= simulate_retained_ids(create_connectors("flood", 500, 0), later)


def test_a_connector_with_a_policy_id_is_never_evicted_and_does_not_count_toward_the_limit():
    idle = create_connectors("idle", 300, 0, listed=True)
    during_flood = create_connectors("new", 50, 40 * DAY + 250, listed=True)
    assert get_ids([*idle, *during_flood]) <= simulate_retained_ids(
        idle, during_flood, create_connectors("flood", 500, 40 * DAY)
    )
