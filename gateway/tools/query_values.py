"""Reads the values of decoded rows for a query: how they compare, sort, group and match text.

No function raises for a value of any type. A value that an operation does not apply to gives None.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from enum import IntEnum
from typing import Any

from msgspec.json import Decoder, Encoder

from gateway.common.folding import fold_text

BUCKETS = ("day", "week", "month")

_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][+-]?\d{1,4})?", re.ASCII)
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d([Tt ]\d\d:\d\d[\d:.,+Zz-]{0,30})?", re.ASCII)
_PERIOD = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", re.ASCII)


class Kind(IntEnum):
    """Values compare only within a kind. Kinds sort in this order."""

    BOOLEAN = 0
    NUMBER = 1
    INSTANT = 2
    TEXT = 3


SortKey = tuple[Kind, Any]


def _parse_decimal(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except InvalidOperation:  # The exponent has over 18 digits.
        return None


ROW_DECODER: Decoder[Any] = Decoder(float_hook=_parse_decimal)
encode_value = Encoder(decimal_format="number").encode


def parse_number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def parse_instant(text: str) -> datetime | None:
    """Parse an ISO 8601 date or time to UTC. A time without an offset is in UTC."""
    if not _INSTANT.fullmatch(text):
        return None
    try:
        instant = datetime.fromisoformat(text.upper())
        return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def parse_period(text: str) -> tuple[datetime, datetime] | None:
    """Return the first and last instant of a UTC year, month or day, or of one instant."""
    if not (match := _PERIOD.fullmatch(text)):
        return (instant, instant) if (instant := parse_instant(text)) else None
    year, month, day = match.groups()
    try:
        start = datetime(int(year), int(month or 1), int(day or 1), tzinfo=UTC)
    except ValueError:
        return None
    try:
        end = start + timedelta(1) if day else (start + timedelta(31 if month else 366)).replace(day=1)
    except OverflowError:
        return start, datetime.max.replace(tzinfo=UTC)
    return start, end - timedelta.resolution


def get_sort_key(value: Any) -> SortKey | None:
    """Return the key of a scalar, or None for null or an object. A string may spell a number or a date."""
    if type(value) is str:
        if instant := parse_instant(value):
            return Kind.INSTANT, instant
        number = parse_number(value)
        return (Kind.TEXT, fold_text(value)) if number is None else (Kind.NUMBER, number)
    if type(value) is bool:
        return Kind.BOOLEAN, value
    return (Kind.NUMBER, value) if isinstance(value, int | Decimal) else None


def format_bucket(value: Any, bucket: str) -> str | None:
    """Return the UTC month or day of a date, or the Monday of its week."""
    if not (type(value) is str and (instant := parse_instant(value))):
        return None
    day = instant.date() - timedelta(instant.weekday() if bucket == "week" else 0)
    return day.isoformat()[: len("2000-01") if bucket == "month" else None]


def encode_group_key(value: Any) -> bytes:
    """Encode `value` so that equal numbers, such as 1, 1.0 and 1.00, have equal bytes."""
    json = encode_value(value)
    if type(value) is Decimal and b"." in json and b"E" not in json:
        return json.rstrip(b"0").rstrip(b".")
    return json


def collect_values(value: Any, path: str) -> list[Any]:
    """Return the values at the dotted `path`, with lists flattened. Return [] only if the path is absent."""
    if type(value) is list:
        return [found for item in value for found in collect_values(item, path)]
    if type(value) is not dict:
        return []
    if path in value:
        member = value[path]
        return (list(_flatten_list(member)) or [None]) if type(member) is list else [member]
    values, dot_index = [], path.find(".")
    while dot_index > 0:  # A key may contain dots.
        values += collect_values(value.get(path[:dot_index]), path[dot_index + 1 :])
        dot_index = path.find(".", dot_index + 1)
    return values


def _flatten_list(items: list[Any]) -> Iterator[Any]:
    for item in items:
        if type(item) is list:
            yield from _flatten_list(item)
        else:
            yield item


def extract_text(value: Any) -> str:
    """Return the folded strings and numbers in `value`, one on each line. Keys are not included."""
    lines, pending = [], [value]
    for item in pending:
        if type(item) is str:
            lines.append(item)
        elif type(item) is dict:
            pending += item.values()
        elif type(item) is list:
            pending += item
        elif type(item) in (int, Decimal):
            lines.append(str(item))
    return "\n".join(map(fold_text, lines))
