"""Selects the connectors to evict from a full queue, so that a flood of new ids evicts only its own.

Call counts give no priority, because a flood can make any number of calls. Arrival times do: a flood cannot
backdate `first_seen`, and it makes the hours in which it arrives the busiest.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from gateway.policy.connector_ids import is_policy_id
from gateway.state.connectors.records import ConnectorSummary

MAX_UNLISTED = 20_000
IDLE_SECONDS = 30 * 86400
MIN_RETURN_INTERVAL_SECONDS = 60


def select_connectors_to_evict(summaries: Sequence[ConnectorSummary]) -> list[ConnectorSummary]:
    """If over MAX_UNLISTED are unlisted, select enough to leave 5% free, so that eviction is rare."""
    connectors = [summary for summary in summaries if not is_policy_id(summary.id)]
    if len(connectors) <= MAX_UNLISTED:
        return []
    excess_count = len(connectors) - MAX_UNLISTED * 19 // 20
    idle_cutoff = max(connector.last_seen for connector in connectors) - IDLE_SECONDS
    idle = sorted(
        (connector for connector in connectors if connector.last_seen < idle_cutoff),
        key=lambda connector: connector.last_seen,
    )
    active = sorted(
        (connector for connector in connectors if connector.last_seen >= idle_cutoff),
        key=lambda connector: connector.first_seen,
    )
    # The MAX_UNLISTED // 2 active connectors with the earliest `first_seen` are never evicted.
    return [*idle, *_select_from_busiest_hours(active[MAX_UNLISTED // 2 :], excess_count)][:excess_count]


def _select_from_busiest_hours(
    connectors_by_arrival: Sequence[ConnectorSummary], count: int
) -> list[ConnectorSummary]:
    """Select `count` connectors, each from the hour that has the most remaining arrivals."""
    arrivals_by_hour: defaultdict[float, list[ConnectorSummary]] = defaultdict(list)
    for connector in connectors_by_arrival:
        arrivals_by_hour[connector.first_seen // 3600].append(connector)
    ranked_connectors = (
        ranked
        for arrivals in arrivals_by_hour.values()
        for ranked in enumerate(_sort_by_retention_priority(arrivals))
    )
    return [
        connector for _, connector in heapq.nlargest(count, ranked_connectors, key=lambda ranked: ranked[0])
    ]


def _sort_by_retention_priority(arrivals: Sequence[ConnectorSummary]) -> list[ConnectorSummary]:
    """Sort `arrivals`, highest priority first: connectors in use, then those farthest from the middle.

    This retains the connectors that arrived just before and just after a flood.
    """

    def get_priority(index: int) -> tuple[bool, float]:
        connector = arrivals[index]
        is_in_use = (
            "live" in connector.calls
            or connector.last_seen - connector.first_seen > MIN_RETURN_INTERVAL_SECONDS
        )
        return is_in_use, abs(index - len(arrivals) / 2)

    return [arrivals[index] for index in sorted(range(len(arrivals)), key=get_priority, reverse=True)]
