"""Usage reports, for the commands, the console and the admin API."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from itertools import repeat
from typing import Literal, NamedTuple, TypeVar

from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.former_ids import map_former_ids
from gateway.state.store import Store
from gateway.state.usage.counts import RETENTION_DAYS, Counts, accumulate_counts, create_totals, sum_counts
from gateway.state.usage.store import StoredValue
from gateway.state.usage.tables import CountsByConnector

T = TypeVar("T", bound=tuple[object, ...])

Dimension = Literal["day", "connector", "workspace", "tool"]
DIMENSIONS: tuple[Dimension, ...] = ("day", "connector", "workspace", "tool")


class UsageQuery(NamedTuple):
    since: date = date.min
    until: date = date.max
    """Both days are in UTC, and included."""
    connector: str | None = None
    """A connector's current or former id."""
    workspace: str | None = None
    group_by: Sequence[Dimension] = ("connector",)


class UsageKey(NamedTuple):
    """Reports are in ascending order of it, so it is also a cursor.

    A field is "" if it is not in `group_by`, or if the calls had no workspace or named no catalog tool.
    """

    day: str
    """In ISO 8601 format."""
    connector: str
    workspace: str
    tool: str


class UsageRow(NamedTuple):
    key: UsageKey
    counts: Counts


@dataclass
class UsageReport:
    rows: list[UsageRow] = field(default_factory=list)
    has_more: bool = False
    damaged_days: set[date] = field(default_factory=set)
    """The days that are incomplete, because a stored row cannot be decoded."""


class WorkspaceReader(NamedTuple):
    """A connector that has called for a workspace. It has read the workspace if `counts.reads` is not 0."""

    connector: str
    first_read: date | None
    last_read: date | None
    last_call: date
    counts: Counts


class WorkspaceReport(NamedTuple):
    readers: list[WorkspaceReader]
    """The connectors that read the workspace, in ascending order of id."""
    non_readers: list[WorkspaceReader]
    """Those that had only samples, refusals or failures."""
    days: UsageReport
    """The counts by day and connector."""

    @property
    def callers(self) -> dict[str, WorkspaceReader]:
        """`readers`, then `non_readers`, by connector id."""
        return {each.connector: each for each in (*self.readers, *self.non_readers)}


def get_retained_range(now: float) -> tuple[date, date]:
    """Return the first day that is still stored, and today."""
    today = datetime.fromtimestamp(now, UTC).date()
    return today - timedelta(RETENTION_DAYS), today


async def load_report(
    store: Store,
    connectors: ConnectorList,
    query: UsageQuery,
    *,
    after: UsageKey | None = None,
    limit: int | None = None,
) -> UsageReport:
    """Return at most `limit` rows whose key is above `after`. Raises StateError."""
    if after and "day" in query.group_by:
        days = [day for day in _list_days(query, connectors.now) if day.isoformat() >= after.day]
        query = query._replace(since=days[0] if days else date.max)
    report = UsageReport()
    async with aclosing(iterate_report(store, connectors, query)) as parts:
        async for part in parts:
            report.rows += (row for row in part.rows if row.key > after) if after else part.rows
            report.damaged_days |= part.damaged_days
            if limit is not None and len(report.rows) > limit:
                return UsageReport(report.rows[:limit], True, report.damaged_days)
    return report


async def iterate_report(
    store: Store, connectors: ConnectorList, query: UsageQuery
) -> AsyncGenerator[UsageReport, None]:
    """Yield the report in consecutive parts, so that one by day need not fit in memory. Raises StateError."""
    grouper = _Grouper(query, await map_former_ids(store, connectors, query.connector))
    days, by_workspace = _list_days(query, connectors.now), "workspace" in query.group_by
    async for values in store.usage.iterate_values(days, query.workspace, by_workspace=by_workspace):
        await asyncio.to_thread(grouper.add_values, values)
        if "day" in query.group_by:
            yield await asyncio.to_thread(grouper.pop_report)
    yield await asyncio.to_thread(grouper.pop_report)


