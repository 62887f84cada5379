"""The range of days and the chart that the usage, connector and workspace pages share."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from gateway.admin.console import chart
from gateway.admin.console.context import Context
from gateway.admin.console.views import OUTCOME_LABELS
from gateway.approvals import usage
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.usage import UsageQuery, UsageReport, UsageRow
from gateway.approvals.usage_query import UsageQueryError, parse_day_range
from gateway.state.usage.counts import Counts

DEFAULT_DAYS = 30
MIN_BARS = 31
MAX_DAILY_BARS = 92  # A longer range has a bar for each 7 days.
MAX_NAMED_SERIES = 6  # More colours cannot be told apart, so the other connectors share one.

_OTHER_SERIES = "series-other"


class DayRange(NamedTuple):
    since: date
    until: date
    metric: str
    """The field of Counts that the chart shows: `calls` or `live_rows`."""
    error: str | None
    """Why the requested range was replaced by the default one."""
    presets: dict[str, tuple[date, date]]

    @property
    def query(self) -> dict[str, object]:
        return {"since": self.since, "until": self.until, "metric": "rows" if self.metric != "calls" else ""}


class UsageView(NamedTuple):
    days: DayRange
    chart: chart.Chart
    total: Counts
    gaps: list[str]


def parse_range(context: Context, now: float, default_days: int = DEFAULT_DAYS) -> DayRange:
    query, error = context.query, None
    try:
        since, until = parse_day_range(query.get("since", ""), query.get("until", ""), now, default_days)
    except UsageQueryError as refusal:
        (since, until), error = parse_day_range("", "", now, default_days), str(refusal)
    presets = {
        "30 days": parse_day_range("", "", now, DEFAULT_DAYS),
        "This month": parse_day_range("", "", now),
        "Last month": parse_day_range("", "last month", now),
        "All": usage.get_retained_range(now),
    }
    return DayRange(since, until, "live_rows" if query.get("metric") == "rows" else "calls", error, presets)


async def load_connector_view(context: Context, connectors: ConnectorList, connector_id: str) -> UsageView:
    """Return one connector's usage by outcome. Raises StateError."""
    days = parse_range(context, connectors.now)
    query = UsageQuery(days.since, days.until, connector_id, group_by=("day",))
    return await build_view(context, days, await usage.load_report(context.store, connectors, query))


async def build_view(
    context: Context, days: DayRange, report: UsageReport, connectors: ConnectorList | None = None
) -> UsageView:
    """With `connectors`, the chart's series are connectors, and otherwise outcomes. Raises StateError."""
    gaps = await usage.describe_gaps(context.store, days.since, report)
    build = partial(_build_connector_chart, connectors) if connectors else _build_outcome_chart
    return await asyncio.to_thread(
        lambda: UsageView(days, build(days, report.rows), usage.sum_rows(report.rows), gaps)
    )


def _build_connector_chart(
    connectors: ConnectorList, days: DayRange, rows: Sequence[UsageRow]
) -> chart.Chart:
    get_value, totals = attrgetter(days.metric), defaultdict[str, int](int)
    values = [(key.day, key.connector, get_value(counts)) for key, counts in rows]
    for _, connector_id, value in values:
        totals[connector_id] += value
    ranked_ids = [connector_id for connector_id, total in Counter(totals).most_common() if total]
    series_by_id = {each: f"series-{index}" for index, each in enumerate(ranked_ids[:MAX_NAMED_SERIES], 1)}
    labels = {
        series: (row.name if (row := connectors.rows_by_id.get(each)) else None) or each
        for each, series in series_by_id.items()
    }
    if other_count := len(ranked_ids) - len(series_by_id):
        labels[_OTHER_SERIES] = f"Others ({other_count:,})"
    points = ((day, series_by_id.get(each, _OTHER_SERIES), value) for day, each, value in values if value)
    return _build_chart(days, rows, labels, points)


def _build_outcome_chart(days: DayRange, rows: Sequence[UsageRow]) -> chart.Chart:
    if days.metric == "calls":
        points = ((key.day, each, getattr(counts, each)) for key, counts in rows for each in OUTCOME_LABELS)
        return _build_chart(days, rows, OUTCOME_LABELS, points)
    points = ((key.day, "live", counts.live_rows) for key, counts in rows)
    return _build_chart(days, rows, {"live": "Rows read"}, points)


def _build_chart(
    days: DayRange,
    rows: Sequence[UsageRow],
    labels: Mapping[str, str],
    points: Iterable[tuple[str, str, int]],
) -> chart.Chart:
    """Each of `points` is a day of `rows`, a series of `labels` and a value to add."""
    # A long range starts at its first call, so that a short history is not compressed into a few bars.
    first_call = date.fromisoformat(rows[0].key.day) if rows else days.until
    days = days._replace(since=max(days.since, min(first_call, days.until - timedelta(MIN_BARS - 1))))
    day_count = (days.until - days.since).days + 1
    bar_days = 1 if day_count <= MAX_DAILY_BARS else 7
    first_days = [days.since + timedelta(offset) for offset in range(0, day_count, bar_days)]
    values = [dict.fromkeys(labels, 0) for _ in first_days]
    values_by_day = {
        str(days.since + timedelta(offset)): values[offset // bar_days] for offset in range(day_count)
    }
    for day_key, series, value in points:
        values_by_day[day_key][series] += value
    bar_labels = (
        str(day) if bar_days == 1 else f"{day} to {min(day + timedelta(bar_days - 1), days.until)}"
        for day in first_days
    )
    tick_days = (
        [days.since, days.since + timedelta(day_count // 2), days.until] if day_count > 6 else first_days
    )
    ticks = [f"{day.day} {day:%b}" + (f" {day.year}" if bar_days > 1 else "") for day in tick_days]
    return chart.stack_bars(dict(zip(bar_labels, values, strict=True)), labels, ticks)
