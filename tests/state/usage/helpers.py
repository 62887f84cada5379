import time
from datetime import UTC, datetime, timedelta

from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.usage import UsageQuery, load_report
from gateway.policy.effective import EffectivePolicy
from tests.approvals.helpers import load_policy

# One reading of the clock, so that a test that runs at midnight sees one day.
NOW = time.time()
TODAY = datetime.fromtimestamp(NOW, UTC).date()


def get_day(days_ago):
    return TODAY - timedelta(days_ago)


def record_call(worker, connector="acme", outcome="live", rows=None, days_ago=0, **fields):
    worker.record_request(
        outcome=outcome, connector=connector, row_count=rows, now=NOW - days_ago * 86400, **fields
    )


async def load_connectors(store, *entries):
    """Without `entries`, the policy lists `acme` and `ajax`."""
    entries = entries or [{"id": "acme", "state": "approved"}, {"id": "ajax", "state": "approved"}]
    return await ConnectorList.load(store, EffectivePolicy(load_policy(*entries), ()))


async def get_counts(store, *group_by, entries=(), **filters):
    """Return the counts by the values of `group_by`."""
    query = UsageQuery(group_by=group_by, **filters)
    report = await load_report(store, await load_connectors(store, *entries), query)
    return {"/".join(getattr(key, each) for each in group_by): counts for key, counts in report.rows}
