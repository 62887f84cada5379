"""Parses what a person types into the parts of a usage query. Every day is a UTC day."""

import asyncio
import calendar
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.errors import EditError
from gateway.approvals.lookup import find_text
from gateway.approvals.unseen import list_policy_workspaces
from gateway.approvals.usage import (
    DIMENSIONS,
    Dimension,
    UsageQuery,
    get_retained_range,
    list_workspace_readers,
    load_report,
)
from gateway.common.errors import suggest_choice
from gateway.common.folding import fold_text
from gateway.policy.connector_ids import UNLISTED_PREFIXES
from gateway.state.store import Store
from gateway.state.usage.counts import OTHER_CONNECTORS, RETENTION_DAYS

_EXAMPLES = "Write it like 2027-01-05, 5 Jan, 2027-01, yesterday, tuesday, 30d or 'last month'."
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MONTH_FORMATS = ("%Y %m", "%b %Y", "%B %Y")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class UsageQueryError(ValueError):
    """The message names the value and the cause."""


def parse_day_range(since: str, until: str, now: float, default_days: int | None = None) -> tuple[date, date]:
    """Return the first and the last day, limited to those that are stored. Raises UsageQueryError.

    `until` defaults to today. `since` defaults to `default_days` up to `until`, or else to its month.
    """
    oldest_day, today = get_retained_range(now)
    last_day = min(_parse_period(until, today)[1], today) if until.strip() else today
    if last_day < oldest_day:
        raise UsageQueryError(f"{last_day} is before {oldest_day}: usage is kept for {RETENTION_DAYS} days.")
    if since.strip():
        first_day = _parse_period(since, today)[0]
    else:
        first_day = last_day - timedelta(default_days - 1) if default_days else last_day.replace(day=1)
    if first_day > today:
        raise UsageQueryError(f"{first_day} is in the future: today is {today} in UTC.")
    if first_day > last_day:
        raise UsageQueryError(f"The first day, {first_day}, is after the last day, {last_day}.")
    return max(first_day, oldest_day), last_day


def parse_group_by(texts: Iterable[str]) -> tuple[Dimension, ...]:
    """Each of `texts` is a comma-separated list. Raises UsageQueryError."""
    names = {name.removesuffix("s") for text in texts for name in text.lower().replace(",", " ").split()}
    for name in sorted(names.difference(DIMENSIONS)):
        raise UsageQueryError(f"Usage cannot be grouped by {name!r}. {suggest_choice(name, DIMENSIONS)}")
    return tuple(each for each in DIMENSIONS if each in names) or ("connector",)


def find_connector_id(connectors: ConnectorList, text: str) -> str:
    """Return the id for a connector's id, name, host, redirect URI or client id. Raises UsageQueryError."""
    if text == OTHER_CONNECTORS or text in connectors.rows_by_id or text in connectors.rows_by_record_id:
        return text
    try:
        row = None if text.startswith(UNLISTED_PREFIXES) else find_text(connectors, text).row
    except EditError as error:
        lines = [f"{text!r} does not identify one connector. Give a connector's id.", *error.details]
        raise UsageQueryError("\n".join(lines)) from None
    if row is None:
        listed_ids = connectors.policy.base.entries_by_connector
        raise UsageQueryError(f"No connector matches {text!r}. {suggest_choice(text, listed_ids)}")
    return row.id


async def find_counted_connector_id(store: Store, connectors: ConnectorList, text: str) -> str:
    """Like `find_connector_id`, but also accept an id whose usage has outlasted its record."""
    try:
        return find_connector_id(connectors, text)
    except UsageQueryError:
        if text and (await load_report(store, connectors, UsageQuery(connector=text))).rows:
            return text
        raise


async def check_workspace(store: Store, connectors: ConnectorList, workspace: str) -> None:
    """Raise UsageQueryError for an unknown workspace, so that a misspelling is not reported as unread."""
    if (
        workspace in list_policy_workspaces(connectors.policy.base)
        or not await store.connectors.find_unseen_workspaces([workspace])
        or (await list_workspace_readers(store, connectors, workspace)).days.rows
    ):
        return
    workspaces = await store.connectors.list_workspaces()
    suggestion = await asyncio.to_thread(suggest_choice, workspace, workspaces) if workspaces else ""
    raise UsageQueryError(f"No call has come from the workspace {workspace!r}. {suggestion}".strip())


async def search_workspaces(store: Store, connectors: ConnectorList, text: str) -> list[str]:
    """Return the workspaces that have every word of `text`, the shortest first. Raises StateError."""
    if not (words := fold_text(text).split()):
        return []
    workspaces = {*await store.connectors.list_workspaces(), *list_policy_workspaces(connectors.policy.base)}
    matches = (each for each in workspaces if all(map(fold_text(each).__contains__, words)))
    return await asyncio.to_thread(lambda: sorted(matches, key=lambda each: (len(each), each)))


def _parse_period(text: str, today: date) -> tuple[date, date]:
    """Return the first and the last day of the day, the week, the month or the year that `text` names."""
    words = re.sub(
        r"((?<=\d)(st|nd|rd|th)|(?<=sep)t)\b", "", " ".join(re.findall(r"[^\s,./-]+", text.lower()))
    )
    if re.fullmatch(r"\d\d? \d\d?( \d{2,4})?", words):
        raise UsageQueryError(f"{text!r} could have the day or the month first. {_EXAMPLES}")
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        day = (moment.astimezone(UTC) if moment.tzinfo else moment).date()
        return day, day
    if period := _parse_relative_period(words, today) or _parse_calendar_period(words, today):
        return period
    raise UsageQueryError(f"{text!r} is not a date that exists. {_EXAMPLES}")


def _parse_relative_period(words: str, today: date) -> tuple[date, date] | None:
    monday = today - timedelta(today.weekday())
    periods = {
        "this week": (monday, today),
        "last week": (monday - timedelta(7), monday - timedelta(1)),
        "this month": _get_month(today),
        "last month": _get_month(today.replace(day=1) - timedelta(1)),
        "this year": (date(today.year, 1, 1), today),
        "last year": (date(today.year - 1, 1, 1), date(today.year - 1, 12, 31)),
    }
    days_ago = {"today": 0, "now": 0, "yesterday": 1}
    for index, weekday in enumerate(_WEEKDAYS):
        for name in (weekday, weekday[:3]):
            days_ago[name] = (today.weekday() - index) % 7
            days_ago[f"last {name}"] = days_ago[name] or 7
    if match := re.fullmatch(r"(last |past )?(\d{1,4}) ?(?:d|days?|(w|weeks?))(?: ago)?", words):
        days_ago[words] = int(match[2]) * (7 if match[3] else 1)
        if match[1]:
            return today - timedelta(days_ago[words] - 1), today
    return (today - timedelta(days_ago[words]),) * 2 if words in days_ago else periods.get(words)


def _parse_calendar_period(words: str, today: date) -> tuple[date, date] | None:
    """Without a year, `words` is in the latest such month that has begun."""
    if re.fullmatch(r"20\d\d", words):
        return date(int(words), 1, 1), date(int(words), 12, 31)
    for year in ("", today.year, today.year - 1):
        for date_format in (*_DAY_FORMATS, *_MONTH_FORMATS):
            with suppress(ValueError):
                day = datetime.strptime(f"{words} {year}".strip(), date_format).date()  # noqa: DTZ007
                if not year or day.replace(day=1) <= today:
                    return _get_month(day) if date_format in _MONTH_FORMATS else (day, day)
    return None


def _get_month(day: date) -> tuple[date, date]:
    return day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1])
