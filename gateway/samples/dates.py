"""Moves the dates of a fixture by whole days, so that its reference date is today."""

import re
import time
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from gateway.tools.fields import PathTree

_DATE_PREFIX = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_EPOCH = date(1970, 1, 1)


def get_epoch_day() -> int:
    """Return today in UTC, as days since 1970. Each sample call reads it, and a `date` would cost more."""
    return int(time.time() // 86400)


def get_shift(reference: date, epoch_day: int) -> timedelta:
    return _EPOCH + timedelta(epoch_day) - reference


def shift_dates(value: Any, tree: PathTree | None, shift: timedelta) -> Any:
    """Return `value` with the dates at the paths of `tree` moved. The time and offset stay as written."""
    if isinstance(value, list):
        return [shift_dates(item, tree, shift) for item in value]
    if isinstance(value, dict) and tree:
        return {
            key: shift_dates(item, tree[key], shift) if key in tree else item for key, item in value.items()
        }
    if tree is None and isinstance(value, str) and (match := _DATE_PREFIX.match(value)):
        with suppress(ValueError, OverflowError):  # A placeholder such as 9999-12-31 stays as it is.
            return f"{date.fromisoformat(match[0]) + shift}{value[match.end() :]}"
    return value