async def list_workspace_readers(
    store: Store, connectors: ConnectorList, workspace: str, since: date = date.min, until: date = date.max
) -> WorkspaceReport:
    """Return which connectors read `workspace`, when and how much. Raises StateError."""
    query = UsageQuery(since, until, None, workspace, ("day", "connector"))
    report = await load_report(store, connectors, query) if workspace else UsageReport()
    rows_by_connector = defaultdict(list)
    for row in report.rows:
        rows_by_connector[row.key.connector].append(row)
    callers = []
    for connector_id, rows in sorted(rows_by_connector.items()):
        first_read, last_read = _find_read_day(rows), _find_read_day(reversed(rows))
        last_call = date.fromisoformat(rows[-1].key.day)
        callers.append(WorkspaceReader(connector_id, first_read, last_read, last_call, sum_rows(rows)))
    return WorkspaceReport(
        [each for each in callers if each.last_read], [each for each in callers if not each.last_read], report
    )


async def describe_gaps(store: Store, since: date, report: UsageReport) -> list[str]:
    """Return a sentence for each reason why `report` may lack calls. Raises StateError."""
    sentences = []
    if (first_day := await store.usage.get_first_day()) is None:
        sentences.append("No usage has been recorded yet.")
    elif since < first_day:
        sentences.append(f"Usage has been recorded since {first_day}.")
    if report.damaged_days:
        days = ", ".join(map(str, sorted(report.damaged_days)))
        sentences.append(f"The stored usage of {days} is damaged, so these counts are too low.")
    return sentences


def sum_rows(rows: Iterable[UsageRow]) -> Counts:
    return sum_counts(row.counts for row in rows)


def _find_read_day(rows: Iterable[UsageRow]) -> date | None:
    return next((date.fromisoformat(key.day) for key, counts in rows if counts.reads), None)


def _list_days(query: UsageQuery, now: float) -> list[date]:
    first_day, today = get_retained_range(now)
    since, until = max(query.since, first_day), min(query.until, today)
    return [since + timedelta(offset) for offset in range((until - since).days + 1)]


def _convert_tuples(tuple_type: type[T], items: Iterable[Iterable[object]]) -> Iterator[T]:
    """Like `map(tuple_type._make, items)` for a NamedTuple, without a Python call for each item."""
    return map(tuple.__new__, repeat(tuple_type), items)


class _Grouper:
    def __init__(self, query: UsageQuery, current_ids: dict[str, str]) -> None:
        self._query, self._current_ids = query, current_ids
        self._groups: dict[tuple[str, str, str, str], list[int]] = defaultdict(create_totals)
        self._damaged_days: set[date] = set()

    def add_values(self, values: Iterable[StoredValue]) -> None:
        for value in values:
            if (workspaces := value.decode_workspaces(self._query.workspace)) is None:
                self._damaged_days.add(value.day)
            else:
                self._add_workspaces(value.day, workspaces)

    def _add_workspaces(self, day: date, workspaces: dict[str, CountsByConnector]) -> None:
        query, groups, current_ids = self._query, self._groups, self._current_ids
        by_day, by_connector, by_workspace, by_tool = (each in query.group_by for each in DIMENSIONS)
        selected_id = query.connector and current_ids.get(query.connector, query.connector)
        day_key = day.isoformat() if by_day else ""
        for workspace, connectors in workspaces.items():
            workspace_key = workspace if by_workspace else ""
            for stored_id, tools in connectors.items():
                connector_id = current_ids.get(stored_id, stored_id)
                if selected_id and connector_id != selected_id:
                    continue
                connector_key = connector_id if by_connector else ""
                if by_tool:
                    for tool, counts in tools.items():
                        accumulate_counts(groups[day_key, connector_key, workspace_key, tool], [counts])
                else:
                    accumulate_counts(groups[day_key, connector_key, workspace_key, ""], tools.values())

    def pop_report(self) -> UsageReport:
        keys = sorted(self._groups)
        all_counts = _convert_tuples(Counts, map(self._groups.pop, keys))
        rows = list(_convert_tuples(UsageRow, zip(_convert_tuples(UsageKey, keys), all_counts, strict=True)))
        return UsageReport(rows, damaged_days=self._damaged_days)
