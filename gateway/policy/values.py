"""Parses the dates and the rates of a policy, in the file and in the approver's input alike."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

_SECONDS_BY_PERIOD = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_DATE_FORMATS = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


class Rate(NamedTuple):
    calls: int
    seconds: int

    @property
    def calls_per_day(self) -> int:
        return self.calls * 86400 // self.seconds

    def __str__(self) -> str:
        """Return the rate in the syntax of the policy file."""
        period = next(name for name, seconds in _SECONDS_BY_PERIOD.items() if seconds == self.seconds)
        return f"{self.calls}/{period}"


def choose_slower_rate(first: Rate, second: Rate) -> Rate:
    return second if second.calls_per_day < first.calls_per_day else first


def parse_rate(value: object) -> Rate:
    match = re.fullmatch(r"([1-9][0-9]{0,11}) *(?:/|per) *([a-z]+?)s?", str(value).strip().lower())
    periods = (seconds for name, seconds in _SECONDS_BY_PERIOD.items() if match and name.startswith(match[2]))
    period = next(periods, 0)
    if not match or not period or match[0].endswith("ms"):
        raise ValueError("write calls per second, minute, hour or day, such as 600/minute.")
    return Rate(int(match[1]), period)


def parse_date(value: object) -> date:
    """Parse any unambiguous spelling of a date."""
    text = " ".join(re.split(r"[-/., ]+", str(value).strip()))
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, date_format).date()  # noqa: DTZ007  Only the date is kept.
    raise ValueError(f"{value!r} is not an unambiguous date. Write year-month-day, such as 2027-06-30.")


def parse_future_date(value: object) -> date:
    parsed = parse_date(value)
    if parsed < datetime.now(UTC).date():
        raise ValueError(f"{parsed} has passed. Give today or a later day (UTC).")
    return parsed
